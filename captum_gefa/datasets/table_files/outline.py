"""The table among a file's rows, without the titles and notes around it."""

import re
from pathlib import Path
from typing import Any

from captum_gefa._warn import warn
from captum_gefa.datasets.table_files.cells import is_gap, is_number
from captum_gefa.datasets.table_files.header import Profile, split_header
from captum_gefa.datasets.table_files.text import Dialect, Rows, filled

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|average|mean)\s*:?", re.I)
_RULE = re.compile(r"[-=:+]*")


def find_table(
    rows: Rows,
    profile: Profile,
    dialect: Dialect,
    separator: str | None,
    path: Path,
    whole: bool = True,
) -> tuple[list[str], Rows]:
    """The names, of which there may be none, and the data, of a `whole` file or of its start."""
    header, body = split_header(rows, profile, dialect.header, str(path))
    if whole:
        drop_notes(body, profile, path)
    if not body:
        raise ValueError(f"{path} has no rows of data")
    # NumPy writes "# " before the names.
    names = [re.sub(r"\s*\n\s*", " ", str(cell)).removeprefix("# ") for cell in header]
    if separator and not dialect.separator and (separator == " " or not names):
        _check_separator(body, separator, path)
    if separator:
        names = ["", *names] if _has_row_names(body, names) else names
    return names, body


def is_decoration(cells: list[Any]) -> bool:
    """A comment, a line that is drawn with dashes, or a row that holds nothing but gaps."""
    if str(cells[0]).startswith(("#", "```")) and filled(cells) == 1:
        return True
    return all(is_gap(cell) or _RULE.fullmatch(str(cell)) for cell in cells)


def drop_notes(body: Rows, profile: Profile, path: Path) -> None:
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
