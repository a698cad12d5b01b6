"""The table in a text file or a workbook, without the titles and notes around it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from captum_gefa._warn import warn
from shapley_bench.datasets.cells import Dialect, Row, filled, is_gap, is_number, typed
from shapley_bench.datasets.grids import MOST_COLUMNS, read_grid
from shapley_bench.datasets.header import Profile, find_header
from shapley_bench.datasets.tables import unique_names

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|average|mean)\s*:?", re.I)
_RULE = re.compile(r"[-=:+]{3,}|")


@dataclass(frozen=True)
class Table:
    """Cells as they were written, indexed by their lines."""

    cells: pd.DataFrame
    path: Path
    decimal: str | None
    separator: str | None

    def typed(self, columns: list[int]) -> pd.DataFrame:
        """These columns as numbers, truth values, times or text."""
        # Semicolons are written where the comma is the decimal mark, so 1.234 may be a thousand.
        usual = None if self.separator == ";" else "."
        return typed(self.cells.iloc[:, columns], self.decimal, usual, str(self.path))


def read_table(path: Path, dialect: Dialect) -> Table:
    grid = read_grid(path, dialect)
    rows = [row for row in grid.rows if not _decoration(row[1])]
    if not rows:
        raise ValueError(f"{path} is empty")
    if (width := max(len(cells) for _, cells in rows)) > MOST_COLUMNS:
        raise ValueError(f"{path} has {width:,} columns; at most {MOST_COLUMNS:,} are read")
    profile = Profile(rows)
    if profile.typical < 2:
        raise ValueError(
            f"{path} has one column, and a table needs features and a target. If its cells are "
            "parted by an unusual character, set separator="
        )
    header, first = find_header(rows, profile, dialect.header, str(path))
    body = _without_notes([row for row in rows[first:] if not _repeats(row, header)], profile, path)
    if not body:
        raise ValueError(f"{path} has no rows of data")
    names = _names(header, body, grid.separator) if header else None
    if grid.separator is not None:
        _check_widths(body, names, path)
    return Table(_frame(body, names, path), path, dialect.decimal, grid.separator)


def _decoration(cells: list[Any]) -> bool:
    """A comment, a line that is drawn with dashes, or a row that holds nothing but gaps."""
    first = str(cells[0])
    if (first.startswith("#") and filled(cells) == 1) or all(map(is_gap, cells)):
        return True
    return first[:1] in "-=:+" and all(_RULE.fullmatch(str(cell)) for cell in cells)


def _repeats(row: Row, header: Row | None) -> bool:
    return header is not None and row[1] == header[1]


def _without_notes(body: list[Row], profile: Profile, path: Path) -> list[Row]:
    """Leave out footnotes and totals at the end."""
    while body:
        line, cells = body[-1]
        first = next(cell for cell in cells if cell != "")
        total = _TOTAL.fullmatch(str(first)) and sum(first in own for _, own in body) == 1
        note = profile.thin(cells) and not is_number(first) and first == cells[0]
        if not (total or (note and (filled(cells) == 1 or profile.verdict(cells) != "data"))):
            break
        warn(f"{path}, line {line} ({first!r:.40}) is left out as a total or a note")
        body.pop()
    return body


def _names(header: Row, body: list[Row], separator: str | None) -> list[str]:
    names = [re.sub(r"\s*\n\s*", " ", str(cell)) for cell in header[1]]
    shorter = {len(cells) - len(names) for _, cells in body}
    if names[0] == "#" and separator == " " and shorter == {-1}:
        return names[1:]
    names[0] = names[0].removeprefix("# ")  # as NumPy writes it
    if shorter == {1} and any(cells[-1] != "" for _, cells in body):
        first = [cells[0] for _, cells in body]
        if len(set(first)) == len(first) and "." not in "".join(first):
            return ["", *names]  # R names no column of row names
    return names


def _check_widths(body: list[Row], names: list[str] | None, path: Path) -> None:
    widths = pd.Series([len(cells) for _, cells in body])
    width = len(names) if names else int(widths.mode().max())
    for line, cells in body:
        if len(cells) > width and any(cells[width:]):
            raise ValueError(
                f"{path}, line {line} has {len(cells)} cells, but the table has {width} columns. "
                "Put quotes round a value that holds the separator, or set separator= or header="
            )
    if len(short := widths.index[widths < min(width, widths.mode().max())]):
        warn(
            f"{path}: {len(short):,} lines, the first being {body[short[0]][0]}, have too few "
            "cells; their last columns are taken as missing"
        )


def _frame(body: list[Row], names: list[str] | None, path: Path) -> pd.DataFrame:
    width = max(len(names or ()), *(len(cells) for _, cells in body))
    rows = [cells + [""] * (width - len(cells)) for _, cells in body]
    frame = pd.DataFrame(rows, [line for line, _ in body], dtype=object)
    counts = (frame.to_numpy() != "").sum(0)
    if names is None:
        frame = frame.loc[:, counts > 0]
        return frame.set_axis([f"x{i + 1}" for i in range(frame.shape[1])], axis=1)
    names = names + [""] * (width - len(names))
    kept = [i for i in range(width) if names[i] or 2 * counts[i] > len(body)]
    for i in sorted(set(range(width)) - set(kept)):
        if counts[i]:
            warn(f"{path}: column {i + 1} has no name and few values, and is left out as notes")
    labels = unique_names([names[i] or f"Unnamed: {i}" for i in kept])
    return frame.iloc[:, kept].set_axis(labels, axis=1)
