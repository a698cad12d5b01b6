"""A text file as numbered rows of cells, read a line at a time."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from captum_gefa._extras import require
from captum_gefa._warn import warn

#: How an Excel or OpenDocument file begins.
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
#: The cells of each line that is not blank, by its number. An empty cell is "".
Rows = dict[int, list[Any]]
Line = tuple[int, list[Any]]
T = TypeVar("T")


@dataclass(frozen=True)
class Dialect:
    """What the user says about a file. None means to find out."""

    header: int | Literal[False] | None = None
    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        header = self.header
        if not (header is None or header is False or (type(header) is int and header > 0)):
            raise ValueError(f"header must be a line number from 1, or False, not {header!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}')
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"separator must be one character, not {self.separator!r}")


class _BadQuotes(ValueError):
    pass


class TextFile:
    """Plain or gzipped. `separators` are those that it may have."""

    def __init__(self, path: Path, dialect: Dialect, separators: str = ",;\t| ") -> None:
        self.path, self._strict = path, True
        self._encoding = dialect.encoding or _encoding(_telling_bytes(path), path)
        with self._opened() as file:
            head = visible_text(file.read(2**15))
        if re.match(r'\s*(<[?!]|<html|<table|\{\s*"|\[\s*[{\[]|%PDF)', head, re.I):
            raise ValueError(f"{path} is not a CSV, TSV, Excel or Parquet file; save it as one")
        self.separator = dialect.separator or _separator(head, separators)

    def read(self, use: Callable[[Iterator[Line]], T]) -> T:
        """What `use` makes of all the rows. That settles how `rows` reads quotation marks."""
        try:
            return use(self.rows())
        except _BadQuotes:  # stray ones are harmless as long as none swallows the end of a line
            self._strict = False
            return use(self.rows())

    def rows(self) -> Iterator[Line]:
        """pandas' reader would refuse a table under a short title, and gives no line numbers."""
        separator, strict, line = self.separator, self._strict, 1
        quote = None if separator == "\t" and not strict else '"'
        reader = csv.reader(
            self._lines(),
            delimiter=separator,
            quotechar=quote,
            skipinitialspace=True,
            strict=strict,
        )
        try:
            for row in reader:
                if reader.line_num > line and not strict:
                    raise csv.Error("a quotation mark is not closed")
                if any(cells := [cell.strip() for cell in row]):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise _BadQuotes(f"{self.path}, line {line}: {error}") from error

    def _lines(self) -> Iterator[str]:
        with self._opened() as file:
            for line in map(visible_text, file):
                if "\0" in line:
                    raise ValueError(
                        f"{self.path} holds NUL bytes: it is damaged, or not a CSV or Excel file"
                    )
                yield line.strip().removeprefix("# ") + "\n" if self.separator == " " else line

    @contextmanager
    def _opened(self) -> Iterator[io.TextIOWrapper]:
        try:
            with unpacked(self.path) as file, io.TextIOWrapper(file, self._encoding) as text:
                yield text
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"{self.path} cannot be read as text ({error}); set encoding="
            ) from error


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """The file's bytes, or those within a gzip file."""
    with open(path, "rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is cut short or damaged ({error})") from error


def _telling_bytes(path: Path) -> bytes:
    """The first stretch that is more than ASCII, in whole characters."""
    with unpacked(path) as file:
        while data := file.read(2**20):
            if b"\0" in data:
                return data
            if not (data := data + file.readline()).isascii():
                return data
    return b""


def _encoding(data: bytes, path: Path) -> str:
    # The detector takes some short UTF-8 files for an Asian code page, and a few western accents
    # for eastern ones.
    if b"\0" not in data and data.decode(errors="ignore").encode() == data:
        return "utf-8"
    matches = require("charset_normalizer", "datasets").from_bytes(data)
    if (best := matches.best()) is None:
        raise ValueError(f"{path} is not a CSV, TSV, Excel or Parquet file, or needs encoding=")
    tied = (own.could_be_from_charset for own in matches if own.chaos <= best.chaos + 0.05)
    encoding = "cp1252" if any("cp1252" in own for own in tied) else str(best.encoding)
    if not encoding.startswith("utf"):
        warn(f"{path} is not UTF-8 and is read as {encoding}; if letters look wrong, set encoding=")
    return encoding


def visible_text(text: str) -> str:
    return unicodedata.normalize("NFC", re.sub("[\ufeff\u200b\x1a]", "", text))


def _separator(head: str, separators: str) -> str:
    head = re.sub("['~\\\\\0]", "", head)  # these never quote or escape here
    dialect = require("clevercsv", "datasets").Sniffer().sniff(head, list(separators))
    return (dialect and dialect.delimiter) or ","


def filled(cells: list[Any]) -> int:
    return len(cells) - cells.count("")
