"""How a model gets its rows: as they came, as an array or as a tensor, and how many at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from captum_gefa._extras import require
from captum_gefa.models.containers import is_frame
from captum_gefa.models.modules import device_of, dtype_of

#: From one input, and the modules that are known to run, to what the model gets.
Form = Callable[[Any, Sequence[nn.Module]], Any]


def as_given(rows: Any, modules: Sequence[nn.Module]) -> Any:
    return rows


def as_array(rows: Any, modules: Sequence[nn.Module] = ()) -> Any:
    """Tensors and frames as NumPy arrays of their own."""
    if isinstance(rows, Tensor):
        rows = rows.detach().cpu()
        return (rows.float() if rows.dtype == torch.bfloat16 else rows).numpy()
    return np.array(rows.to_numpy()) if is_frame(rows) else rows


def as_tensor(rows: Any, modules: Sequence[nn.Module]) -> Any:
    """Numbers beside the weights, and floats in their dtype. Integers may be ids, and stay."""
    tensor = _numbers(rows)
    if tensor is None:
        return rows
    dtype = dtype_of(modules) or (None if tensor is rows else torch.get_default_dtype())
    tensor = tensor.to(dtype) if dtype and tensor.is_floating_point() else tensor
    return tensor.to(device_of(modules, tensor.device))  # in two steps, which MPS needs


def as_floats(rows: Any, modules: Sequence[nn.Module]) -> Any:
    """The same, for a model that refuses integers."""
    tensor, dtype = as_tensor(rows, modules), dtype_of(modules)
    return tensor.to(dtype) if dtype and isinstance(tensor, Tensor) else tensor


def as_fitted(estimator: Any, rows: Any, modules: Sequence[nn.Module]) -> Any:
    """Tensors as an array, or as a frame if the estimator was fitted on one."""
    if not isinstance(rows, Tensor):
        return rows
    if (columns := getattr(estimator, "feature_names_in_", None)) is None:
        return as_array(rows)
    return require("pandas", "shap").DataFrame(as_array(rows), columns=columns)


def kind_of(rows: Any) -> tuple[Any, ...]:
    """Inputs of one kind need the same form."""
    return type(rows), getattr(rows, "dtype", None), getattr(rows, "device", None)


def may_mend(form: Form, error: Exception, rows: Any) -> bool:
    """Whether this form may cure the error that the model raised for these rows.

    Another error, such as an estimator's about the order of columns, an array would only hide.
    """
    if isinstance(error, RuntimeError):  # torch's word for a wrong dtype or device
        return form is not as_array and isinstance(rows, Tensor) and not out_of_memory(error)
    if isinstance(error, TypeError | AttributeError):
        return True
    by_position = isinstance(error, LookupError) or type(error).__name__ == "InvalidIndexError"
    return is_frame(rows) and (by_position or "type 'DataFrame'" in str(error))  # torch.tensor


def _numbers(rows: Any) -> Tensor | None:
    """Any table of numbers as a tensor; None for texts and other things."""
    if isinstance(rows, Tensor):
        return rows
    if is_frame(rows):
        rows = _numeric_cells(rows)
    rows = rows.toarray() if hasattr(rows, "toarray") else rows
    if isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf":
        return torch.from_numpy(np.require(rows, requirements=["C", "W"]))
    return None


def _numeric_cells(frame: Any) -> Any:
    cells = frame.to_numpy()
    if cells.dtype != object:
        return cells.astype(np.int64) if cells.dtype.kind in "iu" else cells
    try:  # booleans beside numbers, or columns that may hold missing values
        return frame.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        return None


#: An integer is usually an id, which the model turns into about this many floats.
EMBEDDING_WIDTH = 512
#: A CPU gains nothing from batches beyond its caches, and may be killed when memory runs out.
_CPU_ELEMENTS, _CPU_ROWS = 2**20, 2**13
#: A network with narrow layers takes more rows, while each layer's input stays below this.
_CPU_LAYER_ELEMENTS = 2**22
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


def auto_batch_size(
    device: torch.device,
    row_size: int,
    modules: Sequence[nn.Module] = (),
    widest: int | None = None,
) -> int:
    """The rows of `row_size` floats that suit the device. `widest` is one in its widest layer."""
    weights = sum(weight.numel() for module in modules for weight in _parameters(module))
    row_size = max(row_size, math.isqrt(weights), 1)  # a narrow input may feed wide layers
    elements, rows = _ACCELERATOR_ELEMENTS, _ACCELERATOR_ROWS
    if device.type == "cpu":
        room = _CPU_LAYER_ELEMENTS * row_size // widest if widest else 0
        elements, rows = min(max(room, _CPU_ELEMENTS), 3 * _CPU_ELEMENTS), _CPU_ROWS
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
