"""Stopping each example early: at a precision, at a certain top k, or once it has settled."""

import torch
from torch import Tensor

from captum_gefa.engine.estimators.estimate import Outcome
from captum_gefa.engine.estimators.top import leading
from captum_gefa.engine.queries.log import Log
from captum_gefa.engine.runs.sampling import covering_budget

_GROWTH = 1.4
#: A picture is not judged on fewer queries.
_FEWEST_SETTLED = 192


def noise_share(outcome: Outcome) -> Tensor:
    """Per example, the largest standard error over the largest value."""
    if not outcome.values.shape[2]:
        return outcome.values.new_zeros(len(outcome.values))
    error = outcome.std_error.amax((1, 2))
    return (error / outcome.values.abs().amax((1, 2))).masked_fill(error == 0, 0)


def converged(log: Log, outcome: Outcome) -> Tensor:
    """Per example: it is exact, or meets all of the log's stopping rules."""
    met, values, errors = [], outcome.values, outcome.std_error
    if precision := log.notes.get("precision"):
        met.append(noise_share(outcome) < precision)
    if k := log.notes.get("top_k"):
        met.append(leading(values, errors, k, log.notes["top_by"])[1].all(1))
    if settled := log.notes.get("settled"):
        met.append(errors.square().sum((1, 2)) <= settled * values.square().sum((1, 2)))
    return outcome.exact | torch.stack(met).all(0) if met else outcome.exact


def first_look(log: Log) -> int | None:
    """None without a rule. Error bars from a handful of queries are too unsteady to stop on."""
    if log.notes.get("precision") or log.notes.get("top_k"):
        per_player = 6 if log.notes.get("precision") else 3
        return max(per_player * log.n_relevant, 64) * min(log.n_references, 8)
    return max(3 * log.n_relevant, _FEWEST_SETTLED) if log.notes.get("settled") else None


def grown(log: Log, budgets: Tensor) -> Tensor:
    """Past the log's size every step is a fit of its own, so they are larger.

    A background's last rows remove the noise of sampling it, so no step stops short of them.
    """
    larger = (budgets.double() * (2 if log.is_summed else _GROWTH)).long()
    whole = covering_budget(log)
    hastened = (2 * budgets).masked_fill(4 * budgets > whole, whole)
    return larger.maximum(hastened * (budgets < whole))
