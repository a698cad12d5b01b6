"""Frames as tensors, for the games to mask, and the rows that stand in for their cells."""

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor

from captum_gefa._extras import require
from captum_gefa._warn import warn
from captum_gefa.games.table.game import table_of
from captum_gefa.games.table.rows import as_array
from captum_gefa.models.containers import as_pandas, is_frame, is_series
from quantus_metrics.arrays import as_rows, as_tensor, widened

if TYPE_CHECKING:
    from captum_gefa.games.table.frames import FrameTable

_SUMMARIES = {"mean": "mean", "black": "min", "white": "max"}


def is_numeric(frame: Any) -> bool:
    """Whether one array of numbers can stand for it."""
    return all(isinstance(own, np.dtype) and own.kind in "biuf" for own in as_pandas(frame).dtypes)


def as_row(value: Any) -> Any:
    """A Series or a dict as one row: a frame if it has names. Anything else as it is."""
    if isinstance(value, Mapping):
        value = require("pandas", "quantus").Series(value, dtype=object)
    if not is_series(value):
        return value
    value = as_pandas(value)
    if list(value.index) == list(range(len(value))):
        return value.to_numpy()[None]
    return value.to_frame().T.infer_objects()


def baseline_rows(name: str, baseline: Any, frame: Any) -> Any:
    """One row, or one for each of the frame's."""
    if isinstance(baseline, Real) and not np.isnan(float(baseline)):
        baseline = _for_all_columns(name, baseline, as_pandas(frame))
    if isinstance(baseline, str):
        return _summary(name, baseline, as_pandas(frame))
    if not is_frame(rows := as_row(baseline)):
        rows = np.atleast_2d(as_array(name, rows))
        rows = rows.repeat(frame.shape[1], 1) if rows.shape[1] == 1 else rows
    if len(rows) not in (1, len(frame)):
        raise ValueError(
            f"{name} has {len(rows)} rows, and not 1 or the frame's {len(frame)}; pass a pool of "
            "reference rows as background="
        )
    return rows


class Cells:
    """A frame and its reference rows, matched as `GEFAExplainer` matches them.

    If `coded`, the tensors hold each cell's place in that table. So any cell can be masked, and
    `decoded` gives the model its columns in their own dtypes.
    """

    inputs: Tensor
    references: Tensor

    def __init__(self, names: tuple[str, str], frame: Any, references: Any, coded: bool) -> None:
        try:
            self._table = cast("FrameTable", table_of(frame, references))
        except ValueError as error:
            message = str(error).replace("the background", names[1]).replace(" X", f" {names[0]}")
            raise ValueError(f"{names[1]} does not fit: {message}") from None
        places, n = torch.from_numpy(self._table.places()), len(frame)
        if coded:
            self.inputs, self.references = places[:n].double(), places[n:].double()
            return
        self.references = as_tensor(names[1], self.decoded(places[n:]))
        self.inputs = widened(as_rows(names[0], frame), self.references)

    def decoded(self, places: Tensor) -> Any:
        return self._table.take(places.cpu().long().T.contiguous().numpy())


def _is_number(column: Any) -> bool:
    return column.infer_objects().dtype.kind in "biuf"


def _for_all_columns(name: str, number: Any, frame: Any) -> Any:
    """The default, 0, gives way to "mean" if a column has no zero."""
    others = [label for label, column in frame.items() if not _is_number(column)]
    if not others:
        return number
    problem = f"{name}={number:g} cannot stand for column {others[0]!r}"
    if number != 0:
        raise ValueError(f"{problem}; pass 'mean', a row, or the explainer's background=")
    warn(f"{problem}, so 'mean' is used; pass the explainer's background= to play its game")
    return "mean"


def _summary(name: str, kind: str, frame: Any) -> Any:
    if kind not in _SUMMARIES:
        raise ValueError(f"{name}={kind!r} has no meaning for a frame; use 'mean' or a row")
    if len(frame) < 2:
        raise ValueError(f"{name}={kind!r} of a frame of one row is that row; pass background=")
    pandas, columns = require("pandas", "quantus"), []
    for label, column in frame.items():
        if kind != "mean" and not _is_number(column):
            raise ValueError(f"{name}={kind!r} needs numbers, unlike column {label!r}; use 'mean'")
        columns.append(_cell(column.infer_objects(), kind).reset_index(drop=True))
    return pandas.concat(columns, axis=1).set_axis(frame.columns, axis=1)


def _cell(column: Any, kind: str) -> Any:
    """A column of one cell. It is missing only if all are."""
    if column.isna().all():
        return column.iloc[:1]
    if kind == "mean" and column.dtype.kind not in "iuf":
        return column.mode().iloc[:1]
    summary = column.agg([_SUMMARIES[kind]])
    return summary.astype(column.dtype) if column.dtype.kind == "f" else summary
