"""The paper's estimator, as written. Its variance is infinite in theory."""

import torch
from torch import Tensor

from captum_gefa.engine.designs.pairs import sizes_of
from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.estimators.sample import Observed
from captum_gefa.engine.queries.game import upload
from captum_gefa.engine.queries.log import Block, spans, unpack

_FEWEST_FOR_ERROR = 12


def literal_estimate(block: Block, observed: Observed, control: str) -> Estimate:
    """The mean of v(z) * (z / gamma - (1 - z) / (1 - gamma)), with v less its control."""
    n, p = observed.outputs.shape[1], block.n_players
    outputs = observed.outputs + observed.empty[:, None]
    if control == "size":
        outputs = _less_size_control(block, observed.outputs)
    total, squares = outputs.new_zeros(2, len(outputs), p)
    for start, stop in spans(0, n, p):
        gamma = block.by_row["gamma"][start:stop, None]
        masks = upload(unpack(block.coalitions[start:stop], p), outputs.device)
        weights = torch.where(masks, 1 / gamma, -1 / (1 - gamma))
        total += outputs[:, start:stop] @ weights
        squares += outputs[:, start:stop].square() @ weights.square()
    values = total / n
    if n < _FEWEST_FOR_ERROR:
        return Estimate(values, torch.full_like(values, torch.inf))
    return Estimate(values, (squares / n - values.square()).clamp_min(0) / (n - 1))


def _less_size_control(block: Block, outputs: Tensor) -> Tensor:
    """Subtract a line in h = s/p, with h(p) = 0. Each half is fitted on the other: no bias."""
    n, p = outputs.shape[1], block.n_players
    if n < 2:
        return outputs
    sizes = upload(sizes_of(block.coalitions[:n]), outputs.device)
    h = (sizes % p).to(outputs) / p
    residuals = torch.empty_like(outputs)
    for own, other in ((0, 1), (1, 0)):
        h_mean, v_mean = h[other::2].mean(), outputs[:, other::2].mean(1, keepdim=True)
        centred = h[other::2] - h_mean
        beta = (outputs[:, other::2] - v_mean) @ centred / centred.square().sum().clamp_min(0.1)
        residuals[:, own::2] = outputs[:, own::2] - v_mean - beta[:, None] * (h[own::2] - h_mean)
    return residuals
