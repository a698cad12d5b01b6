"""A linear fit by conjugate gradients, whose cost grows only with the draws times the players."""

import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.linear import size_hats
from captum_gefa.engine.estimators.sample import Fit, Observed, Sample

_MAX_ENTRIES, _MAX_DRAWS = 2**25, 2**16
_LEAST_RIDGE = 1e-10


class Ridge:
    """Each game's penalty follows MacKay's updates, and so vanishes where the game is additive.

    The weighted masks' Gram matrix is about the identity, and their leverage that of random ones.
    """

    def __init__(self, sample: Sample) -> None:
        p, self.sample = sample.n_players, sample
        n = self.n_draws = min(len(sample), _MAX_DRAWS, max(_MAX_ENTRIES // p, 8))
        self.root = (sample.weight[:n] / sample.part[:n].sum()).sqrt()
        self.n_knots = min(max(n - p, n // 4) // 12, 8, (p - 1) // 2)
        hats = size_hats(sample.share[:n], self.n_knots, sample.paired) * self.root[:, None]
        self.hats, self.to_hats = hats, torch.linalg.pinv(hats).T
        self.masks = sample.centred(0, n).mul_(self.root[:, None])
        self.masks_by_size = self.masks.T @ self.to_hats
        self.masks.addmm_(hats, self.masks_by_size.T, alpha=-1)

    def fit(self, observed: Observed) -> Fit:
        sample, total, n = self.sample, observed.total[:, None], self.n_draws
        target = sample.targets(observed.outputs, 0, n) - total * sample.line(sample.share[:n])
        levels = (target * self.root) @ self.to_hats
        slopes, residuals, slack = self._regress(target * self.root - levels @ self.hats.T)
        levels, residuals = levels - slopes @ self.masks_by_size, residuals / self.root

        def predict(centred: Tensor, share: Tensor) -> Tensor:
            hats = size_hats(share, self.n_knots, sample.paired)
            return total * sample.line(share) + slopes @ centred.T + levels @ hats.T

        values, unsolved = total / sample.n_players + slopes, _squares(slopes) * _LEAST_RIDGE**2
        return Fit(values, residuals, residuals / slack, predict, variance=1e4 * unsolved / n)

    def _regress(self, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The slopes, the residuals, and one less the draws' leverage."""
        n, p = self.masks.shape
        slopes, ridge = target.new_zeros(len(target), p), target[:, :1] * 0 + 0.5 * p / n
        for _ in range(12):
            slopes = self._solve(target, slopes, ridge)
            residuals, excess = target - slopes @ self.masks.T, ridge + p / n - 1
            slack = ((excess.square() + 4 * ridge).sqrt() - excess) / 2
            better = _squares(residuals) / _squares(slopes) * (1 - slack) / slack
            better = better.nan_to_num(_LEAST_RIDGE).clamp(_LEAST_RIDGE, 1e3)
            if ((better / ridge).log().abs() < 0.4).all():
                break
            ridge = better
        return slopes, residuals, slack

    def _solve(self, target: Tensor, slopes: Tensor, ridge: Tensor) -> Tensor:
        """From these slopes, until what is left is small beside the penalty's own pull."""
        direction = gradient = (target - slopes @ self.masks.T) @ self.masks - ridge * slopes
        for _ in range(200):
            size = _squares(gradient)
            if not (going := size > 1e-3 * ridge.clamp_max(1).square() * _squares(slopes)).any():
                break
            moved = (direction @ self.masks.T) @ self.masks + ridge * direction
            step = (size / (direction * moved).sum(1, keepdim=True)).where(going, 0)
            slopes, gradient = slopes + step * direction, gradient - step * moved
            direction = gradient + (_squares(gradient) / size).where(going, 0) * direction
        return slopes


def _squares(rows: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True)
