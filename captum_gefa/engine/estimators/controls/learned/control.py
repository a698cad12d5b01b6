"""The learned control: a direct and a warped process, blended by their leave-one-out errors."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.learned.process import (
    ODD,
    Kernel,
    Surface,
    condition,
    fit_kernel,
    starting_kernel,
)
from captum_gefa.engine.estimators.controls.learned.warped import WarpedModel
from captum_gefa.engine.estimators.controls.linear import LinearControl
from captum_gefa.engine.estimators.paired import Fit, Observed, Sample
from captum_gefa.engine.seeds import derive

MAX_PLAYERS = 512
#: The cost of a fit is cubic in its pairs. Later pairs only correct it.
_MAX_PAIRS = 2048
_MAX_WARPED_PAIRS = 1024
_BOTH_PAIRS = 600
#: The share of the leave-one-out correction that is applied. The rest would add much variance
#: to remove little bias. A warped model's bias is the larger, because its link smooths. The
#: second figures are for barely a pair per player, where a balanced design overcorrects.
_DIRECT_CORRECTION, _WARPED_CORRECTION = (0.75, 0.35), (0.9, 0.65)
#: A tuned model's held-out error flatters it, beside that of the linear fit.
_DOUBT = 0.2


class LearnedControl:
    """A blend of a direct and a warped Gaussian process, and the linear fit."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.n_pairs = sample, min(len(sample), _MAX_PAIRS, 100 * sample.n_players)
        room = 2**19 if sample.share.is_cpu else 2**24
        self.capacity = min(room // self.n_pairs**2, 32) if self.n_pairs < _BOTH_PAIRS else 1
        self.centred = sample.centred(0, self.n_pairs)
        share = sample.share[: self.n_pairs]
        signs = (2 * (self.centred + share[:, None]) - 1).round()
        self.signs = torch.cat([-torch.ones_like(signs[:1]), signs])
        self.crowding = sample.n_players / self.n_pairs
        self.cost = sample.cost[: self.n_pairs]
        self.linear = LinearControl(sample, most=self.n_pairs)

    def fit(self, observed: Observed) -> Fit:
        linear = self.linear.fit(observed)
        linear_error = self._error(linear.held_out)
        if (linear_error <= 1e-12 * self._error(observed.odd(0, self.n_pairs))).all():
            return linear
        ends = torch.stack([torch.zeros_like(observed.total), observed.total], dim=1)
        outputs = torch.cat([ends, observed.outputs[:, : 2 * self.n_pairs]], dim=1)
        learned = self._learn(observed, outputs.unflatten(1, (-1, 2)).mT)
        share = self._share(linear.held_out, learned.held_out, _DOUBT)
        fit = _blend(linear, learned, share * learned.values.isfinite().all(1, keepdim=True))
        error = self._error(fit.held_out)
        # Outputs that seldom change, such as hard labels, are easy to predict in a small sample
        # and no easier to value. There a great gain over the linear fit is not believed.
        ties = (outputs.sort(1).values.diff(dim=1) == 0).to(outputs).mean(1, keepdim=True)
        unseen = (1.5 * self.crowding**3 * ties**4 * linear_error - error).clamp_min(0)
        # Around two pairs per player, a fit that is hardly better than linear has little bias
        # of its own, and correcting it mostly adds noise.
        near = _ramp(self.crowding, 0.3, 0.5) * (1 - _ramp(self.crowding, 0.55, 0.75))
        spared = near * (error / linear_error).nan_to_num(1).clamp_max(1) ** 1.5
        return replace(
            fit, variance=fit.variance + unseen, correction=fit.correction * (1 - spared)
        )

    def _learn(self, observed: Observed, outputs: Tensor) -> Fit:
        direct = DirectModel(self.signs, outputs)
        seed = derive(self.sample.seed, "values")
        warped = WarpedModel(self.signs, outputs, observed.empty, seed)
        n, p = self.signs.shape
        n_direct, n_warped = n, min(n, _MAX_WARPED_PAIRS + 1)
        if n > _BOTH_PAIRS:
            # Large fits are costly, so a small one says which model is worth it.
            few = max(256, 2 * p)
            share = float(self._share(direct.held_out(few), warped.held_out(few)))
            n_direct, n_warped = (n, 0) if share < 0.5 else (min(few, n), n_warped)
        if n_direct == n:
            direct.tune_further()
        fit = self._finished(direct.fit(n_direct), observed, _DIRECT_CORRECTION)
        if not n_warped:
            return fit
        other = self._finished(warped.fit(n_warped, self.cost), observed, _WARPED_CORRECTION)
        return _blend(fit, other, self._share(fit.held_out, other.held_out))

    def _extended(self, fit: Fit, observed: Observed) -> Fit:
        """Add the residuals of pairs that this fit has not seen."""
        rest = slice(fit.residuals.shape[1], self.n_pairs)
        if rest.start == rest.stop:
            return fit
        later = observed.odd(rest.start, rest.stop)
        later = later - fit.predict(self.centred[rest], self.sample.share[rest])
        residuals, held_out = (torch.cat([r, later], 1) for r in (fit.residuals, fit.held_out))
        return replace(fit, residuals=residuals, held_out=held_out)

    def _finished(self, fit: Fit, observed: Observed, corrections: tuple[float, float]) -> Fit:
        crowded = _ramp(self.crowding, 0.55, 0.75)
        correction = (1 - crowded) * corrections[0] + crowded * corrections[1]
        gap = observed.total[:, None] - fit.values.sum(1, keepdim=True)
        values = fit.values + gap / self.signs.shape[1]
        inflation = 1 + 0.5 * self.crowding**3
        fit = self._extended(fit, observed)
        return replace(fit, values=values, correction=correction, inflation=inflation)

    def _error(self, residuals: Tensor) -> Tensor:
        return residuals.square() @ self.cost[:, None]

    def _share(self, first: Tensor, second: Tensor, doubt: float = 0.0) -> Tensor:
        """(games, 1): the second model's weight for the least held-out error; 0 if it gave NaN.

        `doubt` counts that share of the second model's own error again.
        """
        cost, change = self.cost[: first.shape[1], None], second - first
        curvature = (change.square() + doubt * second.square()) @ cost
        return (-(first * change) @ cost / curvature).nan_to_num(0).clamp(0, 1)


def _ramp(x: float, start: float, stop: float) -> float:
    return min(max((x - start) / (stop - start), 0), 1)


def _blend(first: Fit, second: Fit, share: Tensor) -> Fit:
    """A convex mix of two fits. A fit without weight may hold anything."""
    share = share.to(first.values.dtype)

    def mix(a: Tensor | float, b: Tensor | float, power: int = 1) -> Tensor:
        return (a * (1 - share) ** power).where(share < 1, 0) + (b * share**power).where(
            share > 0, 0
        )

    def predict(centred: Tensor, size_share: Tensor) -> Tensor:
        if (share == 0).all() or (share == 1).all():
            return (second if share.any() else first).predict(centred, size_share)
        return mix(first.predict(centred, size_share), second.predict(centred, size_share))

    return Fit(
        mix(first.values, second.values),
        mix(first.residuals, second.residuals),
        mix(first.held_out, second.held_out),
        predict,
        correction=mix(first.correction, second.correction),
        inflation=mix(first.inflation, second.inflation),
        variance=mix(first.variance, second.variance, power=2),
    )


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
