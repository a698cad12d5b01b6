"""Noisy estimates of many players' values say how large values are, which improves each."""

import torch
from torch import Tensor

from captum_gefa.engine.estimators.estimate import Estimate

#: The priors that are averaged: normals whose log variance is normal, with one of these spreads.
_SPREADS = (0.5, 1.0, 2.0, 4.0)
#: The players that weigh those priors.
_MOST_READ = 2**14


def sparse_posterior(estimates: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Means and variances, (games, players), under a prior as sparse as the estimates suggest."""
    logs = torch.arange(-13.0, 7, dtype=estimates.dtype, device=estimates.device)
    spreads = logs.new_tensor(_SPREADS)[:, None, None]
    priors = (-0.5 * ((logs - logs[:15, None]) / spreads).square()).softmax(2).flatten(0, 1)
    squares = estimates.square()[..., None]
    slabs = (squares.mean(1, keepdim=True) + 1e-300) * logs.exp()
    widths = slabs + variance[..., None]
    likelihood = (-0.5 * (squares / widths + widths.log())).softmax(2)
    evidence = (likelihood[:, :_MOST_READ] @ priors.T).clamp_min(1e-300).log().sum(1)
    weights = likelihood * (evidence.softmax(1) @ priors)[:, None] + 1e-300
    weights, kept = weights / weights.sum(2, keepdim=True), slabs / widths
    share = (weights * kept).sum(2)
    doubt = (weights * (kept - share[..., None]).square()).sum(2)
    return share * estimates, share * variance + doubt * squares[..., 0]


def towards_even(estimate: Estimate, members: Tensor) -> Estimate:
    """James and Stein's shrinkage of unbiased values towards an even split among `members`."""
    values, n = estimate.values, members.sum(-1, keepdim=True).clamp_min(1)
    apart = (values - values.sum(-1, keepdim=True) / n) * members
    noise = estimate.variance.sum(-1, keepdim=True) / apart.square().sum(-1, keepdim=True)
    return Estimate(values - noise.nan_to_num(0).clamp_max(1) * apart, estimate.variance)
