"""The loop that every kind of run goes through, and its budget."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from captum_gefa.engine.estimators.estimate import Outcome
from captum_gefa.engine.estimators.interactions.pool import check as check_pairs
from captum_gefa.engine.options import MAX_QUERIES, Options
from captum_gefa.engine.queries.asking import Asker, Call, Plan
from captum_gefa.engine.queries.checks import CHECK_ROOM, Checks, end_points
from captum_gefa.engine.queries.game import Game, as_sums
from captum_gefa.engine.queries.log import Log
from captum_gefa.engine.queries.rechecks import ModelChanged
from captum_gefa.engine.runs.stopping import converged, first_look, grown
from captum_gefa.models.assumptions import BATCHES, REGROUPING

#: A random model's background is asked until its noise has this many degrees of freedom.
_FREEDOM = 16
#: With a goal, a default budget is only a backstop, and this many times as large.
GOAL_ROOM = 25
#: The options that the log keeps among its notes.
_NOTED = (
    "sampling",
    "control_variate",
    "learns",
    "cautious",
    "aim",
    "settled",
    "top_k",
    "top_by",
    "interactions",
    "sparse",
)


class Run(Protocol):
    """A design and an estimator. Budgets count queries per example, end points included."""

    #: What the values are, for `Result.kind`.
    kind: ClassVar[str]
    #: No coalition may be paid for twice.
    distinct: ClassVar[bool]
    default_budget: int

    def __init__(self, game: Game, log: Log, options: Options) -> None:
        """Check the options. The log may be a saved one."""

    def least(self) -> int:
        """The smallest budget that covers what the log has begun."""

    def ceiling(self) -> int:
        """The budget after which there is nothing left to ask."""

    def plans(self, budget: int, live: Tensor) -> Iterator[Plan]:
        """Append coalitions to the log. Each plan is answered before the next is made."""

    def estimate(self, log: Log, live: Tensor) -> Outcome:
        """From the log alone, at any moment. Only the live examples' entries need be valid."""


class Loop:
    """Plays one game."""

    def __init__(
        self, game: Game, log: Log, options: Options, run_type: type[Run], call: Call
    ) -> None:
        self.game, self.log, self.options = game, log, options
        if "verdict" in log.notes:
            game.assumptions.restore(log.notes["verdict"])
        self.heed_noise()
        settings = {name: getattr(options, name) for name in _NOTED}
        prior = game.prior and {"prior": [as_sums(own, log.device) for own in game.prior]}
        log.note(settings | {"precision": options.precision and float(options.precision)}, prior)
        self.run = run_type(game, log, options)
        if options.interactions:
            check_pairs(log)
        if "n_relevant" in log.by_example:
            log.n_relevant = int(log.by_example["n_relevant"].max())
        self.asker = Asker(game, log, call, self.run.distinct)
        self.checks = Checks(self.asker)
        #: The most queries per example, checks included.
        self.allowed = self._allowed()

    def play(self, report: Callable[[Outcome], None]) -> Outcome:
        """Spend the budget, and report each estimate."""
        self._ask_end_points()
        if self.options.interactions:
            check_pairs(self.log)  # now with its outputs
        outcome = None
        for live in self._alike():
            outcome = self._play(live, outcome, report)
        assert outcome is not None
        return outcome

    def _play(
        self, live: Tensor, outcome: Outcome | None, report: Callable[[Outcome], None]
    ) -> Outcome:
        """At once, or by steps until the stopping rule is met."""
        log, run, cap = self.log, self.run, self._cap(live)
        budgets = self._granted().clamp(min(first_look(log) or cap, cap), cap)
        while True:
            log.note({}, {"granted": budgets.where(live, self._granted())})
            for budget in budgets[live].unique().tolist():
                for plan in run.plans(budget, live & (budgets == budget)):
                    self.asker.fill(plan)
            report(outcome := run.estimate(log, live).over(outcome, live))
            unfinished = live & ~converged(log, outcome) & (budgets < (cap := self._cap(live)))
            if not (first_look(log) and unfinished.any()):
                return outcome
            if not self.game.aligned or self.game.assumptions.holds(REGROUPING):
                live = unfinished
            budgets = grown(log, budgets).clamp_max(cap)

    def most_queries(self) -> int:
        """For all examples, if the model is not found to be random."""
        total, room = 0, self.checks.cost + CHECK_ROOM * self.checks.due
        for live in self._alike():
            most = (cap := self._cap(live)) + room
            exact_first = cap == self.run.ceiling() and self.options.n_samples is None
            total += int(live.sum()) * (most if exact_first else min(most, self.allowed))
        return total

    def check(self) -> None:
        """Settle the game's assumptions, if the budget has room. Exact values go before a check."""
        checks, needed = self.checks, self.run.ceiling()
        exact = self.allowed >= needed
        if exact and self.options.n_samples is None:
            self.allowed = max(self.allowed, needed + checks.cost + CHECK_ROOM)
        most = self.allowed - max(self.run.least(), self.log.n_ends, 2)
        spare = min(self.allowed - needed, most) if exact else most
        room = (spare if exact else min(most, checks.share_of(self.allowed))) - checks.cost
        checks.run(room, room if exact else 0, spare, most)

    def heed_noise(self) -> None:
        """Coalitions that were logged before it was found stay, as one draw each."""
        log = self.log
        self.game.stochastic = self.game.assumptions.noisy or self.game.stochastic
        if self.game.stochastic and not log.stochastic:
            for name in [name for name, own in log.blocks.items() if "repeats" in own.notes]:
                log.sum_up(name, 0, {}, {"repeats": True})
        log.note({"stochastic": bool(self.game.stochastic)})

    def _alike(self) -> Iterator[Tensor]:
        """Sets of examples that are played together, while the log counts only their players.

        Where examples are apart, the counts are rounded up to a few, unless they may be enumerated.
        """
        log, most = self.log, self.log.n_relevant
        if (counts := log.by_example.get("n_relevant")) is None:
            yield log.everyone()
            return
        few = min((self.allowed // log.n_references).bit_length(), log.n_players)
        steps = {*range(few + 1), *(math.ceil(log.n_players / 2 ** (k / 2)) for k in range(48))}
        rounded = counts.new_tensor(sorted(steps))
        rounded = rounded[torch.searchsorted(rounded, counts)]
        for log.n_relevant in rounded.unique().tolist():
            yield rounded == log.n_relevant
        log.n_relevant = most

    def _cap(self, live: Tensor) -> int:
        """The most queries per example that go into the estimate."""
        cap, options = min(self.allowed - self.checks.cost, self.run.ceiling()), self.options
        if options.n_samples is None and options.default_budget and self.log.notes.get("apart"):
            own = options.default_budget(self.log.n_relevant)
            return min(cap, max(own, int(self._granted()[live].max())))
        return cap

    def _ask_end_points(self) -> None:
        log = self.log
        for plan in end_points(log, log.n_ends, log.everyone()):
            self.asker.fill(plan)
        log.note({"work": self.game.work or log.notes.get("work")})
        if log.weights is not None:
            self.asker.fill_background(1 + log.stochastic * math.ceil(_FREEDOM / len(log.weights)))

    def _granted(self) -> Tensor:
        """Each example's budget so far."""
        return self.log.by_example.get("granted", self.log.spent * 0)

    def _allowed(self) -> int:
        """Checked before any model call."""
        budget, name = self.options.n_samples, self.options.budget_name
        least = self.run.least() + self.checks.cost
        if budget is None:
            budget = self.run.default_budget * (GOAL_ROOM if self.options.has_goal else 1)
            if self.options.default_budget:
                budget = self.options.default_budget(self.log.n_players)
            budget = self.game.budget or budget
            granted = int(self._granted().max()) + self.checks.cost
            return max(min(budget, MAX_QUERIES), least, granted)
        if budget < 2:
            raise ValueError(
                f"{name}={budget} is too small: the minimum is 2, for the input and the baseline"
            )
        if budget < least:
            raise ValueError(
                f"{name} is the new total, and must allow the {least:,} queries per example that "
                f"the resumed Result has used or begun, not {budget:,}"
            )
        if (needed := min(budget, self.run.ceiling())) > MAX_QUERIES and not self.options.has_goal:
            raise ValueError(
                f"{name} asks for {needed:,} queries per example; the limit is {MAX_QUERIES:,}"
            )
        return min(budget, MAX_QUERIES)


def check_assumptions(loops: Sequence[Loop], argument: str) -> None:
    """Before any game is sampled, since what one of them finds holds for all.

    If that spoils answers that were logged without a check, the error names `argument`.
    """
    begun = any(loop.run.least() > loop.log.n_ends for loop in loops if loop.log.blocks)
    for loop in (loop for loop in loops if loop.checks.due):
        assumptions = loop.game.assumptions
        before, batched = assumptions.state(), assumptions.holds(BATCHES)
        loop.check()
        if begun and batched > assumptions.holds(BATCHES):
            loop.log.note({"verdict": before})
            raise ModelChanged(argument)
    for loop in loops:
        loop.log.note({"verdict": loop.game.assumptions.state()})
        loop.heed_noise()
