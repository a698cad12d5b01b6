"""Questions that are asked again: to settle a game's assumptions, and before a log is resumed."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from captum_gefa._warn import warn
from captum_gefa.engine.queries.asking import Asker, Call, Plan, Refused
from captum_gefa.engine.queries.game import Game
from captum_gefa.engine.queries.log import CHECKS, ENDS, Log, Packed, pack
from captum_gefa.engine.seeds import bits, derive
from captum_gefa.models.assumptions import BATCHES, PADDING, PREFIX, REGROUPING, SKIPPING

#: The end points alone would hardly put these to the test.
_NEED_A_COALITION = {PADDING, PREFIX, REGROUPING, SKIPPING}
#: The most coalitions that are repeated besides the end points, and one for so many of all.
_MOST_INNER, _INNER_SHARE = 8, 8
#: A check takes at most one query in this many; more often if it spares most of the work.
_SHARE, _SPARING_SHARE = 16, 4
#: Queries that are enough for any check of noise and batches.
CHECK_ROOM = 32


def end_points(log: Log, depth: int, live: Tensor) -> Iterator[Plan]:
    """The inputs go first and alone, as the user would send them. Later rows are repeats."""
    if ENDS not in log.blocks:
        log.open(ENDS, log.n_players, {})
    if depth > (n_planned := len(log.blocks[ENDS])):
        log.plan(ENDS, log.end_coalitions()[np.arange(n_planned, depth) % log.n_ends])
    first = range(1, min(depth, 3)) if not log.blocks[ENDS].known[:2].all() else ()
    yield from (Plan(ENDS, rows, live) for rows in (*first, depth))


class Checks:
    """One run's repeated questions, which stay out of its estimate."""

    def __init__(self, asker: Asker) -> None:
        self.asker, self.game, self.log = asker, asker.game, asker.log
        self.assumptions = asker.game.assumptions
        self._n_ends, self._n_asked = min(self.log.n_ends, 2), 0

    @property
    def cost(self) -> int:
        """Queries per example."""
        return len(self.log.blocks.get(CHECKS, ()))

    @property
    def due(self) -> bool:
        """A model that is known to be random has nothing to compare."""
        if self.log.notes.get("check"):
            return True
        if self.game.stochastic or self.assumptions.noisy:
            return False
        return self._seeks_noise or bool(self.assumptions.untried)

    def share_of(self, budget: int) -> int:
        spares = {PREFIX, REGROUPING} & {*self.assumptions.untried}
        return budget // (_SPARING_SHARE if spares else _SHARE)

    def run(self, room: int, unneeded: int, spare: int, most: int) -> None:
        """Finish the check that was begun, or make the best one that has `room`.

        Where values would be exact, it may grow into `unneeded` queries. All checks together may
        take `spare` queries to save time, and `most` to get values right.
        """
        log, begun = self.log, self.log.notes.get("check")
        costs = [cost for cost in self._costs() if cost <= room]
        if not (begun or costs):
            return
        for plan in end_points(log, self._n_ends, log.everyone()):
            self.asker.fill(plan)
        ends = log.blocks[ENDS].outputs[: self._n_ends]
        if not begun:  # when resumed, it finds its answers in the log
            n_inner = max(costs[0], min(len(ends) + 2 * self._wanted(ends), unneeded)) - len(ends)
            begun = {"coalitions": self._coalitions(n_inner // 2), "start": self.cost}
            begun |= {"names": self.assumptions.untried, "noise": self._seeks_noise}
            log.note({"check": begun})
        coalitions, self._n_asked = begun["coalitions"], begun["start"]
        expected = torch.cat([ends, *map(self._ask, coalitions[len(ends) :, None])])
        repeat = partial(
            self._repeat, coalitions, max(spare, self._n_asked + len(coalitions)), most
        )
        self.assumptions.settle(expected, repeat, begun["names"], begun["noise"])
        too_small = len(coalitions) < len(ends) + 2 and self._n_relevant > 1
        if too_small and BATCHES in begun["names"] and self.game.may_be_batched:
            self.assumptions.reopen(BATCHES)
        if not (self.game.aligned or self.assumptions.noisy or self.assumptions.holds(BATCHES)):
            self._ask_ends_alone(coalitions[: len(ends)], most)
        log.note({"check": None, "verdict": self.assumptions.state()})

    @property
    def _seeks_noise(self) -> bool:
        return self.game.stochastic is None and self.assumptions.noisy is None

    @property
    def _tries_batches(self) -> bool:
        return self.game.may_be_batched and (
            self._seeks_noise or BATCHES in self.assumptions.untried
        )

    @property
    def _n_relevant(self) -> int:
        return self.log.n_players if "ranks" in self.log.notes else self.log.n_relevant

    def _costs(self) -> list[int]:
        """Of the checks that would do, the better one first."""
        ends = self._n_ends
        if self._n_relevant < 2:
            return [ends]
        costs = [ends + 2, ends] if _NEED_A_COALITION & {*self.assumptions.untried} else [ends]
        if ends == 1:  # the input alone shows nothing of how absent players are filled in
            costs = [ends + 2]
        if self.assumptions.writes:
            return [ends + 4, ends + 2, ends]
        if not self._tries_batches:
            return costs
        # A baseline of zeros hides most ways of mixing rows.
        others = self._seeks_noise or len(self.assumptions.untried) > 1
        return [ends + 4, *costs * others]

    def _wanted(self, ends: Tensor) -> int:
        """Coalitions to repeat: a model that is sure at both ends may be random between them."""
        if not (self._seeks_noise and self._n_relevant):
            return 0
        if ((ends == 0) | (ends.abs() == 1)).all():  # a yes or no often repeats by chance
            return _MOST_INNER
        share = 2 ** min(self._n_relevant, 32) // _INNER_SHARE
        return 0 if self._n_relevant < 2 else min(max(share, 2), _MOST_INNER)

    def _coalitions(self, n_inner: int) -> Packed:
        """The end points, then random halves of the players that can matter, in opposite pairs.

        To try batches, the first pair is as uneven as can be, so that rows differ in every way.
        """
        ends = self.log.end_coalitions()[: self._n_ends]
        if not n_inner:
            return ends
        players = self.log.relevant.any(0).cpu().numpy().nonzero()[0]
        draws = bits(derive(self.log.seed, "checks"), np.arange(n_inner * len(players)))
        draws = draws.reshape(n_inner, -1)
        draws[1::2] = ~draws[: n_inner - 1 : 2]
        masks = np.ones((n_inner, self.log.n_players), bool)
        n_absent = np.full((n_inner, 1), len(players) // 2)
        if self._tries_batches and n_inner > 1:
            n_absent[:2, 0] = 1, len(players) - 1
        masks[:, players] = draws.argsort(1).argsort(1) >= n_absent
        return np.concatenate([ends, pack(masks)])

    def _repeat(self, coalitions: Packed, spare: int, most: int, together: bool) -> Tensor | None:
        if self._n_asked + len(coalitions) > max(spare if together else most, self.cost):
            return None
        with self.assumptions.repeated():
            return torch.cat([*map(self._ask, [coalitions] if together else coalitions[:, None])])

    def _ask_ends_alone(self, ends: Packed, most: int) -> None:
        """For a model that mixes its rows: several examples' end points shared a batch."""
        if not self.assumptions.offered:
            warn(
                "the model's answer for a row depends on the other rows of its batch, so it is "
                "given one row at a time, which is slow"
            )
        if self.game.n_examples == 1:
            return
        if (again := self._repeat(ends, most, most, together=False)) is None:
            self.assumptions.noisy = True
        else:
            self.log.answer(ENDS, [0, len(ends) * self.game.n_examples], again.flatten(0, 1))

    def _ask(self, coalitions: Packed) -> Tensor:
        """(coalitions, examples, outputs); NaN if a shortcut on trial made the model raise."""
        log, first, n = self.log, self._n_asked, self.game.n_examples
        last = self._n_asked = first + len(coalitions)
        if CHECKS not in log.blocks:
            log.open(CHECKS, log.n_players, {})
        if last > self.cost:
            log.plan(CHECKS, coalitions[self.cost - first :])
        groups = [log.everyone()]
        if self.assumptions.trying and self.assumptions.holds(REGROUPING):
            groups.insert(0, log.blocks[CHECKS].examples > 0)  # so that each changes its place
        try:
            for live in groups:
                self.asker.fill(Plan(CHECKS, last, live))
        except Refused as refused:
            log.charge(refused.examples.to(log.device), 1)
            nothing = log.zeros(len(coalitions) * n, log.n_outputs) + torch.nan
            log.answer(CHECKS, [first * n, last * n], nothing)
        return log.blocks[CHECKS].outputs[first:last]


def settle(game: Game, room: int = CHECK_ROOM) -> Tensor:
    """Check a game that no run plays, if `room` queries suffice. Returns each example's cost."""
    checks, room = Checks(Asker(game, Log.of(game, seed=0), Call())), room - 2
    if checks.due:
        checks.run(room, room // 2, room, room)
    return checks.log.spent
