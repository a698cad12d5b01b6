"""GEFA on pixels as the paper's code runs it: smoothed masks on a grid of eleven shares."""

import torch
from torch import Tensor

from captum_gefa.engine.designs.blobs import Blobs
from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.image.game import ImageGame

_GRID = 12
_PAIRS_AT_ONCE = 128


class GridBlobs(Blobs):
    """Masks that keep 1/12 to 11/12 of the pixels, in turn."""

    def size(self, pair: int) -> int:
        return round(gamma(pair) * len(self.pixels))


def gamma(pair: int) -> float:
    return (pair % (_GRID - 1) + 1) / _GRID


def literal_gefa(game: ImageGame, n_queries: int, seed: int) -> tuple[Tensor, Tensor]:
    """Each pixel's score without and with the control variate, both from the same queries.

    A mask z weighs `z / gamma - (1 - z) / (1 - gamma)`, and its complement minus that. The control
    is `h = s / p - 1/2`, times its slope in these queries.
    """
    blobs = GridBlobs(game, torch.arange(game.n_players, device=game.device), seed)
    n_pairs = n_queries // 2
    sums: Tensor | float = 0.0
    covariance = variance = 0.0
    for pairs in torch.arange(n_pairs).split(_PAIRS_AT_ONCE):
        masks = torch.stack([blobs.mask(pair) for pair in pairs.tolist()])
        own, other = ask(game, Queries.of(torch.cat([masks, ~masks]))).chunk(2)
        gammas = own.new_tensor([gamma(pair) for pair in pairs.tolist()])[:, None]
        weights = torch.where(masks, 1 / gammas, -1 / (1 - gammas))
        # Over a pair, h has mean 0 and differs by twice its value.
        gap, h_gap = own - other, 2 * masks.sum(1).to(own) / game.n_players - 1
        sums = sums + torch.stack([gap, h_gap]) @ weights
        covariance += float(gap @ h_gap)
        variance += float(h_gap @ h_gap)
    plain, control = torch.as_tensor(sums) / (2 * n_pairs)
    return plain, plain - covariance / variance * control
