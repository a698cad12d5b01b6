"""Complementary pairs: equally many of each size, without replacement, the first well spread.

Row 2j of a block is the smaller coalition of pair j, and row 2j + 1 its complement. Of two halves,
the one without the last player counts as smaller.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from captum_gefa.engine.queries.log import Block, Packed, pack, spans, unpack
from captum_gefa.engine.seeds import derive

Ints = NDArray[np.int64]
#: The next coalitions for a block: at least one pair, and at most this many.
Design = Callable[[Block, int], Packed]

GOLDEN = (math.sqrt(5) - 1) / 2
#: Sizes with more coalitions than this are drawn with replacement, which repeats none.
_COUNTABLE = 2**40
#: Above this, choosing would cost more than a cheap model's queries.
_MAX_BALANCED = 256
#: For each chosen pair: beside a linear fit, and beside a learned one, which costs far more.
FEW_CANDIDATES, MANY_CANDIDATES = 12, 64
_BITS_SET = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1, dtype=np.uint8)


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


def stratified(block: Block, n_pairs: int) -> Packed:
    """The default design. It looks at the block's coalitions, and not at their answers."""
    p, n_logged, room = block.n_players, len(block) // 2, _room(block)
    sizes = _even_sizes(p, n_logged, n_pairs, room, derive(block.notes["seed"], "shift") / 2**63)
    n_chosen = max(min(4 * p, 512) - n_logged, 0) if is_balanced(p) else 0
    if not n_chosen:
        return _with_complements(_draw(block, sizes), p)
    n_tried = block.notes["candidates"]
    wanted, chosen = (np.bincount(own, minlength=len(room)) for own in (sizes, sizes[:n_chosen]))
    counts = np.minimum(wanted + (n_tried - 1) * chosen, room).astype(np.int64)
    candidates = _draw(block, np.repeat(np.arange(len(room)), counts))
    return _with_complements(candidates[_balanced(block, candidates, counts, sizes, n_chosen)], p)


def draw_pairs(block: Block, sizes: Ints) -> Packed:
    """Random pairs whose smaller coalitions have these sizes, as far as new ones are left."""
    sizes = sizes[_places(sizes) < _room(block)[sizes]]
    return _with_complements(_draw(block, sizes), block.n_players)


def numbers_of(coalitions: Packed, n_players: int) -> Ints:
    """Coalitions without the last player as binary numbers, which name their pairs."""
    masks = unpack(coalitions, n_players)
    return masks[~masks[:, -1]] @ (1 << np.arange(n_players))


def numbered_pairs(numbers: Ints, n_players: int) -> Packed:
    """The pairs of these `numbers_of`."""
    masks = (numbers[:, None] & (1 << np.arange(n_players))) > 0
    masks ^= 2 * masks.sum(1, keepdims=True) > n_players
    return _with_complements(pack(masks), n_players)


def _with_complements(smaller: Packed, n_players: int) -> Packed:
    everyone = pack(np.ones((1, n_players), bool))
    pairs = smaller[:, None] ^ np.concatenate([everyone * 0, everyone])
    return pairs.reshape(2 * len(smaller), smaller.shape[1])


def _room(block: Block) -> NDArray[np.float64]:
    """By size, the pairs that may still be drawn. A random model is asked about them again."""
    totals = pair_totals(block.n_players)
    if block.notes["repeats"]:
        return np.where(totals > 0, np.inf, 0)
    return totals - np.bincount(sizes_of(block.coalitions[::2]), minlength=len(totals))


def _even_sizes(p: int, first: int, n: int, room: NDArray[np.float64], shift: float) -> Ints:
    """A shifted golden-ratio sequence, whose every stretch is evenly spread, less full sizes."""
    length = n
    while True:
        shares = (shift + np.arange(first, first + length) * GOLDEN) % 1
        sizes = (shares * ((p - 1) / 2)).astype(np.int64) + 1
        sizes = sizes[_places(sizes) < room[sizes]]
        if len(sizes) >= n:
            return sizes[:n]
        length *= 2


def _places(sizes: Ints) -> Ints:
    """How many earlier entries have the same size."""
    counts, places = np.bincount(sizes), np.empty_like(sizes)
    places[np.argsort(sizes, kind="stable")] = np.arange(len(sizes))
    return places - (np.cumsum(counts) - counts)[sizes]


def _draw(block: Block, sizes: Ints) -> Packed:
    """Uniform coalitions of these sizes, which the block does not hold yet."""
    p, rng = block.n_players, np.random.default_rng([block.notes["seed"], len(block)])
    drawn = np.empty((len(sizes), block.coalitions.shape[1]), np.uint8)
    countable = np.isfinite(pair_totals(p)[sizes])
    rows = np.flatnonzero(countable)
    ranks = _new_ranks(block, sizes[rows], rng)
    for start, stop in spans(0, len(rows), p):
        drawn[rows[start:stop]] = pack(_unranked(ranks[start:stop], sizes[rows[start:stop]], p))
    rows = np.flatnonzero(~countable)
    for start, stop in spans(0, len(rows), p):
        keys = rng.integers(2**32, size=(stop - start, p), dtype=np.uint32)
        limits = np.take_along_axis(np.sort(keys), sizes[rows[start:stop], None] - 1, 1)
        masks = keys <= limits
        for row in np.flatnonzero(np.count_nonzero(masks, 1) != sizes[rows[start:stop]]):  # a tie
            masks[row] = rng.permutation(p) < sizes[rows[start + row]]
        drawn[rows[start:stop]] = pack(masks)
    return drawn


def _new_ranks(block: Block, sizes: Ints, rng: np.random.Generator) -> Ints:
    """Distinct places among the coalitions of each size, other than those of the block."""
    p, logged = block.n_players, block.coalitions[: 0 if block.notes["repeats"] else None : 2]
    logged_sizes, totals, ranks = sizes_of(logged), pair_totals(p), [sizes[:0]]
    for size, n in enumerate(np.bincount(sizes).tolist()):
        taken = np.sort(_ranks(logged[logged_sizes == size], p)) if n and len(logged) else ranks[0]
        left = int(totals[size]) - len(taken)
        free = rng.choice(left, min(n, left), replace=False) if n else ranks[0]
        if len(taken):
            free += (taken - np.arange(len(taken))).searchsorted(free, side="right")
        ranks.append(np.resize(free, n) if n > left else free)
    placed = np.empty_like(sizes)
    placed[np.argsort(sizes, kind="stable")] = np.concatenate(ranks)
    return placed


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


def _balanced(block: Block, candidates: Packed, counts: Ints, sizes: Ints, n_chosen: int) -> Ints:
    """A candidate for each size. There are `counts` of each, in order of size.

    Each of the first `n_chosen` is the one of a few that has the highest leverage given the
    earlier pairs: a greedy D-optimal design. The others are candidates that were not looked at.
    """
    p, order, stops = block.n_players, np.arange(len(candidates)), np.cumsum(counts)
    logged, n_tried = unpack(block.coalitions[::2], p), block.notes["candidates"]
    shares = logged.mean(1, keepdims=True)
    scaled = (logged - shares) / np.sqrt(p * shares * (1 - shares))
    inverse = np.linalg.inv(np.eye(p) + scaled.T @ scaled) if len(logged) else np.eye(p)
    starts, ends, ones = (stops - counts).tolist(), stops.tolist(), np.ones(p)
    places, head = _places(sizes[:n_chosen]), sizes[:n_chosen]
    for size, taken in zip(head.tolist(), places.tolist(), strict=True):
        place, stop = starts[size] + taken, ends[size]
        first = max(min(starts[size] + taken * n_tried, stop - n_tried), place)
        few = candidates.take(order[first : min(first + n_tried, stop)], 0)
        rows = np.unpackbits(few, axis=1, count=p) - size / p
        solved = rows.dot(inverse)
        leverage = (solved * rows).dot(ones).tolist()
        least = max(leverage) * (1 - 1e-6)  # ties are common, and must go alike on every machine
        best = next(k for k, own in enumerate(leverage) if own >= least)
        row = solved[best, None]
        inverse -= row.T.dot(row / (size * (p - size) / p + leverage[best]))
        order[place], order[first + best] = order[first + best], order[place]
    rest = sizes[n_chosen:]
    return order[np.concatenate([(stops - counts)[head] + places, stops[rest] - 1 - _places(rest)])]
