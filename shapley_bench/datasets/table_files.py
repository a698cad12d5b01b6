"""The table in a text file or a workbook, without the titles and notes around it."""

import re
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from captum_gefa._warn import warn
from shapley_bench.datasets.cells import is_gap, is_number, typed
from shapley_bench.datasets.grids import Dialect, Rows, filled, read_rows
from shapley_bench.datasets.header import Profile, split_header
from shapley_bench.datasets.tables import check_size, numbered, unique_names

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|average|mean)\s*:?", re.I)
_RULE = re.compile(r"[-=:+]*")

#: Gives some columns of cells their types.
Typing = Callable[[pd.DataFrame], pd.DataFrame]


def read_table(path: Path, dialect: Dialect) -> tuple[pd.DataFrame, Typing]:
    """The cells as they were written, indexed by their lines, and how to read them."""
    rows, separator = read_rows(path, dialect)
    if not (rows := {line: cells for line, cells in rows.items() if not _decoration(cells)}):
        raise ValueError(f"{path} is empty")
    check_size((len(rows), max(map(len, rows.values()))), path)
    if (profile := Profile(rows)).typical < 2:
        raise ValueError(
            f"{path} has one column, and a table needs features and a target. If its cells are "
            "parted by an unusual character, set separator="
        )
    header, body = split_header(rows, profile, dialect.header, str(path))
    _drop_notes(body, profile, path)
    if not body:
        raise ValueError(f"{path} has no rows of data")
    # NumPy writes "# " before the names.
    names = [re.sub(r"\s*\n\s*", " ", str(cell)).removeprefix("# ") for cell in header]
    if separator and not dialect.separator and (separator == " " or not names):
        _check_separator(body, separator, path)
    if separator:
        names = ["", *names] if _has_row_names(body, names) else names
        _check_widths(body, names, path)
    frame = _frame(body, names, path)
    return frame, lambda cells: typed(cells, dialect.decimal, separator == ";", str(path))


def _decoration(cells: list[Any]) -> bool:
    """A comment, a line that is drawn with dashes, or a row that holds nothing but gaps."""
    if str(cells[0]).startswith(("#", "```")) and filled(cells) == 1:
        return True
    return all(is_gap(cell) or _RULE.fullmatch(str(cell)) for cell in cells)


def _drop_notes(body: Rows, profile: Profile, path: Path) -> None:
    """Leave out footnotes and totals at the end."""
    for line, cells in reversed(list(body.items())):
        first = next(cell for cell in cells if cell != "")
        total = _TOTAL.fullmatch(str(first)) and sum(first in own for own in body.values()) == 1
        note = profile.thin(cells) and not is_number(first) and first == cells[0]
        if not (total or (note and (filled(cells) == 1 or profile.verdict(cells) != "data"))):
            return
        warn(f"{path}, line {line} ({first!r:.40}) is left out as a total or a note")
        del body[line]


def _check_separator(body: Rows, separator: str, path: Path) -> None:
    """Only a header shows how to part a;b,c, and a title can pass for one that spaces part."""
    others = ";\t|" if separator in ";\t" else ";\t|,"  # beside these, commas are decimal marks
    for other in others.replace(separator, ""):
        if all(other in "".join(cells) for cells in body.values()):
            raise ValueError(f"{path}: {separator!r} or {other!r} parts the cells; set separator=")


def _has_row_names(body: Rows, names: list[str]) -> bool:
    """R writes no name above them."""
    labels = {cells[0] for cells in body.values() if len(cells) == len(names) + 1 and cells[-1]}
    return len(labels) == len(body) and "." not in "".join(labels)


def _check_widths(body: Rows, names: list[str], path: Path) -> None:
    usual = statistics.mode(map(len, body.values()))
    width = len(names) or usual
    for line, cells in body.items():
        if any(cells[width:]):
            raise ValueError(
                f"{path}, line {line} has {len(cells)} cells, but the table has {width} columns. "
                "Put quotes round a value that holds the separator, or set separator= or header="
            )
    if short := [line for line, cells in body.items() if len(cells) < min(width, usual)]:
        warn(f"{path}: lines such as {short[:3]} have too few cells; the last are taken as missing")


def _frame(body: Rows, names: list[str], path: Path) -> pd.DataFrame:
    width = max(len(names), *map(len, body.values()))
    rows = [cells + [""] * (width - len(cells)) for cells in body.values()]
    frame = pd.DataFrame(rows, list(body), dtype=object)
    counts = (frame != "").sum()
    if not names:
        return frame.loc[:, counts > 0].set_axis(numbered((counts > 0).sum()), axis=1)
    names = names + [""] * (width - len(names))
    kept = [i for i in range(width) if names[i] or 2 * counts[i] > len(body)]
    if notes := [i + 1 for i in range(width) if counts[i] and i not in kept]:
        warn(f"{path}: columns {notes} have no name and few values, and are left out as notes")
    return frame[kept].set_axis(unique_names([names[i] or f"Unnamed: {i}" for i in kept]), axis=1)
