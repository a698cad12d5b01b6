"""The paper's estimator, as written. Its variance is infinite in theory."""

import torch
from torch import Tensor

from captum_gefa.engine.design import BernoulliDesign, spans
from captum_gefa.engine.estimate import Estimate, Observed

_FEWEST_FOR_ERROR = 12


def literal_estimate(design: BernoulliDesign, observed: Observed, control: str) -> Estimate:
    """The mean of v(z) * (z / gamma - (1 - z) / (1 - gamma)), with v less its control."""
    n, p = observed.outputs.shape[1], design.n_players
    outputs = observed.outputs + observed.empty[:, None]
    if control == "size":
        outputs = _less_size_control(design, observed.outputs)
    total, squares = outputs.new_zeros(2, len(outputs), p)
    for start, stop in spans(0, n, p):
        gamma = torch.from_numpy(design.gammas(start, stop))[:, None]
        present, absent = (1 / gamma).to(outputs), (-1 / (1 - gamma)).to(outputs)
        weights = torch.where(design.coalitions(start, stop), present, absent)
        total += outputs[:, start:stop] @ weights
        squares += outputs[:, start:stop].square() @ weights.square()
    values = total / n
    if n < _FEWEST_FOR_ERROR:
        return Estimate(values, torch.full_like(values, torch.inf))
    return Estimate(values, (squares / n - values.square()).clamp_min(0) / (n - 1))


def _less_size_control(design: BernoulliDesign, outputs: Tensor) -> Tensor:
    """Subtract a line in h = s/p, with h(p) = 0. Each half is fitted on the other: no bias."""
    n, p = outputs.shape[1], design.n_players
    if n < 2:
        return outputs
    sizes = torch.cat([design.coalitions(*span).sum(1) for span in spans(0, n, p)])
    h = (sizes % p).to(outputs) / p
    residuals = torch.empty_like(outputs)
    for own, other in ((0, 1), (1, 0)):
        h_mean, v_mean = h[other::2].mean(), outputs[:, other::2].mean(1, keepdim=True)
        centred = h[other::2] - h_mean
        beta = (outputs[:, other::2] - v_mean) @ centred / centred.square().sum().clamp_min(0.1)
        residuals[:, own::2] = outputs[:, own::2] - v_mean - beta[:, None] * (h[own::2] - h_mean)
    return residuals
