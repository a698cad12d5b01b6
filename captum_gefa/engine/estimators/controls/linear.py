"""Controls that are least-squares fits: none, a function of size, and one more term per player."""

import torch
from torch import Tensor

from captum_gefa.engine.designs.pairs import is_balanced
from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.estimators.sample import Fit, Observed, Sample, corrected

#: Above this, the factorisation would cost more than most models.
MAX_PLAYERS = 4096
_MAX_ENTRIES = 2**23
_MAX_PAIRS = 2**16
_SIZE_RIDGE, _LEAST_RIDGE = 1e-2, 1e-10


class NoControl:
    """The bounded estimator alone."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.capacity = max(2**21 // max(len(sample), sample.n_players), 1)

    def estimate(self, observed: Observed) -> Estimate:
        total, p = observed.total[:, None], self.sample.n_players
        values, nothing = (total / p).expand(-1, p), total[:, :0]
        fit = Fit(values, nothing, nothing, lambda _, share: torch.zeros_like(total * share))
        return corrected(self.sample, observed, fit)


class LinearControl:
    """Weighted ridge regression on hat functions of size and, optionally, on the masks.

    The factorisations depend on the design alone, so all games share them.
    """

    def __init__(self, sample: Sample, per_player: bool = True) -> None:
        self.sample, p = sample, sample.n_players
        self.n_players = p
        self.n_terms = p if per_player else 0
        n = min(len(sample), _MAX_PAIRS, max(_MAX_ENTRIES // max(self.n_terms, 1), 3 * p))
        self.capacity = max(2**17 // max(len(sample), p), 1)
        self.n_knots = min(max((n - self.n_terms) // 6, int(n >= 8)), 8, (p - 1) // 2)
        self.share, self.weight = sample.share[:n], sample.weight[:n]
        self.features = self.features_of(
            sample.centred(0, n) if per_player else self.share.new_zeros(n, 0), self.share
        )
        self.unseen, self.cost = (sample.part * (1 - sample.seen))[:n], sample.cost[:n]
        ridges = _ridges(n, p) if per_player else [1.0]
        self.solvers, self.slack = ridge_solvers(self.features, self.weight, self.n_terms, ridges)
        self.corrections = self.share.new_ones(len(ridges))
        if per_player and is_balanced(p) and any(ridges):
            penalised = slice(int(not ridges[0]), None)
            self.corrections[penalised] = self._unbiased_corrections(sample.seen[:n])[penalised]
        # Held-out residuals grow as a random design's error would, and a balanced one's does not.
        overstated = per_player and is_balanced(p) and n >= 1.5 * p
        self.inflation = 1 - 0.3 * min(2 * p / n, 1) if overstated else 1.0

    def estimate(self, observed: Observed) -> Estimate:
        return corrected(self.sample, observed, self.fit(observed))

    def fit(self, observed: Observed) -> Fit:
        total, sample = observed.total[:, None], self.sample
        target = sample.targets(observed.outputs, 0, len(self.share))
        target = target - total * sample.line(self.share)
        coefficients, left_out, residuals, held_out, correction = self.best_ridge(target)
        values = (total / self.n_players).expand(-1, self.n_players)
        if self.n_terms:
            slopes = left_out[:, : self.n_terms]
            values = values + slopes - slopes.mean(1, keepdim=True)

        def predict(centred: Tensor, share: Tensor) -> Tensor:
            features = self.features_of(centred[:, : self.n_terms], share)
            return total * sample.line(share) + coefficients @ features.T

        return Fit(values, residuals, held_out, predict, correction, self.inflation)

    def best_ridge(self, target: Tensor) -> list[Tensor]:
        """Per game, the fit with the least leave-one-out error."""
        fits = coefficients, left_out, residuals = self._regress(target)
        if len(self.solvers) == 1:
            held_out = residuals[0] / self.slack[0]
            return [coefficients[0], left_out[0], residuals[0], held_out, self.corrections[:, None]]
        errors = residuals.square() @ (self.cost / self.slack.square())[..., None]
        choice = errors[..., 0].T.argmin(1)
        rows = choice * len(target) + torch.arange(len(target), device=target.device)
        best = [fit.flatten(0, 1).index_select(0, rows) for fit in fits]
        held_out = best[2] / self.slack.index_select(0, choice)
        return [*best, held_out, self.corrections[choice, None]]

    def _regress(self, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Per ridge: coefficients, their mean over the leave-one-out fits, and residuals."""
        target = target.contiguous()
        coefficients = target.expand(len(self.solvers), -1, -1) @ self.solvers
        residuals = (coefficients @ -self.features.T).add_(target)
        pulls = residuals * (self.unseen / self.slack)[:, None]
        return coefficients, coefficients.baddbmm(pulls, self.solvers, alpha=-1), residuals

    def _unbiased_corrections(self, seen: Tensor) -> Tensor:
        """Per ridge, the share of the correction that leaves additive games without bias.

        In a balanced design each pair is unlike the others, so held-out residuals overstate what
        a ridge has left of the slopes.
        """
        centred = self.features[:, : self.n_terms].T
        _, left_out, residuals = self._regress(centred)
        terms = (residuals * centred).sum(1) * self.weight
        plain = left_out.diagonal(dim1=1, dim2=2).sum(1) + terms.sum(1)
        extra = (terms * (1 / self.slack - 1)) @ (1 - seen)
        return ((self.n_players - 1 - plain) / extra).nan_to_num(1).clamp(0, 1)

    def features_of(self, centred: Tensor, share: Tensor) -> Tensor:
        return torch.cat([centred, size_hats(share, self.n_knots, self.sample.paired)], dim=1)


def ridge_solvers(
    features: Tensor, weight: Tensor, n_slopes: int, ridges: list[float]
) -> tuple[Tensor, Tensor]:
    """Per ridge, the map from targets to coefficients and one less each draw's leverage."""
    gram = (features.T * weight) @ features
    # Centred masks say nothing about the slopes' mean; hold it at zero.
    gram[:n_slopes, :n_slopes] += 1 / max(n_slopes, 1)
    least = 1e4 * torch.finfo(gram.dtype).eps
    grams = gram.expand(len(ridges), -1, -1).contiguous()
    diagonals = grams.diagonal(dim1=1, dim2=2)
    diagonals[:, :n_slopes] += gram.new_tensor(ridges).clamp_min(least)[:, None]
    diagonals[:, n_slopes:] += _SIZE_RIDGE
    inverses = torch.cholesky_inverse(torch.linalg.cholesky_ex(grams)[0])
    solvers = (features @ inverses).mul_(weight[:, None])
    leverage = torch.einsum("rnd,nd->rn", solvers, features)
    return solvers, (1 - leverage).clamp_min(1e-3)


class Ridge:
    """The same fit by conjugate gradients, whose cost grows only with draws times players.

    Each game's penalty follows MacKay's updates, and so vanishes where the game is additive.
    The weighted masks' Gram matrix is about the identity, and their leverage that of random ones.
    """

    def __init__(self, sample: Sample) -> None:
        p, self.sample = sample.n_players, sample
        n = self.n_draws = min(len(sample), _MAX_PAIRS, max(4 * _MAX_ENTRIES // p, 8))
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
            if (settled := (better / ridge).log().abs() < 0.4).all():
                break
            ridge = ridge.where(settled, better)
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


def size_hats(share: Tensor, n_knots: int, paired: bool) -> Tensor:
    """(draws, hats): piecewise linear functions of size. A pair's is 0 in the middle."""
    knots = torch.arange(1 if paired else -n_knots, n_knots + 1, device=share.device)
    return (1 - ((1 - 2 * share[:, None]) * n_knots - knots).abs()).clamp_min(0)


def _ridges(n_pairs: int, n_players: int) -> list[float]:
    """Penalties to choose among. With few pairs the choice itself would be a bias."""
    if n_pairs < n_players:
        return [0.5 * n_players / n_pairs]
    if n_pairs >= 6 * n_players:
        return [0.0]
    if n_players > 512:
        return [0.0 if n_pairs >= 1.5 * n_players else 0.1]
    # Without spare pairs an unpenalised fit interpolates, and its residuals say nothing.
    return [0.0 if n_pairs >= n_players + 3 else 0.01, 0.1, 1.0]
