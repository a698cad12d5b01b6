"""The index as a weighted sum of outputs. It depends only on the even part of a game.

With the weights of a `Sample`, a coalition of size s counts (p - s) / (s - 1) for two members, -1
for a member and another, and s / (p - s - 1) for two others. Each end point counts 1 / (p - 1).
"""

import math

import torch
from torch import Tensor

from captum_gefa.engine.estimators.sample import Sample
from captum_gefa.engine.queries.log import Block


def index_sum(masks: Tensor, terms: Tensor, players: Tensor, power: int = 1) -> Tensor:
    """(games, players, players) from masks (draws, p) and weighted outputs (games, draws)."""
    inside = masks.sum(1).to(terms)
    outside, chosen = masks.shape[1] - inside, masks[:, players].to(terms)
    both, neither = (
        (other / (own - 1)).where(own > 1, 0) ** power * terms
        for own, other in ((inside, outside), (outside, inside))
    )
    one = (-1) ** power * terms
    rows = (one - neither) @ chosen + neither.sum(1, keepdim=True) / 2
    return (chosen.T * (both - 2 * one + neither)[:, None]) @ chosen + spread_rows(rows)


def spread_rows(rows: Tensor) -> Tensor:
    """Entry (i, j) is the sum of entries i and j."""
    return rows[..., None] + rows[..., None, :]


def even_targets(sample: Sample, outputs: Tensor, draws: slice) -> Tensor:
    """(games, draws), from (games, queries)."""
    return outputs.unflatten(1, (-1, 1 + sample.paired))[:, draws].mean(2)


def exact_pair_share(block: Block, outputs: Tensor, players: Tensor) -> Tensor:
    """What a block's first rows add to the end points' part, in the sum over all coalitions."""
    sample = Sample(block, outputs.shape[1], of_all=True)
    share = outputs.new_zeros(len(outputs), len(players), len(players))
    for draws, centred in sample.chunks(0, len(sample)):
        terms = even_targets(sample, outputs, draws) * sample.weight[draws]
        step = max(2**22 // centred.numel(), 1)
        share += torch.cat([index_sum(centred > 0, own, players) for own in terms.split(step)])
    return share


def of_table(table: Tensor, players: Tensor) -> Tensor:
    """Of games given on every coalition, (games, 2**p); player j is bit j of the index."""
    p, half = table.shape[1].bit_length() - 1, table.shape[1] // 2
    bits = torch.arange(p, device=table.device)
    masks = (torch.arange(half, device=table.device)[:, None] >> bits) & 1
    weights = table.new_tensor([0.0, *(p / (s * (p - s) * math.comb(p, s)) for s in range(1, p))])
    even = table[:, :half] + table[:, half:].flip(1)
    return index_sum(masks, even * weights[masks.sum(1)], players) + even[:, :1, None] / (p - 1)
