"""A DataFrame as float32 numbers, and exactly back again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from captum_gefa.models.containers import PolarsForm

_LARGEST = 1e37


@dataclass(frozen=True)
class _Column:
    #: The distinct values, in the column's own type, and the rising float32 code of each.
    levels: pd.Series
    codes: np.ndarray
    categorical: bool

    def decode(self, x: np.ndarray) -> pd.Series:
        dtype, real = self.levels.dtype, types.is_float_dtype(self.levels.dtype)
        if not real and not np.isfinite(x).all():
            raise ValueError(f"x holds NaN or infinity in column {self.levels.name!r}")
        above = np.searchsorted(self.codes, x).clip(max=len(self.codes) - 1)
        below = (above - 1).clip(min=0)
        nearest = np.where(x - self.codes[below] < self.codes[above] - x, below, above)
        values = self.levels.array.take(nearest)
        new = self.codes[nearest] != x
        if (real or types.is_integer_dtype(dtype)) and new.any():
            plain = np.dtype(getattr(dtype, "numpy_dtype", dtype))
            values[new] = (x[new] if real else _whole(x[new], plain)).astype(plain)
        return pd.Series(values, dtype=dtype, copy=False)


@dataclass(frozen=True)
class Columns:
    """How to read each column of `x`."""

    labels: pd.Index
    columns: list[_Column]
    #: Set if the table came as a polars frame.
    form: PolarsForm | None = None

    @property
    def categorical(self) -> list[bool]:
        return [column.categorical for column in self.columns]

    def decode(self, rows: np.ndarray) -> Any:
        parts = {i: column.decode(rows[:, i]) for i, column in enumerate(self.columns)}
        frame = pd.DataFrame(parts)
        frame.columns = self.labels
        return frame if self.form is None else self.form(frame)

    def identity(self) -> list[Any]:
        return [
            (str(own.levels.dtype), pd.util.hash_pandas_object(own.levels, index=False).to_numpy())
            for own in self.columns
        ]


def encode(frame: pd.DataFrame) -> tuple[np.ndarray, Columns]:
    """Finite float32 rows, in which distinct values of a column stay distinct."""
    x, columns = np.empty(frame.shape, np.float32), []
    for i in range(frame.shape[1]):
        x[:, i], column = _encoded(frame.iloc[:, i])
        columns.append(column)
    return x, Columns(frame.columns, columns)


def ranked(series: pd.Series) -> tuple[np.ndarray, Any]:
    """Each value's index into the sorted distinct values, or -1 if it is missing."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.codes.to_numpy(np.int64), series.cat.categories
    try:
        return pd.factorize(series, sort=True)
    except TypeError as error:
        raise TypeError(
            f"column {series.name!r} holds values that are neither numbers nor categories "
            f"({error}); leave it out with drop="
        ) from error


def _encoded(series: pd.Series) -> tuple[np.ndarray, _Column]:
    ranks, distinct = ranked(series)
    levels = pd.Series(distinct, dtype=series.dtype, name=series.name)
    numbers = _numbers(levels)
    codes = np.arange(len(levels), dtype=np.float32) if numbers is None else _distinct(numbers)
    x = np.append(codes, np.float32(0))[ranks]
    if (missing := ranks < 0).any():
        code = np.float32(-1) if numbers is None else _beside_median(x[~missing], codes)
        x[missing], place = code, np.searchsorted(codes, code)
        joined = pd.concat([levels, series.iloc[[missing.argmax()]]]).astype(series.dtype)
        levels = joined.iloc[np.insert(np.arange(len(levels)), place, len(levels))]
        codes = np.insert(codes, place, code)
    return x, _Column(levels, codes, numbers is None)


def _numbers(levels: pd.Series) -> np.ndarray | None:
    """Sorted values as numbers, with times in days; None for categories."""
    dtype = levels.dtype
    if types.is_complex_dtype(dtype):
        raise TypeError(f"column {levels.name!r} holds complex numbers; leave it out with drop=")
    if isinstance(dtype, np.dtype | pd.DatetimeTZDtype) and dtype.kind in "mM":
        spans = levels if dtype.kind == "m" else levels - pd.Timestamp(0, tz=levels.dt.tz)
        return spans.dt.total_seconds().to_numpy(float) / 86400
    decimals = types.is_object_dtype(dtype) and types.infer_dtype(levels) in _NUMBERS
    if types.is_bool_dtype(dtype) or not (decimals or types.is_numeric_dtype(dtype)):
        return None
    numbers = levels.to_numpy(float)
    if len(wild := numbers[~(np.abs(numbers) <= _LARGEST)]):
        raise ValueError(
            f"column {levels.name!r} holds {wild[0]}; numbers must be finite and at most "
            f"{_LARGEST:g} in size. Empty that cell, or leave the column out with drop="
        )
    return numbers


_NUMBERS = ("decimal", "floating", "integer", "mixed-integer-float")


def _distinct(numbers: np.ndarray) -> np.ndarray:
    """Round sorted numbers to float32, moving those that collide up to the next free float."""
    bits = numbers.astype(np.float32).view(np.int32).astype(np.int64)
    steps, index = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits), np.arange(len(bits))
    steps = np.maximum.accumulate(steps - index) + index
    return np.where(steps < 0, -steps | 0x80000000, steps).astype(np.uint32).view(np.float32)


def _beside_median(present: np.ndarray, codes: np.ndarray) -> np.float32:
    """A missing number's code: the median to a network, yet unlike any value in the data."""
    median = float(np.median(present)) if len(present) else 0.0
    code = np.float32(median + max(abs(median) * 2**-20, 1e-12))
    for taken in codes[np.searchsorted(codes, code) :]:
        if taken != code:
            break
        code = np.nextafter(code, np.float32(np.inf))
    return code


def _whole(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    limits = np.iinfo(dtype)
    return np.rint(x.astype(float).clip(limits.min, np.nextafter(float(limits.max), 0)))
