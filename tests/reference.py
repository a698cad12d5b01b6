"""The slow, obvious mathematics that the tests compare with."""

from itertools import product
from math import comb

import torch


def all_masks(n_players):
    return torch.tensor(list(product([False, True], repeat=n_players)))


def exact_shapley(value, n_players):
    """(*outputs, players) from the definition. `value` maps (n, players) bool to (n, *outputs)."""
    masks = all_masks(n_players)
    table = torch.as_tensor(value(masks)).detach().double()
    weights = [1 / (n_players * comb(n_players - 1, size)) for size in range(n_players)]
    weights = torch.tensor(weights, dtype=torch.float64)
    values = []
    for player in range(n_players):
        present = masks[:, player]
        gains = table[present] - table[~present]
        values.append(torch.tensordot(weights[masks[~present].sum(1)], gains, 1))
    return torch.stack(values, -1)


def relative_error(estimate, truth):
    return float(((estimate - truth) ** 2).sum() / (truth**2).sum())


def exact_pairs(value, n_players):
    """(..., players, players): SII, from its definition as a mean of second differences."""
    index = torch.arange(2**n_players)
    masks = (index[:, None] >> torch.arange(n_players)) & 1 > 0
    table = torch.as_tensor(value(masks)).double().movedim(0, -1)
    chances = [1 / ((n_players - 1) * comb(n_players - 2, s)) for s in range(n_players - 1)]
    pairs = table.new_zeros(*table.shape[:-1], n_players, n_players)
    for i, j in torch.triu_indices(n_players, n_players, 1).T.tolist():
        a, b = 1 << i, 1 << j
        rest = index[index & (a | b) == 0]
        changes = table[..., rest | a | b] - table[..., rest | a] - table[..., rest | b]
        weights = table.new_tensor(chances)[masks[rest].sum(1)]
        pairs[..., i, j] = pairs[..., j, i] = (changes + table[..., rest]) @ weights
    return pairs
