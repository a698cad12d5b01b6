"""DataFrames, masked column by column so that every dtype survives."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from captum_gefa.games.table.rows import (
    Array,
    Table,
    as_array,
    check_shapes,
    object_codes,
    same_dtype,
)
from captum_gefa.models.containers import as_pandas, is_polars
from captum_gefa.storage.fingerprints import digest


class FrameTable(Table):
    """A table of which the examples, the background or both are a pandas frame.

    The model gets frames with the columns and dtypes of the examples, or of the background if the
    examples are a plain array. A column is widened only if it cannot hold the other's values.
    With `keep_index`, each row carries its example's index label.
    """

    _index: Any = None

    def __init__(self, inputs: Any, background: Any, keep_index: bool = False) -> None:
        if is_polars(background):
            objects = [name for name, dtype in inputs.dtypes.items() if dtype == np.dtype(object)]
            background = as_pandas(background, objects)
        examples, references = self._match(inputs, background)
        self._header, self._index = examples.columns, examples.index if keep_index else None
        for (_, own), (_, other) in zip(examples.items(), references.items(), strict=True):
            if isinstance(inputs, pd.DataFrame):
                own, other = _same_dtype(own, other)
            else:
                other, own = _same_dtype(other, own)
            self._pools.append(pd.concat([own, other], ignore_index=True))

    def mix(self, keep: Array, examples: Array, references: Array) -> Any:
        references = references + self.n_examples
        shift = examples - references
        frame = self.take(references + shift * own for own in keep.T)
        if self._index is not None:
            frame.index = self._index.take(examples)
        return frame

    def take(self, places: Iterable[Array]) -> Any:
        """A new frame, by each column's row numbers among the examples and the references."""
        # The dtype is spelt out, or pandas would infer another for objects.
        columns = [
            pd.Series(pool.array.take(rows), dtype=pool.dtype, copy=False)
            for pool, rows in zip(self._pools, places, strict=True)
        ]
        frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
        frame.columns = self._header
        return frame

    def places(self) -> Array:
        """Every row as numbers for `take`, which are equal where the cells are."""
        found = (np.unique(own, return_index=True, return_inverse=True) for own in self._codes.T)
        return np.stack([firsts[which] for _, firsts, which in found], 1)

    def differs(self, examples: Array, references: Array) -> Array:
        return self._codes[examples] != self._codes[references + self.n_examples]

    def cells(self) -> list[Array]:
        return [pool.to_numpy() for pool in self._pools]

    def digests(self) -> tuple[str, str]:
        names, cells = list(map(str, self.columns or ())), self.cells()
        return (
            digest(names, [column[: self.n_examples] for column in cells]),
            digest([column[self.n_examples :] for column in cells]),
        )

    def _match(self, inputs: Any, background: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
        examples, references = as_frames(inputs, background)
        self.n_examples, self.n_references = len(examples), len(references)
        self.shape, self.columns = examples.shape[1:], list(examples.columns)
        #: For each column, the examples' cells and then the references'.
        self._pools: list[Any] = []
        return examples, references

    def _compared(self) -> list[Any]:
        return self._pools

    @cached_property
    def _codes(self) -> Array:
        codes = [
            object_codes(np.asarray(cells)) if cells.dtype == object else pd.factorize(cells)[0]
            for cells in self._compared()
        ]
        return np.stack(codes, axis=1, dtype=np.int32)


def as_frames(inputs: Any, background: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both as frames with the same columns: matched by name if both have names."""
    if not isinstance(inputs, pd.DataFrame):
        inputs = as_array("X", inputs)
        check_shapes(inputs.shape, background.shape)
        return _frame(inputs, background.columns), background
    if not isinstance(background, pd.DataFrame):
        background = as_array("background", background)
        check_shapes(inputs.shape, background.shape)
        return inputs, _frame(background, inputs.columns)
    background = _by_name(background, inputs.columns)
    check_shapes(inputs.shape, background.shape)
    return inputs, background


def _frame(cells: Array, columns: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(cells, columns=columns, dtype=object if cells.dtype == object else None)


def _by_name(background: pd.DataFrame, columns: pd.Index) -> pd.DataFrame:
    if background.columns.equals(columns):
        return background
    missing = [name for name in columns if name not in background.columns]
    extra = [name for name in background.columns if name not in columns]
    if missing or extra:
        raise ValueError(
            "X and the background must have the same columns; "
            f"only in X: {missing}, only in the background: {extra}"
        )
    if columns.has_duplicates or background.columns.has_duplicates:
        raise ValueError(
            "the background's columns are not in the order of X's, and cannot be matched by name "
            "because some names are repeated"
        )
    return background[columns]


def _same_dtype(lead: pd.Series, other: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Both in the dtype of `lead` if that loses nothing, else in one that holds both."""
    if isinstance(lead.dtype, pd.CategoricalDtype):
        dtype = _categories(lead, other)
        return tuple(column.astype(object).astype(dtype) for column in (lead, other))
    if lead.dtype == other.dtype or lead.dtype == object:
        return lead, other.astype(lead.dtype)
    if other.dtype == object or isinstance(other.dtype, pd.CategoricalDtype):
        other = other.astype(object).infer_objects()
    if all(isinstance(c.dtype, np.dtype) and c.dtype.kind in "biuf" for c in (lead, other)):
        return tuple(map(pd.Series, same_dtype(lead.to_numpy(), other.to_numpy())))
    if (cast := _lossless(other, lead.dtype)) is not None:
        return lead, cast
    if (cast := _lossless(lead, other.dtype)) is not None:
        return cast, other
    pool = pd.concat([lead, other], ignore_index=True)
    if pool.dtype == object:
        raise ValueError(
            f"column {lead.name!r} is {lead.dtype} in one of X and the background and "
            f"{other.dtype} in the other; give it the same dtype in both"
        )
    return pool.iloc[: len(lead)], pool.iloc[len(lead) :]


def _lossless(column: pd.Series, dtype: Any) -> pd.Series | None:
    try:
        cast = column.astype(dtype)
    except (TypeError, ValueError, OverflowError):
        return None
    known = column.notna().to_numpy()
    same = (cast.notna().to_numpy() == known).all() and list(cast[known]) == list(column[known])
    return cast if same else None


def _categories(lead: pd.Series, other: pd.Series) -> pd.CategoricalDtype:
    """The categories of `lead` if they cover `other`, the other's if they are more, or both."""
    known = lead.cat.categories
    values = pd.Index(other.dropna().astype(object).unique().tolist())
    new = values[[value not in known for value in values]]
    if new.empty:
        return lead.dtype
    if isinstance(other.dtype, pd.CategoricalDtype) and known.isin(other.cat.categories).all():
        return other.dtype
    if lead.cat.ordered:
        raise ValueError(
            f"column {lead.name!r} has ordered categories that leave out {list(new)}; "
            "give it the same categories in X and the background"
        )
    return pd.CategoricalDtype(known.append(new))
