"""Datasets of every kind, read a range of rows at a time."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from captum_gefa.datasets.faults import cause_of, insist
from captum_gefa.datasets.items import copied
from captum_gefa.models.containers import is_frame, is_sparse, take_rows

#: A stream is read this many rows ahead at the start, or until they hold this many numbers.
LOOKAHEAD, _LOOKAHEAD_NUMBERS = 1024, 2**24
#: An image may hold its file open, so even a small one counts as this many.
_IMAGE_NUMBERS = 2**18
#: A number of rows, and either those rows or why they cannot be read.
Piece = tuple[int, Any]


@dataclass
class Rows:
    """The readable rows of a range, and why each of the others is missing."""

    #: A tensor, an array, a sparse matrix, a DataFrame, or a list of items.
    data: Any
    errors: dict[int, str] = field(default_factory=dict)
    #: Of those that are missing, as far as they are known.
    ids: dict[int, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return _length(self.data) + len(self.errors)


class Source(ABC):
    """Ranges may be read in any order, but never before what has been released."""

    length: int | None = None
    #: Of the columns whose dtype depends on rows beyond any one range.
    dtypes: Mapping[str, Any] = {}

    @abstractmethod
    def read(self, start: int, stop: int) -> Rows:
        """These rows, or fewer at the end."""

    def release(self, stop: int) -> None:  # noqa: B027
        """Rows before `stop` will not be read, or not again."""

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
                # A disk that has gone away must not turn all later rows into bad ones.
                if self._good is not None:
                    insist("data", self._good, lambda: self.data[self._good])
        return rows


class Stream(Source):
    """An iterable, gone through once."""

    def __init__(self, pieces: Iterator[Piece]) -> None:
        self._pieces, self._held = pieces, deque[Piece]()
        self._first = self._end = 0

    def read(self, start: int, stop: int) -> Rows:
        while self._end < stop and self._fetch():
            pass
        errors: dict[int, str] = {}
        parts, first = [], self._first
        for n, content in self._held:
            own = range(max(start, first), min(stop, first + n))
            if isinstance(content, str):
                errors |= dict.fromkeys(own, content)
            elif own:
                parts.append(content[own.start - first : own.stop - first])
            first += n
        return Rows(self._joined(parts), errors)

    def release(self, stop: int) -> None:
        while True:
            while self._held and self._first + self._held[0][0] <= stop:
                self._first += self._held.popleft()[0]
            if not (self._end < stop and self._fetch()):
                return

    def _fetch(self) -> bool:
        if piece := next(self._pieces, None):
            self._held.append(piece)
            self._end += piece[0]
        return piece is not None

    def reach(self) -> int:
        size = max(map(_size, self.read(0, 16).data), default=1)
        return len(self.read(0, max(min(LOOKAHEAD, _LOOKAHEAD_NUMBERS // max(size, 1)), 16)))

    def _joined(self, parts: list[Any]) -> Any:
        return [item for part in parts for item in part]


def survivors(items: Iterator[Any]) -> Iterator[Piece]:
    """Each item, or its cause. A generator ends at its first error, which loses rows."""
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
        yield 1, cause or [item]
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
