"""The containers that tables come in: pandas and polars frames, and SciPy's sparse ones.

No library is imported for data that does not come in it.
"""

import sys
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from captum_gefa._extras import require

#: The other sparse formats are for building a matrix, and some cannot even be indexed.
_KEPT_FORMATS = ("csr", "csc")


def is_frame(value: object) -> bool:
    """Whether this is a pandas or a polars frame, lazy or not."""
    return nw.dependencies.is_pandas_dataframe(value) or is_polars(value)


def is_polars(value: object) -> bool:
    """Whether this is a polars frame, lazy or not."""
    return nw.dependencies.is_polars_dataframe(value) or nw.dependencies.is_polars_lazyframe(value)


def is_series(value: object) -> bool:
    """Whether this is a pandas or a polars Series."""
    return nw.dependencies.is_pandas_series(value) or nw.dependencies.is_polars_series(value)


def is_sparse(value: object) -> bool:
    """Whether this is a SciPy sparse matrix or array."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def settled(value: Any) -> Any:
    """A LazyFrame collected, and a sparse container in a format that models can take."""
    if nw.dependencies.is_polars_lazyframe(value):
        return value.collect()
    is_table = is_sparse(value) and value.ndim == 2
    return value.tocsr() if is_table and value.format not in _KEPT_FORMATS else value


def column_names(value: Any) -> list[Hashable] | None:
    """Of a frame; None for anything else."""
    if is_polars(value):
        return list(nw.from_native(value).collect_schema().names())
    return list(value.columns) if is_frame(value) else None


def take_rows(table: Any, rows: Any) -> Any:
    """Some rows of any table, by a slice or an array of positions."""
    if is_sparse(table):
        return table.tocsr()[rows].asformat(table.format)
    return getattr(table, "iloc", table)[rows]


def in_order(value: Any, names: Sequence[Hashable] | None) -> Any:
    """A frame, or a pandas Series of one row, in the order of `names` if it has just those."""
    value = settled(value)
    own = list(value.index) if nw.dependencies.is_pandas_series(value) else column_names(value)
    if own is None or names is None or own == list(names):
        return value
    return value[list(names)] if len(own) == len(names) and set(own) == set(names) else value


def as_pandas(value: Any, as_objects: Collection[Hashable] = ()) -> Any:
    """A polars frame or Series in pandas, without pyarrow; anything else as it is.

    The columns in `as_objects` hold plain Python objects.
    """
    if nw.dependencies.is_polars_series(value):
        return _pandas_column(nw.from_native(value, series_only=True), False)
    if not is_polars(value):
        return value
    columns = nw.from_native(settled(value), eager_only=True).iter_columns()
    cells = {own.name: _pandas_column(own, own.name in as_objects) for own in columns}
    return require("pandas", "shap").DataFrame(cells, copy=False)


def polars_column(column: Any, keep_nan: bool = False) -> Any:
    """A pandas Series in polars, without pyarrow. Missing cells become nulls."""
    import polars

    name, column = str(column.name), column.infer_objects()
    if zone := getattr(column.dtype, "tz", None):
        naive = polars_column(column.dt.tz_convert(None))
        return naive.dt.replace_time_zone("UTC").dt.convert_time_zone(str(zone))
    if not isinstance(column.dtype, np.dtype) or column.dtype == object:
        cells = column.astype(object).where(column.notna(), None).tolist()
        return polars.Series(name, cells, strict=False)
    if column.dtype.kind in "mM" and column.dt.unit == "s":  # polars has no such unit
        column = column.dt.as_unit("ms")
    return polars.Series(name, column.to_numpy(copy=True), nan_to_null=not keep_nan)


def holds_nan(column: Any) -> bool:
    """Whether a polars column has NaN, which there is not the same as null."""
    return column.dtype.is_float() and bool(column.is_nan().any())


@dataclass(frozen=True)
class PolarsForm:
    """What turns pandas frames, or arrays, back into the polars frame that they came from."""

    schema: dict[str, Any]
    #: The columns whose missing cells are NaN, and not null.
    with_nan: frozenset[str]

    @classmethod
    def of(cls, frame: Any) -> "PolarsForm":
        return cls(dict(frame.schema), frozenset(own.name for own in frame if holds_nan(own)))

    def __call__(self, rows: Any) -> Any:
        """A column that its own dtype cannot hold, such as a mean of integers, stays wider."""
        import polars

        if not is_frame(rows):
            rows = require("pandas", "shap").DataFrame(rows, columns=list(self.schema))
        columns = []
        for name, cells in rows.items():
            column, dtype = polars_column(cells, name in self.with_nan), self.schema[name]
            cast = column.cast(dtype) if dtype.is_float() else cast_exactly(column, dtype)
            columns.append(column if cast is None else cast)
        return polars.DataFrame(columns)


def cast_exactly(column: Any, dtype: Any) -> Any:
    """A polars column in this dtype, or None if that would change a value."""
    import polars

    if column.dtype == dtype:
        return column
    if column.null_count() == len(column):
        return polars.Series(column.name, [None] * len(column), dtype)
    if family(column.dtype) != family(dtype):
        return None
    if family(dtype) == "text":
        column = column.cast(polars.String)
    try:
        cast = column.cast(dtype)
        return cast if cast.cast(column.dtype).equals(column) else None
    except polars.exceptions.PolarsError:
        return None


def family(dtype: Any) -> str:
    """Polars dtypes of one family can hold the same values."""
    name = dtype.base_type().__name__
    if dtype.is_numeric() or name == "Boolean":
        return "number"
    if name in ("Date", "Datetime"):
        return "moment" if getattr(dtype, "time_zone", None) else "date"
    return {"String": "text", "Categorical": "text", "Enum": "text", "Array": "List"}.get(
        name, name
    )


def restorer(table: Any) -> Callable[[Any], Any] | None:
    """From rows of numbers back to this table's container, if it is sparse or a polars frame."""
    if is_sparse(table := settled(table)):
        return type(table)
    return PolarsForm.of(table) if is_polars(table) else None


def _pandas_column(column: "nw.Series[Any]", as_objects: bool) -> Any:
    pandas, dtype = require("pandas", "shap"), column.dtype
    kind, whole = type(dtype).__name__, dtype.is_integer() or dtype == nw.Boolean
    if as_objects or dtype in (nw.Int128, nw.UInt128):
        cells = _objects(column)
    elif dtype == nw.Enum or dtype == nw.Categorical:
        cells = pandas.Categorical(column.to_list(), getattr(dtype, "categories", None))
    elif whole and column.null_count():
        cells = pandas.array(column.to_list(), "boolean" if dtype == nw.Boolean else kind)
    elif whole or dtype.is_float() or kind in ("Date", "Datetime", "Duration"):
        native = column.to_native()
        cells = native.to_numpy(writable=True)
        if zone := getattr(dtype, "time_zone", None):
            cells = pandas.DatetimeIndex(cells, tz="UTC").tz_convert(zone)
    else:
        cells = _objects(column)
    return pandas.Series(cells, name=column.name, dtype=object if as_objects else None)


def _objects(column: "nw.Series[Any]") -> Any:
    return np.fromiter(column.to_list(), object, len(column))
