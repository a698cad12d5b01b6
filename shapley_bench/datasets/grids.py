"""A text file or a workbook as numbered rows of cells."""

import codecs
import csv
import gzip
import io
import itertools
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from captum_gefa._extras import require
from captum_gefa._warn import warn
from shapley_bench.datasets.cells import INVISIBLE, Dialect, Row
from shapley_bench.datasets.workbooks import read_workbook

#: Bytes of a file, or of the text in a gzip file.
LARGEST = 2**28
MOST_COLUMNS = 10_000
#: In the order in which they win a tie.
_SEPARATORS = "\t;|,"
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class Grid:
    """The rows that are not blank, each with its line. An empty cell is ""."""

    rows: list[Row]
    #: None for a workbook.
    separator: str | None


def read_grid(path: Path, dialect: Dialect) -> Grid:
    """The kind of file is told by its first bytes, not by its name."""
    data = _bytes(path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return Grid(read_workbook(data, path, dialect.sheet), None)
    text = INVISIBLE.sub("", _decoded(data, path, dialect.encoding))
    if "\0" in text:
        raise ValueError(f"{path} holds NUL bytes: it is damaged, or not a CSV or Excel file")
    if re.match(r'\s*(<[?!]|<html|<table|\{\s*"|\[\s*[{\[]|%PDF)', text, re.I):
        raise ValueError(f"{path} is not a CSV, TSV, Excel or Parquet file; save it as one")
    separator = dialect.separator
    if hint := re.match(r'"?sep=(.)"?\1*(?=[\r\n])', text, re.I):
        text, separator = text[hint.end() :], separator or hint[1]
    separator = separator or _separator(text[: 2**20])
    return Grid(_text_rows(text, separator, path), separator)


def _bytes(path: Path) -> bytes:
    if (size := path.stat().st_size) <= LARGEST:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            try:
                data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(LARGEST + 1)
            except (OSError, EOFError, zlib.error) as error:
                raise ValueError(f"{path} is cut short or damaged ({error})") from error
        size = len(data)
    if size > LARGEST:
        raise ValueError(
            f"{path} holds more than the {LARGEST // 2**20} MiB that are read from text or a "
            "workbook; save it as Parquet, or take a sample"
        )
    return data


def _decoded(data: bytes, path: Path, encoding: str | None) -> str:
    encoding = encoding or next((name for bom, name in _BOMS.items() if data.startswith(bom)), None)
    if encoding is None and b"\0" not in data:
        try:
            return data.decode("utf-8")
        except UnicodeDecodeError:
            pass
    try:
        return data.decode(encoding or _guessed_encoding(data, path))
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read as text ({error}); set encoding=") from error


def _guessed_encoding(data: bytes, path: Path) -> str:
    telling = b"\n".join(dict.fromkeys(line for line in data.splitlines() if not line.isascii()))
    sample = data[: 2**16] if b"\0" in data else telling
    matches = require("charset_normalizer", "bench").from_bytes(sample)
    if (best := matches.best()) is None:
        raise ValueError(f"{path} is not a CSV, TSV, Excel or Parquet file, or needs encoding=")
    # A few accents fit many code pages equally well, and Excel's western one is the likeliest.
    tied = (own.could_be_from_charset for own in matches if own.chaos <= best.chaos + 0.05)
    encoding = "cp1252" if any("cp1252" in own for own in tied) else str(best.encoding)
    if not encoding.startswith("utf"):
        warn(f"{path} is not UTF-8 and is read as {encoding}; if letters look wrong, set encoding=")
    return encoding


def _reader(text: str, separator: str, **options: Any) -> Any:
    lines: Any = io.StringIO(text, newline=None)
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **options)


def _separator(head: str) -> str:
    """The one that splits the longest run of lines alike; spaces only if no other splits half."""
    runs, shares = {}, {}
    for separator in _SEPARATORS:
        widths = []
        with suppress(csv.Error):  # an open quotation mark, which reading will name
            for row in itertools.islice(_reader(head, separator), 300):
                widths += [len(row)] if "".join(row).strip() else []
        alike = (len(list(run)) for width, run in itertools.groupby(widths) if width > 1)
        runs[separator] = max(alike, default=0)
        shares[separator] = sum(width > 1 for width in widths) / max(len(widths), 1)
    splitting = [separator for separator in runs if shares[separator] >= 0.5]
    if not splitting and max(runs.values()) < 5:
        return " "
    return max(splitting or runs, key=runs.__getitem__)


def _text_rows(text: str, separator: str, path: Path) -> list[Row]:
    try:
        return _rows(_reader(text, separator, strict=True), path, spanning=True)
    except ValueError:
        # Stray quotes are harmless as long as none swallows the end of a line.
        quoting = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
        return _rows(_reader(text, separator, quoting=quoting), path, spanning=False)


def _rows(reader: Any, path: Path, spanning: bool) -> list[Row]:
    rows, line = [], 1
    try:
        for row in reader:
            if reader.line_num > line and not spanning:
                raise csv.Error("a quotation mark is not closed")
            if any(cells := [cell.strip() for cell in row]):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}") from error
    return rows
