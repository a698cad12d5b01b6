"""Variances from held-out residuals."""

import torch
from torch import Tensor

#: With fewer pairs than this, the error is reported as infinite.
FEWEST_PAIRS = 6


class Spread:
    """Running sums of the squared terms of sum(weight * residual * centred mask)."""

    def __init__(self, like: Tensor) -> None:
        self.squares = torch.zeros_like(like)

    def add(self, residuals: Tensor, weight: Tensor, seen: Tensor, centred: Tensor) -> None:
        self.squares += (residuals.square() * (weight.square() * (1 - seen))) @ centred.square()

    def variance(self, n_pairs: int) -> Tensor:
        if n_pairs < FEWEST_PAIRS:
            return torch.full_like(self.squares, torch.inf)
        return 0.7 * (self.squares + self.squares.mean(1, keepdim=True))
