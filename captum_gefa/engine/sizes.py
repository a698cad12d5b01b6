"""The size of each pair's smaller coalition, and the weight that the pair gets."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

#: Sizes with at most this many coalitions are drawn without replacement.
COUNTABLE = 2**40
GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Weights:
    """Per pair: phi = D/p + sum(weight * odd part * (mask - size/p))."""

    size: NDArray[np.int64]
    weight: NDArray[np.float64]
    #: The share of the pairs of this size that has been queried.
    seen: NDArray[np.float64]


class SizeSchedule:
    """An endless or exhaustive sequence of sizes whose every prefix is evenly spread.

    Sizes follow a randomly shifted golden-ratio sequence, a form of systematic sampling. A size
    that has run out of pairs is passed over, unless pairs may repeat.
    """

    def __init__(self, n_players: int, shift: float, repeats: bool) -> None:
        self.n_players, self.shift, self.repeats = n_players, shift, repeats
        sizes = np.arange(1, n_players // 2 + 1)
        #: A pair stands for sizes s and p - s, which coincide in the middle.
        self.multiplicity = np.where(2 * sizes == n_players, 1, 2)
        self.rate = self.multiplicity / (n_players - 1)
        self.totals = _pair_totals(n_players)
        self._bounds = np.cumsum(self.rate)[:-1]
        self._counts = np.zeros(len(sizes), dtype=np.int64)
        self._drawn = 0
        #: Rows: each pair's size, its number within that size, and the draws made up to it.
        self._pairs = np.zeros((3, 0), dtype=np.int64)

    def pairs(self, start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The sizes of these pairs, and how many earlier pairs have the same size."""
        while self._pairs.shape[1] < stop:
            self._draw(max(stop - self._pairs.shape[1], self._drawn // 2, 64))
        return self._pairs[0, start:stop], self._pairs[1, start:stop]

    def weights(self, n_pairs: int) -> Weights:
        """Weights that make the first `n_pairs` unbiased."""
        size, _ = self.pairs(0, n_pairs)
        counts = np.bincount(size - 1, minlength=len(self.rate))
        expected = self._pairs[2, n_pairs - 1] * self.rate
        # Two expected draws guarantee one. Below that, weight by inclusion probability.
        counts = np.where((expected >= 2) | (counts == self.totals), counts, expected)[size - 1]
        seen = np.zeros(n_pairs) if self.repeats else counts / self.totals[size - 1]
        return Weights(size, self._due(size) / counts, seen)

    def exact_weights(self, start: int, stop: int) -> Weights:
        """The weights that these pairs have when every pair is queried."""
        size, _ = self.pairs(start, stop)
        return Weights(size, self._due(size) / self.totals[size - 1], np.ones(len(size)))

    def _due(self, size: NDArray[np.int64]) -> NDArray[np.float64]:
        """The weight that all pairs of a size share."""
        p = self.n_players
        return self.multiplicity[size - 1] * p / (size * (p - size))

    def _draw(self, n: int) -> None:
        times = np.arange(self._drawn, self._drawn + n)
        index = np.searchsorted(self._bounds, (self.shift + times * GOLDEN) % 1, side="right")
        counts = np.bincount(index, minlength=len(self.rate))
        ranks = np.empty(n, dtype=np.int64)
        ranks[np.argsort(index, kind="stable")] = np.arange(n)
        ranks += (self._counts - (np.cumsum(counts) - counts))[index]
        drawn = np.stack([index + 1, ranks, times + 1])
        fresh = drawn if self.repeats else drawn[:, ranks < self.totals[index]]
        self._pairs = np.concatenate([self._pairs, fresh], axis=1)
        self._counts += counts
        self._drawn += n


def _pair_totals(n_players: int) -> NDArray[np.float64]:
    """The number of pairs of each size, or infinity past COUNTABLE."""
    totals = np.full(n_players // 2, np.inf)
    for size in range(1, n_players // 2 + 1):
        total = math.comb(n_players, size) // (2 if 2 * size == n_players else 1)
        if total > COUNTABLE:
            break
        totals[size - 1] = total
    return totals
