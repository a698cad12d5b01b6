"""Shapley values of any cooperative game."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.options import Options
from captum_gefa.games.function import FunctionGame
from captum_gefa.result import Result
from captum_gefa.solve import solve
from captum_gefa.storage.files import PathLike


def shapley_values(
    value: Callable[[Tensor], Any],
    n_players: int,
    n_samples: int | None = None,
    seed: int | None = None,
    *,
    control_variate: str = "auto",
    sampling: str = "stratified",
    stochastic: bool | None = None,
    precision: float | None = None,
    resume: Result | None = None,
    checkpoint: PathLike | None = None,
    batch_size: int | str = "auto",
    device: torch.device | str = "cpu",
    player_names: Sequence[str] | None = None,
    show_progress: bool = False,
) -> Result:
    """Estimate the Shapley values of a game, with standard errors.

    Parameters
    ----------
    value : callable
        Maps an (n, n_players) bool tensor, True for present, to (n,) or (n, outputs) numbers,
        as a tensor or an array.
    n_players : int
        The number of players.
    n_samples : int, optional
        A hard cap on queries, end points and checks included; at least 2. The default is 20 per
        player, or 500 per player with `precision`. A cap of 2**n_players gives exact values.
    seed : int, optional
        Fixes the coalitions. None draws a seed from torch's global generator.
    control_variate : {"auto", "none", "size", "linear", "learned"}
        What is fitted to the queries to reduce the error. "size" is the paper's.
    sampling : {"stratified", "bernoulli"}
        "bernoulli" is the paper's literal estimator, whose values do not add up exactly.
    stochastic : bool, optional
        Whether the game may answer the same query differently. By default a repeated query tells.
        Torch modules run in evaluation mode unless this is True.
    precision : float, optional
        Stop once the largest standard error is below this share of the largest value.
    resume : Result, optional
        An earlier Result for the same game, whose queries are not paid for again.
        `n_samples` is the new total. Up to 8 are asked again, and a changed `value` is refused.
    checkpoint : path, optional
        A file that the queries go to as they are answered. The same call goes on from it, as
        with `resume`, and `Result.load` opens it.
    batch_size : int or "auto"
        The most coalitions in one call of `value`.
    device : torch.device or str
        Where the masks are made and the estimate is computed.
    player_names : sequence of str, optional
        Names for tables and plots.
    show_progress : bool
        Show a progress bar.

    Returns
    -------
    Result
        With one example.
    """
    options = Options(
        n_samples, seed, control_variate, sampling, precision, show_progress, checkpoint
    )
    game = FunctionGame(
        value,
        n_players,
        batch_size=batch_size,
        device=device,
        stochastic=stochastic,
        player_names=player_names,
    )
    return solve(game, options, resume)
