"""Taking each element from an input or from its reference."""

import torch
from torch import Tensor

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
#: Below this many elements, one slow operation is quicker than several fast ones.
_FEW = 2**13


def mix(present: Tensor, x: Tensor, reference: Tensor, period: int = 0) -> Tensor:
    """`torch.where(present, x, reference)` as a new, contiguous tensor.

    With a `period`, the rows of `x` and `reference` stand for every run of that many rows.
    """
    if period:
        return mix(present.unflatten(0, (-1, period)), x, reference).flatten(0, 1)
    integers = _INTEGERS.get(x.element_size())
    if present.device.type != "cpu" or present.numel() < _FEW or integers is None:
        return torch.where(present, x, reference).contiguous()
    # On a CPU `where` is not vectorised and takes as long as a small network. Working on the
    # numbers' bits is ten times faster, and as exact.
    bits = x.view(integers)
    change = bits - reference.view(integers)  # may wrap around, which the sum undoes
    mixed = present.view(torch.int8).to(integers, copy=True)
    whole = all(a >= b for a, b in zip(mixed.shape[::-1], change.shape[::-1], strict=False))
    mixed = torch.addcmul(bits - change, mixed, change, out=mixed if whole else None)
    return mixed.view(x.dtype).contiguous()
