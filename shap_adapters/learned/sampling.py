"""Coalitions to train on, and the noise that their sizes add."""

import math

import torch
from torch import Tensor

_KNOTS = 8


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


def size_control(masks: Tensor, residuals: Tensor, total: Tensor) -> Tensor:
    """The part of residuals, (rows, coalitions, outputs), that a coalition's size explains.

    A classifier is sure long before it sees every player, which no values can follow. That is most
    of a residual, and only noise to them. A row's curve is fitted to the others, times its `total`.
    """
    angles = masks.to(residuals).mean(2).sqrt().asin() * (_KNOTS / math.pi * 2)
    knots = torch.arange(_KNOTS + 1, device=angles.device)
    hats, total = (1 - (angles[..., None] - knots).abs()).clamp_min(0), total.to(residuals)
    unit = total / total.square().sum(1).mean().sqrt().clamp_min(1e-30)
    grams = hats.mT @ hats * unit.square().sum(1)[:, None, None]
    pulls = hats.mT @ (residuals @ unit[..., None])
    ridge = torch.eye(_KNOTS + 1, device=hats.device)
    curves = torch.linalg.solve_ex(grams.sum(0) - grams + ridge, pulls.sum(0) - pulls)[0]
    return hats @ curves * unit[:, None]


def _of_sizes(sizes: Tensor, n_players: int, generator: torch.Generator) -> Tensor:
    order = torch.rand(*sizes.shape, n_players, generator=generator).argsort(-1)
    return order < sizes[..., None]
