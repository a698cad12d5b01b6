"""Designs: sequences of coalitions that a seed fixes, made on demand and never stored."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from captum_gefa.engine.hashing import bits, derive, shuffled
from captum_gefa.engine.sizes import SizeSchedule

#: Mask entries made at once.
CHUNK = 2**20


def spans(start: int, stop: int, width: int) -> Iterator[tuple[int, int]]:
    """Cut a range of rows, each `width` entries wide, into chunks."""
    step = max(CHUNK // max(width, 1), 1)
    for first in range(start, stop, step):
        yield first, min(first + step, stop)


def n_coalitions(n_players: int) -> int:
    """Coalitions besides the empty and the full one, capped far above any budget."""
    return max(2 ** min(n_players, 60) - 2, 0)


class PairedDesign:
    """Complementary pairs, equally many per size, without replacement.

    Query 2j is the smaller coalition of pair j, and query 2j + 1 its complement.
    """

    def __init__(self, n_players: int, seed: int, device: torch.device, repeats: bool) -> None:
        self.n_players, self.device, self.repeats = n_players, device, repeats
        self.schedule = SizeSchedule(n_players, derive(seed, "shift") / 2**63, repeats)
        for attempt in range(16):
            self.seed = derive(seed, "masks", attempt)
            if self._separates_players():
                break

    def coalitions(self, start: int, stop: int) -> Tensor:
        """(stop - start, players) bool: these queries."""
        smaller = self.pairs(start // 2, (stop + 1) // 2)
        both = torch.stack([smaller, ~smaller], dim=1).flatten(0, 1)
        return both[start % 2 :][: stop - start]

    def pairs(self, start: int, stop: int) -> Tensor:
        """(stop - start, players) bool: the smaller coalition of these pairs."""
        return torch.cat([self._pairs(*span) for span in spans(start, stop, self.n_players)])

    def _pairs(self, start: int, stop: int) -> Tensor:
        sizes, ranks = self.schedule.pairs(start, stop)
        totals = self.schedule.totals[sizes - 1]
        counted = np.isfinite(totals)
        if counted.all():
            masks = torch.zeros(len(sizes), self.n_players, dtype=torch.bool, device=self.device)
        else:
            masks = self._scrambled(np.arange(start, stop)) < self._tensor(sizes)[:, None]
            masks[self._tensor(np.flatnonzero(counted))] = False
        if counted.any():
            total = totals[counted].astype(np.int64)
            index = shuffled(self.seed, ranks[counted] % total, total)
            rows, members = _members(index, sizes[counted], self._binomials)
            masks[self._tensor(np.flatnonzero(counted)[rows]), self._tensor(members)] = True
        return masks

    def _scrambled(self, pairs: NDArray[np.int64]) -> Tensor:
        """A permutation of the players per pair: three stored ones, with rotations between.

        This costs O(players) per mask, where sorting random keys would dominate a cheap model.
        """
        p, table = self.n_players, self._permutations
        keys = bits(self.seed, pairs[:, None], np.arange(5))
        picks, turns = keys[:, :3] % len(table), keys[:, 3:] % p
        offsets = self._tensor(picks[:, 1:] * 2 * p + turns)
        order = table[self._tensor(picks[:, 0]), :p]
        for step in range(2):
            order = table.take(order.add_(offsets[:, step, None]))
        return order

    @cached_property
    def _permutations(self) -> Tensor:
        """Random permutations, each written twice so that a rotation needs no remainder."""
        p = self.n_players
        count = min(max(2**17 // p, 3), 256)
        table = np.argsort(bits(self.seed + 1, np.arange(count)[:, None], np.arange(p)), axis=1)
        return self._tensor(np.tile(table, 2))

    @cached_property
    def _binomials(self) -> NDArray[np.int64]:
        """Row k holds C(n, k) for n below the number of players, for the countable sizes."""
        table = [np.ones(self.n_players, dtype=np.int64)]
        for _ in range(np.isfinite(self.schedule.totals).sum()):
            table.append(np.cumsum(table[-1]) - table[-1])
        return np.stack(table)

    def _separates_players(self) -> bool:
        """Whether four queries per player determine an additive game. Few players may not."""
        p = self.n_players
        if not 4 < p < 32:
            return True
        masks = self.pairs(0, 2 * p - 1).cpu().numpy()
        return bool(np.linalg.matrix_rank(masks - masks.mean(1, keepdims=True)) == p - 1)

    def _tensor(self, array: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)


def _members(
    index: NDArray[np.int64], sizes: NDArray[np.int64], binomials: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """(row, player) for the members of the index-th coalition of each size, in colex order.

    The first half of the middle size lacks the last player, so it holds each pair once.
    """
    rows, members = [], []
    for k in range(sizes.max(), 0, -1):
        rows.append(np.flatnonzero(sizes >= k))
        members.append(np.searchsorted(binomials[k], index[rows[-1]], side="right") - 1)
        index[rows[-1]] -= binomials[k][members[-1]]
    return np.concatenate(rows), np.concatenate(members)


class BernoulliDesign:
    """The paper's draws: a uniform gamma, then each player present with probability gamma."""

    def __init__(self, n_players: int, seed: int, device: torch.device) -> None:
        self.n_players, self.seed, self.device = n_players, derive(seed, "bernoulli"), device

    def gammas(self, start: int, stop: int) -> NDArray[np.float64]:
        """Strictly between 0 and 1."""
        return ((bits(self.seed, np.arange(start, stop)) >> 11) + 0.5) / 2**52

    def coalitions(self, start: int, stop: int) -> Tensor:
        """(stop - start, players) bool: these queries."""
        chunks = []
        for first, last in spans(start, stop, self.n_players):
            draws = bits(self.seed + 1, np.arange(first, last)[:, None], np.arange(self.n_players))
            present = draws < (self.gammas(first, last) * 2**63).astype(np.int64)[:, None]
            chunks.append(torch.from_numpy(present).to(self.device))
        return torch.cat(chunks)


Design = PairedDesign | BernoulliDesign
