"""Choosing a design's first pairs so that they tell the players apart as well as possible."""

import numpy as np
import torch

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
        self.totals = coalitions.totals
        self.n_chosen = np.bincount(sizes - 1, minlength=len(self.totals))
        #: The candidates of a size are its first coalitions, this many.
        self.n_pooled = np.minimum(self.n_chosen * _CANDIDATES, self.totals).astype(np.int64)
        self.starts = np.cumsum(self.n_pooled) - self.n_pooled
        pool_sizes = np.repeat(np.arange(1, len(self.totals) + 1), self.n_pooled)
        ranks = np.arange(len(pool_sizes)) - self.starts[pool_sizes - 1]
        masks = coalitions.masks(pool_sizes, ranks, torch.device("cpu")).numpy()
        #: For each size, the ranks of its pool: the chosen ones, then those passed over.
        self.order = ranks[self._choose(masks, sizes)]

    def ranks(self, sizes: Ints, numbers: Ints) -> Ints:
        """The coalition for each size's n-th pair: chosen ones, fresh ones, then passed-over ones."""
        chosen, pooled = self.n_chosen[sizes - 1], self.n_pooled[sizes - 1]
        n_fresh = np.minimum(self.totals[sizes - 1], 2**60).astype(np.int64) - pooled
        ranks = numbers - chosen + pooled
        listed = (numbers < chosen) | (numbers >= chosen + n_fresh)
        places = np.where(numbers < chosen, numbers, numbers - n_fresh) + self.starts[sizes - 1]
        ranks[listed] = self.order[places[listed]]
        return ranks

    def _choose(self, masks: np.ndarray, sizes: Ints) -> Ints:
        directions = masks - masks.mean(1, keepdims=True)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        inverse = np.eye(masks.shape[1])
        starts, counts = self.starts.tolist(), self.n_pooled.tolist()
        queues = [list(range(a, a + n)) for a, n in zip(starts, counts, strict=True)]
        chosen: list[list[int]] = [[] for _ in queues]
        for size in sizes.tolist():
            queue = queues[size - 1]
            candidates = queue[:_CANDIDATES]
            rows = directions[candidates]
            solved = rows @ inverse
            leverage = np.einsum("ij,ij->i", solved, rows)
            # Ties are common. The margin settles them alike on every machine.
            best = int((leverage >= leverage.max() * (1 - 1e-6)).argmax())
            inverse -= solved[best, :, None] * (solved[best] / (1 + leverage[best]))
            chosen[size - 1].append(candidates.pop(best))
            queues[size - 1] = queue[_CANDIDATES:] + candidates
        order = [
            row for own, rest in zip(chosen, queues, strict=True) for row in own + sorted(rest)
        ]
        return np.array(order, dtype=np.int64)
