"""Datasets of every kind, read a range of rows at a time."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from captum_gefa.datasets.faults import cause_of, stopped
from captum_gefa.datasets.items import copied
from captum_gefa.models.containers import is_frame, is_series, is_sparse, settled, take_rows

#: A stream is read this many rows ahead at the start, or until they hold this many numbers.
LOOKAHEAD, _LOOKAHEAD_NUMBERS = 1024, 2**24
#: An image may hold its file open, so even a small one counts as this many.
_IMAGE_NUMBERS = 2**18


@dataclass
class Rows:
    """The readable rows of a range, and why each of the others is missing."""

    #: A tensor, an array, a sparse matrix, a DataFrame, or a list of items.
    data: Any
    errors: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return _length(self.data) + len(self.errors)


class Source(ABC):
    """Ranges may be read in any order, but never before what has been released."""

    length: int | None = None

    @abstractmethod
    def read(self, start: int, stop: int) -> Rows:
        """These rows, or fewer at the end."""

    def release(self, stop: int) -> None:  # noqa: B027
        """Rows before `stop` will not be read again."""

    def reach(self) -> int:
        """How many leading rows are cheap to pick from."""
        assert self.length is not None
        return self.length


class Sliced(Source):
    """A tensor, an array, a memory map, a sparse matrix, a frame or a Series."""

    def __init__(self, data: Any) -> None:
        self._format = data.format if is_sparse(data) else None
        self.data, self.length = data.tocsr() if self._format else data, _length(data)

    def read(self, start: int, stop: int) -> Rows:
        part = take_rows(self.data, slice(start, stop))
        if self._format:
            return Rows(part.asformat(self._format))
        if is_frame(part):
            return Rows(part)
        if isinstance(part, Tensor):
            return Rows(part.detach().clone())  # a view would be pickled with all its storage
        part = np.asarray(part)
        if part.dtype.kind in "biuf":
            return Rows(np.array(part, part.dtype.newbyteorder("="), order="C"))
        return Rows(part.tolist())


class Indexed(Source):
    """A list or a map-style Dataset."""

    def __init__(self, data: Any) -> None:
        self.data, self.length = data, len(data)
        self._good: int | None = None

    def read(self, start: int, stop: int) -> Rows:
        rows = Rows([])
        for index in range(start, min(stop, self.reach())):
            try:
                rows.data.append(copied(self.data[index]))
                self._good = index
            except Exception as error:
                rows.errors[index] = f"unreadable: {cause_of(error)}"
                self._check()
        return rows

    def _check(self) -> None:
        """A disk that has gone away must not turn all later rows into bad ones."""
        if self._good is not None:
            try:
                self.data[self._good]
            except Exception as error:
                raise stopped("data", self._good, cause_of(error)) from error


class Stream(Source):
    """An iterable, gone through once."""

    def __init__(self, data: Iterable[Any]) -> None:
        self._items = _survivors(iter(data))
        self._held: list[tuple[Any, str | None]] = []
        self._first = 0

    def read(self, start: int, stop: int) -> Rows:
        self._fill(stop)
        held = self._held[start - self._first : stop - self._first]
        errors = {index: cause for index, (_, cause) in enumerate(held, start) if cause}
        return Rows([item for item, cause in held if not cause], errors)

    def release(self, stop: int) -> None:
        del self._held[: stop - self._first]
        self._first = stop

    def reach(self) -> int:
        self._fill(16)
        size = max((_size(item) for item, _ in self._held), default=1)
        self._fill(min(LOOKAHEAD, _LOOKAHEAD_NUMBERS // max(size, 1)))
        return len(self._held)

    def _fill(self, stop: int) -> None:
        wanted = range(self._first + len(self._held), stop)
        self._held += [item for _, item in zip(wanted, self._items, strict=False)]


def open_source(data: Any, columns: list[Any] | None) -> Source:
    """The source for what the user gave. Of a Parquet file, only `columns` are read."""
    if isinstance(data, str | os.PathLike):
        from captum_gefa.datasets.parquet_source import ParquetSource

        return ParquetSource(data, columns)
    _refuse_lookalikes(data)
    data = settled(data)
    is_array = isinstance(data, Tensor | np.ndarray) or is_sparse(data)
    if is_frame(data) or is_series(data) or (is_array and data.ndim):
        return Sliced(data)
    if not isinstance(data, Mapping | set | frozenset | bytes):
        indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
        if indexed and not isinstance(data, IterableDataset):
            return Indexed(data)
        if isinstance(data, Iterable):
            return Stream(data)
    raise TypeError(
        "data must be a Dataset, a tensor, an array, a DataFrame, a Parquet path, a list or an "
        f"iterable with a fixed order, not {type(data).__name__}"
    )


def _refuse_lookalikes(data: Any) -> None:
    """These can be gone through, but their items are not rows."""
    if isinstance(data, DataLoader):
        raise TypeError("data must give rows, and a DataLoader gives batches; pass its .dataset")
    if isinstance(data, pa.Table | pa.RecordBatch):
        raise TypeError("data is an Arrow table, whose items are columns; pass its .to_pandas()")
    if isinstance(data, tuple | list) and len(data) == 2:
        x, y = (tuple(getattr(part, "shape", ())) for part in data)
        if len(x) > 1 and x[:1] == y:
            raise TypeError("data is a pair (X, y); pass X as data, and y as target= if needed")


def _survivors(items: Iterator[Any]) -> Iterator[tuple[Any, str | None]]:
    """(item, None) or (None, cause). A generator ends at its first error, which loses rows."""
    index, streak = 0, 0
    last: Exception | None = None
    while streak < LOOKAHEAD:
        try:
            item, cause = copied(next(items)), None
        except StopIteration:
            if not streak:
                return
            break
        except Exception as error:
            item, cause, last = None, f"unreadable: {cause_of(error)}", error
        index, streak = index + 1, streak + 1 if cause else 0
        yield item, cause
    raise RuntimeError(
        f"data failed at row {index - streak} and gave no row after it ({last!r}). Catch the error "
        "in the iterable and yield None for that row, which is then recorded as bad."
    ) from last


def _length(data: Any) -> int:
    return data.shape[0] if is_sparse(data) else len(data)


def _size(item: Any) -> int:
    """About how many numbers an item holds."""
    if isinstance(item, Mapping):
        item = list(item.values())
    if isinstance(item, tuple | list):
        return sum(map(_size, item))
    if hasattr(item, "getexif"):
        return max(3 * item.height * item.width, _IMAGE_NUMBERS)
    return int(np.prod(getattr(item, "shape", ())))
