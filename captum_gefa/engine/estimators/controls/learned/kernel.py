"""A Gaussian process on coalitions, written t in {-1, 1}^p, split by parity.

The kernel exp(sum_j a_j (t_j t'_j - 1)) has interactions of every order, each as likely as the
product of its players' relevances a_j. On complementary pairs its odd and even parts are
independent processes. The odd one gets a linear term as well, and the even one a constant.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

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
