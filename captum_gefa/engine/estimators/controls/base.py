"""What a control variate gives the estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from captum_gefa.engine.estimate import Observed


@dataclass(frozen=True)
class Fit:
    """A game g with known Shapley values, fitted to the first pairs of each of many games."""

    #: (games, players): the Shapley values of g. They sum to D.
    values: Tensor
    #: (games, pairs): the odd part of v - g on the fitted pairs.
    residuals: Tensor
    #: The same, with each pair left out of the fit that predicts it. This removes the bias.
    held_out: Tensor
    #: The odd part of g, (games, pairs), from the centred masks and shares of later pairs.
    predict: Callable[[Tensor, Tensor], Tensor]
    #: (games, 1) or a number: how far to go from `residuals` to `held_out` for unseen pairs.
    correction: Tensor | float = 1.0
    #: (games, 1) or a number: by how much tuning makes the held-out errors look too small.
    inflation: Tensor | float = 1.0
    #: (games, players) or a number: variance that the residuals do not show.
    variance: Tensor | float = 0.0


class Control(Protocol):
    """Built once for a sample, then fitted to any number of games that share it."""

    #: The most games to fit at once.
    capacity: int

    def fit(self, observed: Observed) -> Fit: ...
