"""A Gaussian process on the game's odd part, whose Shapley values have a closed form."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.base import Fit
from captum_gefa.engine.estimators.controls.learned.evidence import fit_kernel, starting_kernel
from captum_gefa.engine.estimators.controls.learned.kernel import ODD, Kernel, condition
from captum_gefa.engine.estimators.controls.learned.surface import Surface


class DirectModel:
    """`outputs` is (games, 2, pairs): each pair's smaller coalition, then its complement."""

    def __init__(self, signs: Tensor, outputs: Tensor) -> None:
        self.signs, self.odd = signs, (outputs[:, 0] - outputs[:, 1]) / 2
        few = max(128, 2 * signs.shape[1])
        start = starting_kernel(signs, self.odd, n_parities=1)
        self.kernel = fit_kernel(start, signs, [self.odd], [few] * 3 + [max(few, 256)] * 2)

    def tune_further(self) -> None:
        """Weak interactions show only in many pairs."""
        n = len(self.signs)
        schedule = [] if n < 320 else [384] if n < 800 else [512, 768]
        self.kernel = fit_kernel(self.kernel, self.signs, [self.odd], schedule)

    def held_out(self, n: int) -> Tensor:
        return condition(self.kernel, self.signs[:n], [self.odd[:, :n]])[ODD].held_out[:, 1:]

    def fit(self, n: int) -> Fit:
        signs = self.signs[:n]
        [odd] = condition(self.kernel, signs, [self.odd[:, :n]])
        surface = Surface(self.kernel, signs, odd.weights, torch.zeros_like(odd.weights))
        values = _interaction_values(self.kernel, signs, odd.weights) + 2 * surface.slopes

        def predict(centred: Tensor, share: Tensor) -> Tensor:
            points = (2 * (centred + share[:, None]) - 1).round()
            return surface.halves(points)[ODD]

        return Fit(values, odd.residuals[:, 1:], odd.held_out[:, 1:], predict)


def _interaction_values(kernel: Kernel, signs: Tensor, weights: Tensor) -> Tensor:
    """GEFA's path integral of each kernel term, which Gauss-Legendre quadrature gives exactly.

    A term is proportional to prod_j (1 + l_j t_j t'_j) with l = tanh(a). Its value for player i
    is the mean over x in [-1, 1] of 2 l_i t'_i prod_{j != i} (1 + l_j x t'_j).
    """
    nodes, node_weights = map(signs.new_tensor, _quadrature(signs.shape[1] // 2 + 1))
    strength = kernel.relevance.tanh()
    along = strength[:, None] * nodes[:, None]
    up, down = along.log1p(), (-along).log1p()
    scale = (2 * kernel.gain).log() - strength.log1p().sum(1, keepdim=True)
    logs = (up - down) @ signs.T / 2 + (up + down).sum(2, keepdim=True) / 2 + scale[..., None]
    terms = logs.exp() * weights[:, None] * node_weights[:, None]
    others = (terms @ signs - along * terms.sum(2, keepdim=True)) / (1 - along.square())
    return strength * others.sum(1)


@cache
def _quadrature(n: int) -> tuple[list[float], list[float]]:
    nodes, weights = np.polynomial.legendre.leggauss(n)
    return nodes.tolist(), weights.tolist()
