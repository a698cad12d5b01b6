"""What the cells of a table mean, however they are spelled."""

import re
from collections import Counter
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from captum_gefa._warn import warn

#: Missing in any column, and missing only among numbers: NA is also Namibia, and Nan a name.
MISSING = {"", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
_GAPS = {"na", "?", "-", "--", "\u2013", "\u2014", ".", "..", "none", "nil", "n.a.", "missing"}
_GAPS |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", *map(str.lower, MISSING)}
TRUTH = {"true": True, "false": False}

_PLAIN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[+-]?[iI]nf(?:inity)?")
_UNIT = re.compile(r"\s*([$€£¥₹]|%$|^(?:USD|EUR|GBP|CHF)|(?:USD|EUR|GBP|CHF)$)\s*")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(?:(?:_[0-9]{2})*_[0-9]{3}|(?:_[0-9]{3})+)(?:\.\d*)?")
_SIGNS = dict.fromkeys(" '\u2019\u00a0\u202f\u2009", "_") | {"\u2212": "-", "_": "?"}
_WIDE = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # East Asian full-width forms
_MARKS = {
    ".": str.maketrans(_SIGNS | {",": "_"}),
    ",": str.maketrans(_SIGNS | {".": "_", ",": "."}),
}


def number(cell: Any, decimal: str) -> int | float | None:
    """The number in a cell: 1.5, 1 234,5, $3, 12% or (4). None if there is none."""
    if not isinstance(cell, str):
        return cell if type(cell) in (int, float) else None
    if len(text := cell) > 64:
        return None
    if not ((decimal == "." or "." not in cell) and _PLAIN.fullmatch(cell)):
        text = re.sub(r"""^'(.*)|^="(.*)"$""", r"\1\2", cell.translate(_WIDE))  # as Excel quotes
        text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)
        percent = "e-2" * text.endswith("%")
        text = _UNIT.sub("", text).translate(_MARKS[decimal])
        text = (text.replace("_", "") if _GROUPED.fullmatch(text) else text) + percent
        if not _PLAIN.fullmatch(text):
            return None
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def is_number(cell: Any) -> bool:
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_gap(cell: Any) -> bool:
    """Whether this stands for a missing number."""
    return isinstance(cell, str) and cell.lower() in _GAPS


def typed(cells: pd.DataFrame, decimal: str | None, semicolons: bool, where: str) -> pd.DataFrame:
    """Each column as numbers, truth values, times or text. The index holds the lines."""
    columns = [column for _, column in cells.items()]
    marks = decimal_marks(columns, decimal, semicolons, where)
    return pd.concat([_column(*own, where) for own in zip(columns, marks, strict=True)], axis=1)


def decimal_marks(
    columns: list[pd.Series], decimal: str | None, semicolons: bool, where: str
) -> list[str]:
    """Each column's own, or else the one that the others show."""
    marks = [decimal or _evident_mark(column) for column in columns]
    shown = {mark for mark in marks if mark}
    for column, mark in zip(columns, marks, strict=True):
        if not mark and len(shown) != 1:
            _check_point(column, semicolons, where)
    return [mark or max(shown, default=".") for mark in marks]


def _marked(column: pd.Series) -> list[str]:
    return [own for own in column.unique() if isinstance(own, str) and ("." in own or "," in own)]


def _evident_mark(column: pd.Series) -> str | None:
    """The decimal mark that most cells insist on, if any does."""
    fits = ([m for m in ".," if number(cell, m) is not None] for cell in _marked(column)[:1000])
    votes = Counter(own[0] for own in fits if len(own) == 1)
    return max(votes, key=votes.__getitem__, default=None)


def _check_point(column: pd.Series, semicolons: bool, where: str) -> None:
    """Semicolons are written where the comma is the decimal mark, so 1.234 may be a thousand."""
    for cell in _marked(column):
        if (semicolons or "," in cell) and is_number(cell):
            raise ValueError(
                f"{holding(column, cell, where)}, which may have a decimal mark or a thousands "
                'mark. Say which with decimal="." or decimal=","'
            )


def _column(column: pd.Series, mark: str, where: str) -> pd.Series:
    codes, distinct = pd.factorize(column.to_numpy())
    cells = distinct.tolist()
    numbers = [number(cell, mark) for cell in cells]
    if words := [c for c, own in zip(cells, numbers, strict=True) if own is None and not is_gap(c)]:
        n_numbers = np.array([own is not None for own in numbers])[codes].sum()
        _check_mixture(column, words, n_numbers, where)
        values = _not_numeric(cells)
    else:
        check_units(column, [c for c, own in zip(cells, numbers, strict=True) if own], where)
        values = _numeric(numbers)
    return values.take(codes).set_axis(column.index).rename(column.name)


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
    if all(str(cell).lower() in TRUTH for cell in present):
        truths = [TRUTH.get(str(cell).lower()) for cell in cells]
        return pd.Series(truths, dtype="boolean" if None in truths else bool)
    if all(isinstance(cell, datetime) for cell in present):
        return pd.Series([None if is_gap(cell) else cell for cell in cells])
    return pd.Series([np.nan if cell in MISSING else str(cell) for cell in cells])


def check_units(column: pd.Series, cells: list[Any], where: str, option: str = "drop") -> None:
    """A currency may be left out of some cells, but 12 beside 15% may be either share."""
    units = {
        "".join(_UNIT.findall(str(cell).translate(_WIDE).strip("()-"))): cell for cell in cells
    }
    if len(clash := [cell for unit, cell in units.items() if unit or "%" in units]) > 1:
        raise ValueError(
            f"{holding(column, clash[0], where)}, but also {clash[1]!r}. Convert them to one "
            f"currency or unit, or leave the column out with {option}="
        )


def _check_mixture(column: pd.Series, words: list[Any], n_numbers: int, where: str) -> None:
    """A stray word among numbers is a mistake; levels such as 1, 2 and "3+" are categories."""
    counts = Counter(column[column.isin(words)])
    if n_numbers <= counts.total():
        return
    found = f"{holding(column, words[0], where)} among numbers"
    levels = column.nunique() <= 12 and min(counts.values()) > 1
    if counts.total() <= max(n_numbers // 10, 1) and not levels:
        raise ValueError(f"{found}. Correct or empty that cell, or leave the column out with drop=")
    warn(f"{found}, so it is read as categories")


def holding(column: pd.Series, cell: Any, where: str) -> str:
    return f"{where}, line {(column == cell).idxmax()}: column {column.name!r} holds {cell!r}"
