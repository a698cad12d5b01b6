"""The paper's pixel masks: coalitions of smooth blobs."""

import math
from typing import Protocol

import torch
from torch import Tensor

from captum_gefa.engine.designs.pairs import GOLDEN
from captum_gefa.engine.queries.game import upload
from captum_gefa.engine.seeds import derive


class PixelGame(Protocol):
    """One example whose players are the pixels of a grid, row by row."""

    size: tuple[int, int]
    #: The standard deviation of the masks' blur, in pixels.
    smoothing: float


class Blobs:
    """Coalitions cut from blurred noise. Any one can be made again from its number."""

    def __init__(self, game: PixelGame, pixels: Tensor, seed: int) -> None:
        self.pixels, self.seed = pixels, seed
        self.down, self.across = (_blur_matrix(n, game.smoothing, pixels) for n in game.size)
        self.shift = derive(seed, "sizes") / 2**63

    def size(self, pair: int) -> int:
        """Sizes follow the arcsine law, and every prefix of them is spread evenly over it.

        With uniform sizes, a rare small blob would weigh enough to top the ranking by chance.
        """
        share = math.sin(math.pi / 2 * ((self.shift + pair * GOLDEN) % 1)) ** 2
        return min(1 + int(share * (len(self.pixels) - 1)), len(self.pixels) - 1)

    def mask(self, pair: int) -> Tensor:
        generator = torch.Generator().manual_seed(derive(self.seed, pair))
        noise = torch.rand(self.down.shape[1], self.across.shape[1], generator=generator) - 0.5
        with torch.autocast(self.down.device.type, enabled=False):
            field = (self.down @ upload(noise, self.down.device) @ self.across.T).flatten()
        kept = field[self.pixels].topk(self.size(pair), sorted=False).indices
        return torch.zeros_like(field, dtype=torch.bool).index_fill_(0, self.pixels[kept], True)


def size_chance(sizes: Tensor, n_pixels: int) -> Tensor:
    """The probability of drawing each of these sizes."""
    n = n_pixels - 1
    return ((sizes / n).sqrt().asin() - ((sizes - 1) / n).sqrt().asin()) * 2 / math.pi


def _blur_matrix(length: int, sigma: float, like: Tensor) -> Tensor:
    """Blurs a longer canvas and crops it. A sigma of 11 gets the paper's kernel of 51."""
    radius = math.ceil(2.25 * sigma)
    offsets = torch.arange(length + 2 * radius) - radius - torch.arange(length)[:, None]
    kernel = (-0.5 * (offsets.double() / sigma) ** 2).exp() * (offsets.abs() <= radius)
    return kernel.float().to(like.device)
