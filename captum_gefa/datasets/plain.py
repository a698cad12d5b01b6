"""Cells as plain numbers and words, whichever container and dtypes held them."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from captum_gefa.datasets.table_files.text import visible_text
from captum_gefa.models.containers import as_pandas, is_frame
from captum_gefa.storage.fingerprints import content_digest

#: What pandas' `infer_dtype` calls numbers.
NUMERIC = ("boolean", "integer", "floating", "mixed-integer-float", "decimal")


def plain_columns(frame: Any) -> list[np.ndarray]:
    """Each as float64, or as strings and None."""
    return [_plain(column) for _, column in as_pandas(frame).items()]


def plain_digest(rows: np.ndarray, inputs: Any) -> str:
    """Numbers count in float32, as readers of a text file may differ in the last digit."""
    if is_frame(inputs):
        inputs = [_rounded(own) for own in plain_columns(inputs)]
    elif isinstance(inputs, Tensor | np.ndarray):
        inputs = _rounded(inputs.cpu().double().numpy() if isinstance(inputs, Tensor) else inputs)
    return content_digest(rows, inputs)


def _plain(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    cells, missing = column.to_numpy(object), column.isna().to_numpy()
    if missing.all() or pd.api.types.infer_dtype(cells[~missing]) in NUMERIC:
        return np.where(missing, np.nan, cells).astype(np.float64)
    words = (" ".join(visible_text(str(own)).split()).removesuffix(" 00:00:00") for own in cells)
    return np.array([None if gap else own for gap, own in zip(missing, words, strict=True)], object)


def _rounded(cells: np.ndarray) -> np.ndarray:
    if cells.dtype == object:
        return cells
    return np.nan_to_num(cells.astype(np.float64), nan=np.inf).clip(-1e38, 1e38).astype(np.float32)
