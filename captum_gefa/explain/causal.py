"""Shapley values that use causal knowledge."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Unpack

import torch
from torch import Tensor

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
    """Average marginal contributions over only the orders that put causes before effects.

    Parameters
    ----------
    value : callable
        Maps an (n, n_players) bool tensor, True for present, to (n,) or (n, outputs) numbers.
    n_players : int
        The number of players.
    order : sequence of groups
        Every player once, by number or name, with causes first: in `[[0, 1], 2, [3, 4]]`,
        players 0 and 1 come before 2, and 2 before 3 and 4. One group gives Shapley values.
    n_samples : int, optional
        A hard cap on queries for all groups together; at least one more than there are groups.
    seed, stochastic, batch_size, device, player_names, **options
        As in `shapley_values`.

    Returns
    -------
    Result
        With one example and `kind="asymmetric"`.
    """
    settings, resume = read_options(n_samples, seed=seed, **options)
    game = OrderedFunctionGame(
        value, n_players, order, batch_size, device, stochastic, player_names
    )
    return solve(game, settings, resume, run_type=AsymmetricRun)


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
    """Shapley values of the game `v(S) = E[model | do(features in S = x)]`.

    Each query is one draw from the sampler, and the standard errors include that noise.

    Parameters
    ----------
    model : callable
        Maps (n, features) rows to (n,) or (n, outputs) numbers.
    x : array or Tensor
        (features,): the row to explain. A Series or a frame of one row also names the players.
    sampler : callable
        `sampler(x, fixed, generator)` returns (n, features) independent draws. Row i has x's
        values where the (n, features) bool `fixed[i]` is True, and its other features follow
        from that intervention. It gets tensors and a `torch.Generator` if `x` is a tensor or
        `model` a module, and otherwise arrays and a `numpy.random.Generator`.
    n_samples : int, optional
        A hard cap on the rows sent to the model. The default is 1,000 per feature, or 25 times
        that with `precision`.
    target : int or tuple, optional
        One of the model's outputs; all of them by default.
    seed, batch_size, player_names, **options
        As in `shapley_values`. The seed also fixes the sampler's generator.

    Returns
    -------
    Result
        With one example and `kind="causal"`.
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
