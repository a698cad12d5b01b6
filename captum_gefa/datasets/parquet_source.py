"""A Parquet file or folder, streamed in the order that pandas reads it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from captum_gefa.datasets.faults import cause_of
from captum_gefa.datasets.sources import LOOKAHEAD, Rows, Source

#: A number of rows, and either those rows or why they cannot be read.
Piece = tuple[int, pa.Table | str]


class ParquetSource(Source):
    """Holds a few pages at a time, however large the row groups are.

    A damaged row group makes its rows bad. A file whose footer is damaged is an error, because
    the rows after it could not be numbered.
    """

    def __init__(self, path: str | os.PathLike[str], columns: list[Any] | None) -> None:
        path = Path(path).expanduser()
        if not path.exists():
            raise FileNotFoundError(f"data: there is no Parquet file or folder {str(path)!r:.200}")
        try:
            dataset = ds.dataset(path, format="parquet", partitioning="hive")
            fields = [f for f in dataset.schema if columns is None or f.name in columns]
            self._schema = pa.schema(fields or dataset.schema, dataset.schema.metadata)
            self.length = 0
            for file in dataset.files:
                with pq.ParquetFile(file) as opened:
                    self.length += opened.metadata.num_rows
                    self._schema = _widened(self._schema, opened.schema_arrow)
        except pa.ArrowInvalid as error:
            raise ValueError(
                f"data: {path} cannot be read as Parquet. Pass a CSV file as a DataFrame, "
                f"and images as a list of paths. ({error})"
            ) from error
        self._pieces = (piece for part in dataset.get_fragments() for piece in self._of_file(part))
        self._held: list[Piece] = []
        self._first = 0

    def read(self, start: int, stop: int) -> Rows:
        end = self._first + sum(n for n, _ in self._held)
        while end < stop and (piece := next(self._pieces, None)):
            self._held.append(piece)
            end += piece[0]
        errors: dict[int, str] = {}
        tables, first = [], self._first
        for n, content in self._held:
            own = range(max(start, first), min(stop, first + n))
            if isinstance(content, str):
                errors |= dict.fromkeys(own, content)
            elif own:
                tables.append(content.slice(own.start - first, len(own)))
            first += n
        table = pa.concat_tables(tables) if tables else self._schema.empty_table()
        return Rows(table.to_pandas(use_threads=False).reset_index(drop=True), errors)

    def release(self, stop: int) -> None:
        while self._held and self._first + self._held[0][0] <= stop:
            self._first += self._held.pop(0)[0]

    def reach(self) -> int:
        return min(super().reach(), LOOKAHEAD)

    def _of_file(self, fragment: Any) -> Iterator[Piece]:
        keys = ds.get_partition_keys(fragment.partition_expression)
        stored = [name for name in self._schema.names if name not in keys]
        with pq.ParquetFile(fragment.path, buffer_size=2**16, pre_buffer=False) as file:
            if missing := set(stored) - set(file.schema_arrow.names):
                raise ValueError(f"data: {fragment.path} lacks the columns {sorted(missing)}")
            for group in range(file.num_row_groups):
                left = file.metadata.row_group(group).num_rows
                try:
                    for batch in file.iter_batches(LOOKAHEAD, [group], stored, use_threads=False):
                        yield len(batch), self._completed(batch, keys)
                        left -= len(batch)
                except (pa.ArrowException, OSError) as error:
                    if getattr(error, "errno", None):  # the system's fault, and not the file's
                        raise
                    yield left, f"unreadable: {Path(fragment.path).name}: {cause_of(error)}"

    def _completed(self, batch: pa.RecordBatch, keys: dict[str, Any]) -> pa.Table:
        """With the columns that the folders' names hold, in the types that all files share."""
        arrays = [
            pa.repeat(keys[name], len(batch)) if name in keys else batch[name]
            for name in self._schema.names
        ]
        return pa.Table.from_arrays(arrays, schema=self._schema)


def _widened(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """A column may be empty or whole in one file, and hold strings or fractions in the next."""
    if schema.equals(other):
        return schema
    for place, field in enumerate(schema):
        if (found := other.get_field_index(field.name)) >= 0 and other[found].type != field.type:
            pair = [pa.schema([field]), pa.schema([other[found]])]
            with suppress(pa.ArrowException):  # then it is cast, and what does not fit is bad
                schema = schema.set(place, pa.unify_schemas(pair, promote_options="permissive")[0])
    return schema
