"""The mean of baseline games' interactions. Their fits shrink, and that does not average out."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.estimators.interactions.fit import Pairs, off_diagonal_mean
from captum_gefa.engine.estimators.shrinkage import sparse_posterior
from captum_gefa.engine.queries.log import Log

_FEWEST_REFERENCES = 5


@dataclass(frozen=True)
class PairSums:
    """Per example, sums over its baseline games of their weighted `Pairs`."""

    count: Tensor  # (examples,)
    n_exact: Tensor
    weight: Tensor
    values: Tensor  # (examples, outputs, players, players)
    correction: Tensor
    noise: Tensor
    reach: Tensor
    squares: Tensor

    @classmethod
    def empty(cls, log: Log, n_players: int) -> "PairSums":
        shape = (log.n_examples, log.n_outputs, n_players, n_players)
        return cls(*(log.zeros(*own) for own in [shape[:1]] * 3 + [shape] * 5))

    def add(self, examples: Tensor, weights: Tensor, games: Pairs, exact: bool) -> None:
        for own, new in (self.count, 1), (self.n_exact, exact), (self.weight, weights):
            own.index_add_(0, examples, torch.ones_like(weights) * new)
        weights = weights[:, None, None, None]
        rows = examples[:, None, None, None].expand_as(games.values)
        for name, new in vars(games).items():
            scale = weights.square() if name == "noise" else weights
            getattr(self, name).scatter_add_(0, rows, (new * scale).masked_fill(scale == 0, 0))
        self.squares.scatter_add_(0, rows, (weights * games.values).square())

    def mean(self, n_references: int) -> Estimate:
        """For the whole background, of which only some rows may have been played."""
        n, scale = self.count.view(-1, 1, 1, 1), 1 / self.weight.view(-1, 1, 1, 1).clamp_min(1e-300)
        sums = (
            self.values * scale,
            self.correction * scale,
            self.noise * scale**2,
            self.reach * scale,
        )
        within = shrunk_pairs(Pairs(*sums))
        between = (self.squares - self.values.square() / n).clamp_min(0) * scale**2
        between = between.lerp(off_diagonal_mean(between), 0.1) * n / (n - 4).clamp_min(1)
        between = (between * (1 - n / n_references)).masked_fill(n < _FEWEST_REFERENCES, torch.inf)
        return Estimate(within.values, within.variance + between.masked_fill(n == n_references, 0))


def shrunk_pairs(pairs: Pairs) -> Estimate:
    """The fit, and of its correction only what stands out."""
    values = pairs.values + _standing_out(pairs.correction, pairs.noise)
    most = (pairs.reach.square() + values.square()).clamp_min(1e-300)
    return Estimate(values, _leaning(values) / (1 / pairs.noise + 1 / most))


def _standing_out(correction: Tensor, noise: Tensor) -> Tensor:
    """The part that is more than its noise."""
    rows, columns = torch.triu_indices(m := noise.shape[-1], m, 1, device=noise.device)
    scores = (correction / noise.sqrt()).nan_to_num(0, 0, 0)[..., rows, columns].flatten(0, -2)
    found = torch.zeros_like(noise).flatten(0, -3)
    if scores.any():
        doubts = torch.ones_like(scores).masked_fill(scores == 0, 1e12)  # such pairs show nothing
        step = max(2**16 // scores.shape[1], 1)
        parts = zip(scores.split(step), doubts.split(step), strict=True)
        found[:, rows, columns] = torch.cat([sparse_posterior(*own)[0] for own in parts])
    return ((found + found.mT).view_as(noise) * noise.sqrt()).nan_to_num(0)


def _leaning(values: Tensor) -> Tensor:
    """Errors are larger for strong pairs, and for the pairs of players who have many."""
    squares = values.square() * (1 - torch.eye(values.shape[-1], device=values.device))
    rows = squares.mean(-1, keepdim=True).sqrt()
    strength = squares + rows * rows.mT
    return 0.9 + 0.35 * (strength / off_diagonal_mean(strength)).nan_to_num(1).sqrt()
