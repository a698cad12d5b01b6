"""Which row names the columns, and where the data begins.

pandas must be told, and DuckDB takes a spreadsheet's title or row of groups for the names.
"""

import statistics
from collections import Counter
from itertools import dropwhile, takewhile, zip_longest
from typing import Any, Literal

from captum_gefa.datasets.table_files.cells import is_gap, is_number
from captum_gefa.datasets.table_files.text import Rows, filled


class Profile:
    """What the columns hold, judged by a sample of the rows."""

    def __init__(self, rows: Rows) -> None:
        sample = list(rows.values())[:: max(len(rows) // 400, 1)]
        self.typical = statistics.median_high(map(filled, sample))
        self.sample = [cells for cells in sample if not self.thin(cells)]
        self.numeric, self.recurring = set[int](), set[int]()
        for i, cells in enumerate(zip_longest(*self.sample, fillvalue="")):
            column = [cell for cell in cells if not is_gap(cell)]
            if 2 * sum(map(is_number, column)) > len(column):
                self.numeric.add(i)
            elif 2 * sum(n for n in Counter(column).values() if n > 1) > len(column):
                self.recurring.add(i)

    def thin(self, cells: list[Any]) -> bool:
        """Whether a row is too empty to be more than a title or a note."""
        unnamed_index = cells[0] == "" and filled(cells) == self.typical - 1 > 1
        return filled(cells) < min(self.typical, max(3, 0.6 * self.typical)) and not unnamed_index

    def verdict(self, cells: list[Any]) -> Literal["names", "data", "unclear"]:
        """Data has numbers among numbers, and categories that other rows have too."""
        judged = self.numeric | self.recurring
        present = [(i, cell) for i, cell in enumerate(cells) if i in judged and not is_gap(cell)]
        numbers = [str(cell) for i, cell in present if i in self.numeric and is_number(cell)]
        seen = sum(
            any(row[i : i + 1] == [cell] and row != cells for row in self.sample)
            for i, cell in present
            if i in self.recurring
        )
        odd = len(present) - len(numbers) - seen
        if 2 * odd > len(present) or not judged:
            return "names"
        if not seen and _counting(numbers):
            return "names" if odd or numbers[:4] == list("0123") else "unclear"
        return "data" if seen or not odd else "unclear"

    def wordy(self, cells: list[Any]) -> bool:
        """Whether a row can be names, groups or units, and has no word that is a number."""
        numbers = (is_number(cell) for i, cell in enumerate(cells) if i in self.numeric)
        judged = bool(self.numeric or self.recurring)
        return judged and not any(numbers) and self.verdict(cells) == "names"


def _counting(numbers: list[str]) -> bool:
    """Columns named 0, 1, 2 as by pandas, or 2019, 2020, 2021."""
    if len(numbers) < 3 or not numbers[0].isdecimal():
        return False
    return numbers == [str(int(numbers[0]) + i) for i in range(len(numbers))]


def split_header(rows: Rows, profile: Profile, header: Any, where: str) -> tuple[list[Any], Rows]:
    """The names, of which there may be none, and the rows of data."""
    if header and header not in rows:
        raise ValueError(f"header: line {header} of {where} is blank or past the end")
    if header is None:
        header = _header(rows, profile, where)

    def passed_over(line: int) -> bool:
        cells = rows[line]
        if header:
            return line <= header or (bool(profile.numeric) and profile.wordy(cells))
        return profile.thin(cells) and (filled(cells) == 1 or profile.verdict(cells) != "data")

    names = rows.get(header, [])
    return names, {line: rows[line] for line in dropwhile(passed_over, rows) if rows[line] != names}


def _header(rows: Rows, profile: Profile, where: str) -> int:
    """The line of the names, or 0. Beside them, a row of groups or units has fewer words."""
    first, *later = (line for line, cells in rows.items() if not profile.thin(cells))
    if (verdict := profile.verdict(rows[first])) == "data":
        return 0
    if verdict == "unclear":
        raise ValueError(
            f"{where}: line {first} ({rows[first][:4]}) may be names or data. Say which with "
            f"header={first} or header=False"
        )
    lines = [first, *takewhile(lambda line: profile.wordy(rows[line]), later)]
    words = {line: len(set(rows[line]) - {""}) for line in lines}
    best = max(lines, key=words.__getitem__)
    for line in lines:
        if words[line] == words[best] and rows[line] != rows[best]:
            raise ValueError(
                f"{where}: lines {best} ({rows[best][:3]}) and {line} ({rows[line][:3]}) may both "
                f"name the columns. Say which with header={best} or header={line}"
            )
    return best
