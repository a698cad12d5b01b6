"""Choosing a design's first pairs so that they tell the players apart as well as possible."""

import numpy as np
import torch
from numpy.typing import NDArray

from captum_gefa.engine.coalitions import Coalitions, Ints

#: Above this, choosing would cost more than a cheap model's queries.
MAX_PLAYERS = 256
_CANDIDATES = 16


class Balance:
    """A reordering of each size's coalitions that puts well-spread ones first.

    Each pair is the one of a few random candidates that has the highest leverage given the
    earlier pairs: a greedy D-optimal design. Every coalition still comes exactly once.
    """

    def __init__(self, coalitions: Coalitions, sizes: Ints) -> None:
        self.totals, self._sizes = coalitions.totals, sizes.tolist()
        self.n_chosen = np.bincount(sizes - 1, minlength=len(self.totals))
        #: The candidates of a size are its first coalitions, this many.
        self.n_pooled = np.minimum(self.n_chosen * _CANDIDATES, self.totals).astype(np.int64)
        self.starts = np.cumsum(self.n_pooled) - self.n_pooled
        pool_sizes = np.repeat(np.arange(1, len(self.totals) + 1), self.n_pooled)
        #: For each size, the ranks of its pool: those chosen so far, then the candidates.
        self.order = np.arange(len(pool_sizes)) - self.starts[pool_sizes - 1]
        self._pool = coalitions.masks(pool_sizes, self.order, torch.device("cpu")).numpy()
        self._inverse, self._ones = np.eye(coalitions.n_players), np.ones(coalitions.n_players)
        #: For each size: its pool, the order of that, and how many of them have been chosen.
        self._pools, self._orders = (np.split(t, self.starts[1:]) for t in (self._pool, self.order))
        self._n_taken = [0] * len(self.totals)
        self._n_done = 0

    def ranks(self, sizes: Ints, numbers: Ints, stop: int) -> Ints:
        """The coalition for each size's n-th pair, all among the design's first `stop` pairs.

        The chosen ones come first, then fresh ones, and last those that were passed over.
        """
        for size in self._sizes[self._n_done : stop]:
            self._choose(size)
            self._n_done += 1
        chosen, pooled = self.n_chosen[sizes - 1], self.n_pooled[sizes - 1]
        n_fresh = np.minimum(self.totals[sizes - 1], 2**60).astype(np.int64) - pooled
        ranks = numbers - chosen + pooled
        listed = (numbers < chosen) | (numbers >= chosen + n_fresh)
        places = np.where(numbers < chosen, numbers, numbers - n_fresh) + self.starts[sizes - 1]
        ranks[listed] = self.order[places[listed]]
        return ranks

    def masks(self, sizes: Ints, ranks: Ints) -> NDArray[np.bool_] | None:
        """These coalitions, if all were candidates and so need not be made again."""
        if (ranks >= self.n_pooled[sizes - 1]).any():
            return None
        return self._pool[self.starts[sizes - 1] + ranks]

    def _choose(self, size: int) -> None:
        """Move the best of this size's next candidates to the end of its chosen ones."""
        p, order, place = len(self._inverse), self._orders[size - 1], self._n_taken[size - 1]
        first = max(min(place * _CANDIDATES, len(order) - _CANDIDATES), place)
        rows = self._pools[size - 1].take(order[first : first + _CANDIDATES], 0).astype(float)
        rows -= size / p
        solved = rows.dot(self._inverse)
        leverage = (solved * rows).dot(self._ones)
        # Ties are common. The margin settles them alike on every machine.
        best = (leverage >= leverage[leverage.argmax()] * (1 - 1e-6)).argmax()
        row = solved[best, None]
        self._inverse -= row.T.dot(row / (size * (p - size) / p + leverage[best]))
        order[place], order[first + best] = order[first + best], order[place]
        self._n_taken[size - 1] += 1
