"""From a source's rows to blocks that are ready for the model."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from captum_gefa.datasets import items
from captum_gefa.datasets.csv_source import CsvSource, Wanted
from captum_gefa.datasets.faults import batches_for_rows, cause_of, nothing_works
from captum_gefa.datasets.ids import Ids
from captum_gefa.datasets.opening import open_source
from captum_gefa.datasets.sources import Rows, Stream
from captum_gefa.datasets.targets import Targets
from captum_gefa.models.containers import as_pandas, is_frame, is_sparse, take_rows
from captum_gefa.storage.fingerprints import content_digest

#: The rows that are tried before a job starts: the first few, and the rest evenly spread.
N_TRIALS, _N_FIRST = 64, 16


@dataclass(frozen=True)
class Block:
    """Rows `start` to `stop`: those that can be explained, and the causes of the others."""

    start: int
    stop: int
    rows: np.ndarray
    #: A tensor, an array, a sparse matrix, a DataFrame, or a list of texts or images.
    inputs: Any
    #: One for each of `rows`, if they differ by row.
    targets: list[Any] | None
    errors: dict[int, str]
    #: One for every row from `start` to `stop`. They stay with the process that writes the shards.
    ids: pa.Array | None = None

    def take(self, places: np.ndarray) -> "Block":
        """Some of the good rows."""
        inputs, targets = (_picked(own, places) for own in (self.inputs, self.targets))
        return Block(self.start, self.stop, self.rows[places], inputs, targets, {})

    def parts(self, size: int) -> Iterator["Block"]:
        return map(
            self.take, np.split(np.arange(len(self.rows)), range(size, len(self.rows), size))
        )

    def without(self, rows: Any) -> "Block":
        return self.take(np.flatnonzero(~np.isin(self.rows, rows)))

    def digest(self) -> str:
        """Whole numbers count as floats, which one gap in their column would make them."""
        inputs = as_pandas(self.inputs)
        if is_frame(inputs):
            whole = (
                name
                for name, own in inputs.items()
                if own.dtype.kind in "iu" and not (own.abs() > 2**53).any()
            )
            inputs = inputs.astype(dict.fromkeys(whole, np.float64))
        return content_digest(self.rows, inputs, self.targets)

    def first_digest(self) -> str:
        """As version 1 of the folder has it."""
        return content_digest(self.rows, self.inputs, self.targets)

    def has(self, digest: str) -> bool:
        return digest == self.digest() or digest == self.first_digest()


def _picked(rows: Any, places: np.ndarray) -> Any:
    if isinstance(rows, list):
        return [rows[place] for place in places.tolist()]
    return None if rows is None else take_rows(rows, places)


class Reader:
    """Settles from a few rows what the data is, and holds every later row to that.

    `kind` is "numbers", "table", "text" or "image".
    """

    def __init__(self, data: Any, kind: str | None, target: Any, wanted: Wanted) -> None:
        self.columns, self._wanted, self.targets = wanted.columns, wanted, Targets(target)
        self.id_column = name = wanted.id_column
        if name is not None and name in [
            *(wanted.columns or wanted.likely or ()),
            self.targets.name,
        ]:
            raise ValueError(f"id_column: {name!r} is the target, or a column that the model reads")
        self.source = open_source(data, replace(wanted, target=self.targets.name))
        self.targets.check_length(self.source.length)
        reach = self.source.reach()
        if not reach:
            raise ValueError("data has no rows")
        spread = np.linspace(min(_N_FIRST, reach - 1), reach - 1, N_TRIALS - _N_FIRST)
        picks = sorted({*range(min(_N_FIRST, reach)), *spread.astype(int).tolist()})
        sample = {index: self.source.read(index, index + 1) for index in picks}
        self._usual: Any = None
        self._ids = None if name is None else Ids(name, sample, self.source.dtypes)
        self.kind = self._settle([rows.data for rows in sample.values()], kind)
        blocks = [self._block(index, rows) for index, rows in sample.items()]
        if type(self.source) is Stream and self._usual is not None:
            self._refuse_batches(sample[reach - 1], reach)
        #: Single readable rows, on which to try the model.
        self.trials = [row for row in blocks if not row.errors]
        if not self.trials:
            raise nothing_works(len(blocks), 0, blocks[0].errors[0])

    def read(self, start: int, stop: int) -> Block | None:
        """The next rows, or None after the last."""
        rows = self.source.read(start, stop)
        self.source.release(stop)
        return self._block(start, rows) if len(rows) else None

    def record(self) -> dict[str, Any]:
        """What reads the same inputs from the data again, as JSON."""
        record: dict[str, Any] = {"columns": self.columns and list(map(str, self.columns))}
        if isinstance(self.source, CsvSource):
            record["csv"] = {str(c.name): c.remembered() for c in self.source.columns.values()}
            record["dialect"] = asdict(self._wanted.dialect)
        return record

    def _refuse_batches(self, last: Rows, n_rows: int) -> None:
        """A stream whose last item is only shorter than the others is one of batches."""
        try:
            item = items.split(last.data[0], self.columns, self.targets.field)[0]
            own, usual = tuple(items.as_numbers(item).shape), tuple(self._usual.shape)
        except (LookupError, ValueError, TypeError):
            return
        shorter = len(usual) > 1 and own[1:] == usual[1:] and own[0] < usual[0]
        if shorter and not len(self.source.read(n_rows, n_rows + 1)):
            raise batches_for_rows(f"its items have shape {usual}, and the last one {own}")

    def _settle(self, sample: list[Any], kind: str | None) -> str:
        first = sample[0]
        if is_frame(first):
            self.targets.find_field(list(first.columns), kind or "table")
            self._choose_columns(first, kind)
            if kind is None and (arrays := self._column_of_arrays(sample)):
                self._settle_numbers(arrays, arrays)
                return "numbers"
            return kind or "table"
        if is_sparse(first) and (kind or first.ndim != 2):
            raise ValueError("sparse data must be a table of (rows, features), with no kind=")
        listed = [] if is_sparse(first) else [item for data in sample for item in data]
        if any(is_frame(item) or isinstance(item, pa.Table | pa.RecordBatch) for item in listed):
            raise TypeError(
                "data must give rows, and it gives tables; write them to a folder of Parquet "
                "files, and pass its path"
            )
        fields = next((list(item) for item in listed if isinstance(item, dict)), None)
        if self.columns is not None and fields is None:
            raise ValueError("columns needs a DataFrame, a Parquet file or rows that are dicts")
        if self.columns is None and fields is not None:
            others = [own for own in fields if own not in (self.targets.name, self.id_column)]
            self.columns = others if len(others) == 1 < len(fields) else None
        inputs = []
        for item in listed:
            with suppress(KeyError, ValueError):
                label = self.targets.name if self.targets.name in (fields or ()) else None
                inputs.append(items.split(item, self.columns, label)[0])
        kind = kind or items.kind_of(inputs)
        self.targets.find_field(["label"] if fields is None else fields, kind)
        if kind == "numbers":
            self._settle_numbers(first, inputs)
        return kind

    def _choose_columns(self, frame: Any, kind: str | None) -> None:
        if self.columns is None:
            unread, likely = (self.targets.field, self.id_column), self._wanted.likely
            others = [name for name in frame.columns if name not in unread]
            self.columns = likely if likely and set(likely) <= set(others) else others
        spelled = {str(name): name for name in frame.columns}
        self.columns = [
            own if own in frame.columns else spelled.get(own, own) for own in self.columns
        ]
        if not self.columns:
            raise ValueError("data has no column for the model to read")
        if missing := [name for name in self.columns if name not in frame.columns]:
            raise ValueError(f"columns: data has no column {missing[0]!r}")
        if len(set(map(str, self.columns))) < len(self.columns):
            raise ValueError("the columns of data must have different names")
        if kind and len(self.columns) != 1:
            raise ValueError(f"kind={kind!r} reads one column; name it in columns=")

    def _column_of_arrays(self, sample: list[Any]) -> list[Any]:
        """The cells of a table's only column, if they are whole rows, such as token ids."""
        assert self.columns is not None
        if len(self.columns) != 1:
            return []
        cells = (cell for frame in sample for cell in frame[self.columns[0]].to_list())
        return [cell for cell in cells if isinstance(cell, list | np.ndarray | Tensor)]

    def _settle_numbers(self, first: Any, inputs: list[Any]) -> None:
        if not isinstance(first, list) and first.ndim < 2:
            raise ValueError("data must have an axis of rows and at least one more")
        rows = []
        for value in inputs:
            with suppress(TypeError, ValueError):
                rows.append(items.as_numbers(value))
        self._usual = items.most_usual(rows) if rows else None

    def _block(self, start: int, read: Rows) -> Block:
        stop, errors = start + len(read), dict(read.errors)
        rows = np.setdiff1d(np.arange(start, stop), list(errors), assume_unique=True)
        inputs, labels = read.data, None
        if self.kind == "table":
            labels = None if self.targets.field is None else inputs[self.targets.field].to_list()
            inputs = inputs[self.columns]
        elif is_frame(inputs):
            inputs = as_pandas(inputs).to_dict("records")
        if self.kind in ("text", "image") or isinstance(inputs, list):
            rows, inputs, labels = self._of_items(rows, inputs, errors)
        elif self.targets.field is not None and labels is None:
            raise ValueError("target='label' needs rows that are (input, label) pairs")
        ids = self._ids and self._ids.of(start, read)
        return Block(start, stop, rows, inputs, self.targets.of(rows, labels), errors, ids)

    def _of_items(
        self, rows: np.ndarray, listed: Any, errors: dict[int, str]
    ) -> tuple[np.ndarray, Any, list[Any]]:
        good, inputs, labels = [], [], []
        for row, item in zip(rows.tolist(), listed, strict=True):
            try:
                value, label = items.split(item, self.columns, self.targets.field)
                inputs.append(self._converted(value))
            except Exception as error:
                errors[row] = cause_of(error)
            else:
                good.append(row)
                labels.append(label)
        stacked: Any = inputs
        if self.kind == "numbers" and inputs:
            stacked = torch.stack(inputs) if isinstance(inputs[0], Tensor) else np.stack(inputs)
        return np.array(good, dtype=np.int64), stacked, labels

    def _converted(self, value: Any) -> Any:
        if self.kind == "numbers":
            return items.like(items.as_numbers(value), self._usual)
        return items.as_text(value) if self.kind == "text" else items.as_image(value)
