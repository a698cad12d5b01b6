"""The column that names each row, which the model does not read."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from captum_gefa.datasets.sources import Rows
from captum_gefa.models.containers import is_frame


class Ids:
    """Whole numbers stay so if the `sample` shows nothing else. Other ids become strings."""

    def __init__(self, name: Any, sample: Mapping[int, Rows], dtypes: Mapping[str, Any]) -> None:
        self.name = name
        tables = [rows.data for rows in sample.values()]
        dicts = [item for own in tables if isinstance(own, list) for item in own]
        holders = tables[:1] if is_frame(tables[0]) else [d for d in dicts if isinstance(d, dict)]
        if not holders:
            raise ValueError("id_column needs a DataFrame, a file or rows that are dicts")
        fields = [list(getattr(own, "columns", own)) for own in holders]
        if not any(name in own for own in fields):
            raise ValueError(f"id_column: data has no column {name!r}, only {fields[0]!r:.300}")
        ids = [own for start, rows in sample.items() for own in self._cells(start, rows)]
        known = [own for own in ids if own is not None]
        unsigned = is_frame(tables[0]) and str(tables[0][name].dtype).lower() == "uint64"
        whole = known and all(map(_is_whole, known)) and not (name in dtypes or unsigned)
        self.type = pa.int64() if whole else pa.string()

    def of(self, start: int, rows: Rows) -> pa.Array:
        """One for each row, readable or not."""
        ids = self._cells(start, rows)
        if self.type == pa.string():
            return pa.array([None if own is None else spelled(own) for own in ids], self.type)
        for row, own in enumerate(ids, start):
            if own is not None and not _is_whole(own):
                raise ValueError(
                    f"id_column: row {row} has {own!r:.80}, and others whole numbers; make all ids "
                    "strings, and use a new folder"
                )
        return pa.array(ids, self.type)

    def _cells(self, start: int, rows: Rows) -> list[Any]:
        if is_frame(rows.data):
            read = iter(rows.data[self.name].to_list())
        else:
            read = (own.get(self.name) if isinstance(own, dict) else None for own in rows.data)
        numbers = range(start, start + len(rows))
        cells: Any = (rows.ids.get(row) if row in rows.errors else next(read) for row in numbers)
        plain = (own.item() if getattr(own, "ndim", None) == 0 else own for own in cells)
        return [None if pd.isna(own) is True else own for own in plain]


def spelled(own: Any) -> str:
    """A gap makes floats of a column's whole numbers."""
    return str(int(own) if isinstance(own, float) and own.is_integer() else own)


def _is_whole(own: Any) -> bool:
    return type(own) is int and abs(own) < 2**63
