"""The shapes of SHAP's calls that return no Explanation: `shap_values` and `explain_row`."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from captum_gefa.games.table.rows import as_array
from captum_gefa.models.containers import column_names, in_order, is_sparse, settled
from captum_gefa.result import Result, description_of
from shap_adapters.backgrounds import Background, one_row
from shap_adapters.explanation import to_explanation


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


def legacy_values(result: Result) -> Any:
    """(rows, features[, outputs]); unlike an Explanation, with the axis of a lone output."""
    values = to_explanation(result).values
    chosen = "outputs" in description_of(result).data
    return values[..., None] if result.base_value.shape[1:] == (1,) and not chosen else values


def legacy_base(mean: Tensor) -> Any:
    """A float, or an array with one entry for each output."""
    return float(mean) if mean.ndim == 0 else mean.flatten().numpy().copy()


def flat_row(explanations: list[Any]) -> dict[str, Any]:
    """The first row of each input's Explanation, with all features along one axis."""
    base = explanations[0].base_values[0]
    rows = {
        name: np.concatenate([getattr(e, name).reshape(-1, *base.shape) for e in explanations])
        for name in ("values", "error_std")
    }
    shapes = [e.values.shape[1 : e.values.ndim - base.ndim] for e in explanations]
    return {**rows, "expected_values": base, "mask_shapes": shapes}
