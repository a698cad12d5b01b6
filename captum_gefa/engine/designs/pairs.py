"""Complementary pairs: equally many of each size, without replacement, the first well spread.

Row 2j of a block is the smaller coalition of pair j, and row 2j + 1 its complement. Of two halves,
the one without the last player counts as smaller.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from captum_gefa.engine.queries.log import Block, Packed, pack, spans, unpack
from captum_gefa.engine.seeds import derive

Ints = NDArray[np.int64]
#: The next coalitions for a block: at least two, and at most twice this many.
Design = Callable[[Block, int], Packed]

GOLDEN = (math.sqrt(5) - 1) / 2
#: Sizes with more coalitions than this are drawn with replacement, which repeats none.
_COUNTABLE = 2**40
#: Above this, choosing would cost more than a cheap model's queries.
_MAX_BALANCED, _CANDIDATES = 256, 12
_BITS_SET = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1, dtype=np.uint8)


def product(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """By torch. NumPy's own threads would go on spinning, and slow the model that runs next."""
    return torch.from_numpy(left).matmul(torch.from_numpy(right)).numpy()


def n_coalitions(n_players: int) -> int:
    """Coalitions besides the empty and the full one, capped far above any budget."""
    return max(2 ** min(n_players, 60) - 2, 0)


def is_balanced(n_players: int) -> bool:
    """Whether the first pairs are chosen to complement each other, rather than independently."""
    return 3 < n_players <= _MAX_BALANCED


def sizes_of(coalitions: Packed) -> Ints:
    sizes = np.empty(len(coalitions), np.int64)
    for start, stop in spans(0, *coalitions.shape):
        sizes[start:stop] = _BITS_SET[coalitions[start:stop]].sum(1)
    return sizes


@lru_cache(maxsize=8)
def pair_totals(n_players: int) -> NDArray[np.float64]:
    """By size, from 0: the number of pairs, or infinity if they are too many to count."""
    totals = np.full(n_players // 2 + 1, np.inf)
    totals[0] = 0
    for size in range(1, len(totals)):
        total = math.comb(n_players, size) // (2 if 2 * size == n_players else 1)
        if total > _COUNTABLE:
            break
        totals[size] = total
    return totals


def are_paired(coalitions: Packed, n_players: int) -> bool:
    """Whether these rows are laid out as pairs."""
    smaller = coalitions[::2]
    opposite = np.array_equal(complements(smaller, n_players), coalitions[1::2])
    return opposite and bool((2 * sizes_of(smaller) <= n_players).all())


def are_larger(coalitions: Packed, n_players: int) -> NDArray[np.bool_]:
    """Than their complements."""
    last = (coalitions[:, -1] >> (-n_players % 8)) & 1
    return 4 * sizes_of(coalitions) + last > 2 * n_players


def complements(coalitions: Packed, n_players: int) -> Packed:
    return coalitions ^ pack(np.ones((1, n_players), bool))


def with_complements(smaller: Packed, n_players: int) -> Packed:
    pairs = np.stack([smaller, complements(smaller, n_players)], 1)
    return pairs.reshape(2 * len(smaller), smaller.shape[1])


class Urn:
    """Smaller coalitions, uniform within their size. `taken` ones are not drawn again."""

    def __init__(self, block: Block, taken: Packed, side: int = 0) -> None:
        self.n_players, totals = block.n_players, pair_totals(block.n_players)
        self.rng = np.random.default_rng([block.notes["seed"], len(block), side])
        self.taken = taken[: 0 if block.notes["repeats"] else None]  # a random model's may repeat
        #: By size, how many may still be drawn.
        self.room = totals - np.bincount(sizes_of(self.taken), minlength=len(totals))
        if block.notes["repeats"]:
            self.room[1:] = np.inf

    def fitting(self, sizes: Ints) -> Ints:
        return sizes[turns(sizes) < self.room[sizes]]

    def draw(self, sizes: Ints, logged: Packed, n_tried: int) -> Packed:
        """Up to four per player, with those `logged`, are each the best of `n_tried`."""
        n_chosen = max(min(4 * self.n_players, 512) - len(logged), 0) * (n_tried > 1)
        if not len(chosen := sizes[:n_chosen]):
            return self._uniform(sizes)
        wanted, tried = (np.bincount(own, minlength=len(self.room)) for own in (sizes, chosen))
        counts = np.minimum(wanted + (n_tried - 1) * tried, self.room).astype(np.int64)
        candidates = self._uniform(np.repeat(np.arange(len(counts)), counts))
        precision = _precision(logged, self.n_players)
        return candidates[_balanced(precision, candidates, counts, sizes, n_chosen, n_tried)]

    def _uniform(self, sizes: Ints) -> Packed:
        p, rng = self.n_players, self.rng
        drawn = np.empty((len(sizes), self.taken.shape[1]), np.uint8)
        countable = np.isfinite(pair_totals(p)[sizes])
        rows = np.flatnonzero(countable)
        ranks = self._new_ranks(sizes[rows])
        for start, stop in spans(0, len(rows), p):
            drawn[rows[start:stop]] = pack(_unranked(ranks[start:stop], sizes[rows[start:stop]], p))
        rows = np.flatnonzero(~countable)
        for start, stop in spans(0, len(rows), p):
            keys = rng.integers(2**32, size=(stop - start, p), dtype=np.uint32)
            own = sizes[rows[start:stop]]
            masks = keys <= np.take_along_axis(np.sort(keys), own[:, None] - 1, 1)
            for row in np.flatnonzero(np.count_nonzero(masks, 1) != own):  # a tie
                masks[row] = rng.permutation(p) < own[row]
            drawn[rows[start:stop]] = pack(masks)
        return drawn

    def _new_ranks(self, sizes: Ints) -> Ints:
        """Distinct places among the coalitions of each size, other than those taken."""
        p, taken_sizes, ranks = self.n_players, sizes_of(self.taken), [sizes[:0]]
        for size, n in enumerate(np.bincount(sizes).tolist()):
            taken = self.taken[taken_sizes == size] if n else self.taken[:0]
            left = int(pair_totals(p)[size]) - len(taken)
            free = self.rng.choice(left, min(n, left), replace=False) if n else ranks[0]
            if len(taken):
                gaps = np.sort(_ranks(taken, p)) - np.arange(len(taken))
                free += gaps.searchsorted(free, side="right")
            ranks.append(np.resize(free, n) if n > left else free)
        placed = np.empty_like(sizes)
        placed[np.argsort(sizes, kind="stable")] = np.concatenate(ranks)
        return placed


def stratified(block: Block, n_pairs: int) -> Packed:
    """Equally many of each size. It looks at the block's coalitions, and not at their answers."""
    p, logged = block.n_players, block.coalitions[::2]
    urn, length = Urn(block, logged), n_pairs
    while True:
        shares = evenly_spread(block, len(logged), length)
        if len(sizes := urn.fitting((shares * ((p - 1) / 2)).astype(np.int64) + 1)) >= n_pairs:
            break
        length *= 2
    return with_complements(urn.draw(sizes[:n_pairs], logged, _CANDIDATES * is_balanced(p)), p)


def draw_pairs(block: Block, sizes: Ints) -> Packed:
    """Random pairs whose smaller coalitions have these sizes, as far as new ones are left."""
    urn = Urn(block, logged := block.coalitions[::2])
    return with_complements(urn.draw(urn.fitting(sizes), logged, 1), block.n_players)


def evenly_spread(block: Block, first: int, n: int) -> NDArray[np.float64]:
    """From 0 to 1: a shifted golden-ratio sequence, whose every stretch is evenly spread."""
    shift = derive(block.notes["seed"], "shift") / 2**63
    return (shift + np.arange(first, first + n) * GOLDEN) % 1


def numbers_of(coalitions: Packed, n_players: int) -> Ints:
    """Coalitions without the last player as binary numbers, which name their pairs."""
    masks = unpack(coalitions, n_players)
    return masks[~masks[:, -1]] @ (1 << np.arange(n_players))


def numbered_pairs(numbers: Ints, n_players: int) -> Packed:
    """The pairs of these `numbers_of`."""
    masks = (numbers[:, None] & (1 << np.arange(n_players))) > 0
    masks ^= 2 * masks.sum(1, keepdims=True) > n_players
    return with_complements(pack(masks), n_players)


def turns(sizes: Ints) -> Ints:
    """How many earlier entries have the same size."""
    counts, places = np.bincount(sizes), np.empty_like(sizes)
    places[np.argsort(sizes, kind="stable")] = np.arange(len(sizes))
    return places - (np.cumsum(counts) - counts)[sizes]


def _ranks(coalitions: Packed, p: int) -> Ints:
    """Each coalition's place in the colexicographic order of its size."""
    ranks = np.empty(len(coalitions), np.int64)
    for start, stop in spans(0, len(coalitions), p):
        members = unpack(coalitions[start:stop], p).nonzero()[1].reshape(stop - start, -1)
        ranks[start:stop] = _binomials(p)[np.arange(members.shape[1]) + 1, members].sum(1)
    return ranks


def _unranked(ranks: Ints, sizes: Ints, p: int) -> NDArray[np.bool_]:
    order = np.argsort(-sizes, kind="stable")
    ranks, masks = ranks[order], np.zeros((len(sizes), p), bool)
    at_least = np.bincount(sizes)[::-1].cumsum()[::-1]
    for k in range(len(at_least) - 1, 0, -1):
        n, binomials = at_least[k], _binomials(p)[k]
        members = binomials[1:].searchsorted(ranks[:n], side="right")
        masks[order[:n], members] = True
        ranks[:n] -= binomials[members]
    return masks


@lru_cache(maxsize=2)
def _binomials(n_players: int) -> Ints:
    """Row k holds C(n, k) for n below the number of players, for the countable sizes."""
    table = [np.ones(n_players, dtype=np.int64)]
    for _ in range(np.isfinite(pair_totals(n_players)[1:]).sum()):
        table.append(table[-1].cumsum() - table[-1])
    return np.stack(table)


def _precision(logged: Packed, p: int) -> NDArray[np.float64]:
    """What these coalitions tell of a linear fit's slopes."""
    masks = unpack(logged, p)
    shares = masks.mean(1, keepdims=True)
    scaled = (masks - shares) / np.sqrt(p * shares * (1 - shares))
    return np.eye(p) + product(scaled.T, scaled)


def _balanced(
    precision: NDArray[np.float64],
    candidates: Packed,
    counts: Ints,
    sizes: Ints,
    n_chosen: int,
    n_tried: int,
) -> Ints:
    """A candidate for each size. There are `counts` of each, in order of size.

    Each of the first `n_chosen` is the one of a few that has the highest leverage given the
    earlier ones: a greedy D-optimal design. The others are candidates that were not looked at.
    """
    p, order, stops = len(precision), np.arange(len(candidates)), np.cumsum(counts)
    inverse = torch.from_numpy(precision).inverse().contiguous().numpy()
    starts, ends = (stops - counts).tolist(), stops.tolist()
    places, head = turns(sizes[:n_chosen]), sizes[:n_chosen]
    for size, taken in zip(head.tolist(), places.tolist(), strict=True):
        place, stop = starts[size] + taken, ends[size]
        first = max(min(starts[size] + taken * n_tried, stop - n_tried), place)
        few = candidates.take(order[first : min(first + n_tried, stop)], 0)
        rows = np.unpackbits(few, axis=1, count=p) - size / p
        solved = product(rows, inverse)
        leverage = np.einsum("cp,cp->c", solved, rows).tolist()
        least = max(leverage) * (1 - 1e-6)  # ties are common, and must go alike on every machine
        best = next(k for k, own in enumerate(leverage) if own >= least)
        row = solved[best, None]
        inverse -= row.T * (row / (size * (p - size) / p + leverage[best]))
        order[place], order[first + best] = order[first + best], order[place]
    rest = sizes[n_chosen:]
    return order[np.concatenate([(stops - counts)[head] + places, stops[rest] - 1 - turns(rest)])]
