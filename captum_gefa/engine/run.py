"""A run: everything asked of one game so far. It can be extended, saved and restored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine import budget as budgets
from captum_gefa.engine.ends import Ends
from captum_gefa.engine.estimate import Estimate
from captum_gefa.engine.history import History
from captum_gefa.engine.options import Options
from captum_gefa.engine.oracle import Oracle
from captum_gefa.engine.prior import posterior
from captum_gefa.engine.queries.checks import CHECK_ROOM, Checks
from captum_gefa.engine.queries.game import Game, as_sums
from captum_gefa.engine.seeds import derive
from captum_gefa.engine.sweep import Sweep
from captum_gefa.models.assumptions import BATCHES


@dataclass(frozen=True)
class Outcome:
    """A run's estimate, with outputs flattened to one axis."""

    values: Tensor  # (examples, outputs, players)
    std_error: Tensor
    base_value: Tensor  # (examples, outputs)
    output: Tensor
    exact: Tensor  # (examples,)


class Run:
    """End points, one open sweep, and the history of sweeps that were too large to keep."""

    #: What the values are, for `Result.kind`.
    kind = "shapley"

    def __init__(self, game: Game, options: Options, seed: int) -> None:
        self.oracle, self.options, self.seed = Oracle(game), options, seed
        #: The most queries per example, checks included.
        self.allowed = budgets.total_budget(self.oracle, options)
        self.checks = Checks(self.oracle, derive(seed, "checks"))
        self.ends = Ends(self.oracle)
        self.history: History | None = None
        self.prior = game.prior and Estimate(**self._copied(vars(game.prior)))
        self.n_closed = 0
        self.sweep = self._new_sweep()
        #: The (total, live examples) of an `extend` that has not finished.
        self.pending: tuple[int, Tensor] | None = None

    @property
    def control(self) -> str:
        """The control variate in use."""
        return self.sweep.control

    @property
    def cap(self) -> int:
        """The most queries per example that go into the estimate."""
        return min(self.allowed - self.checks.cost, self._ceiling())

    @property
    def n_queries(self) -> Tensor:
        return self.oracle.spent + self.checks.oracle.spent

    def check(self) -> None:
        """Settle the game's assumptions, if the budget has room. Exact values go before a check."""
        checks = self.checks
        if not (checks.due or checks.plan):
            return
        needed = self._ceiling() - self.ends.pooled
        exact = self.allowed >= needed
        if exact and self.options.n_samples is None:
            self.allowed = max(self.allowed, needed + checks.cost + CHECK_ROOM)
        most = self.allowed - max(self.least_total(), 2)
        spare = min(self.allowed - needed, most) if exact else most
        if checks.plan is None:
            room = (spare if exact else min(most, checks.share_of(self.allowed))) - checks.cost
            if not (costs := [cost for cost in checks.costs() if cost <= room]):
                return
            checks.begin(self._plain_ends(), costs[0], room if exact else 0)
        ends = self._plain_ends()
        ends.copy_(checks.finish(ends, spare, most))

    def everyone(self) -> Tensor:
        return torch.ones_like(self.oracle.spent, dtype=torch.bool)

    def least_total(self) -> int:
        """The smallest budget that this run can go on with."""
        spent = int(self.oracle.spent.max())
        if self.pending is None:
            return spent
        begun = self.pending[0]
        if self.oracle.n_references == 1 and self.sweep.keeps:
            # Answers may have come in any order, and the gaps between them must be filled.
            deepest = max((cohort.ledger.reach() for cohort in self.sweep.cohorts), default=0)
            begun = min(begun, int(self._committed().max()) + deepest)
        return max(spent, begun)

    def finish_pending(self) -> None:
        """Complete an interrupted `extend`, as far as the cap allows."""
        if self.pending is None:
            return
        total, live = self.pending
        allowed, begun = self.sweep.budget, live & (self.sweep.budget > 0)
        if self.sweep.keeps:
            allowed = allowed.minimum(self.cap - self._committed()).clamp_min(0)
        for budget in allowed[begun].unique().tolist():
            self.sweep.grow(budget, begun & (allowed == budget))
        self.extend(min(total, self.cap), live)

    def extend(self, total: int, live: Tensor) -> None:
        """Spend up to `total` queries on each live example."""
        self.pending = (total, live)
        ends_budget = self._ends_budget(total)
        self.ends.extend(ends_budget, live)
        spare = total - max(self.ends.cost(ends_budget), len(self.ends.ledger.known))
        first = self.history is None and not self.sweep.width.any()
        while True:
            room, wanted = torch.full_like(self.oracle.spent, spare), live
            if self.history is not None:
                room, wanted = room - self.history.budget, live & ~self.history.exact
            wanted = wanted & ((room > self.sweep.budget) | first)
            if not wanted.any():
                break
            budget = int(room[wanted].max())
            self._spend(max(budget, 0), wanted & (room == budget))
            first = False
        self.pending = None

    def outcome(self, live: Tensor) -> Outcome:
        """The estimate so far. Only the live examples' entries are valid."""
        oracle = self.oracle
        if not self.ends.ready:
            return self._unknown()
        merged = self._merged(live)
        base, full, variance = self.ends.base(), self.ends.full(), merged.variance
        relevant = oracle.relevant[:, None]
        if oracle.game.stochastic:
            n_relevant = relevant.sum(2, keepdim=True).clamp_min(1)
            variance = variance + self.ends.variance()[..., None] / n_relevant.square()
        values = merged.values
        if self.prior is not None:
            combined = posterior(self.prior, Estimate(values, variance), relevant)
            values, variance = combined.values, combined.variance
        # Sampling never proves an error to be zero: report at least the rounding of the sums.
        scale = torch.maximum(base.abs(), full.abs())[..., None] + values.abs()
        floor = (scale * torch.finfo(scale.dtype).eps).clamp_min(torch.finfo(torch.float32).tiny)
        std_error = variance.sqrt().maximum(floor)
        std_error = std_error.masked_fill(~relevant | merged.exact[:, None, None], 0)
        return Outcome(values, std_error, base, full, merged.exact)

    def state(self) -> dict[str, Any]:
        """Nested dicts and lists of tensors and JSON values, for `restore`."""
        return {
            "spent": self.oracle.spent,
            "output_shape": self.oracle.output_shape,
            "ends": self.ends.state(),
            "checks": self.checks.state(),
            "history": self.history and vars(self.history),
            "n_closed": self.n_closed,
            "sweep": self.sweep.state(),
            "pending": self.pending,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a state, which may be from another device and is left unchanged."""
        state = self._copied(state)
        shape = state["output_shape"]
        self.oracle.spent = state["spent"]
        self.oracle.output_shape = None if shape is None else tuple(shape)
        self.ends.restore(state["ends"])
        if state["checks"] is not None:
            self.checks.restore(state["checks"])
        _heed_noise(self.oracle.game)
        self.history = state["history"] and History(**state["history"])
        self.n_closed = state["n_closed"]
        self.sweep = self._new_sweep()
        self.sweep.restore(state["sweep"])
        self.pending = state["pending"] and tuple(state["pending"])

    def _ceiling(self) -> int:
        """The total after which there is nothing left to ask."""
        return 2 + budgets.enumeration_cost(self.oracle, self.options.sampling)

    def _plain_ends(self) -> Tensor:
        """(ends, examples, outputs), asked unless they are known."""
        return self.ends.plain(self.everyone())

    def _committed(self) -> Tensor:
        """Per example, the queries given to the end points and to closed sweeps."""
        closed = (
            torch.zeros_like(self.sweep.budget) if self.history is None else self.history.budget
        )
        return closed + len(self.ends.ledger.known)

    def _ends_budget(self, total: int) -> int:
        """Repeats of the end points may not take queries that earlier steps gave to pairs."""
        used = self.sweep.budget + (0 if self.history is None else self.history.budget)
        return total if self.ends.cost(total) + int(used.max()) <= total else 0

    def _spend(self, budget: int, live: Tensor) -> None:
        """Grow the open sweep if its outputs can be kept; otherwise work in independent sweeps."""
        oracle, sweep = self.oracle, self.sweep
        needed = budgets.enumeration_cost(oracle, self.options.sampling)
        numbers = oracle.game.n_examples * oracle.n_outputs * min(budget, needed)
        fresh = not sweep.width.any()
        if sweep.keeps and numbers <= budgets.KEPT_OUTPUTS:
            sweep.grow(budget, live)
        elif fresh or (sweep.keeps and budget >= needed and live.all()):
            sweep.keeps = False
            sweep.grow(budget if budget >= needed else self._sweep_budget(budget), live)
        else:
            history = self._merged(self.everyone())
            self.history, self.n_closed = history, self.n_closed + 1
            self.sweep = self._new_sweep()
            self.sweep.control = sweep.control

    def _sweep_budget(self, budget: int) -> int:
        """Equal parts of the budget, each small enough to hold while it is being fitted."""
        oracle = self.oracle
        together = oracle.n_outputs * (oracle.game.n_examples if oracle.game.aligned else 1)
        depth = max(budgets.KEPT_OUTPUTS // (2 * together), 16 * oracle.n_relevant, 2)
        return math.ceil(budget / math.ceil(budget / (depth * oracle.n_references)))

    def _merged(self, live: Tensor) -> History:
        estimate, exact = self.sweep.estimate(live)
        if self.history is None:
            return History(self.sweep.budget, estimate.values, estimate.variance, exact)
        return self.history.merged(self.sweep.budget, estimate, exact)

    def _new_sweep(self) -> Sweep:
        guess = self.history or self.prior
        prior = None if guess is None else guess.values
        return Sweep(self.ends, self.options, derive(self.seed, self.n_closed), prior)

    def _unknown(self) -> Outcome:
        """Stopped before the end points were in."""
        game = self.oracle.game
        ends = self.oracle.zeros(game.n_examples, self.oracle.n_outputs) + torch.nan
        values = self.oracle.zeros(*ends.shape, game.n_players)
        return Outcome(values, values + torch.inf, ends, ends, ~self.everyone())

    def _copied(self, node: Any) -> Any:
        if isinstance(node, Tensor):
            place = as_sums if node.is_floating_point() else Tensor.to
            return place(node, self.oracle.device, copy=True)
        if isinstance(node, dict):
            return {key: self._copied(value) for key, value in node.items()}
        return [self._copied(item) for item in node] if isinstance(node, list | tuple) else node


def check_assumptions(runs: Sequence[Run]) -> None:
    """Before any run samples, since what one of them finds holds for all."""
    begun = any(run.least_total() > 2 for run in runs if run.oracle.spent.any())
    for run in runs:
        assumptions = run.checks.assumptions
        before, batched, noisy = assumptions.state(), assumptions.holds(BATCHES), assumptions.noisy
        run.check()
        if begun and ((assumptions.noisy and not noisy) or batched > assumptions.holds(BATCHES)):
            assumptions.restore(before)
            raise ValueError(
                "resume: the model does not repeat the answers in this Result, which took it to be "
                "deterministic; it has changed or is random, so start again without resume"
            )
    for run in runs:
        _heed_noise(run.oracle.game)


def _heed_noise(game: Game) -> None:
    if game.assumptions.noisy:
        game.stochastic = True
