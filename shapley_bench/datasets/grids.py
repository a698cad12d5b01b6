"""A text file or a workbook as numbered rows of cells."""

import datetime
import io
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from captum_gefa._extras import require
from captum_gefa.datasets.table_files.text import (
    WORKBOOKS,
    Dialect,
    Rows,
    TextFile,
    filled,
    unpacked,
    visible_text,
)
from shapley_bench.datasets.roles import position

#: Bytes of a file or of the text in a gzip file, and cells of a sheet from A1 to its last value.
LARGEST, MOST_CELLS = 2**28, 50_000_000
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


def read_rows(path: Path, dialect: Dialect) -> tuple[Rows, str | None]:
    """The rows and, unless it is a workbook, the separator. The file's name plays no part."""
    with unpacked(path) as file:
        data = file.read(LARGEST + 1)
    if len(data) > LARGEST:
        raise ValueError(f"{path} holds over {LARGEST // 2**20} MiB; save it as Parquet")
    if data.startswith(WORKBOOKS):
        return _workbook_rows(data, path, dialect.sheet), None
    text = TextFile(path, dialect)
    return text.read(dict), text.separator


def _workbook_rows(data: bytes, path: Path, sheet: str | int | None) -> Rows:
    """The given sheet, or the only visible one that holds a table."""
    calamine = require("python_calamine", "bench")
    try:
        if data.startswith(b"PK") and (part := zipfile.ZipFile(io.BytesIO(data)).testzip()):
            raise zipfile.BadZipFile(f"{part} is damaged")  # calamine may miss a wrong CRC
        with calamine.load_workbook(io.BytesIO(data)) as book:
            listed = (s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet)
            names = list(states := {own.name: own.visible for own in listed})
            visible = [own for own in names if states[own] == calamine.SheetVisibleEnum.Visible]
            chosen = visible if sheet is None else [names[position(names, sheet, "sheet", path)]]
            sheets = {name: _sheet_rows(*_sheet(book, name), path) for name in chosen}
    except (calamine.CalamineError, *_ZIP_ERRORS) as error:
        raise ValueError(f"{path} is not a workbook that can be read ({error})") from error
    tables = [
        name for name, rows in sheets.items() if sum(filled(r) > 1 for r in rows.values()) > 5
    ]
    if len(tables) > 1:
        raise ValueError(f"{path} has tables on the sheets {tables}; choose one with sheet=")
    return sheets[tables[0]] if tables else max(sheets.values(), key=len, default={})


def _sheet(book: Any, name: str) -> tuple[Any, list[Any]]:
    """With its merged ranges, which calamine cannot read from an OpenDocument file."""
    try:
        return (
            sheet := book.get_sheet_by_name(name, load_merged_cells=True)
        ), sheet.merged_cell_ranges
    except require("python_calamine", "bench").MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False), []


def _sheet_rows(sheet: Any, merged: list[Any], path: Path) -> Rows:
    if (sheet.total_height + 1) * (sheet.total_width + 1) > MOST_CELLS:
        raise ValueError(
            f"{path}: {sheet.name!r} spans over {MOST_CELLS:,} cells; delete stray cells"
        )
    cells = np.array(sheet.to_python(skip_empty_area=False), object, ndmin=2)
    for (top, left), (bottom, right) in merged:
        if left == right:  # merged downwards, a value is each row's
            cells[top : bottom + 1, left : left + 1] = cells[top : top + 1, left : left + 1]
    rows = (list(map(_cell, row)) for row in cells)
    return {line: row for line, row in enumerate(rows, 1) if filled(row)}


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return visible_text(value).strip()
    if isinstance(value, datetime.date):
        return pd.Timestamp(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
