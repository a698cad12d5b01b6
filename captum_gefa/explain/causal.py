"""Shapley values that use causal knowledge."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Unpack

import torch
from torch import Tensor

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.asking import Plan
from captum_gefa.engine.queries.game import Game
from captum_gefa.engine.queries.log import Log
from captum_gefa.engine.runs.asymmetric import AsymmetricRun
from captum_gefa.engine.runs.sampling import SamplingRun
from captum_gefa.engine.seeds import derive
from captum_gefa.games.causal import InterventionGame, Order, OrderedFunctionGame
from captum_gefa.keywords import CallOptions, read_options, spelt_out
from captum_gefa.result import Result
from captum_gefa.solve import solve

#: The default budget of a game whose every answer is a single random draw.
DRAWS_PER_PLAYER = 1000


@documented(ESTIMATOR)
@spelt_out
def asymmetric_shapley_values(
    value: Callable[[Tensor], Any],
    n_players: int,
    order: Order,
    n_samples: int | None = None,
    seed: int | None = None,
    *,
    stochastic: bool | None = None,
    batch_size: int | str = "auto",
    device: torch.device | str = "cpu",
    player_names: Sequence[str] | None = None,
    **options: Unpack[CallOptions],
) -> Result:
    """Estimate Shapley values over only those orders that put causes before their effects.

    Credit that a cause shares with its effect goes to the cause (Frye, Rowat and Feige).

    Parameters
    ----------
    order : sequence of groups
        Every player once, by number or name, with causes first: in `[[0, 1], 2, [3, 4]]`, players 0
        and 1 come before 2, and 2 before 3 and 4. One group gives Shapley values.
    n_samples : int, optional
        The most queries (rows sent to `value`) for all groups together, which share them by size;
        at least one more than there are groups. The default is 20 per player, or 25 times as many
        with `precision` or `top_k`. `1 + sum(2**size - 1)` queries give exact values.
    interactions : bool, default False
        True is refused: asymmetric values have no interactions.

    Returns
    -------
    Result
        With `kind="asymmetric"`. `values` and `std_error` are (1, [outputs,] n_players).

    Examples
    --------
    >>> from captum_gefa import asymmetric_shapley_values
    >>> def wet_grass(masks):  # rain, a sprinkler or the puddles that they leave
    ...     return masks.any(1)
    >>> asymmetric_shapley_values(wet_grass, 3, order=[[0, 1], 2]).values.tolist()
    [[0.5, 0.5, 0.0]]
    """
    settings, resume = read_options(n_samples, seed=seed, **options)
    game = OrderedFunctionGame(
        value, n_players, order, batch_size, device, stochastic, player_names
    )
    return solve(game, settings, resume, run_type=AsymmetricRun)


@documented(ESTIMATOR)
@spelt_out
def causal_shapley_values(
    model: Callable[[Any], Any],
    x: Any,
    sampler: Callable[[Any, Any, Any], Any],
    n_samples: int | None = None,
    seed: int | None = None,
    *,
    target: Any = None,
    batch_size: int | str = "auto",
    player_names: Sequence[str] | None = None,
    **options: Unpack[CallOptions],
) -> Result:
    """Estimate Shapley values that also credit a feature for what it does through the others.

    The game is `v(S) = E[model | do(features in S = x)]` (Heskes, Sijben, Bucur and Claassen). Each
    query is one draw from the sampler, and the standard errors include that noise.

    Parameters
    ----------
    model : callable
        Maps (n, features) rows to (n,) or (n, outputs) numbers.
    x : array, Tensor, list or Series
        (features,): the row to explain, as numbers; decode any categories in `model`. A Series or a
        frame of one row also names the players.
    sampler : callable
        `sampler(x, fixed, generator)` returns (n, features) independent draws. Row i has x's values
        where the (n, features) bool `fixed[i]` is True, and its other features follow from that
        intervention. Draw from `generator`, which `seed` fixes. It gets tensors and a
        `torch.Generator` if `x` is a tensor or `model` a module, and otherwise arrays and a
        `numpy.random.Generator`.
    n_samples : int, optional
        The most rows sent to the model. The default is 1,000 per feature, or 25 times as many with
        `precision` or `top_k`.
    target : int or tuple, optional
        The index of the output to explain. By default all of them.

    Returns
    -------
    Result
        With `kind="causal"`, and never `exact`. `values` and `std_error` are (1, [outputs,]
        features).

    Examples
    --------
    >>> from captum_gefa import causal_shapley_values
    >>> def sampler(x, fixed, generator):  # independent normal features
    ...     return fixed * x + ~fixed * generator.standard_normal(fixed.shape)
    >>> causal_shapley_values(lambda rows: rows.sum(1), [1.0, 3.0], sampler).values.round()
    tensor([[1., 3.]], dtype=torch.float64)
    """
    settings, resume = read_options(n_samples, seed=seed, **options)
    game = InterventionGame(model, x, sampler, target, player_names, batch_size)
    return solve(game, settings, resume, run_type=_InterventionRun)


class _InterventionRun(SamplingRun):
    """Seeds the sampler anew at each step, so that a resumed run repeats no draw."""

    kind = "causal"

    def __init__(self, game: Game, log: Log, options: Options) -> None:
        super().__init__(game, log, options)
        assert isinstance(game, InterventionGame)
        self.game, self.default_budget = game, DRAWS_PER_PLAYER * game.n_players
        game.seed = derive(log.seed, "end points", int(log.spent))

    def plans(self, budget: int, live: Tensor) -> Iterator[Plan]:
        self.game.seed = derive(self.log.seed, "sampler", int(self.log.spent))
        return super().plans(budget, live)
