"""How many rows suit a device, and how it says that they were too many."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

#: An integer is usually an id, which the model turns into about this many floats.
EMBEDDING_WIDTH = 512
#: A CPU gains nothing from batches beyond its caches, and may be killed when memory runs out.
_CPU_ELEMENTS, _CPU_ROWS = 2**20, 2**13
#: CUDA's fused attention takes at most 65,535 rows.
_ACCELERATOR_ELEMENTS, _ACCELERATOR_ROWS = 2**23, 2**15
#: Peak bytes of activations per input element, with room to spare for a convolutional network.
_BYTES_PER_ELEMENT = 1024

_TOO_LARGE = (
    *("out of memory", "can't allocate memory", "not enough memory"),
    *("invalid buffer size", "total bytes of ndarray"),  # MPS
    *("alloc_failed", "allocation_failed", "cudnn_status_not_supported"),  # cuBLAS and cuDNN
    *("unable to find a valid cudnn algorithm", "unable to find an engine"),
    *("invalid configuration argument", "batch size exceeds", "canuse32bitindexmath"),  # kernels
)


def auto_batch_size(device: torch.device, row_size: int, modules: Sequence[nn.Module] = ()) -> int:
    """The number of rows of `row_size` floats that suits the device."""
    weights = sum(weight.numel() for module in modules for weight in _parameters(module))
    row_size = max(row_size, math.isqrt(weights), 1)  # a narrow input may feed wide layers
    elements, rows = _ACCELERATOR_ELEMENTS, _ACCELERATOR_ROWS
    if device.type == "cpu":
        elements, rows = _CPU_ELEMENTS, _CPU_ROWS
    elif device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        elements = (torch.cuda.mem_get_info(device)[0] + cached) // _BYTES_PER_ELEMENT
    return max(min(elements // row_size, rows), 1)


def row_size_of(*batches: Tensor) -> int:
    """The floats that one row of these tensors becomes inside a model."""
    return sum(
        math.prod(batch.shape[1:]) * (EMBEDDING_WIDTH if _holds_ids(batch) else 1)
        for batch in batches
    )


def out_of_memory(error: BaseException) -> bool:
    """Whether a smaller batch may succeed."""
    if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(w in str(error).lower() for w in _TOO_LARGE)


def _parameters(module: nn.Module) -> list[Tensor]:
    return [own for own in module.parameters() if not nn.parameter.is_lazy(own)]


def _holds_ids(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.int32, torch.int64)
