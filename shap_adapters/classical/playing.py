"""What the classical estimators share: the game, the budget, the seed and the Result."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from captum_gefa.engine.options import (
    MAX_PLAYERS,
    MAX_QUERIES,
    Options,
    default_budget,
    whole_number,
)
from captum_gefa.engine.queries.asking import ask, same_shape
from captum_gefa.engine.queries.checks import CHECK_ROOM, settle
from captum_gefa.engine.queries.game import Game, Queries
from captum_gefa.engine.seeds import derive, drawn_seed
from captum_gefa.games.base import Description, ModelGame
from captum_gefa.games.function import FunctionGame
from captum_gefa.models import borrowing
from captum_gefa.result import Result, result_of

Value = Callable[[Tensor], Any] | Game
Device = torch.device | str
#: Values and their standard errors, both (outputs, players).
Estimated = tuple[Tensor, Tensor]
Sampler = Callable[["Play", torch.Generator], Estimated]
T = TypeVar("T")

_BITS_AT_ONCE, _ROWS_AT_ONCE = 2**21, 2**13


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
        weights, mean = [1.0] if pool is None else pool.tolist(), torch.tensor(0.0)
        for reference, weight in enumerate(weights):
            # A copy, because the value function may write to its argument.
            asked = Queries.of(masks.to(game.device, copy=True), self.example)
            outputs = ask(game, Queries(asked.masks, asked.examples, asked.references + reference))
            self.shape = same_shape(self.shape, outputs)
            mean = mean + weight * outputs
        self.spent += len(masks) * len(weights) * game.rows_per_query
        return mean.reshape(len(masks), -1)

    def shaped(self, values: Tensor) -> Tensor:
        """(outputs, players) as (*outputs, players)."""
        return values.reshape(*self.shape or (), self.n_players)


class Mean:
    """A running mean of independent terms, with its standard error."""

    count, sums, squares = 0, torch.tensor(0.0), torch.tensor(0.0)

    def add(self, count: int, sums: Tensor, squares: Tensor) -> None:
        self.count += count
        self.sums, self.squares = self.sums + sums, self.squares + squares

    def estimate(self) -> Estimated:
        """One term says nothing of the spread, so its error is infinite."""
        mean = self.sums / self.count
        if self.count < 2:
            return mean, torch.full_like(mean, math.inf)
        variance = (self.squares / self.count - mean.square()).clamp_min(0)
        return mean, (variance / (self.count - 1)).sqrt()


class Games:
    """A value function, or a game of several examples, for an estimator to play one by one.

    A game keeps its own batch size, device, randomness and names.
    """

    def __init__(
        self,
        value: Value,
        n_players: int | None,
        batch_size: int | str,
        device: Device,
        stochastic: bool | None,
        player_names: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(value, Game):
            own: dict[str, Any] = {"stochastic": stochastic, "player_names": player_names}
            count = whole_number("n_players", n_players)
            value = FunctionGame(value, count, batch_size=batch_size, device=device, **own)
        if n_players not in (None, value.n_players):
            raise ValueError(f"n_players is {n_players}, but the game has {value.n_players}")
        self.game, self.n_players = value, whole_number("n_players", value.n_players, minimum=1)

    @property
    def is_random(self) -> bool:
        """By the user's word, or because a repeated question got another answer."""
        return bool(self.game.stochastic or self.game.assumptions.noisy)

    def limit(self, most: int, method: str) -> None:
        if self.n_players > most:
            raise ValueError(f"{self.n_players:,} players are past {method}'s limit of {most:,}")

    def budget(self, n_samples: int | None, least: int, reason: str) -> int:
        """The coalitions that `n_samples` model rows pay for, beyond the two end points."""
        self.limit(MAX_PLAYERS, "the estimator")
        pool = self.game.background_weights
        rows = (1 if pool is None else len(pool)) * self.game.rows_per_query
        if n_samples is None:
            n_samples = min(default_budget(self.n_players) * rows, MAX_QUERIES)
        if whole_number("n_samples", n_samples) > MAX_QUERIES:
            raise ValueError(f"n_samples must be at most {MAX_QUERIES:,}, not {n_samples:,}")
        least = least if self.n_players > 1 else 0
        if n_samples < (least + 2) * rows:
            raise ValueError(
                f"n_samples={n_samples} is too small: the minimum is {(least + 2) * rows}, for "
                f"the input, the baseline and {reason}"
            )
        return int(n_samples) // rows - 2

    def each(self, work: Callable[[Play], T], room: int = CHECK_ROOM) -> list[T]:
        """`work` on each example's game, after a check of at most `room` queries."""
        with borrowing():
            costs = (settle(self.game, room) * self.game.rows_per_query).tolist()
            return [work(Play(self.game, example, cost)) for example, cost in enumerate(costs)]

    def sampled(self, estimate: Sampler, budget: int, seed: int | None, how: str) -> Result:
        """Run a random estimator on each example, with draws of its own.

        Only a lone player's value is exact, so only then is the `budget` spent on a check.
        """
        seed, exact = Options(seed=seed).seed, self.n_players == 1
        if seed is None:
            seed = drawn_seed()

        def one(play: Play) -> Estimated:
            if exact:
                return play.total[:, None], torch.zeros_like(play.total[:, None])
            return estimate(play, torch.Generator().manual_seed(derive(seed, how, play.example)))

        return self.played(one, exact, min(budget, CHECK_ROOM) * exact, sampling=how, seed=seed)

    def played(
        self, estimate: Callable[[Play], Estimated], exact: bool, room: int = CHECK_ROOM, **how: Any
    ) -> Result:
        """The Result of an estimator on each example. It is `exact` unless the game is random."""

        def one(play: Play) -> tuple[Tensor, Tensor, int]:
            pair = torch.stack([play.shaped(own) for own in estimate(play)])
            return pair, play.ends.reshape(2, *play.shape or ()), play.spent

        pairs, ends, spent = zip(*self.each(one, room), strict=True)
        values, errors = torch.stack(pairs, 1)
        if exact and self.is_random:  # one answer for each coalition says nothing of the spread
            exact, errors = False, torch.full_like(errors, math.inf)
        return as_result(self.game, (values, errors), torch.stack(ends, 1), spent, exact, **how)


def as_result(
    game: Game, estimated: Estimated, ends: Tensor, spent: Sequence[int], exact: bool, **how: Any
) -> Result:
    """`ends` holds the base values, then the outputs."""
    flags = torch.full((game.n_examples,), exact, device=game.device)
    description = game.describe() if isinstance(game, ModelGame) else Description()
    return result_of(
        description,
        values=estimated[0],
        std_error=estimated[1],
        base_value=ends[0],
        output=ends[1],
        n_queries=torch.tensor(spent, device=game.device),
        exact=flags,
        converged=flags.clone(),
        **how,
    )
