"""Driving a run to its cap, or to a precision."""

from collections.abc import Callable
from dataclasses import fields

import torch
from torch import Tensor

from captum_gefa.engine.run import Outcome, Run
from captum_gefa.models.assumptions import REGROUPING

_GROWTH = 1.4


def noise_share(outcome: Outcome) -> Tensor:
    """Per example, the largest standard error over the largest value."""
    if not outcome.values.shape[2]:
        return outcome.values.new_zeros(len(outcome.values))
    error = outcome.std_error.amax((1, 2))
    return (error / outcome.values.abs().amax((1, 2))).masked_fill(error == 0, 0)


def run_to_cap(run: Run) -> Outcome:
    run.finish_pending()
    run.extend(run.cap, run.everyone())
    return run.outcome(run.everyone())


def run_to_precision(run: Run, precision: float, report: Callable[[Tensor], None]) -> Outcome:
    """Grow the budget by steps; an example leaves at the first step that is precise enough.

    `report` is given each example's noise share after every step.
    """
    run.finish_pending()
    live, outcome, game = run.everyone(), None, run.oracle.game
    may_leave = not game.aligned or game.assumptions.holds(REGROUPING)
    # Error bars from a handful of queries are too unsteady to stop on.
    total = max(6 * run.oracle.n_relevant, 64)
    resumed = int(run.oracle.spent.min()) >= min(total, run.cap) - 1
    total = min(max(total, int(run.oracle.spent.min())), run.cap)
    while True:
        if outcome is not None or not resumed:
            run.extend(total, live)
        outcome = _updated(outcome, run.outcome(live), live)
        share = noise_share(outcome)
        report(share)
        unfinished = live & ~(share < precision)
        if not unfinished.any() or (total == run.cap and not resumed):
            return outcome
        live = unfinished if may_leave else live
        resumed = False
        growth = _GROWTH if run.sweep.keeps and run.history is None else 2
        total = min(int(total * growth), run.cap)


def _updated(old: Outcome | None, new: Outcome, live: Tensor) -> Outcome:
    if old is None:
        return new
    merged = {}
    for field in fields(Outcome):
        latest = getattr(new, field.name)
        choice = live.view(-1, *[1] * (latest.ndim - 1))
        merged[field.name] = torch.where(choice, latest, getattr(old, field.name))
    return Outcome(**merged)
