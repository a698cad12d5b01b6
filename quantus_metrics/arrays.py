"""Reading what users pass, with errors that name the argument."""

import inspect
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.games.table.rows import as_array
from captum_gefa.models.containers import as_pandas, is_sparse

REGRESSOR = "; for a regressor, use NAOPC(regression=True)"


def as_tensor(name: str, value: Any) -> Tensor:
    """Real numbers on the CPU. It may share the caller's memory, so it is never written to."""
    if isinstance(value, Tensor) and not value.is_complex():
        return value.detach().cpu()
    if value is None:
        raise TypeError(f"{name} must be an array of real numbers, not None")
    value = as_array(name, value) if is_sparse(value) else as_pandas(value)
    if isinstance(value, Mapping) and "input_ids" in value:
        raise TypeError(f"{name} must be the tokenizer's input_ids alone, not all its outputs")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be one array of numbers: {error}") from error
    if array.dtype == object and all(isinstance(v, Real | np.bool_) for v in array.flat):
        array = np.array(array.tolist())  # a frame with columns of both floats and booleans
    if array.dtype.kind not in "biuf":
        found = "strings" if array.dtype.kind in "US" else array.dtype
        raise TypeError(
            f"{name} must be an array of real numbers, not {type(value).__name__} of {found}; "
            "encode any texts or categories first"
        )
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "u" and dtype.itemsize > 1:  # torch has few operations on these
        dtype = np.dtype(np.int64)
    return torch.from_numpy(np.require(array, dtype, ["C", "W"]))


def as_numpy(tensor: Tensor, copy: bool = True) -> np.ndarray:
    """By default a copy, which the receiver may change."""
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else None
    return tensor.detach().to("cpu", dtype, copy=copy).numpy()


def as_rows(name: str, value: Any) -> Tensor:
    """A batch: at least one example, of at least one element."""
    rows = as_tensor(name, value)
    if rows.ndim < 2 or not rows.numel():
        raise ValueError(
            f"{name} must be (examples, features, ...) and not empty; its shape is "
            f"{tuple(rows.shape)}"
        )
    return rows


def widened(inputs: Tensor, references: Tensor) -> Tensor:
    """Integers as floats, if they are to be mixed with fractions such as their mean."""
    whole = not references.is_floating_point() or references.equal(references.round())
    return inputs if whole or inputs.is_floating_point() else inputs.double()


def as_classes(name: str, value: Any, n_examples: int, labels: np.ndarray | None = None) -> Tensor:
    """(examples,) long: one class number for each example, or its place among a model's labels."""
    if labels is None and are_texts(value):
        raise TypeError(f"{name} must hold class numbers, since the model has no classes_")
    classes = as_tensor(name, value if labels is None else _places(name, value, labels))
    if classes.shape not in ((n_examples,), (n_examples, 1)):
        raise ValueError(
            f"{name} must hold one class for each of the {n_examples} examples, not shape "
            f"{tuple(classes.shape)}"
        )
    if (classes != classes.long()).any() or (classes < 0).any():
        raise ValueError(f"{name} must hold class numbers 0, 1, 2, ...{REGRESSOR}")
    return classes.reshape(-1).long()


def are_texts(labels: Any) -> bool:
    if isinstance(labels, Tensor):
        return False
    return any(isinstance(own, str) for own in np.asarray(labels, object).flat)


def _places(name: str, value: Any, labels: np.ndarray) -> np.ndarray:
    given = as_numpy(value) if isinstance(value, Tensor) else np.asarray(value)
    places = {label: place for place, label in enumerate(labels.tolist())}
    entries = given.ravel().tolist()
    if unknown := [label for label in entries if label not in places]:
        raise ValueError(
            f"{name} holds {unknown[0]!r}, but the model's classes_ are {list(places)!r:.200}"
        )
    return np.array([places[label] for label in entries]).reshape(given.shape)


def as_shares(name: str, value: Any) -> tuple[float, ...]:
    """One number or several, each from 0 to 1."""
    value = value.tolist() if hasattr(value, "tolist") else value
    shares = tuple(value) if isinstance(value, list | tuple) else (value,)
    numbers = all(isinstance(share, Real) and not isinstance(share, bool) for share in shares)
    if not shares or not numbers or not all(0 <= share <= 1 for share in shares):
        raise ValueError(f"{name} must be shares from 0 to 1, such as 0.1 for 10%, not {value!r}")
    return tuple(map(float, shares))


def check_parameters(name: str, function: Any, *parameters: str, **extra: Any) -> None:
    """Refuse a user's function now, and not when it is first called, after hours of work."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        signature.bind(*parameters, **{k: v for k, v in extra.items() if k in signature.parameters})
    except ValueError:  # it has no signature to read
        pass
    except TypeError as error:
        raise TypeError(f"{name} must take ({', '.join(parameters)}), but {error}") from None


def rows_of(tensor: Tensor, rows: slice | Tensor) -> Tensor:
    """Some rows, or the only one, which stands for all."""
    return tensor if len(tensor) == 1 else tensor[rows]


def chunks(length: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, size))
