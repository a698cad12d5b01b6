"""The memory format in which a model gets its images."""

from typing import Any

import torch
from torch import Tensor, nn

_LIBRARIES = ("timm.", "torchvision.")


def prefers_channels_last(model: Any) -> bool:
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


def channels_last(batch: Tensor) -> Tensor:
    """Images on a CPU in the format that it convolves faster; anything else as it is."""
    if batch.ndim != 4 or batch.device.type != "cpu":
        return batch
    return batch.contiguous(memory_format=torch.channels_last)
