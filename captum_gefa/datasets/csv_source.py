"""A CSV file, streamed with the dtypes of the whole file."""

import re
import statistics
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from captum_gefa._warn import warn
from captum_gefa.datasets.csv_columns import Column, Expected
from captum_gefa.datasets.sources import LOOKAHEAD, Piece, Rows, Stream
from captum_gefa.datasets.table_files.cells import decimal_marks
from captum_gefa.datasets.table_files.header import Profile
from captum_gefa.datasets.table_files.names import folded, numbered, unique_names
from captum_gefa.datasets.table_files.outline import drop_notes, find_table, is_decoration
from captum_gefa.datasets.table_files.text import WORKBOOKS, Dialect, Line, TextFile, unpacked

#: The header is sought in this many rows, and notes in this many at the end.
_HEAD, _TAIL = 1024, 256
#: An id that is written as its number would be.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_CAUSE = "\0cause"  # no column's name


@dataclass(frozen=True)
class Wanted:
    """The columns to read. A CSV file's get these names, in whatever case it has them."""

    columns: list[Any] | None = None
    #: The model's own, which stand in for `columns` where the data has them.
    likely: list[Any] | None = None
    #: A column's name, or perhaps something else.
    target: str | None = None
    id_column: Any = None
    #: The cells are texts or paths.
    prose: bool = False
    expected: Mapping[Any, Expected] = field(default_factory=dict)
    dialect: Dialect = field(default_factory=Dialect)


class CsvSource(Stream):
    """Gone through once for the dtypes and the number of rows, and then a few rows at a time.

    A line with too many or too few cells, or with a word among numbers, is a bad row.
    """

    def __init__(self, path: Path, wanted: Wanted) -> None:
        self.path, self.wanted = path, wanted
        with unpacked(path) as file:
            if file.read(4) in WORKBOOKS:
                raise ValueError(f"data: {path} is a workbook or a zip file; save it as CSV")
        self._file = TextFile(path, wanted.dialect, ",;\t|" + " " * (not wanted.prose))
        self._file.read(self._survey)
        numbers = [own.numbers() for own in self.columns.values()]
        decimal, semicolons = wanted.dialect.decimal, self._file.separator == ";"
        marks = decimal_marks(numbers, decimal, semicolons, str(path))
        for column, mark in zip(self.columns.values(), marks, strict=True):
            column.settle(mark, decimal is not None)
        super().__init__(map(self._piece, _chunks(self._body(self._file.rows()), self.length)))

    def read(self, start: int, stop: int) -> Rows:
        frame = super().read(start, stop).data
        frame.index = pd.RangeIndex(start, start + len(frame))
        causes, name = frame.pop(_CAUSE).dropna(), self.wanted.id_column
        ids = {} if name is None else frame[name][causes.index].to_dict()
        return Rows(frame.drop(causes.index).reset_index(drop=True), causes.to_dict(), ids)

    def reach(self) -> int:
        return min(self.length or 0, LOOKAHEAD)

    def _joined(self, parts: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(parts or [self._piece([])[1]])

    def _survey(self, rows: Iterator[Line]) -> None:
        head = dict(islice(rows, _HEAD))
        self._find_columns(self._outline(head))
        self.length, self._whole_ids = 0, True
        for chunk in _chunks(self._without_notes(self._body(chain(head.items(), rows)))):
            self.length += len(chunk)
            lines, cells = self._by_column([own for own in chunk if self._fits(own[1])])
            for place, column in self.columns.items():
                column.note(lines, cells[place])
            if self._id_place is not None:
                self._whole_ids &= all(map(_WHOLE.fullmatch, cells[self._id_place]))

    def _outline(self, head: dict[int, list[str]]) -> list[str]:
        """Find the header and the first row, and return the columns' names, if they have any."""
        path, wanted, dialect = self.path, self.wanted, self.wanted.dialect
        self._is_list = bool(head) and Profile(head).typical < 2  # where "#1" is no comment
        if not (head := dict(filter(self._is_row, head.items()))):
            raise ValueError(f"data: {path} is empty")
        names = set(map(folded, wanted.columns or wanted.likely or ()))
        if names and dialect.header is None:
            naming = (line for line, cells in head.items() if names <= set(map(folded, cells)))
            dialect = replace(dialect, header=next(naming, None))
        if self._is_list and not (wanted.prose or dialect.header or dialect.separator):
            raise ValueError(
                f"data: {path} has one column. If its cells are parted by an unusual character, "
                'set separator=; for texts or images, set kind="text" or kind="image"'
            )
        self._profile, separator = Profile(head), self._file.separator
        header, body = find_table(head, self._profile, dialect, separator, path, whole=False)
        self._start = min(body)
        self._headers = [cells for line, cells in head.items() if line < self._start]
        self._usual = statistics.mode(map(len, body.values()))
        self._width = len(header) or self._usual
        if not (fitting := list(filter(self._fits, body.values()))):
            raise ValueError(
                f"data: {path}, line {self._start} has {len(body[self._start])} cells, and the "
                f"table has {self._width} columns. Put quotes round a value that holds the "
                "separator, or set separator= or header="
            )
        self._stand_in = fitting[0]
        # A column without a name is an index, or holds remarks, unless most rows fill it.
        filled = Counter(i for cells in body.values() for i, cell in enumerate(cells) if cell)
        self._kept = [
            i for i in range(self._width) if (header and header[i]) or 2 * filled[i] > len(body)
        ]
        return [header[i] or f"Unnamed: {i}" for i in self._kept] if header else []

    def _find_columns(self, header: list[str]) -> None:
        wanted, where = self.wanted, str(self.path)
        names = unique_names(header) or numbered(len(self._kept))
        places = dict(zip(names, self._kept, strict=True))

        def find(name: Any, argument: str | None) -> int | None:
            alike = [own for own in names if folded(own) == folded(name)]
            found = [str(name)] if str(name) in places else alike
            if len(found) > 1 or header.count(str(name)) > 1:
                raise ValueError(f"data: {where} has more than one column {name!r}; rename one")
            if not found and argument:
                has = f"only {names!r:.300}" if header else "as no line of it names the columns"
                raise ValueError(f"{argument}: {where} has no column {name!r}, {has}")
            return places[found[0]] if found else None

        self._id_place = None if wanted.id_column is None else find(wanted.id_column, "id_column")
        target = None if wanted.target is None else find(wanted.target, None)
        likely = wanted.likely or []
        if wanted.columns is not None:
            read = {find(name, "columns"): name for name in wanted.columns}
        elif any(name in wanted.expected or find(name, None) is not None for name in likely):
            read = {find(name, "data"): name for name in likely}
        else:
            read = {place: name for name, place in places.items() if place != self._id_place}
            if unnamed := [name for name in read.values() if name.startswith("Unnamed: ")]:
                warn(
                    f"{where}: the model gets {unnamed[0]!r}; columns= or id_column= leaves it out"
                )
        if self._id_place in read:
            raise ValueError(f"id_column: {wanted.id_column!r} is a column that the model reads")
        prose = {name: Expected("text") for place, name in read.items() if place != target}
        expected = {**wanted.expected, **(prose if wanted.prose else {})}
        self.columns = {
            place: Column(name, expected.get(name, Expected()), where)
            for place, name in (read | {target: wanted.target}).items()
            if place is not None
        }

    def _is_row(self, row: Line) -> bool:
        return self._is_list or not is_decoration(row[1])

    def _body(self, rows: Iterator[Line]) -> Iterator[Line]:
        """Without the headers, which files that were joined have again."""
        later = (row for row in rows if row[0] >= self._start and row[1] not in self._headers)
        return filter(self._is_row, later)

    def _without_notes(self, rows: Iterator[Line]) -> Iterator[Line]:
        tail = deque(islice(rows, _TAIL))
        for row in rows:
            tail.append(row)
            yield tail.popleft()
        last = dict(tail)
        if not self._is_list:
            drop_notes(last, self._profile, self.path)
        yield from last.items()

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= min(self._width, self._usual) and not any(cells[self._width :])

    def _by_column(self, chunk: list[Line]) -> tuple[list[int], list[Sequence[str]]]:
        padded = ((cells + [""] * self._width)[: self._width] for _, cells in chunk)
        columns: list[Sequence[str]] = list(zip(*padded, strict=True))
        return [line for line, _ in chunk], columns or [()] * self._width

    def _piece(self, chunk: list[Line]) -> Piece:
        misfit = f"it has {{}} cells, and the table has {self._width} columns"
        causes = {line: misfit.format(len(own)) for line, own in chunk if not self._fits(own)}
        fitted = [(line, self._stand_in if line in causes else own) for line, own in chunk]
        (lines, cells), frame = self._by_column(fitted), {}
        for place, column in self.columns.items():
            frame[column.name], faults = column.read(lines, cells[place])
            causes = faults | causes
        if self._id_place is not None:
            # Of a line that does not fit, only the first cell is surely in its column.
            firsts = {
                line: own[0] * (self._id_place == 0) for line, own in chunk if not self._fits(own)
            }
            pairs = zip(lines, cells[self._id_place], strict=True)
            ids: list[Any] = [firsts.get(line, cell) or None for line, cell in pairs]
            if self._whole_ids:  # those of bad lines may not be
                ids = [int(cell) if _WHOLE.fullmatch(cell or "") else None for cell in ids]
            frame[self.wanted.id_column] = pd.Series(ids, dtype=object)
        said = {
            line: f"unreadable: {self.path.name}, line {line}: {own}"
            for line, own in causes.items()
        }
        return len(chunk), pd.DataFrame(
            frame | {_CAUSE: pd.Series(map(said.get, lines), dtype=object)}
        )


def _chunks(rows: Iterator[Line], most: int | None = None) -> Iterator[list[Line]]:
    rows = islice(rows, most)
    return iter(lambda: list(islice(rows, LOOKAHEAD)), [])
