"""Shapley values of any cooperative game."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import torch
from torch import Tensor

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa.games.function import FunctionGame
from captum_gefa.keywords import CallOptions, read_options, spelt_out
from captum_gefa.result import Result
from captum_gefa.solve import solve


@documented(ESTIMATOR)
@spelt_out
def shapley_values(
    value: Callable[[Tensor], Any],
    n_players: int,
    n_samples: int | None = None,
    seed: int | None = None,
    *,
    stochastic: bool | None = None,
    batch_size: int | str = "auto",
    device: torch.device | str = "cpu",
    player_names: Sequence[str] | None = None,
    **options: Unpack[CallOptions],
) -> Result:
    """Estimate the Shapley values of any function of present and absent players.

    Returns
    -------
    Result
        With one example: `values` and `std_error` are (1, [outputs,] n_players).

    Examples
    --------
    >>> from captum_gefa import shapley_values
    >>> def value(masks):  # players 0 and 1 earn 2 together, and player 2 earns 1 alone
    ...     return 2.0 * (masks[:, 0] & masks[:, 1]) + masks[:, 2]
    >>> shapley_values(value, 3).values
    tensor([[1., 1., 1.]], dtype=torch.float64)
    """
    settings, resume = read_options(n_samples, seed=seed, **options)
    game = FunctionGame(value, n_players, batch_size, device, stochastic, player_names)
    return solve(game, settings, resume)
