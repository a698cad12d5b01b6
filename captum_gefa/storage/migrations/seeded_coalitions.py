"""The coalitions of a Result of version 1 or 2, which stored only their seed.

This is part of those formats. Nothing here may change what it returns.
"""

import math

import numpy as np
from numpy.typing import NDArray

from captum_gefa.engine.queries.log import Packed, pack, spans
from captum_gefa.engine.seeds import bits, derive

Ints = NDArray[np.int64]
Masks = NDArray[np.bool_]
_CANDIDATES = 16


def seeded_pairs(p: int, seed: int, n_pairs: int, repeats: bool) -> Packed:
    """Each pair's smaller coalition, then its complement."""
    totals = np.full(p // 2 + 1, 2**60)  # by size; this many stands for too many to count
    for size in range(1, len(totals)):
        if (total := math.comb(p, size) // (2 if 2 * size == p else 1)) > 2**40:
            break
        totals[size] = total
    n_balanced = min(4 * p, 512, 2 ** (p - 1) - 1) if 3 < p <= 256 else 0
    sizes, numbers = _schedule(
        p, derive(seed, "shift") / 2**63, max(n_pairs, n_balanced), totals, repeats
    )
    ranks, seed = numbers % totals[sizes], derive(seed, "masks")
    if n_balanced:
        balanced = sizes[:n_balanced][(numbers < totals[sizes])[:n_balanced]]
        ranks = _reordered(p, seed, totals, balanced, sizes, ranks)
    chunks = []
    for start, stop in spans(0, n_pairs, p):
        masks = _masks(p, seed, totals, sizes[start:stop], ranks[start:stop])
        chunks.append(pack(np.stack([masks, ~masks], 1).reshape(-1, p)))
    return np.concatenate(chunks)


def seeded_bernoulli(p: int, seed: int, n: int) -> tuple[Packed, NDArray[np.float64]]:
    """The coalitions and their gammas."""
    seed = derive(seed, "bernoulli")
    gammas = ((bits(seed, np.arange(n)) >> 11) + 0.5) / 2**52
    limits = (gammas * 2**63).astype(np.int64)[:, None]
    draws = ((bits(seed + 1, np.c_[a:b], np.arange(p)), limits[a:b]) for a, b in spans(0, n, p))
    return np.concatenate([pack(own < limit) for own, limit in draws]), gammas


def seeded_labels(seed: int, keys: Ints, references: Ints, played: Masks) -> Ints:
    draws = bits(seed, keys[:, None], references[:, None], np.arange(played.shape[1])) >> 1
    return np.minimum(np.where(played, draws, 2**62).argsort(1).argsort(1), played[0].sum())


def _schedule(p: int, shift: float, n: int, totals: Ints, repeats: bool) -> tuple[Ints, Ints]:
    """Each pair's size, and how many earlier pairs have that size."""
    bounds, length = np.cumsum(np.where(2 * np.arange(1, p // 2 + 1) == p, 1, 2) / (p - 1))[:-1], n
    while True:
        sizes = (
            bounds.searchsorted((shift + np.arange(length) * ((math.sqrt(5) - 1) / 2)) % 1, "right")
            + 1
        )
        counts = np.bincount(sizes)
        numbers = sizes.argsort(kind="stable").argsort() - (counts.cumsum() - counts)[sizes]
        if (fresh := repeats | (numbers < totals[sizes])).sum() >= n:
            return sizes[fresh][:n], numbers[fresh][:n]
        length *= 2


def _reordered(p: int, seed: int, totals: Ints, balanced: Ints, sizes: Ints, numbers: Ints) -> Ints:
    """Of each size, the well-spread coalitions come first, then fresh ones, then the others."""
    n_chosen = np.bincount(balanced, minlength=len(totals))
    n_pooled = np.minimum(n_chosen * _CANDIDATES, totals)
    starts = n_pooled.cumsum() - n_pooled
    pool_sizes = np.repeat(np.arange(len(totals)), n_pooled)
    order = np.arange(len(pool_sizes)) - starts[pool_sizes]
    pool, inverse, n_taken = _masks(p, seed, totals, pool_sizes, order), np.eye(p), n_chosen * 0
    for size in balanced:
        own, place = order[starts[size] :][: n_pooled[size]], n_taken[size]
        first = max(min(place * _CANDIDATES, len(own) - _CANDIDATES), place)
        rows = pool[starts[size] + own[first : first + _CANDIDATES]] - size / p
        solved = rows @ inverse
        leverage = (solved * rows).sum(1)
        best = (leverage >= leverage.max() * (1 - 1e-6)).argmax()
        inverse -= np.outer(solved[best], solved[best] / (size * (p - size) / p + leverage[best]))
        own[place], own[first + best] = own[first + best], own[place]
        n_taken[size] += 1
    chosen, n_fresh = n_chosen[sizes], (totals - n_pooled)[sizes]
    ranks, listed = (
        numbers - chosen + n_pooled[sizes],
        (numbers < chosen) | (numbers >= chosen + n_fresh),
    )
    ranks[listed] = order[
        (np.where(numbers < chosen, numbers, numbers - n_fresh) + starts[sizes])[listed]
    ]
    return ranks


def _masks(p: int, seed: int, totals: Ints, sizes: Ints, ranks: Ints) -> Masks:
    masks, counted = np.zeros((len(sizes), p), bool), totals[sizes] < 2**60
    if not counted.all():  # three stored permutations, with rotations between
        table = bits(seed + 1, np.c_[: min(max(2**17 // p, 3), 256)], np.arange(p)).argsort(1)
        keys = bits(seed, sizes[:, None], ranks[:, None], np.arange(5))
        order = table[keys[:, 0] % len(table)]
        for step in (1, 2):
            order = table[
                keys[:, step, None] % len(table), (order + keys[:, step + 2, None] % p) % p
            ]
        masks = order < np.where(counted, 0, sizes)[:, None]
    rows = np.flatnonzero(counted)
    index, binomials = _shuffled(seed, ranks[rows], totals[sizes[rows]]), [np.ones(p, np.int64)]
    for _ in range(sizes[rows].max(initial=0)):
        binomials.append(binomials[-1].cumsum() - binomials[-1])
    for k in range(len(binomials) - 1, 0, -1):  # in colexicographic order
        own = sizes[rows] >= k
        members = binomials[k][1:].searchsorted(index[own], "right")
        masks[rows[own], members] = True
        index[own] -= binomials[k][members]
    return masks


def _shuffled(seed: int, ranks: Ints, totals: Ints) -> Ints:
    """Entry `rank` of a random order of range(total), by a Feistel network."""
    side = np.sqrt(totals).astype(np.int64) + 1
    other, result, todo = -(-totals // side), ranks.copy(), np.arange(len(ranks))
    while len(todo):
        rows, columns, total = side[todo], other[todo], totals[todo]
        row, column = np.divmod(result[todo], columns)
        for step in (0, 2):
            row = (row + (bits(seed + step, (total << 21) + column) >> 1)) % rows
            column = (column + (bits(seed + step + 1, (total << 21) + row) >> 1)) % columns
        result[todo] = row * columns + column
        todo = todo[result[todo] >= total]
    return result
