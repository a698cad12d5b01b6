"""From baseline games to examples: the weighted mean over a background, or over a sample of it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.queries.log import Log

_FEWEST_REFERENCES = 5


@dataclass(frozen=True)
class PoolSums:
    """Per example, sums over its baseline games of x = weight * values, and of d, the sum of x."""

    count: Tensor  # (examples,)
    n_exact: Tensor
    x: Tensor  # (examples, outputs, players)
    variance: Tensor
    xx: Tensor  # This and the next two are empty without a background.
    xd: Tensor
    #: The games in which x is not 0.
    n_active: Tensor

    @classmethod
    def empty(cls, log: Log) -> "PoolSums":
        n, k, p = log.n_examples, log.n_outputs, log.n_players
        moments = p if log.n_references > 1 else 0
        sums = [log.zeros(n, k, width) for width in (p, p, moments, moments, moments)]
        return cls(log.zeros(n), log.zeros(n), *sums)

    def add(self, examples: Tensor, weights: Tensor, games: Estimate, exact: Tensor) -> None:
        weights = weights[:, None, None]
        x = weights * games.values
        variance = (weights.square() * games.variance).masked_fill(weights == 0, 0)
        self.count.index_add_(0, examples, x.new_ones(len(x)))
        self.n_exact.index_add_(0, examples, exact.to(x))
        rows = examples[:, None, None].expand_as(x)  # `index_add_` would loop over the rows
        self.x.scatter_add_(0, rows, x)
        self.variance.scatter_add_(0, rows, variance)
        if self.xx.numel():
            self.xx.scatter_add_(0, rows, x.square())
            self.n_active.scatter_add_(0, rows, (x != 0).to(x))
            self.xd.scatter_add_(0, rows, x * x.sum(2, keepdim=True))

    def mean(self, n_references: int, total: Tensor | None, relevant: Tensor) -> Estimate:
        """The estimate for the whole pool, made to sum to `total` if that is given."""
        n = self.count[:, None, None]
        whole = n == n_references
        if whole.all():
            return Estimate(self.x, self.variance)
        scale = n_references / n.clamp_min(1)
        values, between = self.x * scale, torch.zeros_like(self.x)
        if self.xx.numel():
            between = self.xx - self.x.square() / n.clamp_min(1)
        if total is not None:
            values, between, unexplained = self._completed(
                values, between, total, relevant, n_references
            )
        else:
            unexplained = torch.zeros_like(values)
        # Two-stage sampling: the spread between rows holds only the unseen rows' share of the
        # spread within them. Dividing by n - 4 widens it as Student's t does.
        between = between.clamp_min(0) + self._unseen_row()
        between = between * scale.square() * n / (n - 4).clamp_min(1)
        variance = between * (1 - 1 / scale) + self.variance * scale + unexplained
        variance = variance.masked_fill(n < _FEWEST_REFERENCES, torch.inf)
        variance = variance.masked_fill(~relevant[:, None], 0)
        return Estimate(self.x.where(whole, values), self.variance.where(whole, variance))

    def _unseen_row(self) -> Tensor | float:
        """The square of one more row, unlike those drawn, as of a flag that is seldom set.

        It is as large as the player's own, or if those were few, as the other players'.
        """
        if not self.xx.numel():
            return 0.0
        typical = self.xx.sum(2, keepdim=True) / self.n_active.sum(2, keepdim=True).clamp_min(1)
        return self.xx / self.n_active.clamp_min(1) + typical * (-self.n_active / 2).exp()

    def _completed(
        self, values: Tensor, between: Tensor, total: Tensor, relevant: Tensor, n_references: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Regress on d, whose total over the whole pool is known. What is left is shared evenly."""
        n = self.count[:, None, None].clamp_min(1)
        gap = total[..., None] - values.sum(2, keepdim=True)
        slope = torch.zeros_like(values)
        if self.xx.numel():
            covariance = self.xd - self.x * self.x.sum(2, keepdim=True) / n
            spread = covariance.sum(2, keepdim=True).clamp_min(0)
            # Damped where the sample's d is too uniform to account for the gap.
            miss = gap / n_references
            # Where every d is the same, both sums are only rounding, and so would their ratio be.
            limits = torch.finfo(n.dtype)
            rounding = 64 * limits.eps * self.xx.sum(2, keepdim=True) + limits.tiny
            slope = covariance / (spread + n * miss.square()).maximum(rounding)
            between = between - 2 * slope * covariance + slope.square() * spread
        rest = gap * (1 - slope.sum(2, keepdim=True))
        even = relevant[:, None].to(values) / relevant.sum(1).clamp_min(1)[:, None, None]
        return values + gap * slope + rest * even, between, rest.square() * even
