"""The mean of absolute values, which noise raises and shrinkage lowers."""

import math

import torch
from torch import Tensor

from captum_gefa.engine.estimators.estimate import Estimate

#: The share of a standard error that is noise. Ours err on the wide side, and those of a learned
#: fit are largely for what it has shrunk.
_NOISE, _FITTED_NOISE = 0.92, 0.35


def mean_magnitudes(
    values: Tensor, std_error: Tensor, cells: Tensor, n_cells: int, shrunk: bool, fitted: bool
) -> Estimate:
    """(cells, outputs), from (examples, outputs, players) and each (example, player)'s cell.

    The variance is that of drawing the examples, and of the bias that may be left.
    """
    counts = cells.flatten().bincount(minlength=n_cells)[:, None]

    def means(terms: Tensor) -> Tensor:
        sums = terms.new_zeros(n_cells, terms.shape[1])
        return sums.index_add_(0, cells.flatten(), terms.mT.flatten(0, 1)) / counts

    error, lost = std_error.nan_to_num(0, 0), torch.zeros_like(values[..., :1])
    noisy = values != 0  # an unread player's value has been set to 0
    if shrunk:
        values, lost = _unshrunk(values, error * noisy)
    noise = error * (_FITTED_NOISE if fitted else _NOISE) * noisy
    bell = (noise * (-0.5 * (values / noise).square()).exp()).nan_to_num(0)
    bias = _bias(means(noise), means(bell))
    plain = means(values.abs())
    # Widened as Student's t is.
    between = means((values.abs() - plain[cells].mT).square()) * (counts + 1.5) / (counts - 1) ** 2
    doubt = error * (0.15 + 0.25 * fitted + 0.5 * lost.square())
    doubt = means(doubt.masked_fill(std_error.isinf(), torch.inf)) + 0.4 * bias
    variance = (between + doubt.square()).masked_fill(counts < 2, torch.inf)
    return Estimate((plain - bias).clamp_min(0).nan_to_num(0), variance)


def _bias(noise: Tensor, bell: Tensor) -> Tensor:
    """As for normal true values, whose spread follows from how many estimates lie near zero.

    Of true zeros it is 0.8 times the noise.
    """
    spread = ((noise / bell).square() - 2).clamp_min(0).sqrt()
    return (noise * math.sqrt(2 / math.pi) / ((1 + spread.square()).sqrt() + spread)).nan_to_num(0)


def _unshrunk(values: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `towards_even`, and the share that it had taken."""
    members = error > 0
    mean = (values * members).sum(-1, keepdim=True) / members.sum(-1, keepdim=True).clamp_min(1)
    apart = (values - mean) * members
    ratio = apart.square().sum(-1, keepdim=True) / error.square().sum(-1, keepdim=True)
    lost = (2 / (2 + ratio + (ratio * (ratio + 4)).sqrt())).nan_to_num(0)
    return values + apart * (lost / (1 - lost).clamp_min(1e-6)), lost
