"""Pixels' scores, from running sums over complementary pairs of blobs.

Neighbours switch together, so a pixel is credited for its neighbourhood, and the values only
rank the pixels. The weights are the bounded ones, over every size of coalition: as the smoothing
vanishes, the estimate becomes an unbiased one of the Shapley values.
"""

import math

import torch
from torch import Tensor

from captum_gefa.engine.designs.blobs import size_chance
from captum_gefa.engine.estimators.estimate import Outcome
from captum_gefa.engine.estimators.shapley import Ends, unknown_outcome
from captum_gefa.engine.queries.game import upload
from captum_gefa.engine.queries.log import Log, unpack

PIXELS = "pixels"
_WAVES = 4


def pixel_outcome(log: Log, live: Tensor) -> Outcome:
    if not Ends.are_in(log) or PIXELS not in log.blocks:
        return unknown_outcome(log)
    (base, full), n, p = Ends(log).chain, log.blocks[PIXELS].n_summed // 2, log.n_relevant
    relevant = log.relevant[:, None]
    mean, square = (_sums(log)["moments"] / max(n, 1)).chunk(2)
    values = ((full - base)[..., None] / max(p, 1) + mean) * relevant
    # Widened as Student's t is.
    variance = (square - mean.square()).clamp_min(0) / (n - 3) if n > 3 else mean + torch.inf
    std_error = variance.sqrt()[None].masked_fill(~relevant | (p < 2), 0)
    exact = log.everyone() & (p < 2 and not log.stochastic)
    return Outcome(values, std_error, base, full, exact, _control(log))


def with_pairs(log: Log, n_pairs: int, refit: bool) -> dict[str, Tensor]:
    """The sums with the next pairs' `(odd - control) * (z - share) * scale`, and its square."""
    block, sums, p, n = log.blocks[PIXELS], _sums(log), log.n_relevant, 2 * n_pairs
    odd = (block.outputs[0:n:2, 0] - block.outputs[1:n:2, 0]) / 2
    masks = upload(unpack(block.coalitions[:n:2], log.n_players), log.device).to(odd)
    sizes = masks.sum(1, keepdim=True)
    share, scale = sizes / p, p / (sizes * (p - sizes) * size_chance(sizes, p))
    waves = (2 * math.pi * share * torch.arange(1, _WAVES + 1, device=odd.device)).sin()
    if _control(log) == "size":
        base, full = Ends(log).chain
        odd = odd - (full - base) * (share - 0.5)
        sums["normal"] = sums["normal"] + (waves * scale).T @ torch.cat([waves, odd], 1)
    term = (odd - waves @ sums["amplitudes"]) * scale
    slopes = torch.cat([term, term.square() * (1 - 2 * share)], 1)
    offsets = torch.cat([-term * share, (term * share).square()], 1).sum(0)
    sums["moments"] = (sums["moments"] + offsets[:, None]).addmm_(slopes.T, masks)
    if refit:  # to earlier pairs only, so that the control adds no bias
        ridge = sums["normal"][:, :_WAVES] + 8 * torch.eye(_WAVES, device=odd.device)
        sums["amplitudes"] = torch.linalg.solve_ex(ridge, sums["normal"][:, _WAVES:])[0]
    return {name: own[None] for name, own in sums.items()}


def _control(log: Log) -> str:
    return "none" if log.notes["control_variate"] == "none" else "size"


def _sums(log: Log) -> dict[str, Tensor]:
    """The terms' two moments, and the control's normal equations with their last solution."""
    return {name: own[0] for name, own in log.blocks[PIXELS].by_column.items()} or {
        "moments": log.zeros(2 * log.n_outputs, log.n_players),
        "normal": log.zeros(_WAVES, _WAVES + log.n_outputs),
        "amplitudes": log.zeros(_WAVES, log.n_outputs),
    }
