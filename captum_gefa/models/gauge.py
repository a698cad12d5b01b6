"""A model's size for one row, from the layers that its first call enters.

Torch's `FlopCounterMode` would be more exact, but it changes which kernels run.
"""

import math
from collections.abc import Sequence, Sized
from typing import Any

from torch import Tensor, nn


class Gauge:
    """Its figures are powers of two, so that the first batch's size does not matter."""

    def __init__(self) -> None:
        #: About the multiplications, and the most numbers that a layer gets. None if none was seen.
        self.work: int | None = None
        self.widest: int | None = None
        self._products = self._numbers = 0

    def add(self, layer: nn.Module, inputs: Sequence[Any]) -> None:
        """Each number that enters a layer meets about the root of its weights."""
        if inputs and isinstance(inputs[0], Tensor):
            self._products += inputs[0].numel() * math.isqrt(_n_weights(layer))
            self._numbers = max(self._numbers, inputs[0].numel())

    def close(self, modules: Sequence[nn.Module], inputs: Sequence[Any]) -> None:
        """Fused and compiled layers are not entered, and show only their weights."""
        n_rows = next(filter(None, map(_length, inputs)), 1)
        weights = sum(_n_weights(layer) for module in modules for layer in module.modules())
        self.work = _rounded(max(self._products / n_rows, weights) * (weights > 0))
        self.widest = _rounded(self._numbers / n_rows)


def _n_weights(layer: nn.Module) -> int:
    """Its own, unless they are only looked up."""
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        return 0
    weights = layer.parameters(recurse=False)
    return sum(own.numel() for own in weights if not nn.parameter.is_lazy(own))


def _length(rows: Any) -> int:
    if hasattr(rows, "shape"):
        return rows.shape[0] if len(rows.shape) else 0
    return len(rows) if isinstance(rows, Sized) else 0


def _rounded(number: float) -> int | None:
    return 2 ** round(math.log2(number)) if number >= 1 else None
