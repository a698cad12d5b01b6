"""A text file or a workbook as numbered rows of cells."""

import csv
import datetime
import gzip
import io
import re
import unicodedata
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from captum_gefa._extras import require
from captum_gefa._warn import warn
from shapley_bench.datasets.roles import position

#: Bytes of a file or of the text in a gzip file, and cells of a sheet from A1 to its last value.
LARGEST, MOST_CELLS = 2**28, 50_000_000
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
#: The cells of each line that is not blank, by its number. An empty cell is "".
Rows = dict[int, list[Any]]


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
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"separator must be one character, not {self.separator!r}")


def read_rows(path: Path, dialect: Dialect) -> tuple[Rows, str | None]:
    """The rows and, unless it is a workbook, the separator. The file's name plays no part."""
    data = _bytes(path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _workbook_rows(data, path, dialect.sheet), None
    text = _visible(_decoded(data, path, dialect.encoding))
    if "\0" in text:
        raise ValueError(f"{path} holds NUL bytes: it is damaged, or not a CSV or Excel file")
    if re.match(r'\s*(<[?!]|<html|<table|\{\s*"|\[\s*[{\[]|%PDF)', text, re.I):
        raise ValueError(f"{path} is not a CSV, TSV, Excel or Parquet file; save it as one")
    separator = dialect.separator or _separator(text)
    try:
        return _text_rows(text, separator, path, strict=True), separator
    except ValueError:  # stray quotes are harmless as long as none swallows the end of a line
        return _text_rows(text, separator, path, strict=False), separator


def _bytes(path: Path) -> bytes:
    with open(path, "rb") as file:
        try:
            plain = gzip.open(file) if file.peek().startswith(b"\x1f\x8b") else file  # noqa: SIM115
            data = plain.read(LARGEST + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is cut short or damaged ({error})") from error
    if len(data) > LARGEST:
        raise ValueError(f"{path} holds over {LARGEST // 2**20} MiB; save it as Parquet")
    return data


def _decoded(data: bytes, path: Path, encoding: str | None) -> str:
    try:
        return data.decode(encoding or _encoding(data, path))
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read as text ({error}); set encoding=") from error


def _encoding(data: bytes, path: Path) -> str:
    # The detector takes some short UTF-8 files for an Asian code page, and a few western accents
    # for eastern ones.
    if b"\0" not in data and data.decode(errors="ignore").encode() == data:
        return "utf-8"
    matches = require("charset_normalizer", "bench").from_bytes(data)
    if (best := matches.best()) is None:
        raise ValueError(f"{path} is not a CSV, TSV, Excel or Parquet file, or needs encoding=")
    tied = (own.could_be_from_charset for own in matches if own.chaos <= best.chaos + 0.05)
    encoding = "cp1252" if any("cp1252" in own for own in tied) else str(best.encoding)
    if not encoding.startswith("utf"):
        warn(f"{path} is not UTF-8 and is read as {encoding}; if letters look wrong, set encoding=")
    return encoding


def _visible(text: str) -> str:
    return unicodedata.normalize("NFC", re.sub("[\ufeff\u200b\x1a]", "", text))


def _separator(text: str) -> str:
    head = re.sub("['~\\\\]", "", text[: 2**15])  # these never quote or escape here
    dialect = require("clevercsv", "bench").Sniffer().sniff(head, list(",;\t| "))
    return (dialect and dialect.delimiter) or ","


def _text_rows(text: str, separator: str, path: Path, strict: bool) -> Rows:
    """pandas' reader would refuse a table under a short title, and gives no line numbers."""
    lines: Any = io.StringIO(text, newline=None)
    if separator == " ":
        lines = (line.strip().removeprefix("# ") + "\n" for line in lines)
    quote = None if separator == "\t" and not strict else '"'
    reader = csv.reader(
        lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=strict
    )
    rows, line = {}, 1
    try:
        for row in reader:
            if reader.line_num > line and not strict:
                raise csv.Error("a quotation mark is not closed")
            if any(cells := [cell.strip() for cell in row]):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}") from error
    return rows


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
        return _visible(value).strip()
    if isinstance(value, datetime.date):
        return pd.Timestamp(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def filled(cells: list[Any]) -> int:
    return len(cells) - cells.count("")
