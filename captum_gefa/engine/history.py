"""The running mean of sweeps whose outputs were too many to keep."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_gefa.engine.estimate import Estimate


@dataclass(frozen=True)
class History:
    """Per example, the estimate from `budget` queries."""

    budget: Tensor
    values: Tensor
    variance: Tensor
    exact: Tensor

    def merged(self, budget: Tensor, new: Estimate, exact: Tensor) -> "History":
        """Add an independent estimate, weighted by its queries.

        Weighting by estimated variance would favour sweeps that missed rare outputs, so the
        variance only holds back a sweep that is much worse than its queries suggest.
        """
        share = (budget.to(new.values) / (self.budget + budget).clamp_min(1))[:, None, None]
        old_error, new_error = (v.sum(2, keepdim=True) for v in (self.variance, new.variance))
        optimal = (old_error / (old_error + new_error)).nan_to_num(1.0)
        share = torch.minimum(share, 4 * optimal).masked_fill(old_error.isinf() & (share > 0), 1)
        share = share.masked_fill(exact[:, None, None], 1).masked_fill(self.exact[:, None, None], 0)
        variance = _scaled(self.variance, 1 - share) + _scaled(new.variance, share)
        values = torch.lerp(self.values, new.values, share)
        return History(self.budget + budget, values, variance, self.exact | exact)


def _scaled(variance: Tensor, weight: Tensor) -> Tensor:
    return (variance * weight.square()).masked_fill(weight == 0, 0)
