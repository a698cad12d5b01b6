"""How many rows to explain at once, which is also how many an interruption loses."""

from collections.abc import Iterator
from time import monotonic as now

import numpy as np

from captum_gefa.datasets.reader import Block

__all__ = ["SECONDS", "Pace", "now"]

#: A step should take this long, and so long may its lines wait to be written.
SECONDS = 3.0


class Pace:
    """Steps grow while they are quick, to 16 rows and a sixteenth of the rows done before.

    The clock decides only which rows go together, and no row's values depend on that.
    """

    def __init__(self, most: int) -> None:
        self._most, self._size, self._n_done, self._shortest = most, 1.0, 0, float("inf")

    def steps(self, block: Block) -> Iterator[Block]:
        start = 0
        while start < len(block.rows):
            stop = min(start + int(self._size), len(block.rows))
            yield block.take(np.arange(start, stop))
            start = stop

    def note(self, n_rows: int, seconds: float) -> None:
        """The shortest step is allowed on top, as a step's fixed cost may be above `SECONDS`."""
        self._n_done, self._shortest = self._n_done + n_rows, min(self._shortest, seconds)
        fitting = n_rows * (SECONDS + self._shortest) / max(seconds, 1e-6) + self._size % 1
        self._size = max(min(fitting, 4 * self._size, 16 + self._n_done / 16, self._most), 1)
