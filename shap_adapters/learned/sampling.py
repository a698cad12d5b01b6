"""Coalitions to train on, and what they say about a network's error."""

import torch
from torch import Tensor


def uniform_masks(shape: tuple[int, ...], n_players: int, generator: torch.Generator) -> Tensor:
    """(*shape, players) bool, with every size from none to all equally likely."""
    return _of_sizes(torch.randint(n_players + 1, shape, generator=generator), n_players, generator)


def kernel_pairs(n_rows: int, n_pairs: int, n_players: int, generator: torch.Generator) -> Tensor:
    """(rows, 2 * pairs, players) bool from the Shapley kernel, each followed by its opposite."""
    sizes = torch.zeros(n_rows * n_pairs, dtype=torch.long)
    if n_players > 1:
        inner = torch.arange(1, n_players, dtype=torch.float64)
        weights = 1 / (inner * (n_players - inner))
        sizes = 1 + torch.multinomial(weights, len(sizes), replacement=True, generator=generator)
    masks = _of_sizes(sizes.view(n_rows, n_pairs), n_players, generator)
    return torch.stack([masks, ~masks], 2).flatten(1, 2)


def squared_error(masks: Tensor, residuals: Tensor, gap: Tensor) -> Tensor:
    """An unbiased estimate of a guess's squared error, averaged over players: (rows, outputs).

    `residuals`, (rows, coalitions, outputs), is the game less the guess on `kernel_pairs`, and
    `gap` the same on the full coalition. Each pair estimates the error vector without bias, by
    Unbiased KernelSHAP's formula, so the product of two different pairs estimates its square.
    """
    n_players, n_pairs = masks.shape[2], masks.shape[1] // 2
    centred = masks[:, 0::2].float()
    centred = centred - centred.mean(2, keepdim=True)
    harmonic = sum(1 / size for size in range(1, n_players))
    odd = harmonic * (residuals[:, 0::2] - residuals[:, 1::2])
    all_products = (centred.mT @ odd).square().sum(1)
    own_products = (centred.square().sum(2, keepdim=True) * odd.square()).sum(1)
    between = (all_products - own_products) / (n_pairs * (n_pairs - 1) * n_players)
    return between + (gap / n_players).square()


def _of_sizes(sizes: Tensor, n_players: int, generator: torch.Generator) -> Tensor:
    order = torch.rand(*sizes.shape, n_players, generator=generator).argsort(-1)
    return order < sizes[..., None]
