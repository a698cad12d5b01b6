"""A network's distance from the true values, without knowing them.

Each pair of coalitions estimates the error vector without bias, by Unbiased KernelSHAP's formula.
So the product of two different pairs estimates its square.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_gefa.engine.seeds import derive
from shap_adapters.learned.removal import Removal
from shap_adapters.learned.sampling import kernel_pairs

#: Pairs are doubled until the squared error is known to this share of itself, or of 1% of the size.
_TOLERANCE = 0.12
#: Or until all rows together have had this many for each player.
_MOST_PAIRS = 2**9
_AT_ONCE = 2**22


@dataclass(frozen=True)
class Measurement:
    """Means over rows and players, each (outputs,). `apart` is a guess less the even split."""

    even: Tensor
    apart: Tensor
    #: The product of `apart` and the error vector, which is the truth less the guess.
    product: Tensor
    error: Tensor
    #: The standard errors of the last two's sums.
    product_noise: float
    error_noise: float

    @property
    def size(self) -> Tensor:
        """Of the true values."""
        return self.even + (self.apart + 2 * self.product + self.error).clamp_min(0)

    def trust(self) -> float:
        """How far to go from the even split to the guess. Some is always kept, for the order."""
        share = 1 + (float(self.product.sum()) - self.product_noise) / max(
            float(self.apart.sum()), 1e-300
        )
        return 1.0 if share > 0.9 else max(share, 1e-3)

    def at(self, trust: float) -> Tensor:
        """(3, outputs): the squared error then, and the squares of the true values and of ours."""
        error = self.error + 2 * (1 - trust) * self.product + (1 - trust) ** 2 * self.apart
        least = self.error_noise * self.size / self.size.sum().clamp_min(1e-300)
        return torch.stack([error.maximum(least), self.size, self.even + trust**2 * self.apart])


def measure(
    removal: Removal,
    rows: Tensor,
    predict: Callable[[Tensor, Tensor], Tensor],
    n_pairs: int,
    seed: int,
) -> Measurement:
    """`predict` takes rows and their full coalitions' outputs."""
    p = removal.players.count
    rows = rows[: max(2**25 // (p * len(removal.base)), 8)]
    total = ((full := removal.full(rows)).to(removal.base) - removal.base).cpu().double()
    guess = predict(rows, full).cpu().double()
    sums, squares, n = torch.zeros_like(guess), torch.zeros_like(total), 0
    while True:
        rng = torch.Generator().manual_seed(derive(seed, n))
        for own in torch.arange(len(rows)).split(
            max(_AT_ONCE // (n_pairs * (p + total.shape[1])), 1)
        ):
            masks = kernel_pairs(len(own), n_pairs, p, rng)
            gains = (removal.values(rows[own], masks, 8, rng) - removal.base).cpu().double()
            new = pair_sums(masks, gains - masks.double() @ guess[own].mT)
            sums[own], squares[own] = sums[own] + new[0], squares[own] + new[1]
        n_pairs = n = n + n_pairs
        found = _measurement(guess, total, sums, squares, n)
        wanted = _TOLERANCE * max(float(found.error.sum()), 0.01 * float(found.size.sum()))
        if found.error_noise <= wanted or 2 * n * len(rows) > _MOST_PAIRS * p:
            return found


def pair_sums(masks: Tensor, residuals: Tensor) -> tuple[Tensor, Tensor]:
    """Over `kernel_pairs`: the estimates, (rows, outputs, players), and their squared lengths.

    `residuals`, (rows, coalitions, outputs), is the game less the guess.
    """
    centred = masks[:, 0::2].to(residuals)
    centred = centred - centred.mean(2, keepdim=True)
    harmonic = sum(1 / size for size in range(1, masks.shape[2]))
    odd = harmonic * (residuals[:, 0::2] - residuals[:, 1::2])
    return odd.mT @ centred, (centred.square().sum(2, keepdim=True) * odd.square()).sum(1)


def _measurement(
    guess: Tensor, total: Tensor, sums: Tensor, squares: Tensor, n: int
) -> Measurement:
    p, n_rows = guess.shape[2], len(guess)
    apart, gap = guess - total[..., None] / p, (total - guess.sum(2)) / p
    product = (apart * (sums / n + gap[..., None])).mean(2)
    error = (sums.square().sum(2) - squares) / (n * (n - 1) * p) + gap.square()
    # Of one player's mean estimate. A row's outputs move together, so their deviations add.
    noise, sizes = squares / (n * n * p), apart.square().mean(2)
    spreads = (noise * sizes / p).sqrt(), (noise * (2 * noise + 4 * error.clamp_min(0)) / p).sqrt()
    product_noise, error_noise = (math.sqrt(own.sum(1).square().sum()) / n_rows for own in spreads)
    even = (total / p).square().mean(0)
    return Measurement(
        even, sizes.mean(0), product.mean(0), error.mean(0), product_noise, error_noise
    )
