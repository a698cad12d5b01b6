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
        self._inverse = np.eye(coalitions.n_players)
        self._next = self.starts.tolist()
        self._n_done = 0

    def ranks(self, sizes: Ints, numbers: Ints, stop: int) -> Ints:
        """The coalition for each size's n-th pair, all among the design's first `stop` pairs.

        The chosen ones come first, then fresh ones, and last those that were passed over.
        """
        while self._n_done < min(stop, len(self._sizes)):
            self._choose(self._sizes[self._n_done])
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
        p, place = len(self._inverse), self._next[size - 1]
        start, count = int(self.starts[size - 1]), int(self.n_pooled[size - 1])
        end = start + count
        first = max(min(start + (place - start) * _CANDIDATES, end - _CANDIDATES), place)
        candidates = self.order[first : min(first + _CANDIDATES, end)]
        rows = self._pool[start:end].take(candidates, 0) - size / p
        solved = rows.dot(self._inverse)
        leverage = np.einsum("ij,ij->i", solved, rows).tolist()
        # Ties are common. The margin settles them alike on every machine.
        enough = max(leverage) * (1 - 1e-6)
        best = next(k for k, own in enumerate(leverage) if own >= enough)
        scaled = solved[best] / (size * (p - size) / p + leverage[best])
        self._inverse -= solved[best, :, None] * scaled
        self.order[place], self.order[first + best] = self.order[first + best], self.order[place]
        self._next[size - 1] += 1
