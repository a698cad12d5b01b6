"""Variances from held-out residuals."""

import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.base import Fit
from captum_gefa.engine.sample import Sample

#: With fewer pairs than this, the error is reported as infinite.
FEWEST_PAIRS = 6


class Spread:
    """Running sums for the variance of sum(weight * residual * centred mask).

    The plain sum of squared terms is about right on average but too unsteady for 95% intervals.
    `variance` widens it by factors that benchmarks/score.py checks.
    """

    def __init__(self, sample: Sample, fit: Fit) -> None:
        self.sample, self.fit = sample, fit
        self.squares = torch.zeros_like(fit.values)
        self.total, self.total_of_squares = fit.values.new_zeros(2, len(fit.values), 1)

    def add(self, pairs: slice, residuals: Tensor, centred: Tensor) -> None:
        weight, seen = self.sample.weight[pairs], self.sample.seen[pairs]
        squares = residuals.square()
        self.squares += (squares * (weight.square() * (1 - seen))) @ centred.square()
        terms = squares.mul_(self.sample.cost[pairs])
        self.total += terms.sum(1, keepdim=True)
        self.total_of_squares += terms.square_().sum(1, keepdim=True)

    def variance(self) -> Tensor:
        if len(self.sample) < FEWEST_PAIRS:
            return torch.full_like(self.squares, torch.inf)
        # One player's sum rests on few large terms, so it borrows half from all players'.
        steady = self.squares.lerp(self.squares.mean(1, keepdim=True), 0.5)
        # Like Student's t, with as many degrees of freedom as there are terms that matter.
        scarcity = (self.total_of_squares / self.total.square()).nan_to_num(1)
        widening = (1.1 + 1.5 * scarcity) * (1 + 1.5 * self._dependence()) * self.fit.inflation
        return steady * widening + self.fit.variance

    def _dependence(self) -> Tensor:
        """From 0 to 1. Where a control interpolates a dense sample, neighbouring pairs predict
        each other and their residuals are correlated, which the squares do not show."""
        fit, sample = self.fit, self.sample
        cost = sample.cost[: fit.residuals.shape[1], None]
        kept = (fit.residuals.square() @ cost / (fit.held_out.square() @ cost)).nan_to_num(1)
        return (1 - kept.sqrt()).clamp(0, 1) * (sample.seen @ sample.part) / sample.part.sum()
