"""The first pairs of a design, with their weights, as tensors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from captum_gefa.engine.design import PairedDesign, spans
from captum_gefa.engine.sizes import Weights


@dataclass(frozen=True)
class Sample:
    """Pairs `start` onwards of a design. See `Weights` for the fields."""

    design: PairedDesign
    share: Tensor  # size / players
    weight: Tensor
    seen: Tensor
    start: int = 0

    @classmethod
    def of(cls, design: PairedDesign, weights: Weights, start: int = 0) -> "Sample":
        arrays = (weights.size / design.n_players, weights.weight, weights.seen)
        share, weight, seen = (torch.from_numpy(a).to(design.device, torch.float64) for a in arrays)
        return cls(design, share, weight, seen, start)

    @classmethod
    def first(cls, design: PairedDesign, n_pairs: int) -> "Sample":
        return cls.of(design, design.schedule.weights(n_pairs))

    def __len__(self) -> int:
        return len(self.share)

    @property
    def n_players(self) -> int:
        return self.design.n_players

    @cached_property
    def part(self) -> Tensor:
        """Each pair's part in the mean over sizes."""
        return self.weight * self.share * (1 - self.share) * self.n_players / (self.n_players - 1)

    @cached_property
    def cost(self) -> Tensor:
        """In proportion to what a pair's squared residual adds to the squared error."""
        return self.weight * self.part * (1 - self.seen)

    def centred(self, start: int, stop: int) -> Tensor:
        """(pairs, players): masks less their means."""
        masks = self.design.pairs(self.start + start, self.start + stop)
        return masks.to(self.share.dtype).sub_(self.share[start:stop, None])

    def chunks(self, start: int, stop: int) -> Iterator[tuple[slice, Tensor]]:
        """Yield the centred masks of these pairs in bounded chunks."""
        for first, last in spans(start, stop, self.n_players):
            yield slice(first, last), self.centred(first, last)
