"""Checking the arguments of a tensor game, and bringing each to one form.

That form is a tuple with one tensor per input, on its device, with as many axes as it has and
broadcastable to it.
"""

import math
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]


def check_inputs(inputs: Any) -> Tensors:
    """Copies of the inputs, which must share a batch axis."""
    tensors = inputs if isinstance(inputs, tuple) else (inputs,)
    for tensor in tensors or (inputs,):
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"inputs must be a tensor or a tuple of tensors, not {type(tensor).__name__}"
            )
        _dense("inputs", tensor)
    lengths = {len(tensor) if tensor.ndim else 0 for tensor in tensors}
    if len(lengths) > 1 or 0 in lengths:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in tensors)
        raise ValueError(
            f"inputs must share a first axis of at least one example; their shapes are {shapes}"
        )
    return tuple(t.detach().clone(memory_format=torch.contiguous_format) for t in tensors)


def check_baselines(baselines: Any, inputs: Tensors) -> Tensors:
    """Baselines in the inputs' dtypes. None is zero, and one number serves every input."""
    if baselines is None or isinstance(baselines, Number):
        baselines = (baselines,) * len(inputs)
    checked = []
    for name, value, x in _per_input("baselines", baselines, inputs):
        baseline = _tensor(name, 0 if value is None else value)
        pool = baseline.ndim == x.ndim and baseline.shape[1:] == x.shape[1:]
        hint = "; pass a pool of reference rows as background=" if pool else ""
        checked.append(_cast(name, _broadcastable(name, baseline, x, hint), x))
    return tuple(checked)


def check_background(background: Any, inputs: Tensors) -> Tensors:
    """A pool in the inputs' dtypes, with a first axis of reference rows."""
    checked: list[Tensor] = []
    for name, value, x in _per_input("background", background, inputs):
        pool = _tensor(name, value)
        if pool.ndim != x.ndim or not len(pool) or not _fits(pool.shape[1:], x.shape[1:]):
            expected = ", ".join(["rows", *map(str, x.shape[1:])])
            raise ValueError(
                f"{name} must have shape ({expected}) with at least one row, "
                f"not {tuple(pool.shape)}"
            )
        if checked and len(pool) != len(checked[0]):
            raise ValueError(f"{name} has {len(pool)} rows and background[0] {len(checked[0])}")
        checked.append(_cast(name, pool, x))
    return tuple(checked)


def check_feature_mask(feature_mask: Any, inputs: Tensors) -> Tensors:
    """Group ids, as int64. None numbers every scalar on through the inputs."""
    masks, start = [], 0
    if feature_mask is None:
        for x in inputs:
            size = math.prod(x.shape[1:])
            masks.append(torch.arange(start, start + size, device=x.device).view(1, *x.shape[1:]))
            start += size
        return tuple(masks)
    for name, value, x in _per_input("feature_mask", feature_mask, inputs):
        mask = _broadcastable(name, _tensor(name, value), x)
        if not _survives(mask, torch.long):
            raise ValueError(f"{name} must hold whole numbers, one id per group")
        masks.append(mask.to(x.device, torch.long, copy=True))
    return tuple(masks)


def check_frozen(frozen: Any, inputs: Tensors) -> Tensors:
    """Which elements are always present. None, also within a tuple, freezes nothing."""
    checked = []
    values = (None,) * len(inputs) if frozen is None else frozen
    for name, value, x in _per_input("frozen", values, inputs):
        mask = _tensor(name, False if value is None else value)
        if mask.dtype != torch.bool:
            raise TypeError(f"{name} must be a bool tensor, not {mask.dtype}")
        checked.append(_broadcastable(name, mask, x).to(x.device, copy=True))
    return tuple(checked)


def collapsed(tensor: Tensor) -> Tensor:
    """The smallest tensor that broadcasts to this one, so that equal arguments hash alike."""
    for axis in range(tensor.ndim):
        if tensor.shape[axis] > 1:
            first = tensor.narrow(axis, 0, 1)
            if not differing(tensor, first).any():
                tensor = first
    return tensor


def differing(one: Tensor, other: Tensor) -> Tensor:
    """Which elements differ. NaN equals NaN."""
    return (one != other) & ~(one.isnan() & other.isnan())


def _per_input(name: str, values: Any, inputs: Tensors) -> list[tuple[str, Any, Tensor]]:
    if isinstance(values, list):
        raise TypeError(f"{name} must be a tensor, not list; for several inputs, give a tuple")
    values = values if isinstance(values, tuple) else (_tensor(name, values),)
    if len(values) != len(inputs):
        shapes = ", ".join(str(tuple(x.shape)) for x in inputs)
        raise ValueError(
            f"{name} must have one entry for each of the {len(inputs)} inputs, of shapes "
            f"{shapes}; it has {len(values)}"
        )
    names = [f"{name}[{i}]" for i in range(len(inputs))] if len(inputs) > 1 else [name]
    return list(zip(names, values, inputs, strict=True))


def _tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return _dense(name, value).detach()
    if isinstance(value, Number | np.generic | np.ndarray):
        array = np.array(value, order="C")  # keeps a Python float's 64 bits
        if array.dtype.kind in "biufc":
            return torch.from_numpy(array)
    raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")


def _dense(name: str, tensor: Tensor) -> Tensor:
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} must be dense, not {tensor.layout}; call .to_dense()")
    return tensor


def _fits(shape: torch.Size, full: torch.Size) -> bool:
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return len(shape) <= len(full) and all(size in (1, whole) for size, whole in pairs)


def _broadcastable(name: str, tensor: Tensor, x: Tensor, hint: str = "") -> Tensor:
    if not _fits(tensor.shape, x.shape):
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}; it must have the input's shape "
            f"{tuple(x.shape)} or broadcast to it{hint}"
        )
    return tensor[(None,) * (x.ndim - tensor.ndim)]


def _cast(name: str, tensor: Tensor, x: Tensor) -> Tensor:
    if not _survives(tensor, x.dtype):
        raise ValueError(
            f"{name} holds values that the input's dtype, {x.dtype}, cannot hold; "
            "they are never truncated"
        )
    return tensor.to(x.device, x.dtype)


def _survives(tensor: Tensor, dtype: torch.dtype) -> bool:
    """Casting loses nothing, beyond the rounding of floats."""
    if tensor.dtype == dtype:
        return True
    if tensor.is_complex() and not dtype.is_complex:
        return False
    cast = tensor.to(dtype)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.equal(cast.isfinite(), tensor.isfinite())
    return torch.equal(cast.cpu().double(), tensor.cpu().double())
