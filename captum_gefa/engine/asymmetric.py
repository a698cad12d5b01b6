"""Asymmetric Shapley values (Frye, Rowat and Feige) for groups of players in a given order.

In every order that respects the precedence, a player comes after all earlier groups and before
all later ones. So each group plays an ordinary game, with the earlier groups present and the
later ones absent, and the usual estimator solves it.
"""

from bisect import bisect_right
from dataclasses import replace
from typing import Any, Protocol, cast

import torch
from torch import Tensor

from captum_gefa.engine.budget import enumeration_cost
from captum_gefa.engine.estimators.controls import CHEAPEST_FIRST
from captum_gefa.engine.options import Options
from captum_gefa.engine.oracle import Oracle
from captum_gefa.engine.queries.game import Game, Queries
from captum_gefa.engine.run import Outcome, Run
from captum_gefa.engine.seeds import derive


class OrderedGame(Protocol):
    """One example whose players are in groups."""

    #: (players,) long: each player's group, numbered from 0 in order of precedence.
    ranks: Tensor


class GroupGame(Game):
    """One group's game. Where one group's game ends the next begins, and that is asked once."""

    def __init__(self, whole: Oracle, rank: int, borders: dict[str, Tensor]) -> None:
        self.whole, self.rank, self.borders = whole, rank, borders
        self.ranks = cast(OrderedGame, whole.game).ranks.to(whole.device)
        self.members = (self.ranks == rank).nonzero()[:, 0]
        self.n_players, self.device = len(self.members), whole.device
        self.stochastic, self.batch_size = bool(whole.game.stochastic), whole.game.batch_size

    def evaluate(self, queries: Queries) -> Tensor:
        masks = (self.ranks < self.rank).repeat(len(queries), 1)
        masks[:, self.members] = queries.masks
        sizes = [] if self.stochastic else queries.masks.sum(1).tolist()
        ends = {0: str(self.rank), self.n_players: str(self.rank + 1)}
        borders = {row: ends[size] for row, size in enumerate(sizes) if size in ends}
        found = {row: self.borders[key] for row, key in borders.items() if key in self.borders}
        missing = [row for row in range(len(queries)) if row not in found]

        def keep(rows: Tensor, outputs: Tensor) -> None:
            found.update(zip((missing[row] for row in rows.tolist()), outputs, strict=True))

        self.whole.ask(Queries.of(masks[missing]), keep)
        self.borders.update({key: found[row] for row, key in borders.items()})
        return torch.stack([found[row] for row in range(len(queries))])


class AsymmetricRun(Run):
    """A run for each group, sharing one budget."""

    kind = "asymmetric"

    def __init__(self, game: Game, options: Options, seed: int) -> None:
        self.n_groups = int(cast(OrderedGame, game).ranks.max()) + 1
        self.borders: dict[str, Tensor] = {}
        self._refuse_too_few(game, options, 0)
        super().__init__(game, options, seed)
        self.games = [GroupGame(self.oracle, rank, self.borders) for rank in range(self.n_groups)]
        own = replace(options, n_samples=self.allowed)
        self.runs = [Run(group, own, derive(seed, "group", group.rank)) for group in self.games]

    @property
    def control(self) -> str:
        return max((run.control for run in self.runs), key=CHEAPEST_FIRST.index)

    def check(self) -> None:
        super().check()
        self._heed_noise()
        self._refuse_too_few(self.oracle.game, self.options, self.checks.cost)

    def least_total(self) -> int:
        """The smallest total whose shares cover what each group has used."""
        used = [max(run.least_total() - 2, 0) for run in self.runs]

        def covers(total: int) -> bool:
            return all(share >= n for share, n in zip(self._shares(total), used, strict=True))

        if not any(run.ends.ready for run in self.runs):
            return int(self.oracle.spent)
        totals = range(self._end_cost(self.oracle.game), 2**40)
        return totals[bisect_right(totals, False, key=covers)]

    def finish_pending(self) -> None:
        if self.pending is not None:
            self.extend(min(self.pending[0], self.cap), self.pending[1])

    def extend(self, total: int, live: Tensor) -> None:
        self.pending = (total, live)
        for run, share in zip(self.runs, self._shares(total), strict=True):
            run.allowed = 2 + share
            run.finish_pending()
            run.extend(run.cap, live)
        self.pending = None

    def outcome(self, live: Tensor) -> Outcome:
        if not all(run.ends.ready for run in self.runs):
            return self._unknown()
        parts = [run.outcome(live) for run in self.runs]
        order = torch.cat([group.members for group in self.games]).argsort()
        return Outcome(
            torch.cat([part.values for part in parts], 2)[..., order],
            torch.cat([part.std_error for part in parts], 2)[..., order],
            parts[0].base_value,
            parts[-1].output,
            torch.stack([part.exact for part in parts]).all(0),
        )

    def state(self) -> dict[str, Any]:
        groups = [run.state() for run in self.runs]
        return {**super().state(), "groups": groups, "borders": dict(self.borders)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.borders.update(self._copied(state["borders"]))
        self._heed_noise()
        for run, saved in zip(self.runs, state["groups"], strict=True):
            run.restore(saved)

    def _heed_noise(self) -> None:
        for game in (self.oracle.game, *self.games) if self.checks.assumptions.noisy else ():
            game.stochastic = True

    def _end_cost(self, game: Game) -> int:
        """A random model's groups share no end point, and those of its check are of no use."""
        return 2 * self.n_groups + len(self.borders) if game.stochastic else self.n_groups + 1

    def _refuse_too_few(self, game: Game, options: Options, n_checks: int) -> None:
        least = self._end_cost(game) + n_checks
        if options.n_samples is not None and options.n_samples < least:
            raise ValueError(
                f"{options.budget_name}={options.n_samples} is too small: the minimum is "
                f"{least}, for the end points of {self.n_groups} groups"
            )

    def _ceiling(self) -> int:
        limits = [enumeration_cost(run.oracle, self.options.sampling) for run in self.runs]
        return self._end_cost(self.oracle.game) + sum(limits)

    def _plain_ends(self) -> Tensor:
        ends = []
        for group, present in (self.games[-1], True), (self.games[0], False):
            masks = torch.full((1, group.n_players), present, device=group.device)
            ends.append(group.evaluate(Queries.of(masks)))
        return torch.stack(ends)

    def _shares(self, total: int) -> list[int]:
        """Each group's queries besides its end points: by size, until it is enumerated.

        No share shrinks as the total grows, so that a run can go on.
        """
        limits = [enumeration_cost(run.oracle, self.options.sampling) for run in self.runs]
        sizes = [group.n_players for group in self.games]
        largest, spare = max(sizes), max(total - self._end_cost(self.oracle.game), 0)

        def at(level: int) -> list[int]:
            return [min(level * n // largest, most) for n, most in zip(sizes, limits, strict=True)]

        levels = range(spare * largest + 1)
        return at(bisect_right(levels, spare, key=lambda level: sum(at(level))) - 1)
