"""Which row of a grid names the columns, and where the data begins."""

import statistics
from collections import Counter
from typing import Any, Literal

from shapley_bench.datasets.cells import Row, filled, is_gap, is_number

#: Rows in which the header is looked for, and rows that show what each column holds.
_TOP, _SAMPLE = 100, 400


class Profile:
    """What the columns hold, judged by a sample of the rows."""

    def __init__(self, rows: list[Row]) -> None:
        self.sample = [cells for _, cells in rows[:: max(len(rows) // _SAMPLE, 1)]]
        self.typical = statistics.median_high(map(filled, self.sample))
        self.sample = [cells for cells in self.sample if not self.thin(cells)]
        self.numeric: list[int] = []
        self.recurring: list[int] = []
        for i in range(max(map(len, self.sample))):
            column = [row[i] for row in self.sample if i < len(row) and not is_gap(row[i])]
            if 2 * sum(map(is_number, column)) > len(column):
                self.numeric.append(i)
            elif 2 * sum(n for n in Counter(column).values() if n > 1) > len(column):
                self.recurring.append(i)

    def thin(self, cells: list[Any]) -> bool:
        """Whether a row is too empty to be more than a title or a note."""
        unnamed_index = cells[0] == "" and filled(cells) == self.typical - 1 > 1
        return filled(cells) < min(self.typical, max(3, 0.6 * self.typical)) and not unnamed_index

    def words_for_numbers(self, cells: list[Any]) -> bool:
        """Whether the columns of numbers hold words here, and no number."""
        present = [cells[i] for i in self.numeric if i < len(cells) and not is_gap(cells[i])]
        return bool(present) and not any(map(is_number, present)) and self.verdict(cells) == "names"

    def wordy(self, cells: list[Any]) -> bool:
        """Whether a row under a row of names can be another."""
        return self.words_for_numbers(cells) if self.numeric else bool(self.recurring)

    def verdict(self, cells: list[Any]) -> Literal["names", "data", "unclear"]:
        present = {i: cell for i, cell in enumerate(cells) if not is_gap(cell)}
        numbers = [present[i] for i in self.numeric if i in present and is_number(present[i])]
        others = [row for row in self.sample if row != cells]
        seen = sum(
            any(row[i : i + 1] == [present[i]] for row in others)
            for i in self.recurring
            if i in present
        )
        fitting = len(numbers) + seen
        odd = sum(i in present for i in self.numeric + self.recurring) - fitting
        if odd > fitting or not (self.numeric or self.recurring):
            return "names"
        if not seen and _counting(numbers, odd):
            return "names" if odd or len(numbers) > 3 else "unclear"
        return "data" if seen or not odd else "unclear"


def _counting(numbers: list[Any], odd: int) -> bool:
    """Columns named 0, 1, 2 as by pandas or, beside some words, 2019, 2020, 2021."""
    texts = [str(own) for own in numbers]
    if len(texts) < 3 or not texts[0].isdecimal() or (texts[0] != "0" and not odd):
        return False
    return texts == [str(int(texts[0]) + i) for i in range(len(texts))]


def find_header(
    rows: list[Row], profile: Profile, header: Any, where: str
) -> tuple[Row | None, int]:
    """The row of names, if any, and the index of the first row of data."""
    if header:
        return _given(rows, profile, header, where)
    named: list[int] = []
    for first, (line, cells) in enumerate(rows[:_TOP]):
        if profile.thin(cells):
            continue
        verdict = "data" if header is False else profile.verdict(cells)
        if verdict == "data" or (named and not profile.wordy(cells)):
            break
        if verdict == "unclear":
            raise ValueError(
                f"{where}: line {line} ({cells[:4]}) may be names or data. Say which with "
                f"header={line} or header=False"
            )
        named.append(first)
    if named:
        return _fullest([rows[i] for i in named], where), _past_units(rows, named[-1], profile)
    while first and _sparse_data(rows[first - 1][1], profile):
        first -= 1
    return None, first


def _sparse_data(cells: list[Any], profile: Profile) -> bool:
    return filled(cells) > 1 and profile.verdict(cells) == "data"


def _given(rows: list[Row], profile: Profile, header: int, where: str) -> tuple[Row, int]:
    at = next((i for i, (line, _) in enumerate(rows) if line == header), None)
    if at is None:
        raise ValueError(f"header: line {header} of {where} is blank or past the end")
    return rows[at], _past_units(rows, at, profile)


def _past_units(rows: list[Row], header: int, profile: Profile) -> int:
    """Rows of units or descriptions under the names are passed over."""
    first = header + 1
    while first < len(rows) and profile.words_for_numbers(rows[first][1]):
        first += 1
    return first


def _fullest(candidates: list[Row], where: str) -> Row:
    """Beside a row of names, a row of groups, units or X1, X2, ... says less."""

    def said(row: Row) -> int:
        return len({str(cell).rstrip("0123456789") for cell in row[1]} - {""})

    def distinct(row: Row) -> int:
        return len(set(row[1]) - {""})

    most = max(map(distinct, candidates))
    best = [row for row in candidates if distinct(row) == most]
    best = [row for row in best if said(row) > 2] or best
    if any(cells != best[0][1] for _, cells in best):
        (one, first), (other, second) = best[0], best[-1]
        raise ValueError(
            f"{where}: lines {one} ({first[:3]}) and {other} ({second[:3]}) may both name the "
            f"columns. Say which with header={one} or header={other}"
        )
    return best[0]
