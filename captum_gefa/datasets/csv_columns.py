"""The types of a CSV file's columns: from all of its cells, and from what the model knows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from captum_gefa._warn import warn
from captum_gefa.datasets.plain import NUMERIC
from captum_gefa.datasets.table_files import cells as spelling
from captum_gefa.datasets.table_files.cells import TRUTH, is_gap, is_number, number
from captum_gefa.datasets.table_files.names import folded
from captum_gefa.datasets.table_files.text import visible_text

#: Missing to pandas, and so to most models, though they may be words.
_DOUBTFUL = {"NA", "None"}
_MISSING = spelling.MISSING | _DOUBTFUL
_SHAPE = str.maketrans("23456789", "1" * 8)
#: Whole numbers of more characters may not fit 64 bits.
_DIGITS = 18


@dataclass(frozen=True)
class Expected:
    """What the model takes in a column."""

    #: "number", "text", "date", or None if that is not known.
    kind: str | None = None
    #: Some of its words, as the model spells them.
    words: Sequence[str] = ()
    #: A dtype of categories or of times.
    dtype: Any = None

    @classmethod
    def like(cls, column: pd.Series) -> "Expected":
        categorical = isinstance(column.dtype, pd.CategoricalDtype)
        known = column.cat.categories if categorical else column.dropna()
        if column.dtype.kind == "M":
            return cls("date", (), column.dtype)
        dtype, kind = column.dtype if categorical else None, pd.api.types.infer_dtype(known)
        if kind == "string":
            return cls("text", known.unique().tolist(), dtype)
        return cls("number" if len(known) and kind in NUMERIC else None, (), dtype)


@dataclass
class _Tally:
    """How many cells there are of a sort, and the line and text of the first of each spelling."""

    count: int = 0
    firsts: dict[Any, tuple[int, str]] = field(default_factory=dict)


class Column:
    """`note` sees every cell, `settle` chooses the dtype, and `read` then gives it to any cells."""

    def __init__(self, name: Any, expected: Expected, where: str) -> None:
        self.name, self.expected, self.kind, self._where = name, expected, expected.kind, where
        self._numbers, self._words = _Tally(), _Tally()
        self._n_truths = self._n_gaps = 0
        self._spelled = {visible_text(word).strip(): word for word in expected.words}
        self._folded = {folded(word): word for word in self._spelled}
        self._met: dict[str, int] = {}
        # pandas keeps the space of ", Private", and so a model may have learned it.
        self._padding = " " * min((word[:1] == " " for word in expected.words), default=0)
        self._mark, self._dtype = ".", pd.Series([""]).dtype

    def note(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        cells = self._spaced(cells)
        first = dict(zip(cells[::-1], lines[::-1], strict=True))
        for cell, count in Counter(cells).items():
            if cell in _DOUBTFUL or (self._folded and folded(cell) in self._folded):
                self._met.setdefault(cell, first[cell])
            if self.kind in ("text", "date"):
                continue
            shape = cell[:2].translate(_SHAPE) + cell[2:].translate(_SHAPE).replace("0", "1")
            if shape in self._numbers.firsts or is_number(cell):
                self._numbers.count += count
                self._numbers.firsts.setdefault(shape, (first[cell], cell))
            elif is_gap(cell):
                self._n_gaps += count
            else:
                self._n_truths += count * (cell.lower() in TRUTH)
                self._words.count += count
                self._words.firsts.setdefault(None, (first[cell], cell))

    def numbers(self) -> pd.Series:
        """One of each spelling, by line, if this is a column of numbers."""
        n_numbers, n_words = self._numbers.count, self._words.count
        stray = n_words < n_numbers and (self.kind or n_words <= max(n_numbers // 10, 1))
        firsts = dict(self._numbers.firsts.values()) if stray else {}
        return pd.Series(firsts, dtype=object, name=self.name)

    def settle(self, mark: str, declared: bool) -> None:
        """`mark` is the decimal mark, which the user may have `declared`."""
        numbers, n_words = self.numbers(), self._words.count
        if self.kind == "date":
            return
        if len(numbers) or not (self.kind == "text" or n_words):
            self._settle_numbers(numbers, mark, declared)
        elif n_words and self._n_truths == n_words and not self._numbers.count:
            self.kind, self._dtype = "number", np.dtype(object if self._n_gaps else bool)
        elif self.kind == "number":
            raise ValueError(
                f"{self._holding(*self._words.firsts[None])}, and the model takes numbers there"
            )
        else:
            self.kind = "text"
            self._check_words()

    def read(self, lines: Sequence[int], cells: Sequence[str]) -> tuple[pd.Series, dict[int, str]]:
        """The values, and by line the causes of those that cannot be read."""
        codes, distinct = pd.factorize(np.array(self._spaced(cells), object))
        values, causes = [], {}
        for code, cell in enumerate(distinct):
            try:
                values.append(self._value(cell))
            except ValueError as error:
                values.append(None if self.kind == "date" or self.expected.dtype else 0)
                causes[code] = f"column {self.name!r} holds {cell!r:.80}, which is {error}"
        series = pd.Series(values, dtype=self.expected.dtype or self._dtype)
        if self.kind == "date" and not self.expected.dtype:
            series = pd.Series(values, dtype=object)
        bad = np.flatnonzero(np.isin(codes, list(causes))).tolist()
        return series.take(codes).reset_index(drop=True), {lines[i]: causes[codes[i]] for i in bad}

    def remembered(self) -> dict[str, Any]:
        """The `Expected` that reads these cells alike, without any of the data."""
        return {"kind": self.kind, "words": sorted(_MISSING & set(self._spelled))}

    def _spaced(self, cells: Sequence[str]) -> Sequence[str]:
        """Without no-break spaces, if the model's words have none."""
        if not self._spelled or "\xa0" in "".join(self._spelled):
            return cells
        return [cell.replace("\xa0", " ") for cell in cells]

    def _settle_numbers(self, numbers: pd.Series, mark: str, declared: bool) -> None:
        values = {cell: number(cell, mark) for cell in numbers}
        if (other := [cell for cell, own in values.items() if own is None]) and not declared:
            raise ValueError(
                f"{spelling.holding(numbers, other[0], self._where)}, and other numbers have the "
                f'decimal mark {mark!r}. Correct the cell, or set decimal="." or decimal=","'
            )
        sized = [cell for cell, own in values.items() if own]
        spelling.check_units(numbers, sized, self._where, "columns")
        whole = all(not isinstance(own, float) and len(c) <= _DIGITS for c, own in values.items())
        self.kind, self._mark = "number", mark
        self._dtype = np.dtype(np.int64 if whole and not self._n_gaps else np.float64)

    def _check_words(self) -> None:
        for cell, line in self._met.items():
            if cell in self._spelled:
                continue
            if (known := self._folded.get(folded(cell))) is None:
                warn(f"{self._holding(line, cell)}, which is taken as missing, as pandas takes it")
            elif known in self._met:
                warn(f"{self._holding(line, cell)}, which is taken as another word than {known!r}")
            elif cell not in _MISSING:
                raise ValueError(
                    f"{self._holding(line, cell)}, where the model knows {known!r}. Spell the "
                    "file's words as the model learned them"
                )

    def _value(self, cell: str) -> Any:
        value: Any
        if self.kind == "text":
            value = self._spelled.get(cell, np.nan if cell in _MISSING else self._padding + cell)
        elif is_gap(cell):
            return np.nan
        elif self.kind == "date":
            return self._time(cell)
        elif self._dtype.kind in "bO":
            value = TRUTH[cell.lower()]
        elif (value := number(cell, self._mark)) is None:
            raise ValueError("not a number")
        if self.expected.dtype and value == value and value not in self.expected.dtype.categories:
            raise ValueError("not among the model's categories")
        return value

    def _time(self, cell: str) -> Any:
        """01/02/2024 may be either day."""
        time = pd.to_datetime(cell, format="ISO8601", errors="coerce")
        if time is pd.NaT:
            raise ValueError("not a date such as 2024-01-31")
        if self.expected.dtype and (time.tz is None) == hasattr(self.expected.dtype, "tz"):
            raise ValueError("not like the model's times, of which all or none have a zone")
        return time

    def _holding(self, line: int, cell: str) -> str:
        return f"{self._where}, line {line}: column {self.name!r} holds {cell!r:.80}"
