"""A Gaussian process on coalitions: its kernel, the tuning of that, and its posterior mean."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_gefa.engine.queries.log import spans

ODD, EVEN = 0, 1


@dataclass(frozen=True)
class Kernel:
    """The hyperparameters of each game, up to a scale per parity."""

    relevance: Tensor  # (games, players)
    #: (games, parities, 3): variances of the linear or constant term, of noise, and of more
    #: noise at extreme sizes, where models leave their usual range. A kernel for the odd part
    #: alone has a fourth: that of a function of size.
    scales: Tensor

    def __getitem__(self, games: slice | Tensor) -> "Kernel":
        return Kernel(self.relevance[games], self.scales[games])

    def to(self, dtype: torch.dtype) -> "Kernel":
        return Kernel(self.relevance.to(dtype), self.scales.to(dtype))

    @property
    def reach(self) -> Tensor:
        """(games, 1): the sum of the relevances."""
        return self.relevance.sum(1, keepdim=True)

    @property
    def by_size(self) -> bool:
        return self.scales.shape[2] > 3

    @property
    def gain(self) -> Tensor:
        """(games, 1): the factor that gives the odd part unit variance, over 2."""
        return -1 / torch.expm1(-2 * self.reach)

    def parts(self, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        """The odd and even interaction kernels, (games, len(left), len(right))."""
        inner = (left * self.relevance[:, None]) @ right.T
        shift = (self.gain.log() - self.reach)[..., None]
        near = (inner + shift).clamp_min_(-40).exp_()
        far = inner.neg_().add_(shift).clamp_min_(-40).exp_()
        return near - far, near.add_(far)

    def slopes(self) -> Tensor:
        """(games, players): the variance of each player's linear term."""
        return self.scales[:, ODD, :1] * self.relevance / self.reach

    def noise(self, signs: Tensor, parity: int) -> Tensor:
        """(games, pairs)."""
        return self.scales[:, parity, 1:3] @ noise_shapes(signs)

    def gram(self, signs: Tensor, part: Tensor, parity: int) -> Tensor:
        """The covariance of one parity's observations, from its interaction kernel."""
        if parity == ODD:
            slopes = signs * self.slopes()[:, None]
            gram = torch.baddbmm(part, slopes, signs.T.expand(len(part), -1, -1))
        else:
            gram = part + self.scales[:, EVEN, :1, None]
        if self.by_size:
            gram.addcmul_(self.scales[:, ODD, 3:, None], size_kernel(signs, signs))
        diagonal = gram.diagonal(dim1=1, dim2=2)
        diagonal += self.noise(signs, parity) + diagonal * jitter(gram.dtype)
        return gram


def noise_shapes(signs: Tensor) -> Tensor:
    """(2, pairs). The first pair is (empty, full), which is pinned."""
    shapes = signs.new_ones(2, len(signs))
    shapes[1] = signs.mean(1).square_().square_()
    shapes[:, 0] = 0
    return shapes


def size_kernel(left: Tensor, right: Tensor) -> Tensor:
    """An odd function of size that may jump in the middle, as a majority vote does.

    Without it, a few players' relevances would be tuned to stand in for the size.
    """
    p = left.shape[1]
    sums = torch.arange(-p, p + 1, 2, dtype=left.dtype, device=left.device)
    table = (
        (-2 / p * (sums.abs()[:, None] - sums.abs()).abs()).exp()
        * sums.sign()
        * sums.sign()[:, None]
    )
    return table[(left > 0).sum(1)].index_select(1, (right > 0).sum(1))


def jitter(dtype: torch.dtype) -> float:
    return 1e-10 if dtype == torch.float64 else 3e-5


def factorise(gram: Tensor) -> Tensor:
    """The Cholesky factor. Where that fails, NaN, which loses every comparison."""
    factor, failed = torch.linalg.cholesky_ex(gram)
    factor.diagonal(dim1=1, dim2=2).masked_fill_(failed[:, None] > 0, torch.nan)
    return factor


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


@dataclass(frozen=True)
class Posterior:
    """One parity's fit; each field is (games, pairs)."""

    weights: Tensor
    residuals: Tensor
    held_out: Tensor


def condition(kernel: Kernel, signs: Tensor, targets: list[Tensor]) -> list[Posterior]:
    """Fit the odd target, and the even one if given. Leave-one-out comes in closed form."""
    factors = None
    if len(signs) > 400 and signs.is_cpu:
        # float32 is twice as fast, and will do unless some pair is almost fixed by the others.
        factors = _factors(kernel.to(torch.float32), signs.float(), len(targets))
        pivots = torch.cat([factor.diagonal(dim1=1, dim2=2) for factor in factors]).square()
        if not (pivots.median(1).values > 8 * jitter(torch.float32) * pivots[:, 0]).all():
            factors = None
    fits = []
    for parity, inverse in enumerate(factors or _factors(kernel, signs, len(targets))):
        _invert_lower(inverse)
        target = targets[parity].to(inverse.dtype)
        weights = ((target[:, None] @ inverse.mT) @ inverse)[:, 0].to(signs.dtype)
        held_out = weights / inverse.square_().sum(1)
        fits.append(Posterior(weights, weights * kernel.noise(signs, parity), held_out))
    return fits


def _factors(kernel: Kernel, signs: Tensor, n_parities: int) -> list[Tensor]:
    parts = kernel.parts(signs, signs)
    return [factorise(kernel.gram(signs, parts[k], k)) for k in range(n_parities)]


# Log-normal priors: the relevances lie around their common mean, whose sum is about _REACH.
_REACH = 1.5
_RELEVANCE_SD = 1.2
_REACH_SD = 1.5
_SCALES = {1: [0.0, -4.0, -4.0, -2.0], 2: [0.0, -4.0, -4.0]}  # by the number of parities
_SCALES_SD = 3.0


def starting_kernel(signs: Tensor, odd: Tensor, n_parities: int) -> Kernel:
    """Relevances in proportion to the slopes of a linear fit."""
    p = signs.shape[1]
    gram = signs.T @ signs + 0.05 * p * torch.eye(p, dtype=signs.dtype, device=signs.device)
    slopes = torch.linalg.solve_ex(gram, (odd @ signs).T)[0].T.abs() + 1e-30
    relevance = slopes / slopes.mean(1, keepdim=True) + 0.3
    scales = signs.new_tensor(_SCALES[n_parities]).exp().expand(len(odd), n_parities, -1)
    return Kernel(relevance * (_REACH / 1.3 / p), scales)


def fit_kernel(
    kernel: Kernel, signs: Tensor, targets: list[Tensor], schedule: Sequence[int]
) -> Kernel:
    """Improve the kernel for the odd target, and the even one if given.

    Each step uses as many of the first pairs as `schedule` says, so early steps can be cheap.
    """
    p = signs.shape[1]
    centre, precision = _prior(signs, len(targets))
    logs = torch.cat([kernel.relevance, kernel.scales.flatten(1)], dim=1).log()
    own = torch.arange(len(centre), device=signs.device)
    places = [torch.cat([own[:p], scales]) for scales in own[p:].chunk(len(targets))]
    for n in schedule:
        gradient, curvature = (
            (centre - logs) @ precision,
            precision.expand(len(logs), -1, -1).clone(),
        )
        parts = kernel.parts(signs[:n], signs[:n])
        for parity, (target, place) in enumerate(zip(targets, places, strict=True)):
            slope, information = _derivatives(kernel, signs[:n], parts, parity, target[:, :n])
            gradient[:, place] += slope
            curvature[:, place[:, None], place] += information
        logs = logs + torch.linalg.solve_ex(curvature, gradient)[0].nan_to_num(0).clamp(-2, 2)
        logs[:, :p].clamp_(-14, 0.7)
        logs[:, p:].clamp_(-18, 8)
        kernel = Kernel(logs[:, :p].exp(), logs[:, p:].exp().unflatten(1, (len(targets), -1)))
    return kernel


def _prior(signs: Tensor, n_parities: int) -> tuple[Tensor, Tensor]:
    p = signs.shape[1]
    centre = signs.new_tensor([math.log(_REACH / p)] * p + _SCALES[n_parities] * n_parities)
    precision = torch.full_like(centre, _SCALES_SD**-2)
    precision[:p] = _RELEVANCE_SD**-2
    precision = precision.diag()
    precision[:p, :p] += (p * _REACH_SD) ** -2 - _RELEVANCE_SD**-2 / p
    return centre, precision


def _derivatives(
    kernel: Kernel, signs: Tensor, parts: tuple[Tensor, Tensor], parity: int, target: Tensor
) -> tuple[Tensor, Tensor]:
    """Gradient and curvature in the log relevances and this parity's log scales.

    For each parameter, with dK the kernel's derivative, they need dK @ weights and the trace
    of inverse @ dK. The overall scale is profiled out.
    """
    own, other = parts[parity], parts[1 - parity]
    inverse = torch.cholesky_inverse(factorise(kernel.gram(signs, own, parity))).mT
    weights = inverse @ target[..., None]
    relevance, scales = kernel.relevance, kernel.scales[:, parity]
    # d own / d a_j = t_j t'_j * other - coth(reach) * own
    coth = 1 / kernel.reach.tanh()
    moved = signs * (other @ (signs * weights)) - coth[..., None] * (own @ weights)
    traces = (signs * ((inverse * other) @ signs)).sum(1) - coth * _inner(inverse, own)
    moved, traces = moved * relevance[:, None], traces * relevance
    if parity == ODD:
        slopes, shares = kernel.slopes(), relevance / kernel.reach
        each = signs * (weights.mT @ signs) * slopes[:, None]
        each_trace = (signs * (inverse @ signs)).sum(1) * slopes
        term, term_trace = each.sum(2, keepdim=True), each_trace.sum(1, keepdim=True)
        moved += each - term * shares[:, None]
        traces += each_trace - term_trace * shares
    else:
        term = (scales[:, :1, None] * weights.sum(1, keepdim=True)).expand_as(weights)
        term_trace = scales[:, :1] * inverse.sum((1, 2))[:, None]
    noise = noise_shapes(signs).T * scales[:, None, 1:3]
    noise_trace = (inverse.diagonal(dim1=1, dim2=2)[..., None] * noise).sum(1)
    moved = torch.cat([moved, term, noise * weights], dim=2)
    traces = torch.cat([traces, term_trace, noise_trace], dim=1)
    if kernel.by_size:
        sized = scales[:, 3:, None] * size_kernel(signs, signs)
        moved = torch.cat([moved, sized @ weights], dim=2)
        traces = torch.cat([traces, _inner(inverse, sized)], dim=1)
    variance = (target[:, None] @ weights / len(signs)).clamp_min(1e-30)
    fits = weights.mT @ moved / variance
    gradient = (fits[:, 0] - traces) / 2
    information = (moved.mT @ (inverse @ moved) / variance - fits.mT @ fits / len(signs)) / 2
    # Damping by the gradient keeps steps sensible where a parameter heads for zero.
    return gradient, information + (gradient.abs() / 2).diag_embed()


def _inner(left: Tensor, right: Tensor) -> Tensor:
    return (left.flatten(1)[:, None] @ right.flatten(1)[..., None])[:, 0]


class Surface:
    """The posterior mean, from the odd and even weights of the fitted pairs."""

    def __init__(self, kernel: Kernel, signs: Tensor, odd: Tensor, even: Tensor) -> None:
        self.kernel, self.signs, self.odd, self.even = kernel, signs, odd, even
        self.slopes = kernel.slopes() * (odd @ signs)
        self.level = kernel.scales[:, -1, :1] * even.sum(1, keepdim=True)

    def halves(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The odd and even parts at these points, each (games, points)."""
        odd, even = self.slopes @ points.T, self.level.repeat(1, len(points))
        for start, stop in spans(0, len(points), 4 * self.odd.numel()):
            parts = self.kernel.parts(self.signs, points[start:stop])
            odd[:, start:stop] += (self.odd[:, None] @ parts[0])[:, 0]
            even[:, start:stop] += (self.even[:, None] @ parts[1])[:, 0]
            if self.kernel.by_size:
                sized = self.odd @ size_kernel(self.signs, points[start:stop])
                odd[:, start:stop] += self.kernel.scales[:, ODD, 3:] * sized
        return odd, even

    def with_flips(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The mean at each point and its complement, and there with each player flipped.

        Shapes are (games, 2 * points) and (games, 2 * points, players). A flip multiplies each
        kernel term by one of two factors, so all flips cost one more matrix product.
        """
        odd_part, even_part = self.kernel.parts(points, self.signs)
        # A term's derivative in t_j has the other parity.
        columns = torch.cat([self.signs, torch.ones_like(self.signs[:, :1])], dim=1)
        weights = torch.cat([self.even[..., None] * self.signs, self.odd[..., None]], dim=2)
        from_odd = odd_part @ weights
        weights = columns * self.odd[..., None]
        weights[..., -1] = self.even
        from_even = even_part @ weights
        sums = torch.cat([from_even + from_odd, from_even - from_odd], dim=1)
        points, twice = torch.cat([points, -points]), 2 * self.kernel.relevance[:, None]
        terms, linear = sums[..., -1:], points * self.slopes[:, None]
        rest = linear.sum(2, keepdim=True) + self.level[..., None]
        flipped = terms * twice.cosh() - points * sums[..., :-1] * twice.sinh() + rest - 2 * linear
        return (terms + rest)[..., 0], flipped

    def everywhere(self) -> Tensor:
        """(games, 2**players): the mean at every coalition; player j is bit j of the index.

        The kernel is a product over players, so it is applied one player at a time.
        """
        p = self.signs.shape[1]
        index = ((self.signs > 0).long() << torch.arange(p, device=self.signs.device)).sum(1)
        table = self.odd.new_zeros(len(self.odd), 2**p)
        table.index_add_(1, index, (self.even + self.odd) * self.kernel.gain)
        table.index_add_(1, 2**p - 1 - index, (self.even - self.odd) * self.kernel.gain)
        decay, linear = (-2 * self.kernel.relevance).exp(), self.level
        for player in range(p):
            table = table.view(len(table), -1, 2, 2**player)
            table = torch.addcmul(table, table.flip(2), decay[:, player, None, None, None])
            slope = self.slopes[:, player, None]
            linear = torch.cat([linear - slope, linear + slope], dim=1)
        return table.flatten(1) + linear
