"""The table in a text file or a workbook, without the titles and notes around it."""

import statistics
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from captum_gefa._warn import warn
from captum_gefa.datasets.table_files.cells import typed
from captum_gefa.datasets.table_files.header import Profile
from captum_gefa.datasets.table_files.names import numbered, unique_names
from captum_gefa.datasets.table_files.outline import find_table, is_decoration
from captum_gefa.datasets.table_files.text import Dialect, Rows
from shapley_bench.datasets.grids import read_rows
from shapley_bench.datasets.tables import check_size

#: Gives some columns of cells their types.
Typing = Callable[[pd.DataFrame], pd.DataFrame]


def read_table(path: Path, dialect: Dialect) -> tuple[pd.DataFrame, Typing]:
    """The cells as they were written, indexed by their lines, and how to read them."""
    rows, separator = read_rows(path, dialect)
    if not (rows := {line: cells for line, cells in rows.items() if not is_decoration(cells)}):
        raise ValueError(f"{path} is empty")
    check_size((len(rows), max(map(len, rows.values()))), path)
    if (profile := Profile(rows)).typical < 2:
        raise ValueError(
            f"{path} has one column, and a table needs features and a target. If its cells are "
            "parted by an unusual character, set separator="
        )
    names, body = find_table(rows, profile, dialect, separator, path)
    if separator:
        _check_widths(body, names, path)
    frame = _frame(body, names, path)
    return frame, lambda cells: typed(cells, dialect.decimal, separator == ";", str(path))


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
