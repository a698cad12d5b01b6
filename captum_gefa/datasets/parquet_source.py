"""A Parquet file or folder, streamed in the order that pandas reads it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from captum_gefa.datasets.faults import cause_of
from captum_gefa.datasets.sources import LOOKAHEAD, Piece, Stream


class ParquetSource(Stream):
    """Holds a few pages at a time, however large the row groups are.

    A damaged row group makes its rows bad. A file whose footer is damaged is an error, because
    the rows after it could not be numbered.
    """

    def __init__(self, path: Path, columns: list[Any] | None) -> None:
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
                f"data: {path} cannot be read as Parquet. Pass CSV files one at a time, "
                f"and images as a list of paths. ({error})"
            ) from error
        keys = {key for part in dataset.get_fragments() for key in _keys(part)}
        self._schema = pa.schema([_as_read(f, keys) for f in self._schema], self._schema.metadata)
        self.dtypes = _whole_dtypes(dataset, self._schema)
        super().__init__(_pieces(dataset, self._schema))

    def reach(self) -> int:
        return min(self.length or 0, LOOKAHEAD)

    def _joined(self, parts: list[pa.Table]) -> Any:
        table = pa.concat_tables(parts) if parts else self._schema.empty_table()
        return table.to_pandas(use_threads=False).reset_index(drop=True)


def _pieces(dataset: ds.Dataset, schema: pa.Schema) -> Iterator[Piece]:
    """With the columns that the folders' names hold, in the types that all files share."""
    for fragment in dataset.get_fragments():
        keys = _keys(fragment)
        stored = [name for name in schema.names if name not in keys]
        with pq.ParquetFile(fragment.path, buffer_size=2**16, pre_buffer=False) as file:
            if missing := set(stored) - set(file.schema_arrow.names):
                raise ValueError(f"data: {fragment.path} lacks the columns {sorted(missing)}")
            for group in range(file.num_row_groups):
                left = file.metadata.row_group(group).num_rows
                try:
                    for batch in file.iter_batches(LOOKAHEAD, [group], stored, use_threads=False):
                        yield len(batch), _completed(batch, keys, schema)
                        left -= len(batch)
                except (pa.ArrowException, OSError) as error:
                    if getattr(error, "errno", None):  # the system's fault, and not the file's
                        raise
                    yield left, f"unreadable: {Path(fragment.path).name}: {cause_of(error)}"


def _keys(fragment: ds.Fragment) -> dict[str, Any]:
    return ds.get_partition_keys(fragment.partition_expression)


def _completed(batch: pa.RecordBatch, keys: dict[str, Any], schema: pa.Schema) -> pa.Table:
    arrays = [
        pa.array([keys[f.name]] * len(batch), f.type) if f.name in keys else batch[f.name]
        for f in schema
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def _as_read(field: pa.Field, keys: set[str]) -> pa.Field:
    """Categories get room for those of all files. pandas reads the folders' names as such too."""
    if pa.types.is_dictionary(own := field.type):
        return field.with_type(pa.dictionary(pa.int32(), own.value_type, own.ordered))
    is_name = field.name in keys and pa.types.is_string(own)
    return field.with_type(pa.dictionary(pa.int32(), own)) if is_name else field


def _whole_dtypes(dataset: ds.Dataset, schema: pa.Schema) -> dict[str, Any]:
    """pandas joins the categories of all files, and one gap makes floats of a column's integers."""
    tests = pa.types.is_dictionary, pa.types.is_integer, pa.types.is_boolean
    schema = pa.schema([f for f in schema if any(test(f.type) for test in tests)], schema.metadata)
    sample = schema.empty_table()
    for _, table in _pieces(dataset, schema) if schema.names else ():
        if not isinstance(table, str):
            both = pa.concat_tables([sample, table]).combine_chunks()
            gaps = [pc.index(own.is_null(), True).as_py() for own in both.columns]
            sample = both.take(sorted({0, *gaps} - {-1}))
    dtypes = sample.to_pandas(use_threads=False).dtypes.items()
    return {name: dtype for name, dtype in dtypes if dtype.kind in "fO"}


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
