"""The sheet that holds the table, in an Excel or OpenDocument workbook."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

from captum_gefa._extras import require
from shapley_bench.datasets.cells import INVISIBLE, Row, filled

#: Bytes of unpacked XML, and cells of a sheet from A1 to its last value.
LARGEST, MOST_CELLS = 2**30, 50_000_000
#: The address of an .xlsx cell that has contents.
_USED = re.compile(rb'<c r="([A-Z]+)([0-9]+)"[^>/]*>')


def read_workbook(data: bytes, path: Path, sheet: str | int | None) -> list[Row]:
    """The rows of the given sheet, or of the only visible one that holds a table."""
    calamine = require("python_calamine", "bench")
    with _named_damage(path):
        too_large = data.startswith(b"PK") and _too_large(data)
    if too_large:
        raise ValueError(
            f"{path} is too large: a sheet may span {MOST_CELLS:,} cells, and a workbook "
            f"{LARGEST // 2**20:,} MiB unpacked. Delete stray cells far from the table, or save "
            "it as Parquet"
        )
    with _named_damage(path):
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        visible = calamine.SheetVisibleEnum.Visible
        names = [own.name for own in book.sheets_metadata if own.visible == visible]
        names = names if sheet is None else _named(book.sheet_names, sheet)
        sheets = {name: _rows(book.get_sheet_by_name(name)) for name in names}
    if not sheets:
        raise ValueError(f"sheet: {path} has no sheet {sheet!r}, only {book.sheet_names}")
    tables = [name for name, rows in sheets.items() if sum(filled(r) > 1 for _, r in rows) > 5]
    if len(tables) > 1:
        raise ValueError(f"{path} has tables on the sheets {tables}; choose one with sheet=")
    return sheets[tables[0]] if tables else max(sheets.values(), key=len)


@contextmanager
def _named_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in the reader's Rust is no Exception
        raise ValueError(
            f"{path} is not a workbook that can be read: it is damaged, has a password or is "
            f"another kind of file ({error})"
        ) from error


def _too_large(data: bytes) -> bool:
    """The reader allots memory for every cell up to the farthest, so look first."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > LARGEST:
            return True
        sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        return any(_span(archive.read(name)) > MOST_CELLS for name in sheets)


def _span(xml: bytes) -> int:
    columns, last = set(), b"0"
    for cell in _USED.finditer(xml):
        columns.add(cell[1])
        last = cell[2]
    widths = (sum((c - 64) * 26**i for i, c in enumerate(own[::-1])) for own in columns)
    return max(widths, default=0) * int(last)


def _named(names: list[str], sheet: str | int) -> list[str]:
    named = [name for name in names if name.strip().casefold() == str(sheet).strip().casefold()]
    placed = [name for i, name in enumerate(names) if str(i) == str(sheet)]
    return (placed or named) if isinstance(sheet, int) else (named or placed)


def _rows(sheet: Any) -> list[Row]:
    rows = [[_plain(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if left == right and top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:  # merged downwards, a value is each row's
                row[left] = rows[top][left]
    return [(line, row) for line, row in enumerate(rows, 1) if filled(row)]


def _plain(cell: Any) -> Any:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**63 else cell
    if isinstance(cell, str):
        return INVISIBLE.sub("", cell).strip()
    return datetime.combine(cell, time()) if type(cell) is date else cell
