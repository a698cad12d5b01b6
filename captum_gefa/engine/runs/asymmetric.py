"""Asymmetric Shapley values (Frye, Rowat and Feige) for groups of players in a given order.

In every order that respects the precedence, a player comes after all earlier groups and before
all later ones. So each group plays an ordinary game, with the earlier groups present and the
later ones absent. Where one group's game ends the next begins, and that is one end point.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import ClassVar, Protocol, cast

from torch import Tensor

from captum_gefa.engine.estimators.shapley import shapley_outcome
from captum_gefa.engine.options import Options, default_budget
from captum_gefa.engine.queries.asking import Plan
from captum_gefa.engine.queries.game import Game
from captum_gefa.engine.queries.log import ENDS, Log
from captum_gefa.engine.runs.sampling import Sampler, repeat_end_points


class OrderedGame(Protocol):
    """One example whose players are in groups."""

    #: (players,) long: each player's group, numbered from 0 in order of precedence.
    ranks: Tensor


class AsymmetricRun:
    """A sampler for each group, sharing one budget."""

    kind: ClassVar[str] = "asymmetric"
    distinct: ClassVar[bool] = False
    estimate = staticmethod(shapley_outcome)

    def __init__(self, game: Game, log: Log, options: Options) -> None:
        ranks = cast(OrderedGame, game).ranks.to(log.device)
        n_groups = int(ranks.max()) + 1
        if options.n_samples is not None and options.n_samples <= n_groups:
            raise ValueError(
                f"{options.budget_name}={options.n_samples} is too small: the minimum is "
                f"{n_groups + 1}, for the end points of {n_groups} groups"
            )
        log.note({"ranks": ranks, "n_groups": n_groups})
        self.log, self.samplers = log, [Sampler(game, log, group) for group in range(n_groups)]
        self.default_budget = default_budget(log.n_players)

    def least(self) -> int:
        return len(self.log.blocks.get(ENDS, ())) + self._covering(Sampler.least)

    def ceiling(self) -> int:
        return self.log.n_ends + sum(sampler.ceiling() for sampler in self.samplers)

    def plans(self, budget: int, live: Tensor) -> Iterator[Plan]:
        largest = max(sampler.n_players for sampler in self.samplers)
        yield from repeat_end_points(
            self.log, budget, self._covering(Sampler.granted), live, largest
        )
        shares = self._shares(budget - len(self.log.blocks[ENDS]))
        for sampler, share in zip(self.samplers, shares, strict=True):
            yield from sampler.plans(share, live)

    def _covering(self, needs: Callable[[Sampler], int]) -> int:
        """The fewest queries whose shares give each group what it needs."""
        needed = [min(needs(own), self._limit(own)) for own in self.samplers]

        def covers(spare: int) -> bool:
            return all(map(int.__ge__, self._shares(spare), needed))

        return bisect_right(range(2**40), False, key=covers) if any(needed) else 0

    def _shares(self, spare: int) -> list[int]:
        """Each group's queries: by size, until it is enumerated. None shrinks as `spare` grows."""
        groups = [(sampler.n_players, self._limit(sampler)) for sampler in self.samplers]
        largest = max(groups)[0]

        def at(level: int) -> list[int]:
            return [min(level * size // largest, most) for size, most in groups]

        return at(bisect_right(range(spare * largest + 1), spare, key=lambda n: sum(at(n))) - 1)

    def _limit(self, sampler: Sampler) -> int:
        """A lone player has only its end points."""
        return sampler.ceiling() * (sampler.n_players > 1 or sampler.literal)
