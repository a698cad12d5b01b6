"""The memory format in which a model gets its images."""

import torch
from torch import Tensor, nn

from captum_gefa.models.assumptions import CHANNELS_LAST, Assumptions
from captum_gefa.models.modules import takes_hooks

#: Each call converts the kernels to the batch's format, which a small batch does not repay. On
#: ResNets, it breaks even at about this many converted weights per number of the batch.
_WEIGHTS_PER_NUMBER = 24


class MemoryFormat:
    """Offers images channels last to a network with batch norm, which a CPU runs faster so."""

    def __init__(self, module: nn.Module | None, assumptions: Assumptions, like: Tensor) -> None:
        self._assumptions, self._fewest = assumptions, 0.0
        if module is not None and like.ndim == 4 and like.is_cpu and _gains(module):
            self._fewest = _weights_to_convert(module) / _WEIGHTS_PER_NUMBER
            assumptions.offer(CHANNELS_LAST)

    def __call__(self, batch: Tensor) -> Tensor:
        pays = batch.numel() >= self._fewest or self._assumptions.trying
        if batch.ndim == 4 and pays and self._assumptions.holds(CHANNELS_LAST):
            return batch.contiguous(memory_format=torch.channels_last)
        return batch


def _gains(module: nn.Module) -> bool:
    """A compiled network has chosen its formats, and would be compiled again."""
    normed = any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
    return normed and takes_hooks(module)


def _weights_to_convert(module: nn.Module) -> int:
    kernels = (weight for weight in module.parameters() if weight.ndim == 4)
    return sum(k.numel() for k in kernels if not k.is_contiguous(memory_format=torch.channels_last))
