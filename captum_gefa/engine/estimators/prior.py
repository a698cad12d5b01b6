"""Combining an estimate with a guess that was made before any query."""

import torch
from torch import Tensor

from captum_gefa.engine.estimators.estimate import Estimate


def posterior(prior: Estimate, estimate: Estimate, relevant: Tensor) -> Estimate:
    """Weigh the two by precision, player by player, and keep the estimate's sum.

    The prior's variance is raised where the queries contradict it, so a poor guess costs little.
    """
    count = relevant.sum(2, keepdim=True).clamp_min(1)
    miss = (prior.values - estimate.values) * relevant
    excess = (miss.square() - estimate.variance - prior.variance).masked_fill(~relevant, 0)
    spread = prior.variance + (excess.sum(2, keepdim=True) / count).clamp_min(0)
    trust = (1 / (1 + spread / estimate.variance)).nan_to_num(0) * relevant
    variance = torch.where(estimate.variance.isinf(), spread, estimate.variance * (1 - trust))
    shift = trust * miss
    share = (variance / variance.sum(2, keepdim=True)).nan_to_num(0)
    return Estimate(estimate.values + shift - share * shift.sum(2, keepdim=True), variance)
