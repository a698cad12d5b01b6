"""Coalitions to train on."""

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


def _of_sizes(sizes: Tensor, n_players: int, generator: torch.Generator) -> Tensor:
    order = torch.rand(*sizes.shape, n_players, generator=generator).argsort(-1)
    return order < sizes[..., None]
