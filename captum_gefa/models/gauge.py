"""A model's size for one row, from the layers and the products of its first call.

Torch's `FlopCounterMode` would be more exact, but its first use imports the compiler.
"""

import math
from collections.abc import Callable, Sequence, Sized
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "linear", "conv1d", "conv2d", "conv3d"}


class Gauge:
    """Its figures are powers of two, so that the first batch's size does not matter."""

    def __init__(self) -> None:
        #: About the multiplications, and the most numbers that a layer gets. None if none was seen.
        self.work: int | None = None
        self.widest: int | None = None
        self._products = self._numbers = 0
        #: To enter around a function, which may multiply without any module.
        self.bare = _BareProducts()

    def add(self, layer: nn.Module, inputs: Sequence[Any]) -> None:
        """Each number that enters a layer meets about the root of its weights."""
        if inputs and isinstance(inputs[0], Tensor):
            self._products += inputs[0].numel() * math.isqrt(_n_weights(layer))
            self._numbers = max(self._numbers, inputs[0].numel())

    def close(self, modules: Sequence[nn.Module], inputs: Sequence[Any]) -> None:
        """Fused and compiled layers are not entered, and show only their weights."""
        n_rows = next(filter(None, map(_length, inputs)), 1)
        weights = sum(_n_weights(layer) for module in modules for layer in module.modules())
        self.work = _rounded(max(self._products / n_rows, self.bare.count / n_rows, weights))
        self.widest = _rounded(self._numbers / n_rows)


class _BareProducts(TorchFunctionMode):
    count = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if getattr(func, "__name__", None) in _PRODUCTS and len(args) > 1:
            left, right = (own.shape for own in args[:2])
            inner = math.prod(right[1:]) if func.__name__.startswith("conv") else left[-1]
            self.count += result.numel() * inner
        return result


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
