"""Numbered random coalitions: number r of size s is the same whenever it is asked for."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from captum_gefa.engine.queries.game import upload
from captum_gefa.engine.seeds import bits, shuffled

Ints = NDArray[np.int64]


class Coalitions:
    """Sizes with a finite total are listed in random order, each pair once.

    The others have so many coalitions that independent draws do not repeat.
    """

    def __init__(self, n_players: int, totals: NDArray[np.float64], seed: int) -> None:
        self.n_players, self.totals, self.seed = n_players, totals, seed
        self._tables: dict[torch.device, Tensor] = {}

    def masks(self, sizes: Ints, ranks: Ints, device: torch.device) -> Tensor:
        """(n, players) bool, made on the device from a few integers per row."""
        totals = self.totals[sizes - 1]
        counted = np.isfinite(totals)
        if counted.all():
            masks = torch.zeros(len(sizes), self.n_players, dtype=torch.bool, device=device)
        else:
            thresholds = upload(np.where(counted, 0, sizes), device)
            masks = self._orders(sizes, ranks, device) < thresholds[:, None]
        if counted.any():
            index = shuffled(self.seed, ranks[counted], totals[counted].astype(np.int64))
            rows, members = _members(index, sizes[counted], self._binomials)
            cells = np.flatnonzero(counted)[rows] * self.n_players + members
            masks.view(-1).index_fill_(0, upload(cells, device), True)
        return masks

    def _orders(self, sizes: Ints, ranks: Ints, device: torch.device) -> Tensor:
        """A permutation of the players per row: three stored ones, with rotations between.

        This costs O(players) per mask, where sorting random keys would dominate a cheap model.
        """
        p, table = self.n_players, self._table(device)
        keys = bits(self.seed, sizes[:, None], ranks[:, None], np.arange(5))
        picks, turns = keys[:, :3] % len(table), keys[:, 3:] % p
        offsets = upload(picks[:, 1:] * 2 * p + turns, device).int()
        order = table[:, :p].index_select(0, upload(picks[:, 0], device))
        for step in range(2):
            index = order.add_(offsets[:, step, None]).flatten()
            order = table.flatten().index_select(0, index).view(-1, p)
        return order

    def _table(self, device: torch.device) -> Tensor:
        """Random permutations, each written twice so that a rotation needs no remainder."""
        if device not in self._tables:
            p = self.n_players
            rows = np.arange(min(max(2**17 // p, 3), 256))[:, None]
            table = np.argsort(bits(self.seed + 1, rows, np.arange(p)), axis=1)
            self._tables[device] = upload(np.tile(table, 2), device).int()
        return self._tables[device]

    @cached_property
    def _binomials(self) -> Ints:
        """Row k holds C(n, k) for n below the number of players, for the countable sizes."""
        table = [np.ones(self.n_players, dtype=np.int64)]
        for _ in range(np.isfinite(self.totals).sum()):
            table.append(table[-1].cumsum() - table[-1])
        return np.stack(table)


def _members(index: Ints, sizes: Ints, binomials: Ints) -> tuple[Ints, Ints]:
    """(row, player) for the members of the index-th coalition of each size, in colex order.

    The first half of the middle size lacks the last player, so it holds each pair once.
    """
    order = np.argsort(-sizes, kind="stable")
    index, at_least = index[order], np.bincount(sizes)[::-1].cumsum().tolist()
    rows, members = [], []
    for k, count in zip(range(len(at_least) - 1, 0, -1), at_least, strict=False):
        rows.append(order[:count])
        members.append(binomials[k, 1:].searchsorted(index[:count], side="right"))
        index[:count] -= binomials[k].take(members[-1])
    return np.concatenate(rows), np.concatenate(members)
