"""Past the size of a log, a run goes on in independent stages, and keeps their running mean."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Earlier:
    """Per example, the estimate from `budget` queries."""

    budget: Tensor
    values: Tensor
    variance: Tensor
    exact: Tensor

    def merged(self, new: "Earlier") -> "Earlier":
        """Add an independent estimate, weighted by its queries.

        Weighting by estimated variance would favour stages that missed rare outputs, so the
        variance only holds back a stage that is much worse than its queries suggest.
        """
        budget, exact = new.budget, new.exact
        share = (budget.to(new.values) / (self.budget + budget).clamp_min(1))[:, None, None]
        old_error, new_error = (v.sum(2, keepdim=True) for v in (self.variance, new.variance))
        optimal = (old_error / (old_error + new_error)).nan_to_num(1.0)
        share = torch.minimum(share, 4 * optimal).masked_fill(old_error.isinf() & (share > 0), 1)
        share = share.masked_fill(exact[:, None, None], 1).masked_fill(self.exact[:, None, None], 0)
        variance = _scaled(self.variance, 1 - share) + _scaled(new.variance, share)
        values = torch.lerp(self.values, new.values, share)
        return Earlier(self.budget + budget, values, variance, self.exact | exact)


def _scaled(variance: Tensor, weight: Tensor) -> Tensor:
    return (variance * weight.square()).masked_fill(weight == 0, 0)
