"""Taking each element from an input or from its reference."""

from functools import cached_property

import torch
from torch import Tensor

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
#: Below this many elements, one slow operation is quicker than several fast ones.
_FEW = 2**13


class Mixer:
    """`torch.where(present, x, reference)` for any number of masks, as new, contiguous tensors."""

    def __init__(self, x: Tensor, reference: Tensor) -> None:
        self.x, self.reference = x, reference
        self.integers = _INTEGERS.get(x.element_size()) if x.device.type == "cpu" else None

    def __call__(self, present: Tensor, period: int = 0) -> Tensor:
        """With a `period`, the rows of `x` and `reference` stand for every run of that many."""
        rows, *rest = present.shape
        if period:
            present = present.view(rows // period, period, *rest)
        if self.integers is None or present.numel() < _FEW:
            mixed = torch.where(present, self.x, self.reference)
        else:
            mixed = self._by_bits(present.view(torch.int8).to(self.integers, copy=True))
        return (mixed.flatten(0, 1) if period else mixed).contiguous()

    def _by_bits(self, present: Tensor) -> Tensor:
        """On a CPU `where` is not vectorised and takes as long as a small network.

        Working on the numbers' bits is ten times faster, and as exact.
        """
        absent, change = self._bits
        whole = present.shape[1 - change.ndim :] == change.shape[1:]
        mixed = torch.addcmul(absent, present, change, out=present if whole else None)
        return mixed.view(self.x.dtype)

    @cached_property
    def _bits(self) -> tuple[Tensor, Tensor]:
        assert self.integers is not None
        bits = self.x.view(self.integers)
        change = bits - self.reference.view(self.integers)  # may wrap around, which the sum undoes
        return bits - change, change
