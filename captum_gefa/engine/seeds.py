"""Counter-based random numbers: any draw can be made again, alone, on any machine."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive(seed: int, *labels: int | str) -> int:
    """An independent 63-bit seed for each tuple of labels."""
    text = repr((seed, *labels)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little") >> 1


def bits(seed: int, *counters: ArrayLike) -> NDArray[np.int64]:
    """63 random bits for each element of the broadcast counters (SplitMix64's finaliser)."""
    state = np.array([seed], dtype=np.uint64)
    for counter in counters:
        state = state + (np.atleast_1d(counter).astype(np.uint64) + 1) * _GOLDEN
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return (state >> 1).astype(np.int64)


def shuffled(seed: int, ranks: NDArray[np.int64], totals: NDArray[np.int64]) -> NDArray[np.int64]:
    """Entry `rank` of a random order of range(total), with one order for each total.

    A Feistel network permutes a rectangle just larger than the total; the few results past the
    total are permuted again.
    """
    side = np.sqrt(totals).astype(np.int64) + 1
    other = -(-totals // side)
    result = ranks.copy()
    todo = np.arange(len(ranks))
    while len(todo):
        rows, columns, total = side[todo], other[todo], totals[todo]
        row, column = np.divmod(result[todo], columns)
        for step in (0, 2):
            row = (row + (bits(seed + step, (total << 21) + column) >> 1)) % rows
            column = (column + (bits(seed + step + 1, (total << 21) + row) >> 1)) % columns
        result[todo] = row * columns + column
        todo = todo[result[todo] >= total]
    return result
