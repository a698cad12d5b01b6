"""Designs: sequences of coalitions that a seed fixes, made on demand and never stored."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from captum_gefa.engine import balancing
from captum_gefa.engine.balancing import Balance
from captum_gefa.engine.coalitions import Coalitions, Ints
from captum_gefa.engine.queries.game import upload
from captum_gefa.engine.seeds import bits, derive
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

    Query 2j is the smaller coalition of pair j, and query 2j + 1 its complement. With `repeats`,
    a size that has run out of pairs starts again.
    """

    def __init__(self, n_players: int, seed: int, device: torch.device, repeats: bool) -> None:
        self.n_players, self.seed, self.device, self.repeats = n_players, seed, device, repeats
        self.schedule = SizeSchedule(n_players, derive(seed, "shift") / 2**63, repeats)
        self._coalitions = Coalitions(n_players, self.schedule.totals, derive(seed, "masks"))
        self._balance = None
        if is_balanced(n_players):
            n_pairs = min(4 * n_players, 512, n_coalitions(n_players) // 2)
            sizes, numbers = self.schedule.pairs(0, n_pairs)
            self._balance = Balance(self._coalitions, sizes[numbers < self._totals(sizes)])
        #: The first pairs, which the controls read several times.
        self._head = torch.zeros(0, n_players, dtype=torch.bool, device=device)

    def coalitions(self, start: int, stop: int) -> Tensor:
        """(stop - start, players) bool: these queries."""
        smaller = self.pairs(start // 2, (stop + 1) // 2)
        both = torch.stack([smaller, ~smaller], dim=1).flatten(0, 1)
        return both[start % 2 :][: stop - start]

    def pairs(self, start: int, stop: int) -> Tensor:
        """(stop - start, players) bool: the smaller coalition of these pairs."""
        if stop * self.n_players > CHUNK:
            return torch.cat([self._pairs(*span) for span in spans(start, stop, self.n_players)])
        if stop > len(self._head):
            self._head = torch.cat([self._head, self._pairs(len(self._head), stop)])
        return self._head[start:stop]

    def _pairs(self, start: int, stop: int) -> Tensor:
        sizes, numbers = self.schedule.pairs(start, stop)
        ranks = numbers % self._totals(sizes)
        if self._balance is not None:
            ranks = self._balance.ranks(sizes, ranks, stop)
            if (pooled := self._balance.masks(sizes, ranks)) is not None:
                return upload(pooled, self.device)
        return self._coalitions.masks(sizes, ranks, self.device)

    def _totals(self, sizes: Ints) -> Ints:
        return np.minimum(self.schedule.totals[sizes - 1], 2**60).astype(np.int64)


def is_balanced(n_players: int) -> bool:
    """Whether the first pairs are chosen to complement each other, rather than independently."""
    return 3 < n_players <= balancing.MAX_PLAYERS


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
            chunks.append(upload(present, self.device))
        return torch.cat(chunks)


Design = PairedDesign | BernoulliDesign
