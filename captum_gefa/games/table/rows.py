"""The rows to explain and their background, held so that any mix of the two is quick to build."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from captum_gefa.models import forms
from captum_gefa.models.containers import is_sparse, settled
from captum_gefa.storage.fingerprints import digest

Array = NDArray[Any]

#: A sparse table is held dense. This is 2 GiB of float64.
MAX_SPARSE_CELLS = 2**28


class Table(ABC):
    """Examples and references of one shape. Both are picked by arrays of row numbers."""

    n_examples: int
    n_references: int
    #: The shape of one row.
    shape: tuple[int, ...]
    columns: list[Hashable] | None = None

    @abstractmethod
    def mix(self, keep: Array, examples: Array, references: Array) -> Any:
        """New rows for the model: the example where (n, elements) `keep`, else the reference."""

    @abstractmethod
    def differs(self, examples: Array, references: Array) -> Array:
        """(n, elements) bool. Equality is exact, and a missing value equals itself."""

    @abstractmethod
    def cells(self) -> list[Array]:
        """Columns, or blocks of them, with the examples' rows and then the references'."""

    @abstractmethod
    def digests(self) -> tuple[str, str]:
        """Hashes of the examples and of the background."""


class ArrayTable(Table):
    """Arrays, tensors or sparse matrices. The model gets the kind that the examples came as."""

    def __init__(self, inputs: Any, background: Any) -> None:
        examples, references = as_array("X", inputs), as_array("background", background)
        check_shapes(examples.shape, references.shape)
        self.n_examples, self.n_references = len(examples), len(references)
        self.shape = examples.shape[1:]
        self._like = inputs if isinstance(inputs, Tensor) or is_sparse(inputs) else None
        pool = np.concatenate(same_dtype(examples, references))
        self._pool = pool.reshape(len(pool), math.prod(self.shape))

    def mix(self, keep: Array, examples: Array, references: Array) -> Any:
        own, other = _pick(self._pool, examples, references + self.n_examples)
        rows = np.where(keep, own, other).reshape(len(keep), *self.shape)
        if isinstance(self._like, Tensor):
            dtype = self._like.dtype if self._like.is_floating_point() else None
            return torch.as_tensor(rows, dtype=dtype, device=self._like.device)
        return rows if self._like is None else type(self._like)(rows)

    def differs(self, examples: Array, references: Array) -> Array:
        own, other = _pick(self._comparable, examples, references + self.n_examples)
        return (own != other) & ((own == own) | (other == other))

    def cells(self) -> list[Array]:
        return [self._pool]

    def digests(self) -> tuple[str, str]:
        return digest(self._pool[: self.n_examples]), digest(self._pool[self.n_examples :])

    @cached_property
    def _comparable(self) -> Array:
        return object_codes(self._pool) if self._pool.dtype == object else self._pool


def as_array(name: str, value: Any) -> Array:
    """Any array-like as a NumPy array, which may share its memory."""
    if isinstance(value := settled(value), Tensor):
        return forms.as_array(value)
    if is_sparse(value):
        if math.prod(value.shape) > MAX_SPARSE_CELLS:
            raise ValueError(
                f"{name} is a sparse matrix of shape {value.shape}, past the limit of "
                f"{MAX_SPARSE_CELLS:,} entries; pass fewer rows"
            )
        return value.toarray()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"the rows of {name} must all have the same shape") from error
    if array.dtype.kind == "U" and not isinstance(value, np.ndarray):
        return np.array(value, dtype=object)  # or numbers beside strings would become strings
    return array


def check_shapes(inputs: tuple[int, ...], background: tuple[int, ...]) -> None:
    """Refuse tables that are empty, have no axis of rows, or do not match."""
    for name, shape in ("background", background), ("X", inputs):
        if len(shape) < 2:
            raise ValueError(
                f"{name} must have an axis of rows and at least one more, not shape {shape}; "
                "for a single row, slice with [:1]"
            )
        if 0 in shape:
            raise ValueError(f"{name} is empty: its shape is {shape}")
    if inputs[1:] != background[1:]:
        raise ValueError(
            f"the rows of X have shape {inputs[1:]}, but the background's have {background[1:]}"
        )


def same_dtype(examples: Array, references: Array) -> tuple[Array, Array]:
    """Both in the examples' dtype if that loses nothing, else in one that holds both."""
    kinds = {examples.dtype.kind, references.dtype.kind}
    if kinds <= set("biuf"):
        with np.errstate(invalid="ignore", over="ignore"):
            cast = references.astype(examples.dtype, copy=False)
        if cast is references or np.array_equal(cast, references, equal_nan=True):
            return examples, cast
    elif len(kinds) > 1:
        return examples.astype(object), references.astype(object)
    dtype = np.result_type(examples, references)
    return examples.astype(dtype), references.astype(dtype)


def object_codes(cells: Array) -> Array:
    """Integers that are equal where the objects are equal and of one type."""
    seen: dict[Hashable, int] = {}

    def code(cell: object) -> int:
        if isinstance(cell, float) and math.isnan(cell):
            return -1
        try:
            return seen.setdefault((type(cell), cell), len(seen))
        except TypeError:  # a list, say
            return seen.setdefault(id(cell), len(seen))

    return np.fromiter(map(code, cells.flat), np.int64, cells.size).reshape(cells.shape)


def _pick(pool: Array, *rows: Array) -> list[Array]:
    return [pool.take(numbers, axis=0) for numbers in rows]
