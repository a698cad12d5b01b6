"""What the classical estimators share: the game, the budget, the seed and the Result."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from captum_gefa.engine.budget import default_budget
from captum_gefa.engine.options import MAX_PLAYERS, MAX_QUERIES, Options, whole_number
from captum_gefa.engine.queries.asking import ask, same_shape
from captum_gefa.engine.queries.checks import CHECK_ROOM, settle
from captum_gefa.engine.queries.game import Game, Queries
from captum_gefa.engine.seeds import derive
from captum_gefa.games.base import Description, ModelGame
from captum_gefa.games.function import FunctionGame
from captum_gefa.models import borrowing
from captum_gefa.result import Part, Result

Value = Callable[[Tensor], Any] | Game
Device = torch.device | str
#: Values and their standard errors, both (outputs, players).
Estimated = tuple[Tensor, Tensor]
T = TypeVar("T")

_BITS_AT_ONCE, _ROWS_AT_ONCE = 2**21, 2**13


def as_game(
    value: Value,
    n_players: int | None,
    batch_size: int | str,
    device: Device,
    stochastic: bool | None,
    player_names: Sequence[str] | None = None,
) -> Game:
    """A value function as a game. A game keeps its own batch size, device, randomness and names."""
    if isinstance(value, Game):
        if n_players not in (None, value.n_players):
            raise ValueError(f"n_players is {n_players}, but the game has {value.n_players}")
        whole_number("n_players", value.n_players, minimum=1)
        return value
    count = whole_number("n_players", n_players, minimum=1)
    return FunctionGame(
        value,
        count,
        batch_size=batch_size,
        device=device,
        stochastic=stochastic,
        player_names=player_names,
    )


def limit_players(game: Game, most: int, method: str) -> None:
    if game.n_players > most:
        raise ValueError(f"{game.n_players:,} players are past {method}'s limit of {most:,}")


def inner_budget(game: Game, n_samples: int | None, least: int, reason: str) -> int:
    """The coalitions that `n_samples` model rows pay for, beyond the two end points."""
    limit_players(game, MAX_PLAYERS, "the estimator")
    rows = _n_references(game) * game.rows_per_query
    if n_samples is None:
        n_samples = min(default_budget(game.n_players) * rows, MAX_QUERIES)
    if whole_number("n_samples", n_samples) > MAX_QUERIES:
        raise ValueError(f"n_samples must be at most {MAX_QUERIES:,}, not {n_samples:,}")
    least = least if game.n_players > 1 else 0
    if n_samples < (least + 2) * rows:
        raise ValueError(
            f"n_samples={n_samples} is too small: the minimum is {(least + 2) * rows}, for the "
            f"input, the baseline and {reason}"
        )
    return int(n_samples) // rows - 2


def chunks(count: int, n_players: int, rows_each: int = 1) -> Iterator[range]:
    """Runs of 0..count whose masks fit in bounded memory. They ignore the batch size."""
    step = max(min(_BITS_AT_ONCE // n_players, _ROWS_AT_ONCE) // rows_each, 1)
    return (range(start, min(start + step, count)) for start in range(0, count, step))


class Play:
    """One example's game, with flat outputs. A background is averaged over for each coalition."""

    def __init__(self, game: Game, example: int, spent: int = 0) -> None:
        self.game, self.example, self.n_players = game, example, game.n_players
        self.shape: tuple[int, ...] | None = None
        self.spent = spent

    @cached_property
    def ends(self) -> Tensor:
        """(2, outputs): the values of nobody and of everybody."""
        return self.outputs(torch.tensor([[False], [True]]).repeat(1, self.n_players))

    @property
    def total(self) -> Tensor:
        return self.ends[1] - self.ends[0]

    def gains(self, masks: Tensor) -> Tensor:
        """(n, outputs): each coalition's value, less that of nobody."""
        empty = self.ends[0]
        return self.outputs(masks) - empty

    def outputs(self, masks: Tensor) -> Tensor:
        """(n, outputs) for (n, players) masks on any device."""
        game, pool = self.game, self.game.background_weights
        mean = None
        for reference, weight in enumerate([1.0] if pool is None else pool.tolist()):
            # A copy, because the value function may write to its argument.
            asked = Queries.of(masks.to(game.device, copy=True), self.example)
            outputs = ask(game, Queries(asked.masks, asked.examples, asked.references + reference))
            self.shape = same_shape(self.shape, outputs)
            mean = weight * outputs if mean is None else mean + weight * outputs
        assert mean is not None
        self.spent += len(masks) * _n_references(game) * game.rows_per_query
        return mean.reshape(len(masks), -1)

    def shaped(self, values: Tensor) -> Tensor:
        """(outputs, players) as (*outputs, players)."""
        return values.reshape(*self.shape or (), self.n_players)


class Mean:
    """A running mean of independent terms, with its standard error."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, count: int, sums: Tensor, squares: Tensor) -> None:
        first = not self.count
        self.sums: Tensor = sums if first else self.sums + sums
        self.squares: Tensor = squares if first else self.squares + squares
        self.count += count

    def estimate(self) -> Estimated:
        """One term says nothing of the spread, so its error is infinite."""
        mean = self.sums / self.count
        if self.count < 2:
            return mean, torch.full_like(mean, math.inf)
        variance = (self.squares / self.count - mean.square()).clamp_min(0)
        return mean, (variance / (self.count - 1)).sqrt()


def each_example(game: Game, work: Callable[[Play], T], room: int = CHECK_ROOM) -> list[T]:
    """`work` on each example's game, after a check of at most `room` queries."""
    with borrowing():
        costs = (settle(game, room) * game.rows_per_query).tolist()
        return [work(Play(game, example, cost)) for example, cost in enumerate(costs)]


def is_random(game: Game) -> bool:
    """By the user's word, or because a repeated question got another answer."""
    return bool(game.stochastic or game.assumptions.noisy)


def sampled(
    game: Game,
    estimate: Callable[[Play, torch.Generator], Estimated],
    budget: int,
    seed: int | None,
    how: str,
) -> Result:
    """Run a random estimator on each example, with draws of its own.

    Only a lone player's value is exact, so only then is the `budget` spent on a check.
    """
    seed = Options(seed=seed).seed
    if seed is None:
        seed = int(torch.randint(2**62, (), device="cpu"))

    def one(play: Play) -> Estimated:
        if play.n_players == 1:
            return play.total[:, None], torch.zeros_like(play.total[:, None])
        return estimate(play, torch.Generator().manual_seed(derive(seed, how, play.example)))

    exact = game.n_players == 1
    return played(game, one, how, exact=exact, room=min(budget, CHECK_ROOM) * exact, seed=seed)


def played(
    game: Game,
    estimate: Callable[[Play], Estimated],
    how: str,
    *,
    exact: bool,
    room: int = CHECK_ROOM,
    seed: int | None = None,
) -> Result:
    """The Result of an estimator on each of the game's examples. `exact` unless it is random."""

    def one(play: Play) -> tuple[Play, Tensor]:
        return play, torch.stack([play.shaped(own) for own in estimate(play)])

    plays, pairs = zip(*each_example(game, one, room), strict=True)
    values, errors = torch.stack(pairs, 1)
    if exact and is_random(game):  # one answer for each coalition says nothing of the spread
        exact, errors = False, torch.full_like(errors, math.inf)
    empty, full = torch.stack([play.ends.reshape(2, *play.shape or ()) for play in plays], 1)
    flags = torch.full((len(plays),), exact, device=game.device)
    description = game.describe() if isinstance(game, ModelGame) else Description()
    return Result(
        values=values,
        std_error=errors,
        base_value=empty,
        output=full,
        n_queries=torch.tensor([play.spent for play in plays], device=game.device),
        exact=flags,
        converged=flags.clone(),
        _parts=(Part(game.n_examples, game.n_players, description),),
        sampling=how,
        seed=seed,
    )


def _n_references(game: Game) -> int:
    return 1 if game.background_weights is None else len(game.background_weights)
