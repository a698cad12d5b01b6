"""A Gaussian process on coalitions: its covariance, the tuning of that, and its posterior mean.

With signs t = 2z - 1, it is a sum of four parts: a slope per player, with a sparse prior; a smooth
function of size; interactions, which are exp(sum_j a_j t_j t'_j) less its constant and linear
terms; and noise, whose variance follows the size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.learned.surface import Surface, size_terms
from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.estimators.shrinkage import sparse_posterior

#: What a part's targets are: the odd or even halves of pairs, or single coalitions' outputs.
ODD, EVEN, WHOLE = -1, 1, 0

# Log-normal priors, as (centre, standard deviation). Variances are in the targets' own scale.
_REACH = (math.log(1.5), 1.0)
_VARIANCES = (-2.0, 3.0)
#: Of a player's relevance around the root of its slope's variance, and between noise at two knots.
_OFFSET_SD = _NOISE_STEP_SD = 1.0
#: Fits are in float64 below about this many draws, and where the others almost fix a draw.
_ROUGH_DRAWS, _ROUGH_SURPRISE = 512, 3e-3


@dataclass(frozen=True)
class Part:
    """Targets that are independent of the other part's."""

    parity: int
    signs: Tensor  # (draws, players)
    targets: Tensor  # (games, draws)

    def head(self, n: int, dtype: torch.dtype) -> "Part":
        return Part(self.parity, self.signs[:n].to(dtype), self.targets[:, :n].to(dtype))

    @cached_property
    def size_terms(self) -> Tensor:
        return size_terms(self.signs.mean(1), self.parity)

    @cached_property
    def noise_hats(self) -> Tensor:
        """(knots, draws), evenly spaced in the size's angle."""
        angles = self.signs.mean(1).clamp(-1, 1).asin() * (4 / math.pi)
        knots = torch.arange(0 if self.parity else -2, 3, device=angles.device)
        return (1 - ((angles.abs() if self.parity else angles) - knots[:, None]).abs()).clamp_min(0)


@dataclass(frozen=True)
class Slopes:
    """Normal stand-ins for the slopes' sparse prior, by expectation propagation."""

    means: Tensor  # (games, players)
    variances: Tensor
    #: The slopes' expected squares.
    sizes: Tensor

    @classmethod
    def around_zero(cls, sizes: Tensor) -> "Slopes":
        return cls(torch.zeros_like(sizes), sizes, sizes)

    def updated(self, cavities: Estimate) -> "Slopes":
        """From each slope's estimate without its own prior. A failed fit changes nothing."""
        spread = cavities.variance
        mean, variance = sparse_posterior(cavities.values, spread)
        # A slope that is in doubt between zero and large would need a negative precision.
        precision = (1 / (variance + 1e-14) - 1 / spread).maximum(0.2 / spread.maximum(variance))
        centre = mean + (mean - cavities.values) / (precision * spread)
        new = centre, 1 / precision, (mean.square() + variance).clamp_min(1e-14)
        steps = zip((self.means, self.variances, self.sizes), new, (0.6, 0.6, 0.8), strict=True)
        return Slopes(*(old.lerp(own.where(centre.isfinite(), old), k) for old, own, k in steps))


@dataclass(frozen=True)
class Kernel:
    """Each game's hyperparameters."""

    slopes: Slopes
    #: (games, 1 + players): the log of the relevances' sum, then each one's offset.
    shape: Tensor
    #: Per part, (games, 2 + knots): the log variances of interactions, of size, and of noise.
    scales: list[Tensor]

    @classmethod
    def start(cls, parts: Sequence[Part]) -> "Kernel":
        n_games, p, like = len(parts[0].targets), parts[0].signs.shape[1], parts[0].targets
        shape = like.new_zeros(n_games, 1 + p)
        shape[:, 0] = _REACH[0]
        scales = [like.new_full((n_games, 2 + len(own.noise_hats)), _VARIANCES[0]) for own in parts]
        return cls(Slopes.around_zero(like.new_full((n_games, p), 0.5 / p)), shape, scales)

    @cached_property
    def relevance(self) -> Tensor:
        sizes = self.slopes.sizes
        strength = (sizes + 1e-4 * sizes.mean(1, keepdim=True)).log() / 2
        return (strength + self.shape[:, 1:]).softmax(1) * self.shape[:, :1].exp()


class Covariance:
    """Of one part's targets. Matrices are (games, draws, draws)."""

    def __init__(self, kernel: Kernel, part: Part, scales: Tensor) -> None:
        self.part, signs = part, part.signs
        self.slopes, self.relevance = kernel.slopes, kernel.relevance.to(signs)
        sloped = signs[:, : 0 if part.parity == EVEN else None]
        means, variances = (
            own[:, : sloped.shape[1]].to(signs)
            for own in (self.slopes.means, self.slopes.variances)
        )
        self.targets = part.targets - means @ sloped.T
        self.scales, reach = scales.exp().to(signs), kernel.shape[:, :1].exp()
        #: Gives the interactions their variance, and its log's derivative in a relevance.
        self.gain = self.scales[:, :1] / (reach.expm1() - reach).to(signs)
        self.fall = (reach.expm1() / (reach.expm1() - reach)).to(signs)
        self.inner = (signs * self.relevance[:, None]) @ signs.T
        #: The interactions without the gain, and their derivative in `inner`.
        self.terms, self.rates = _series(self.inner, part.parity)
        self.noise = self.scales[:, 2:] @ part.noise_hats
        features = torch.cat([part.size_terms, sloped], 1)
        weights = torch.cat(
            [self.scales[:, 1:2].expand(-1, part.size_terms.shape[1]), variances], 1
        )
        gram = (features * weights[:, None]) @ features.T
        gram.addcmul_(self.terms, self.gain[..., None])
        diagonal = gram.diagonal(dim1=1, dim2=2)
        diagonal += self.noise + diagonal * (1e-10 if gram.dtype == torch.float64 else 1e-5)
        self.factor, failed = torch.linalg.cholesky_ex(gram)
        pivots = self.factor.diagonal(dim1=1, dim2=2)
        pivots.masked_fill_(failed[:, None] > 0, torch.nan)  # which loses every comparison
        #: The share of a late draw's variance that the earlier ones leave.
        self.surprise = (pivots.square() / diagonal)[:, -16:].median(1).values

    def solve(self) -> tuple[Tensor, Tensor]:
        """The draws' weights and held-out residuals, each (games, draws). This spoils `factor`."""
        _invert_lower(self.factor)
        weights = ((self.targets[:, None] @ self.factor.mT) @ self.factor)[:, 0]
        return weights, weights / self.factor.square_().sum(1)

    def derivatives(self, by_player: bool) -> tuple[Tensor, Tensor, Estimate | None]:
        """The log likelihood's gradient and average information, in the shape and the scales.

        Each parameter, with derivative dK, needs dK @ weights and the trace of inverse @ dK.
        Last come the slopes' estimates, each without its own prior.
        """
        part, signs, gain = self.part, self.part.signs, self.gain[..., None]
        inverse = torch.cholesky_inverse(self.factor).mT
        weights = inverse @ self.targets[..., None]
        terms, terms_trace = gain * (self.terms @ weights), gain * _inner(inverse, self.terms)
        fall, reach = self.fall[..., None], self.relevance.sum(1)[:, None, None]
        stretched = self.inner.mul_(self.rates)
        moved = [gain * (stretched @ weights) - fall * reach * terms]
        traces = [gain * _inner(inverse, stretched) - fall * reach * terms_trace]
        if by_player:
            each = signs * (self.rates @ (signs * weights)) * gain
            trace = (signs * (self.rates.mul_(inverse) @ signs)).sum(1, keepdim=True) * gain
            for found, own, whole in ((moved, each, terms), (traces, trace, terms_trace)):
                found.append((own - fall * whole - found[0] / reach) * self.relevance[:, None])
        sizes, size_scale = part.size_terms, self.scales[:, 1:2, None]
        noise = part.noise_hats.T * self.scales[:, None, 2:]
        moved += [terms, size_scale * (sizes @ (sizes.T @ weights)), noise * weights]
        traces += [terms_trace, size_scale * _inner(inverse @ sizes, sizes[None])]
        traces.append(inverse.diagonal(dim1=1, dim2=2)[:, None] @ noise)
        changes = torch.cat(moved, 2)
        gradient = (weights.mT @ changes - torch.cat(traces, 2))[:, 0] / 2
        # Damping by the gradient keeps steps sensible where a parameter heads for zero.
        information = (changes.mT @ (inverse @ changes) + gradient.abs().diag_embed()) / 2
        if part.parity == EVEN:
            return gradient, information, None
        spread = 1 / ((inverse @ signs) * signs).sum(1).double()
        estimates = self.slopes.means + (weights.mT @ signs)[:, 0] * spread
        variance = (spread - self.slopes.variances).maximum(1e-6 * spread)
        return gradient, information, Estimate(estimates, variance)


class Process:
    """For many games on one design. The first part has the slopes."""

    def __init__(self, parts: list[Part]) -> None:
        self.kernel, self._surprise = Kernel.start(parts), 1.0
        self.retarget(parts)

    def retarget(self, parts: list[Part]) -> None:
        """Targets are scaled to unit variance around a cubic in the size."""
        cubic = torch.linalg.vander(parts[0].signs.mean(1), N=4)
        gram = cubic.T @ cubic + 0.01 * torch.eye(4, device=cubic.device)
        targets = torch.stack([own.targets for own in parts])
        trends = torch.linalg.solve_ex(gram, cubic.T)[0].T
        spreads = (targets - targets @ trends @ cubic.T).square().mean(2, keepdim=True).sqrt()
        self.scale = spreads[0].maximum(spreads[-1] / 4)  # a game may be all even
        self.scale = self.scale.maximum(1e-6 * targets[0].abs().amax(1, keepdim=True)) + 1e-300
        self.parts = [replace(own, targets=own.targets / self.scale) for own in parts]

    def whitened(self, candidates: list[Tensor]) -> list[Tensor]:
        """Other targets, (games, first draws, candidates) by part, in units of the covariance.

        The slopes forget their means, which hold only for the present targets.
        """
        self.kernel = replace(self.kernel, slopes=Slopes.around_zero(self.kernel.slopes.sizes))
        factors = (own.factor for own in self._covariances(candidates[0].shape[1]))
        return [
            torch.linalg.solve_triangular(factor, own.to(factor), upper=False).double()
            for factor, own in zip(factors, candidates, strict=True)
        ]

    def _covariances(self, n: int) -> list[Covariance]:
        """Of the first `n` draws."""
        large = n * max(n, self.parts[0].signs.shape[1]) > _ROUGH_DRAWS**2
        rough = large and self._surprise > _ROUGH_SURPRISE and self.scale.is_cpu
        found = [
            Covariance(self.kernel, own.head(n, torch.float32 if rough else torch.float64), scales)
            for own, scales in zip(self.parts, self.kernel.scales, strict=True)
        ]
        self._surprise = float(torch.cat([own.surprise for own in found]).nan_to_num(0).min())
        return self._covariances(n) if rough and self._surprise <= _ROUGH_SURPRISE else found

    def tune(self, n: int) -> None:
        """One Newton step on the first `n` draws. Relevances of their own need a draw each."""
        kernel, p = self.kernel, self.parts[0].signs.shape[1]
        n_shape = 1 + p * (n >= p and p <= _ROUGH_DRAWS)
        logs = torch.cat([kernel.shape[:, :n_shape], *kernel.scales], 1)
        widths = [n_shape, *(own.shape[1] for own in kernel.scales)]
        centre, precision = (own.to(logs) for own in _prior(widths))
        gradient, curvature = (centre - logs) @ precision, precision.repeat(len(logs), 1, 1)
        shared, *places = torch.arange(len(centre), device=logs.device).split(widths)
        slopes = kernel.slopes
        for covariance, own in zip(self._covariances(n), places, strict=True):
            slope, information, cavities = covariance.derivatives(n_shape > 1)
            place = torch.cat([shared, own])
            gradient[:, place] += slope
            curvature[:, place[:, None], place] += information
            slopes = slopes.updated(cavities) if cavities else slopes
        step = torch.linalg.solve_ex(curvature, gradient)[0].nan_to_num(0).clamp(-2, 2)
        shape, *scales = (logs + step).clamp(-22, 8).split(widths, 1)
        shape = torch.cat([shape[:, :1].clamp(-1.5, 2.5), shape[:, 1:]], 1)
        self.kernel = Kernel(slopes, torch.cat([shape, kernel.shape[:, n_shape:]], 1), scales)

    def condition(self, n: int) -> tuple[Surface, Tensor, Tensor]:
        """The mean given the first `n` draws, and its plain and held-out residuals on them.

        Those are (games, parts, draws).
        """
        found = self._covariances(n)
        weights, held_out = (
            torch.stack(own, 1) * self.scale[..., None]
            for own in zip(*(own.solve() for own in found), strict=True)
        )
        first, signs = found[0], self.parts[0].signs[:n]
        terms = [own.gain * weights[:, k] for k, own in enumerate(found)]
        odd, even = terms[0], terms[-1] * (found[-1].part.parity != ODD)
        sized = (weights[:, k] @ own.part.size_terms.double() for k, own in enumerate(found))
        levels = sum((own.scales[:, 1:2] * next(sized) for own in found), weights.new_zeros(()))
        slopes = first.slopes.means * self.scale + first.slopes.variances * (weights[:, 0] @ signs)
        rough = first.part.signs.dtype
        surface = Surface(signs, self.kernel.relevance, odd, even, slopes, levels, rough)
        return surface, weights * torch.stack([own.noise for own in found], 1), held_out


def _series(inner: Tensor, parity: int) -> tuple[Tensor, Tensor]:
    """exp's terms of this parity from the second on, and their derivative."""
    rising = inner.exp()
    if parity == WHOLE:
        return rising.sub_(1) - inner, rising
    falling = rising.reciprocal()
    sinh, cosh = (rising - falling).mul_(0.5), rising.add_(falling).mul_(0.5).sub_(1)
    return (sinh.sub_(inner), cosh) if parity == ODD else (cosh, sinh)


def _prior(widths: list[int]) -> tuple[Tensor, Tensor]:
    """The centre and precision of the shape and the scales."""
    like = torch.zeros(sum(widths), dtype=torch.float64, device="cpu")
    centre, blocks = like + _VARIANCES[0], [like[: widths[0]].add(_OFFSET_SD**-2).diag()]
    centre[0], centre[1 : widths[0]], blocks[0][0, 0] = _REACH[0], 0, _REACH[1] ** -2
    for n_knots in (width - 2 for width in widths[1:]):
        steps = like[:n_knots].add(1 / _NOISE_STEP_SD).diag().diff(dim=0)
        blocks.append(like[:2].add(_VARIANCES[1] ** -2).diag())
        blocks.append(steps.T @ steps + (n_knots * _VARIANCES[1]) ** -2)
    return centre, torch.block_diag(*blocks)


def _inner(left: Tensor, right: Tensor) -> Tensor:
    """(games, 1, 1)."""
    return left.flatten(1)[:, None] @ right.flatten(1)[..., None]


def _invert_lower(matrix: Tensor) -> None:
    """In place and by halves, which skips most of the zeros that a plain solve multiplies."""
    n = matrix.shape[1]
    if n <= 160:
        eye = torch.eye(n, dtype=matrix.dtype, device=matrix.device)
        matrix.copy_(torch.linalg.solve_triangular(matrix, eye, upper=False))
        return
    first, second = slice(0, n // 2), slice(n // 2, n)
    _invert_lower(matrix[:, first, first])
    _invert_lower(matrix[:, second, second])
    corner = matrix[:, second, first] @ matrix[:, first, first]
    matrix[:, second, first] = (matrix[:, second, second] @ corner).neg_()
