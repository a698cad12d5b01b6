"""The memory format in which a model gets its images."""

import math
from typing import Any

import torch
from torch import Tensor, nn

_LIBRARIES = ("timm.", "torchvision.")
#: Each call converts the kernels to the batch's format, which a small batch does not repay. On
#: ResNets, it breaks even at about this many converted weights per number of the batch.
_WEIGHTS_PER_NUMBER = 24


class MemoryFormat:
    """Puts images channels last where a CPU convolves them faster so, and leaves the rest."""

    def __init__(self, model: Any) -> None:
        self._fewest = math.inf
        if _is_stock_convolutional(model):
            self._fewest = _weights_to_convert(model) / _WEIGHTS_PER_NUMBER

    def __call__(self, batch: Tensor) -> Tensor:
        if batch.numel() < self._fewest or batch.ndim != 4 or batch.device.type != "cpu":
            return batch
        return batch.contiguous(memory_format=torch.channels_last)


def _is_stock_convolutional(model: Any) -> bool:
    """Whether this is a stock convolutional network, perhaps among torch's own layers.

    A layer or an inner hook of the user's own might `view` a tensor, which the format can forbid.
    """
    layers = list(model.modules()) if isinstance(model, nn.Module) else []
    homes = [type(layer).__module__ for layer in layers]
    homes = [home for home in homes if not home.startswith("torch.nn.")]
    if not homes or not all(home.startswith(_LIBRARIES) for home in homes):
        return False
    patched = any("forward" in vars(layer) for layer in layers)
    hooked = any(layer._forward_hooks or layer._forward_pre_hooks for layer in layers[1:])
    return not (patched or hooked) and any(isinstance(layer, nn.BatchNorm2d) for layer in layers)


def _weights_to_convert(model: nn.Module) -> int:
    kernels = (weight for weight in model.parameters() if weight.ndim == 4)
    return sum(k.numel() for k in kernels if not k.is_contiguous(memory_format=torch.channels_last))
