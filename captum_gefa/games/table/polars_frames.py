"""Polars frames, masked column by column so that the schema survives."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import polars

from captum_gefa.games.table.frames import FrameTable
from captum_gefa.games.table.rows import Array
from captum_gefa.models.containers import (
    as_pandas,
    cast_exactly,
    family,
    holds_nan,
    is_polars,
    polars_column,
)


class PolarsTable(FrameTable):
    """For a model that gets polars frames."""

    def __init__(self, inputs: Any, background: Any) -> None:
        examples, references = self._match(_outline(inputs), _outline(background))
        own = inputs if is_polars(inputs) else examples
        other = background if is_polars(background) else references
        for name in examples.columns:
            if is_polars(inputs):
                first, second = _same_polars_dtype(own[name], other[name])
            else:
                second, first = _same_polars_dtype(other[name], own[name])
            self._pools.append(polars.concat([first, second], rechunk=True))

    def take(self, places: Iterable[Array]) -> Any:
        picks = zip(self._pools, places, strict=True)
        return polars.DataFrame([pool.gather(rows) for pool, rows in picks])

    def cells(self) -> list[Array]:
        return list(map(_exact_cells, self._pools))

    def _compared(self) -> list[Any]:
        return self.cells()


def _outline(table: Any) -> Any:
    """A polars frame's shape and names without its cells, for `as_frames` to check."""
    if not is_polars(table):
        return table
    return pd.DataFrame(np.broadcast_to(False, table.shape), columns=table.columns, copy=False)


def _exact_cells(column: Any) -> Array:
    """A polars column as an array that tells null from NaN, and keeps nanoseconds."""
    column = column.to_physical() if column.dtype.is_temporal() else column
    if column.dtype.is_numeric() and not column.null_count():
        return as_pandas(column).to_numpy()
    return np.fromiter(column.to_list(), object, len(column))


def _same_polars_dtype(lead: Any, other: Any) -> tuple[Any, Any]:
    """Both in the dtype of the polars column `lead` if that loses nothing, else in a wider one."""
    if isinstance(other, pd.Series):
        other = polars_column(other, keep_nan=holds_nan(lead))
    if (cast := cast_exactly(other, lead.dtype)) is not None:
        return lead, cast
    # An Enum is widened only to another, since a model may read its order.
    if lead.dtype != polars.Enum or other.dtype == polars.Enum:
        numbers = family(lead.dtype) == family(other.dtype) == "number"
        for dtype in (other.dtype, polars.Int64, polars.Float64) if numbers else (other.dtype,):
            pair = cast_exactly(lead, dtype), cast_exactly(other, dtype)
            if pair[0] is not None and pair[1] is not None:
                return pair
    raise ValueError(
        f"column {lead.name!r} is {lead.dtype} in one of X and the background, which cannot hold "
        f"the {other.dtype} values of the other; give it the same dtype in both"
    )
