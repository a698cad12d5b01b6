"""The maskers that are a plain table of background rows, which we mask ourselves."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import shap
from torch import Tensor

from captum_gefa.games.table.game import table_of
from captum_gefa.games.table.rows import as_array
from captum_gefa.games.table.summaries import Background, summarised
from captum_gefa.models.containers import column_names, in_order, is_frame, is_sparse, settled


class TableMasker(shap.maskers.Masker):
    """A whole table as a masker, for code that calls `explainer.masker(mask, row)`."""

    def __init__(self, background: Background) -> None:
        self.background, self.data = background, background.rows
        self.shape = (self.data.shape[0], math.prod(self.data.shape[1:]))

    def __call__(self, mask: Any, row: Any) -> Any:
        table = table_of(as_batch(row, self.background)[0], self.data)
        keep = np.broadcast_to(np.ravel(mask).astype(bool), self.shape)
        rows = table.mix(keep, np.zeros(len(keep), np.int64), np.arange(len(keep)))
        return rows if is_frame(rows) else (rows,)  # as `Independent` does


def background_of(masker: Any) -> Background | None:
    """The table behind a masker, or None if the masker must be called."""
    if summary := summarised(masker):
        return summary
    if isinstance(masker, shap.maskers.Impute):
        raise TypeError("masker is an Impute, which only the linear explainer can use")
    if is_sparse(masker := settled(masker)):  # first, since one format is a dict
        return Background(masker if masker.ndim > 1 else masker.reshape(1, -1).tocsr())
    if isinstance(masker, Mapping) and "mean" in masker:
        mean = masker["mean"]
        if is_frame(mean):  # the mean of a polars frame is a frame of one row
            return background_of(mean)
        return background_of(pd.Series(mean) if isinstance(mean, pd.Series | Mapping) else [mean])
    if isinstance(masker, pd.Series):
        return Background(one_row(masker))
    if isinstance(masker, list | tuple) and not any(map(callable, masker)):
        return Background(as_array("masker", masker))
    return Background(masker) if hasattr(masker, "__array__") else None


def in_models_order(rows: Any, model: Any) -> Any:
    """A frame with its columns in the order that an estimator was fitted with."""
    fitted = getattr(getattr(model, "__self__", model), "feature_names_in_", None)
    return in_order(rows, fitted)


def as_batch(rows: Any, background: Background | None) -> tuple[Any, bool]:
    """The rows with an axis of rows, and whether they came as a single one without it."""
    rows = settled(rows)
    if background is None or n_axes(rows) != len(background.rows.shape) - 1:
        return rows, False
    if not isinstance(rows, pd.Series):
        return with_row_axis(rows), True
    columns = column_names(background.rows)
    if columns is None or set(rows.index) != set(columns):
        return one_row(rows), True
    # A Series has lost its columns' dtypes; as a plain row, it takes the background's.
    return in_order(rows, columns).to_numpy()[None], True


def n_axes(rows: Any) -> int:
    """Without turning a frame into an array."""
    return len(rows.shape) if hasattr(rows, "shape") else np.ndim(rows)


def with_row_axis(row: Any) -> Any:
    """One row without names as a batch, which is sparse or a tensor if the row is."""
    if is_sparse(row):
        return row.reshape(1, -1).tocsr()
    return (row if isinstance(row, Tensor) else as_array("X", row))[None]


def one_row(row: pd.Series) -> pd.DataFrame:
    """A Series indexed by column name, as a frame."""
    return row.to_frame().T.infer_objects()
