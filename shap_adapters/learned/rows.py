"""The user's rows as one tensor of floats, and back as the model takes them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import torch
from torch import Tensor

from captum_gefa._extras import require
from captum_gefa._warn import warn
from captum_gefa.games.table.rows import as_array
from captum_gefa.models.containers import (
    PolarsForm,
    as_pandas,
    column_names,
    holds_nan,
    is_frame,
    is_polars,
    is_sparse,
    settled,
)
from captum_gefa.storage.fingerprints import digest

#: Dtypes that float32 holds without loss.
_SHORT = ("float32", "float16", "bfloat16", "uint8", "int8", "int16", "bool")
#: It starts a hash that stands in for a category.
_HASHED = "gefa-sha256:"


@dataclass(frozen=True)
class Codec:
    """The form of the training data. A category is held as its number, a missing cell as NaN.

    A loaded codec may know a category only by its hash, until it encodes rows that hold it.
    """

    #: "tensor", "array", "frame" (pandas), "polars", or a sparse class such as "csr_matrix".
    kind: str
    shape: tuple[int, ...]
    dtype: str
    #: For a frame: each column's name, dtype, categories (or None) and whether they are ordered.
    #: A polars column also has its polars dtype, and whether its missing cells are NaN.
    columns: list[dict[str, Any]] | None = None

    @classmethod
    def of(cls, rows: Any, others: Sequence[Any] = ()) -> "Codec":
        """From a batch of rows. Frames among `others` may add categories."""
        if is_polars(rows := settled(rows)):
            # A polars Categorical lists no categories, so it is read as strings are.
            texts = [own.name for own in rows if str(own.dtype).startswith("Categorical")]
            codec = cls.of(as_pandas(rows, texts), others)
            return replace(codec, kind="polars", columns=_with_polars(codec.columns or [], rows))
        if is_frame(rows):
            frames = [as_pandas(frame) for frame in others if is_frame(frame)]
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
        kind = type(rows).__name__ if is_sparse(rows) else kind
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

    def words(self, name: Any) -> list[Any]:
        """A column's categories, but for those that are known only by their hashes."""
        (own,) = (column for column in self.columns or () if column["name"] == name)
        return [category for category in own["categories"] if not _is_hash(category)]

    def hashed(self, references: Tensor | None) -> "Codec":
        """For a file: with hashes for all categories that the model will not have to be given.

        It is given those of a game's `references`, and with them a categorical dtype's whole list.
        """
        columns = copy.deepcopy(self.columns)
        for i, own in enumerate(columns or ()):
            if own.get("polars", [None])[0] == "Enum":
                del own["polars"][1:]  # version 1 repeats the categories here
            if own["categories"] and (references is None or own["dtype"] != "category"):
                kept = set() if references is None else set(references[:, i].tolist())
                cells = enumerate(own["categories"])
                own["categories"] = [x if code in kept else _hash(own, x) for code, x in cells]
        return replace(self, columns=columns)

    def decodable(self, rows: Tensor) -> Tensor:
        """(rows,) bool: whether `decode` gives the row with no hash in its cells or dtypes."""
        known = torch.ones(len(rows), dtype=torch.bool)
        for i, own in enumerate(self.columns or ()):
            if codes := [code for code, x in enumerate(own["categories"] or ()) if _is_hash(x)]:
                known &= ~torch.isin(rows[:, i], torch.tensor(codes)) & (own["dtype"] != "category")
        return known

    def encode(self, name: str, rows: Any) -> Tensor:
        """(rows, *shape) floats, which may share memory with `rows`."""
        if self.columns is not None and (is_frame(rows) or self.levels):
            rows = self._cells(name, as_pandas(rows))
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

    def without_unseen(self, name: str, rows: Any) -> tuple[Any, Tensor | None]:
        """With another row in place of each that has an unseen category, and which those are."""
        given = column_names(rows)
        if not (self.levels and given and set(self.names or ()) <= set(given)):
            return rows, None
        frame = as_pandas(rows)
        columns = (own for own in self.columns or () if own["categories"] is not None)
        new: Any = np.any([_category_codes(frame[own["name"]], own) < -1 for own in columns], 0)
        if new.all() or not new.any():
            return frame, None
        places = np.flatnonzero(new).tolist()
        warn(
            f"{len(places):,} of {len(new):,} rows of {name} hold a category that training did not "
            f"see, so their values are NaN: rows {places[:10]}{' and more' * (len(places) > 10)}"
        )
        return frame.iloc[np.where(new, new.argmin(), np.arange(len(new)))], torch.from_numpy(new)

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
        if not is_frame(row := named_row(settled(row))):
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
            frame = require("pandas", "shap").DataFrame(series)
            return _polars_form(self.columns)(frame) if self.kind == "polars" else frame
        cast = rows.to(getattr(torch, self.dtype), copy=True)
        if not cast.is_floating_point() and not torch.equal(cast.to(rows.dtype), rows):
            cast = rows.clone()
        if self.kind in ("tensor", "array"):
            return cast if self.kind == "tensor" else cast.cpu().numpy()
        return getattr(require("scipy.sparse", "shap"), self.kind)(cast.cpu().numpy())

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
    named = nw.dependencies.is_pandas_series(row) or (
        isinstance(row, Mapping) and not is_sparse(row)
    )
    return require("pandas", "shap").DataFrame([dict(row)]) if named else row


def _numbers(name: str, rows: Any) -> Tensor:
    if isinstance(rows, Tensor) and rows.layout != torch.strided:
        raise TypeError(f"{name} must be dense, or a SciPy sparse matrix")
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
    elif column.dtype.kind not in "biufmM":
        seen = [frame[name].dropna() for frame in (rows, *others) if name in frame]
        categories = list(dict.fromkeys(cell for own in seen for cell in own.unique().tolist()))
    if not all(isinstance(cell, str | int | float) for cell in [name, *(categories or ())]):
        raise TypeError(
            f"column {name!r} of data must be named by and hold numbers or strings, not "
            f"{column.dtype}; convert it, and convert it back inside the model"
        )
    ordered = bool(getattr(column.dtype, "ordered", False))
    return {"name": name, "dtype": str(column.dtype), "categories": categories, "ordered": ordered}


def _with_polars(columns: list[dict[str, Any]], rows: Any) -> list[dict[str, Any]]:
    """A polars dtype is spelt out as its name and its arguments, which a file can hold."""
    for own, cells in zip(columns, rows, strict=True):
        dtype = cells.dtype
        times = [getattr(dtype, key) for key in ("time_unit", "time_zone") if hasattr(dtype, key)]
        own.update(polars=[dtype.base_type().__name__, *times], nan=holds_nan(cells))
    return columns


def _polars_form(columns: list[dict[str, Any]]) -> PolarsForm:
    import polars

    schema = {}
    for own in columns:
        kind, *times = own["polars"]
        arguments = [own["categories"]] if kind == "Enum" else times
        schema[own["name"]] = getattr(polars, kind)(*arguments)
    return PolarsForm(schema, frozenset(own["name"] for own in columns if own["nan"]))


def _is_hash(category: Any) -> bool:
    return isinstance(category, str) and category.startswith(_HASHED)


def _hash(spec: Mapping[str, Any], category: Any) -> str:
    """Equal numbers have one hash, whatever their type."""
    if isinstance(category, int | float) and category % 1 == 0:
        category = int(category)
    return category if _is_hash(category) else _HASHED + digest(spec["name"], category)


def _epoch(spec: Mapping[str, Any]) -> Any:
    """Zero in a column of times, which are held as microseconds from it; None for any other."""
    pandas = require("pandas", "shap")
    dtype = pandas.api.types.pandas_dtype(spec["dtype"])
    if spec["categories"] is not None or dtype.kind not in "mM":
        return None
    zone = getattr(dtype, "tz", None)
    zero = pandas.Timedelta(0) if dtype.kind == "m" else pandas.Timestamp(0, tz=zone)
    return zero.as_unit("us")


def _microseconds(name: str, column: Any, epoch: Any) -> Any:
    try:
        spans = (column.infer_objects() - epoch).array.as_unit("us", round_ok=False).to_numpy()
    except (TypeError, ValueError, AttributeError) as error:
        raise TypeError(
            f"column {column.name!r} of {name} must hold times like the training data's, in "
            "whole microseconds"
        ) from error
    return np.where(np.isnat(spans), np.nan, spans.astype(np.int64))


def _codes(name: str, column: Any, spec: dict[str, Any]) -> Any:
    if (epoch := _epoch(spec)) is not None:
        return _microseconds(name, column, epoch)
    if spec["categories"] is None:
        try:
            return column.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError):
            raise TypeError(f"column {spec['name']!r} of {name} must hold numbers") from None
    if (new := (codes := _category_codes(column, spec)) < -1).any():
        raise ValueError(
            f"column {spec['name']!r} of {name} holds {column[new].tolist()[0]!r}, which is not "
            "among the training data's categories"
        )
    return np.where(codes < 0, np.nan, codes)


def _category_codes(column: Any, spec: dict[str, Any]) -> Any:
    """-1 for a missing cell, and -2 for an unseen category."""
    if any(map(_is_hash, spec["categories"])):
        given = column.cat.categories if str(column.dtype) == "category" else column.unique()
        met = {_hash(spec, cell): cell for cell in given.tolist()}
        spec["categories"] = [met.get(cell, cell) for cell in spec["categories"]]
    known = require("pandas", "shap").Index(spec["categories"], dtype=object)
    codes = known.get_indexer(column.astype(object))
    return codes - ((codes < 0) & column.notna().to_numpy())


def _series(cells: Any, spec: Mapping[str, Any]) -> Any:
    pandas = require("pandas", "shap")
    if spec["categories"] is not None:
        codes = np.nan_to_num(cells, nan=-1).astype(np.int64)
        series = pandas.Series(
            pandas.Categorical.from_codes(codes, spec["categories"], spec["ordered"])
        )
        return series if spec["dtype"] == "category" else series.astype(spec["dtype"])
    if (epoch := _epoch(spec)) is not None:
        spans = pandas.Series(np.nan_to_num(cells).astype(np.int64).astype("m8[us]"))
        return (spans.mask(np.isnan(cells)) + epoch).astype(spec["dtype"])
    series, dtype = pandas.Series(cells, copy=True), pandas.api.types.pandas_dtype(spec["dtype"])
    try:
        cast = series.astype(dtype)
    except (TypeError, ValueError):  # a fraction or a missing cell among integers
        return series
    back = cast.to_numpy(np.float64, na_value=np.nan)
    return cast if dtype.kind == "f" or np.array_equal(back, cells, equal_nan=True) else series
