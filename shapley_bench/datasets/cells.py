"""What a cell of a table means, however it is spelled."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import numpy as np
import pandas as pd

from captum_gefa._warn import warn

#: A line's number and its cells, of which the empty ones are "".
Row = tuple[int, list[Any]]

INVISIBLE = re.compile("[\ufeff\u200b\x1a]")
#: Missing in any column, and missing only among numbers.
_MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n"}
_NO_NUMBER = _MISSING | {"?", "-", "--", "\u2013", "\u2014", ".", "..", "none", "nil", "n.a."}
_NO_NUMBER |= {"missing", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
_TRUTH = {"true": True, "false": False}

_PLAIN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[+-]?[iI]nf(?:inity)?")
_CURRENCY = re.compile(r"\s*(?:[$€£¥₹]|^(?:USD|EUR|GBP|CHF)|(?:USD|EUR|GBP|CHF)$)\s*")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(?:(?:_[0-9]{2})*_[0-9]{3}|(?:_[0-9]{3})+)(?:\.\d*)?")
_GAPS = dict.fromkeys(" '\u2019\u00a0\u202f\u2009", "_") | {"\u2212": "-", "_": "?"}
_WIDE = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # East Asian full-width forms
_MARKS = {
    ".": str.maketrans(_GAPS | {",": "_"}),
    ",": str.maketrans(_GAPS | {".": "_", ",": "."}),
}


@dataclass(frozen=True)
class Dialect:
    """What the user says about a file. None means to find out."""

    header: int | Literal[False] | None = None
    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        header = self.header
        if not (header is None or header is False or (type(header) is int and header > 0)):
            raise ValueError(f"header must be a line number from 1, or False, not {header!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}')
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"separator must be one character, not {self.separator!r}")


def number(cell: Any, decimal: str) -> int | float | None:
    """The number in a cell: 1.5, 1 234,5, $3, 12% or (4). None if there is none."""
    if not isinstance(cell, str):
        return cell if type(cell) in (int, float) else None
    if len(cell) > 64:
        return None
    if (decimal == "." or "." not in cell) and _PLAIN.fullmatch(cell):
        return int(cell) if cell.lstrip("+-").isdecimal() else float(cell)
    text, sign = cell.translate(_WIDE).removeprefix("'"), ""
    if text.startswith('="') and text.endswith('"'):
        text = text[2:-1]
    if text.startswith("(") and text.endswith(")"):
        text, sign = text[1:-1], "-"
    elif text.endswith("-"):
        text, sign = text[:-1], "-"
    percent = text.endswith("%")
    text = sign + _CURRENCY.sub("", text.removesuffix("%").strip()).translate(_MARKS[decimal])
    text = text.replace("_", "") if _GROUPED.fullmatch(text) else text
    if not _PLAIN.fullmatch(text):
        return None
    if percent:
        return float(f"{text}e-2") if text.strip("+-").replace(".", "").isdecimal() else None
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def filled(cells: list[Any]) -> int:
    return len(cells) - cells.count("")


def is_number(cell: Any) -> bool:
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_gap(cell: Any) -> bool:
    """Whether this stands for a missing number."""
    return isinstance(cell, str) and cell.lower() in _NO_NUMBER


def typed(cells: pd.DataFrame, decimal: str | None, usual: str | None, where: str) -> pd.DataFrame:
    """Give each column its type. `usual` is the decimal mark if no cell shows which it is."""
    columns = [cells.iloc[:, i] for i in range(cells.shape[1])]
    marks = [{decimal} if decimal else _marks(column) for column in columns]
    shown = {mark for own in marks if len(own) == 1 for mark in own}
    parts = []
    for column, own in zip(columns, marks, strict=True):
        mark = _chosen_mark(column, own, shown, usual, where)
        parts.append(_column(column, mark, where))
    return pd.concat(parts, axis=1)


def _marks(column: pd.Series) -> set[str]:
    """The decimal mark that most of a sample of cells insist on, if any does."""
    votes: Counter[str] = Counter()
    for cell in column.iloc[:: max(len(column) // 100, 1)].unique():
        if isinstance(cell, str) and ("." in cell or "," in cell):
            fits = [mark for mark in ".," if number(cell, mark) is not None]
            votes.update(fits if len(fits) == 1 else ())
    return {mark for mark, _ in votes.most_common(1)}


def _chosen_mark(
    column: pd.Series, own: set[str], shown: set[str], usual: str | None, where: str
) -> str:
    if own or len(shown) == 1:
        return next(iter(own or shown))
    doubtful = None
    for cell in column.unique():
        if isinstance(cell, str) and ("." in cell or "," in cell):
            fits = [mark for mark in ".," if number(cell, mark) is not None]
            if len(fits) == 1:
                return fits[0]
            if fits and ("," in cell or usual is None) and doubtful is None:
                doubtful = cell
    if doubtful is not None:
        raise ValueError(
            f"{where}, line {_line(column, doubtful)}: {doubtful!r} in column {column.name!r} may "
            'have a decimal mark or a thousands mark. Say which with decimal="." or decimal=","'
        )
    return "."


def _column(column: pd.Series, mark: str, where: str) -> pd.Series:
    if (plain := _plain_numbers(column.to_numpy(), mark)) is not None:
        return pd.Series(plain, column.index, name=column.name)
    codes, distinct = pd.factorize(column.to_numpy())
    counts, cells = np.bincount(codes), distinct.tolist()
    numbers = [number(cell, mark) for cell in cells]
    words = [i for i, own in enumerate(numbers) if own is None and not is_gap(cells[i])]
    if not words:
        values = _numeric(numbers)
    else:
        n_numbers = int(counts[[own is not None for own in numbers]].sum())
        _check_mixture(column, [cells[i] for i in words], counts[words], n_numbers, where)
        values = _not_numeric(cells)
    return values.take(codes).set_axis(column.index).rename(column.name)


def _plain_numbers(cells: np.ndarray, mark: str) -> np.ndarray | None:
    """The usual column, of bare numbers and empty cells, without a look at each cell."""
    with suppress(TypeError, ValueError, OverflowError):
        text = "|".join(cells.tolist())
        if re.fullmatch(f"[0-9eE|+{mark}-]*", text) and text.count("|") == len(cells) - 1:
            if mark not in text:
                return cells.astype(np.int64)
            return np.array([cell or "nan" for cell in text.replace(mark, ".").split("|")], float)
    return None


def _numeric(numbers: list[Any]) -> pd.Series:
    if not all(own is None or type(own) is int for own in numbers):
        return pd.Series(numbers, dtype=float)
    largest = max(abs(own or 0) for own in numbers)
    if largest >= 2**63:
        return pd.Series([None if own is None else str(own) for own in numbers])
    if None not in numbers:
        return pd.Series(numbers, dtype=np.int64)
    return pd.Series(pd.array(numbers, dtype="Int64" if largest > 2**53 else float))


def _not_numeric(cells: list[Any]) -> pd.Series:
    present = [cell for cell in cells if not is_gap(cell)]
    if all(str(cell).lower() in _TRUTH for cell in present):
        truths = [_TRUTH.get(str(cell).lower()) for cell in cells]
        return pd.Series(truths, dtype="boolean" if None in truths else bool)
    if all(isinstance(cell, datetime) for cell in present):
        return pd.Series([None if is_gap(cell) else cell for cell in cells])
    return pd.Series([np.nan if str(cell).lower() in _MISSING else str(cell) for cell in cells])


def _check_mixture(
    column: pd.Series, words: list[Any], counts: np.ndarray, n_numbers: int, where: str
) -> None:
    """A stray word among numbers is a mistake; levels such as 1, 2 and "3+" are categories."""
    if n_numbers <= (n_words := int(counts.sum())):
        return
    found = (
        f"{where}, line {_line(column, words[0])}: column {column.name!r} holds numbers, but also "
        f"{words[0]!r}"
    )
    levels = column.nunique() <= 12 and counts.min() > 1
    if n_words <= max(n_numbers // 10, 1) and not levels:
        raise ValueError(f"{found}. Correct or empty that cell, or leave the column out with drop=")
    warn(f"{found}, so it is read as categories")


def _line(column: pd.Series, cell: Any) -> int:
    return int(column.index[(column == cell).to_numpy().argmax()])
