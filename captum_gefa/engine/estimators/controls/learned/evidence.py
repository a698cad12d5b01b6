"""Fitting a kernel by its marginal likelihood, with a few Newton steps.

Gradients are written out, so this needs no autograd and works in inference mode. The curvature
is the average information matrix, which comes almost free with the gradient.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.learned.kernel import (
    ODD,
    Kernel,
    factorise,
    noise_shapes,
    size_kernel,
)

# Log-normal priors: the relevances lie around their common mean, whose sum is about _REACH.
_REACH = 1.5
_RELEVANCE_SD = 1.2
_REACH_SD = 1.5
_SCALES = {1: [0.0, -4.0, -4.0, -2.0], 2: [0.0, -4.0, -4.0]}  # by the number of parities
_SCALES_SD = 3.0


def starting_kernel(signs: Tensor, odd: Tensor, n_parities: int) -> Kernel:
    """Relevances in proportion to the slopes of a linear fit."""
    p = signs.shape[1]
    gram = signs.T @ signs + 0.05 * p * torch.eye(p, dtype=signs.dtype, device=signs.device)
    slopes = torch.linalg.solve_ex(gram, (odd @ signs).T)[0].T.abs() + 1e-30
    relevance = slopes / slopes.mean(1, keepdim=True) + 0.3
    scales = signs.new_tensor(_SCALES[n_parities]).exp().expand(len(odd), n_parities, -1)
    return Kernel(relevance * (_REACH / 1.3 / p), scales)


def fit_kernel(
    kernel: Kernel, signs: Tensor, targets: list[Tensor], schedule: Sequence[int]
) -> Kernel:
    """Improve the kernel for the odd target, and the even one if given.

    Each step uses as many of the first pairs as `schedule` says, so early steps can be cheap.
    """
    p = signs.shape[1]
    centre, precision = _prior(signs, len(targets))
    logs = torch.cat([kernel.relevance, kernel.scales.flatten(1)], dim=1).log()
    own = torch.arange(len(centre), device=signs.device)
    places = [torch.cat([own[:p], scales]) for scales in own[p:].chunk(len(targets))]
    for n in schedule:
        gradient, curvature = (
            (centre - logs) @ precision,
            precision.expand(len(logs), -1, -1).clone(),
        )
        parts = kernel.parts(signs[:n], signs[:n])
        for parity, (target, place) in enumerate(zip(targets, places, strict=True)):
            slope, information = _derivatives(kernel, signs[:n], parts, parity, target[:, :n])
            gradient[:, place] += slope
            curvature[:, place[:, None], place] += information
        logs = logs + torch.linalg.solve_ex(curvature, gradient)[0].nan_to_num(0).clamp(-2, 2)
        logs[:, :p].clamp_(-14, 0.7)
        logs[:, p:].clamp_(-18, 8)
        kernel = Kernel(logs[:, :p].exp(), logs[:, p:].exp().unflatten(1, (len(targets), -1)))
    return kernel


def _prior(signs: Tensor, n_parities: int) -> tuple[Tensor, Tensor]:
    p = signs.shape[1]
    centre = signs.new_tensor([math.log(_REACH / p)] * p + _SCALES[n_parities] * n_parities)
    precision = torch.full_like(centre, _SCALES_SD**-2)
    precision[:p] = _RELEVANCE_SD**-2
    precision = precision.diag()
    precision[:p, :p] += (p * _REACH_SD) ** -2 - _RELEVANCE_SD**-2 / p
    return centre, precision


def _derivatives(
    kernel: Kernel, signs: Tensor, parts: tuple[Tensor, Tensor], parity: int, target: Tensor
) -> tuple[Tensor, Tensor]:
    """Gradient and curvature in the log relevances and this parity's log scales.

    For each parameter, with dK the kernel's derivative, they need dK @ weights and the trace
    of inverse @ dK. The overall scale is profiled out.
    """
    own, other = parts[parity], parts[1 - parity]
    inverse = torch.cholesky_inverse(factorise(kernel.gram(signs, own, parity))).mT
    weights = inverse @ target[..., None]
    relevance, scales = kernel.relevance, kernel.scales[:, parity]
    # d own / d a_j = t_j t'_j * other - coth(reach) * own
    coth = 1 / kernel.reach.tanh()
    moved = signs * (other @ (signs * weights)) - coth[..., None] * (own @ weights)
    traces = (signs * ((inverse * other) @ signs)).sum(1) - coth * _inner(inverse, own)
    moved, traces = moved * relevance[:, None], traces * relevance
    if parity == ODD:
        slopes, shares = kernel.slopes(), relevance / kernel.reach
        each = signs * (weights.mT @ signs) * slopes[:, None]
        each_trace = (signs * (inverse @ signs)).sum(1) * slopes
        term, term_trace = each.sum(2, keepdim=True), each_trace.sum(1, keepdim=True)
        moved += each - term * shares[:, None]
        traces += each_trace - term_trace * shares
    else:
        term = (scales[:, :1, None] * weights.sum(1, keepdim=True)).expand_as(weights)
        term_trace = scales[:, :1] * inverse.sum((1, 2))[:, None]
    noise = noise_shapes(signs).T * scales[:, None, 1:3]
    noise_trace = (inverse.diagonal(dim1=1, dim2=2)[..., None] * noise).sum(1)
    moved = torch.cat([moved, term, noise * weights], dim=2)
    traces = torch.cat([traces, term_trace, noise_trace], dim=1)
    if kernel.by_size:
        sized = scales[:, 3:, None] * size_kernel(signs, signs)
        moved = torch.cat([moved, sized @ weights], dim=2)
        traces = torch.cat([traces, _inner(inverse, sized)], dim=1)
    variance = (target[:, None] @ weights / len(signs)).clamp_min(1e-30)
    fits = weights.mT @ moved / variance
    gradient = (fits[:, 0] - traces) / 2
    information = (moved.mT @ (inverse @ moved) / variance - fits.mT @ fits / len(signs)) / 2
    # Damping by the gradient keeps steps sensible where a parameter heads for zero.
    return gradient, information + (gradient.abs() / 2).diag_embed()


def _inner(left: Tensor, right: Tensor) -> Tensor:
    return (left.flatten(1)[:, None] @ right.flatten(1)[..., None])[:, 0]
