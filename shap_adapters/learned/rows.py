"""The user's rows as one tensor of floats, and back as the model takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa._extras import require
from captum_gefa.games.table_rows import as_array, is_frame, is_sparse


@dataclass(frozen=True)
class Codec:
    """The form of the training data. A category is held as its number, a missing cell as NaN."""

    kind: str  # "tensor", "array" or "frame"
    shape: tuple[int, ...]
    dtype: str
    #: For a frame: each column's name, dtype, categories (or None) and whether they are ordered.
    columns: list[dict[str, Any]] | None = None

    @classmethod
    def of(cls, rows: Any, others: Sequence[Any] = ()) -> "Codec":
        """From a batch of rows. Frames among `others` may add categories."""
        if is_frame(rows):
            frames = [frame for frame in others if is_frame(frame)]
            if rows.columns.has_duplicates:
                raise ValueError("data has repeated column names")
            columns = [_column(name, rows, frames) for name in rows.columns]
            return cls("frame", (len(columns),), "float64", columns)
        tensor = _numbers("data", rows)
        if tensor.ndim < 2 or not tensor.numel():
            raise ValueError(
                f"data must have an axis of rows and at least one more, none of them empty, "
                f"not shape {tuple(tensor.shape)}"
            )
        kind = "tensor" if isinstance(rows, Tensor) else "array"
        return cls(kind, tuple(tensor.shape[1:]), str(tensor.dtype).removeprefix("torch."))

    @property
    def names(self) -> list[Any] | None:
        """A frame's column names."""
        return self.columns and [column["name"] for column in self.columns]

    @property
    def levels(self) -> dict[int, int]:
        """For each categorical column, its number of categories."""
        found = enumerate(column["categories"] for column in self.columns or ())
        return {i: len(categories) for i, categories in found if categories is not None}

    def encode(self, name: str, rows: Any) -> Tensor:
        """(rows, *shape) floats, which may share memory with `rows`."""
        if self.columns is not None and (is_frame(rows) or self.levels):
            rows = self._cells(name, rows)
        tensor = _numbers(name, rows)
        if tuple(tensor.shape[1:]) != self.shape or not len(tensor):
            expected = ", ".join(["rows", *map(str, self.shape)])
            raise ValueError(
                f"{name} must have shape ({expected}), like the training data, with at least one "
                f"row; it has {tuple(tensor.shape)}"
            )
        tensor = tensor.to(torch.float32 if self.dtype in _SHORT else torch.float64)
        # A flat row may have missing cells.
        bad = tensor.isinf() if len(self.shape) == 1 else ~tensor.isfinite()
        if bad.any():
            raise ValueError(f"row {int(bad.nonzero()[0, 0])} of {name} is not finite")
        return tensor

    def encode_reference(self, name: str, rows: Any) -> Tensor:
        """A copy of rows that will stand in for absent players. Ids are never given fractions."""
        tensor = self.encode(name, rows).to("cpu", copy=True)
        dtype = getattr(torch, self.dtype)
        whole = self.kind == "tensor" and not dtype.is_floating_point
        if whole and not torch.equal(tensor.to(dtype).to(tensor), tensor):
            raise ValueError(f"{name} holds values that the data's dtype, {dtype}, cannot hold")
        return tensor

    def encode_one(self, name: str, row: Any) -> Tensor:
        """(1, *shape) from one row, or from anything that broadcasts to one."""
        if not is_frame(row := named_row(row)):
            cells = as_array(name, row)
            try:
                row = np.broadcast_to(cells, (1, *self.shape))
            except ValueError:
                raise ValueError(
                    f"{name} has shape {cells.shape}; it must be one row of shape {self.shape}, "
                    "or broadcast to one. Pass a pool of rows as background="
                ) from None
        if len(row) != 1:
            raise ValueError(f"{name} must be one row; pass a pool of rows as background=")
        return self.encode_reference(name, row)

    def decode(self, rows: Tensor) -> Any:
        """New rows for the model, in the kind and dtypes of the training data where they fit."""
        if self.columns is not None:
            cells = rows.cpu().numpy()
            series = {own["name"]: _series(cells[:, i], own) for i, own in enumerate(self.columns)}
            return require("pandas", "shap").DataFrame(series)
        cast = rows.to(getattr(torch, self.dtype), copy=True)
        if not cast.is_floating_point() and not torch.equal(cast.to(rows.dtype), rows):
            cast = rows.clone()
        return cast if self.kind == "tensor" else cast.cpu().numpy()

    def _cells(self, name: str, rows: Any) -> Any:
        assert self.columns is not None
        if not is_frame(rows):
            cells = as_array(name, rows)
            if cells.shape[1:] != self.shape:
                return np.zeros(cells.shape)  # for `encode` to refuse
            rows = require("pandas", "shap").DataFrame(cells, columns=self.names)
        given, names = list(rows.columns), self.names or []
        if len(given) != len(names) or set(given) != set(names):
            raise ValueError(f"{name} must have the training data's columns, {names}, not {given}")
        return np.stack([_codes(name, rows[own["name"]], own) for own in self.columns], axis=1)


def named_row(row: Any) -> Any:
    """A Series or a dict of cells as a frame of one row; anything else as it is."""
    named = is_frame(row, "Series") or isinstance(row, Mapping)
    return require("pandas", "shap").DataFrame([dict(row)]) if named else row


#: Dtypes that float32 holds without loss.
_SHORT = ("float32", "float16", "bfloat16", "uint8", "int8", "int16", "bool")


def _numbers(name: str, rows: Any) -> Tensor:
    if is_sparse(rows) or (isinstance(rows, Tensor) and rows.layout != torch.strided):
        raise TypeError(f"{name} must be dense")
    if isinstance(rows, Tensor) and not rows.is_complex():
        return rows.detach().as_subclass(Tensor)
    array = as_array(name, rows)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must hold real numbers, not {type(rows).__name__} of {array.dtype}; train "
            "on a DataFrame if there are categories"
        )
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _column(name: Any, rows: Any, others: Sequence[Any]) -> dict[str, Any]:
    column, categories = rows[name], None
    if str(column.dtype) == "category":
        categories = column.cat.categories.tolist()
    elif column.dtype.kind not in "biuf":
        seen = [frame[name].dropna() for frame in (rows, *others) if name in frame]
        categories = list(dict.fromkeys(cell for own in seen for cell in own.unique().tolist()))
    if not all(isinstance(cell, str | int | float) for cell in [name, *(categories or ())]):
        raise TypeError(
            f"column {name!r} of data must be named by and hold numbers or strings, not "
            f"{column.dtype}; convert it, and convert it back inside the model"
        )
    ordered = bool(getattr(column.dtype, "ordered", False))
    return {"name": name, "dtype": str(column.dtype), "categories": categories, "ordered": ordered}


def _codes(name: str, column: Any, spec: Mapping[str, Any]) -> Any:
    if spec["categories"] is None:
        try:
            return column.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError):
            raise TypeError(f"column {spec['name']!r} of {name} must hold numbers") from None
    known = require("pandas", "shap").Index(spec["categories"], dtype=object)
    codes = known.get_indexer(column.astype(object))
    if (new := (codes < 0) & column.notna().to_numpy()).any():
        raise ValueError(
            f"column {spec['name']!r} of {name} holds {column[new].tolist()[0]!r}, which is not "
            "among the training data's categories"
        )
    return np.where(codes < 0, np.nan, codes)


def _series(cells: Any, spec: Mapping[str, Any]) -> Any:
    pandas = require("pandas", "shap")
    if spec["categories"] is not None:
        codes = np.nan_to_num(cells, nan=-1).astype(np.int64)
        series = pandas.Series(
            pandas.Categorical.from_codes(codes, spec["categories"], spec["ordered"])
        )
        return series if spec["dtype"] == "category" else series.astype(spec["dtype"])
    series, dtype = pandas.Series(cells, copy=True), pandas.api.types.pandas_dtype(spec["dtype"])
    try:
        cast = series.astype(dtype)
    except (TypeError, ValueError):  # a fraction or a missing cell among integers
        return series
    back = cast.to_numpy(np.float64, na_value=np.nan)
    return cast if dtype.kind == "f" or np.array_equal(back, cells, equal_nan=True) else series
