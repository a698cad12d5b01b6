"""One encoder's coalitions and vectors, as curves along the path and as games against a curve."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.designs.pairs import n_coalitions
from captum_gefa.engine.estimators.controls.linear import size_hats
from captum_gefa.engine.estimators.sample import Observed, Sample
from captum_gefa.engine.estimators.shapley import Ends
from captum_gefa.engine.queries.game import upload
from captum_gefa.engine.queries.log import Block, Log, pack, unpack
from captum_gefa.engine.seeds import derive

CROSSED = "crossed"
#: The random changes of a curve that stand for its error.
N_REPLICAS = 8


def players_of(log: Log, side: int) -> Tensor:
    relevant = log.relevant[0].nonzero()[:, 0]
    return relevant[(relevant >= log.notes["split"]) == side]


def own_block(log: Log, side: int, depth: int | None = None) -> tuple[Block, np.ndarray]:
    """A side's own coalitions among the first rows, and which rows those are."""
    block, players = log.blocks[CROSSED], players_of(log, side).cpu().numpy()
    masks = unpack(block.coalitions[:depth], log.n_players)[:, players]
    rows = np.flatnonzero(~masks.all(1))
    notes = block.notes | {"seed": derive(log.seed, CROSSED, side)}
    return replace(block, n_players=len(players), coalitions=pack(masks[rows]), notes=notes), rows


class Path:
    """Gauss-Legendre nodes in the chance of being present, after both ends, which weigh nothing."""

    def __init__(self, log: Log) -> None:
        nodes, weights = np.polynomial.legendre.leggauss(min(log.n_relevant // 2 + 1, 256))
        self.nodes = upload(np.concatenate([[0, 1], (nodes + 1) / 2]), log.device)
        self.weights = upload(np.concatenate([[0, 0], weights / 2]), log.device)

    def chances(self, n: int) -> Tensor:
        """(nodes, n + 1): of each size among n players."""
        sizes, nodes = torch.arange(n + 1).to(self.nodes), self.nodes[:, None]
        ways = math.lgamma(n + 1) - (sizes + 1).lgamma() - (n - sizes + 1).lgamma()
        return (ways + sizes.xlogy(nodes) + (n - sizes).xlogy(1 - nodes)).exp()

    def given_size(self, p: int, order: int) -> Tensor:
        """(p + 1, nodes): where a size counts, for values (order 1) or for pairs (order 2)."""
        shares = self.nodes.new_zeros(p + 1, len(self.nodes))
        if p >= 2 * order:
            shares[order:-order] = self.chances(p - 2 * order).T * self.weights + 1e-300
        shares[:order, 0] = shares[-order:, 1] = 1
        return shares / shares.sum(1, keepdim=True)


class Side:
    """Curves are (1 + replicas, ..., nodes, vector): the estimate, then errors it might have."""

    def __init__(self, log: Log, side: int, path: Path) -> None:
        depth = int(log.blocks[CROSSED].depths()) // 2 * 2
        self.log, self.path, self.players = log, path, players_of(log, side)
        self.block, rows = own_block(log, side, depth)
        p = self.n_players = len(self.players)
        self.ends = torch.cat(Ends(log).chain).unflatten(1, (2, -1))[:, side]
        outputs = log.blocks[CROSSED].outputs if depth else log.zeros(0, 1, log.n_outputs)
        self.vectors = outputs[upload(rows, log.device), 0].unflatten(1, (2, -1))[:, side]
        self.masks = upload(unpack(self.block.coalitions, p), log.device)
        self.sizes, self.repeats = self.masks.sum(1), self.block.notes["repeats"]
        self.exact = len(rows) >= n_coalitions(p) and not self.repeats
        self.sample = Sample(self.block, len(rows)) if len(rows) else None

    @cached_property
    def level(self) -> Tensor:
        """The mean vector."""
        return self.path.chances(self.n_players) @ self._by_size

    @cached_property
    def rise(self) -> Tensor:
        """Its derivative along the path."""
        return self.n_players * self.path.chances(self.n_players - 1) @ self._by_size.diff(dim=1)

    def gains(self, player: int) -> Tensor:
        """What one player adds to the vector."""
        p, sizes = self.n_players, torch.arange(self.n_players + 1).to(self.ends)[:, None]
        moments = self._means(self.masks[:, player].to(self.ends) - self.sizes.to(self.ends) / p)
        steps = p * (moments[:, 1:] / sizes[1:] + moments[:, :-1] / (p - sizes[:-1]))
        return self.path.chances(p - 1) @ (steps + self._by_size.diff(dim=1))

    def against(self, curves: Tensor, order: int) -> Observed:
        """Scalar games, whose values (order 1) or pairs (2) differ as the whole game's do."""
        partners = self.path.given_size(self.n_players, order) @ curves
        empty, full = partners[:, 0] @ self.ends[0], partners[:, -1] @ self.ends[1]
        outputs = torch.stack([(own[self.sizes] * self.vectors).sum(1) for own in partners])
        return Observed(outputs - empty[:, None], full - empty, empty)

    @cached_property
    def _trend(self) -> Tensor:
        """(sizes, vector): smooth, and right at both ends."""
        shares = torch.linspace(0, 1, self.n_players + 1).to(self.ends)
        line = self.ends[0].lerp(self.ends[1], shares[:, None])
        hats = size_hats(shares, min(max(len(self.sizes) // 32, 1), 4), paired=False)
        hats[[0, -1]] = 0
        seen, ridge = hats[self.sizes], 0.1 * torch.eye(hats.shape[1]).to(hats)
        return line + hats @ (seen.T @ seen + ridge).inverse() @ seen.T @ (
            self.vectors - line[self.sizes]
        )

    @cached_property
    def _by_size(self) -> Tensor:
        means = self._means(torch.ones_like(self.sizes))
        means[0] += self._trend
        return means

    def _means(self, factors: Tensor) -> Tensor:
        """(1 + replicas, sizes, vector): of what the trend leaves, times each row's factor."""
        counts = self.sizes.bincount(minlength=self.n_players + 1)[self.sizes]
        terms = (self.vectors - self._trend[self.sizes]) * (factors / counts.to(self.ends))[:, None]
        sums = self.ends.new_zeros(1 + N_REPLICAS, self.n_players + 1, terms.shape[1])
        for own, multipliers in zip(sums, self._multipliers, strict=True):
            own.index_add_(0, self.sizes, terms * multipliers[:, None])
        return sums

    @cached_property
    def _multipliers(self) -> Tensor:
        """Ones; then a random sign for each draw, times the root of its size's unseen share."""
        if self.sample is None:
            return self.ends.new_ones(1 + N_REPLICAS, 0)
        rng = np.random.default_rng(self.sample.seed)
        signs = upload(rng.choice([-1.0, 1.0], (N_REPLICAS, len(self.sample))), self.log.device)
        changes = signs * (1 - self.sample.seen).sqrt()
        return torch.cat([signs[:1].abs(), changes]).repeat_interleave(1 + self.sample.paired, 1)
