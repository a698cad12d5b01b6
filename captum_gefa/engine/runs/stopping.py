"""Stopping each example at a precision."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from captum_gefa.engine.estimators.estimate import Outcome
from captum_gefa.engine.queries.log import Log
from captum_gefa.engine.runs.sampling import covering_budget

_GROWTH = 1.4


def noise_share(outcome: Outcome) -> Tensor:
    """Per example, the largest standard error over the largest value."""
    if not outcome.values.shape[2]:
        return outcome.values.new_zeros(len(outcome.values))
    error = outcome.std_error.amax((1, 2))
    return (error / outcome.values.abs().amax((1, 2))).masked_fill(error == 0, 0)


class Precision:
    """An example leaves at the first look that is precise enough. `report` hears of each look."""

    def __init__(self, precision: float, report: Callable[[Tensor], None] | None) -> None:
        self.precision, self.report = precision, report
        self._latest: Outcome | None = None

    def first_look(self, log: Log) -> int:
        """Error bars from a handful of queries are too unsteady to stop on."""
        return max(6 * log.n_relevant, 64) * min(log.n_references, 8)

    def look(self, outcome: Outcome, live: Tensor) -> tuple[Outcome, Tensor]:
        """Every example's latest estimate, and those that need more."""
        if self._latest is not None:
            for name in ("values", "std_error", "base_value", "output", "exact"):
                new, old = getattr(outcome, name), getattr(self._latest, name)
                chosen = torch.where(live.view(-1, *[1] * (new.ndim - 1)), new, old)
                outcome = replace(outcome, **{name: chosen})  # type: ignore[arg-type]
        self._latest, share = outcome, noise_share(outcome)
        if self.report:
            self.report(share)
        return outcome, live & ~(share < self.precision)

    def grown(self, log: Log, budgets: Tensor) -> Tensor:
        """Past the log's size every step is a fit of its own, so they are larger.

        A background's last rows remove the noise of sampling it, so no step stops short of them.
        """
        summed = any(
            name.startswith(("sums", "earlier")) and own for name, own in log.by_example.items()
        )
        grown, whole = (budgets.double() * (2 if summed else _GROWTH)).long(), covering_budget(log)
        hastened = (2 * budgets).masked_fill(4 * budgets > whole, whole)
        return grown.maximum(hastened * (budgets < whole))
