"""From baseline games to examples: the weighted mean over a background, or over a sample of it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.queries.game import N_STRATA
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
    #: The sums of x, and their games, (examples, outputs or 1, players, strata), if there are any.
    x_by_stratum: Tensor | None = None
    count_by_stratum: Tensor | None = None

    @classmethod
    def empty(cls, log: Log) -> "PoolSums":
        n, k, p = log.n_examples, log.n_outputs, log.n_players
        moments = p if log.n_references > 1 else 0
        sums = [log.zeros(n, k, width) for width in (p, p, moments, moments, moments)]
        if "strata" in log.notes:
            sums += [log.zeros(n, width, p, N_STRATA) for width in (k, 1)]
        return cls(log.zeros(n), log.zeros(n), *sums)

    def add(
        self,
        examples: Tensor,
        weights: Tensor,
        games: Estimate,
        exact: Tensor,
        strata: Tensor | None,
    ) -> None:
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
        if strata is not None:
            for sums, terms in (self.x_by_stratum, x), (self.count_by_stratum, x[:, :1] * 0 + 1):
                assert sums is not None
                within = torch.arange(terms[0].numel(), device=x.device).view(terms.shape[1:])
                cells = (examples[:, None, None] * within.numel() + within) * N_STRATA
                sums.view(-1).scatter_add_(0, (cells + strata[:, None]).flatten(), terms.flatten())

    def mean(
        self, n_references: int, total: Tensor | None, relevant: Tensor, shares: Tensor | None
    ) -> Estimate:
        """The estimate for the whole pool, made to sum to `total` if that is given.

        `shares`, (players, strata), are the whole pool's.
        """
        n = self.count[:, None, None]
        whole = n == n_references
        own = self._steadied(relevant)
        if whole.all():
            return Estimate(self.x, own)
        scale = n_references / n.clamp_min(1)
        values, between = self.x * scale, torch.zeros_like(self.x)
        if self.xx.numel():
            between = self.xx - self.x.square() / n.clamp_min(1)
        within = between
        if shares is not None:
            shift, within = self._by_stratum(shares)
            values = values + shift * n_references
        if total is not None:
            values, between, unexplained = self._completed(
                values, between, total, relevant, n_references
            )
        else:
            unexplained = torch.zeros_like(values)
        # Two-stage sampling: the spread between rows holds only the unseen rows' share of the
        # spread within them. Dividing by n - 4 widens it as Student's t does.
        between = between.minimum(within).clamp_min(0) + self._unseen_row()
        between = between * scale.square() * n / (n - 4).clamp_min(1)
        variance = between * (1 - 1 / scale) + own * scale + unexplained
        variance = variance.masked_fill(n < _FEWEST_REFERENCES, torch.inf)
        variance = variance.masked_fill(~relevant[:, None], 0)
        return Estimate(self.x.where(whole, values), own.where(whole, variance))

    def _steadied(self, relevant: Tensor) -> Tensor:
        """A player in few games may show no error by chance, so it borrows from all players'."""
        if not self.xx.numel():
            return self.variance
        games = (self.n_active + 1) * relevant[:, None]
        share = games / games.sum(2, keepdim=True).clamp_min(1)
        pooled = (share * self.variance.sum(2, keepdim=True)).masked_fill(share == 0, 0)
        return 0.8 * self.variance + 0.2 * pooled

    def _by_stratum(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        """The change in the mean of x if each stratum had its true share, and the squares left."""
        sums, counts, n = self.x_by_stratum, self.count_by_stratum, self.count[:, None, None, None]
        assert sums is not None
        assert counts is not None
        offsets = (sums - counts * self.x[..., None] / n.clamp_min(1)) / (counts + 0.5)
        shift = (offsets * (shares - counts / n.clamp_min(1))).sum(3)
        left = self.xx - (sums.square() / counts.clamp_min(1)).sum(3)
        freedom = (counts - 1).clamp_min(0).sum(3) - 4
        scarcity = 1 + 6 / self.n_active.clamp_min(1)  # as of a flag's few rows
        return shift, (left * scarcity * n[..., 0] / freedom).where(freedom > 0, torch.inf)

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
