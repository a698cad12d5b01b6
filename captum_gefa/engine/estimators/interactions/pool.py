"""From a log to interactions: each baseline game's, then each example's mean of those."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from captum_gefa.engine.designs.pairs import n_coalitions, sizes_of
from captum_gefa.engine.estimators.controls.choice import COSTLY, MANY
from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.estimators.interactions.fit import PairFitter, Pairs
from captum_gefa.engine.estimators.interactions.index import exact_pair_share
from captum_gefa.engine.estimators.interactions.screen import in_plain_pairs
from captum_gefa.engine.estimators.interactions.sums import PairSums
from captum_gefa.engine.estimators.sample import FEWEST_DRAWS, Observed, Sample
from captum_gefa.engine.estimators.shapley import Ends
from captum_gefa.engine.estimators.stages import Earlier
from captum_gefa.engine.queries.log import Block, Log, map_tensors

#: Up to so many players, all pairs are kept; above, those among the leading players.
ALL_PAIRS, LEADING = 512, 256
MAX_PLAYERS, MAX_ENTRIES = 2**15, 2**26
_AT_ONCE = 2**21


def n_paired(n_players: int) -> int:
    return n_players if n_players <= ALL_PAIRS else LEADING


def paired_players(values: Tensor, first: Tensor | bool = False) -> Tensor:
    """(examples, players), rising: those to come `first`, and those with the largest values."""
    sizes = (values / values.norm(dim=2, keepdim=True)).nan_to_num(0).abs().amax(1)
    return (sizes + first).topk(n_paired(values.shape[2])).indices.sort().values


def check(log: Log) -> None:
    """Refuse a log that cannot give interactions. Outputs count once they are known."""
    if "ranks" in log.notes:
        raise ValueError("interactions are for Shapley values, and not for ordered groups")
    if log.n_players > MAX_PLAYERS:
        raise ValueError(
            f"interactions: {log.n_players:,} players are past the limit of {MAX_PLAYERS:,}"
        )
    if (
        size := log.n_examples * math.prod(log.explained_shape or ()) * n_paired(log.n_players) ** 2
    ) > MAX_ENTRIES:
        raise ValueError(
            f"interactions would hold {size:,} numbers, past the limit of {MAX_ENTRIES:,}; explain "
            "fewer examples or outputs at a time"
        )
    if log.is_summed and not log.notes.get("pairs summed"):
        raise ValueError(
            "interactions: this run outgrew its log, and kept only sums for the values. Start "
            "again with interactions=True"
        )


class PairPool:
    """`values`, (examples, outputs, players), show who leads. They are 0 where not yet known."""

    def __init__(self, log: Log, values: Tensor) -> None:
        self.log, self.ends, self.m = log, Ends(log), n_paired(log.n_players)
        self.players = paired_players(values, self.m < log.n_players and in_plain_pairs(log))
        if "pair players" in log.by_example:
            begun = self._saved().count > 0
            begun |= (
                earlier["budget"] > 0 if (earlier := log.by_example.get("pair earlier")) else False
            )
            self.players = log.by_example["pair players"].where(begun[:, None], self.players)

    def estimate(self) -> Estimate:
        """(examples, outputs, players, players)."""
        log, whole = self.log, self._merged()
        values, variance = (
            own.unflatten(2, (self.m, self.m)) for own in (whole.values, whole.variance)
        )
        if log.stochastic:
            variance = (
                variance + self.ends.variance(0)[..., None, None] / max(log.n_relevant - 1, 1) ** 2
            )
        rounding = torch.maximum(self.ends.chain[0].abs(), self.ends.chain[1].abs()) * 2**-50
        variance = variance.maximum((rounding.square() * ~whole.exact[:, None])[..., None, None])
        relevant = log.relevant.gather(1, self.players)[:, None]
        diagonal = torch.eye(self.m, dtype=torch.bool, device=log.device)
        none = ~(relevant[..., None] & relevant[..., None, :]) | diagonal
        sizes = (rounding * 2**6).maximum(values.abs().amax((2, 3)) * 2**-44)
        values = values.masked_fill((values.abs() <= sizes[..., None, None]) & (variance == 0), 0)
        return Estimate(*(((own + own.mT) / 2).masked_fill(none, 0) for own in (values, variance)))

    def after_block(self, block: Block) -> dict[str, Any]:
        """What the log keeps for each example in place of this block."""
        return {"pair players": self.players, "pair sums": vars(self._sums([block]))}

    def after_stage(self) -> dict[str, Any]:
        """The same in place of the open stage."""
        return {
            "pair players": self.players,
            "pair sums": None,
            "pair earlier": vars(self._merged()),
        }

    def _saved(self) -> PairSums:
        saved = self.log.by_example.get("pair sums")
        return (
            PairSums(**map_tensors(torch.clone, saved))
            if saved
            else PairSums.empty(self.log, self.m)
        )

    def _merged(self) -> Earlier:
        log, sums = self.log, self._sums(self.log.blocks_of(0).values())
        own, budget = sums.mean(log.n_references), log.by_example.get("budget 0", log.spent * 0)
        exact = sums.n_exact == log.n_references
        new = Earlier(budget, own.values.flatten(2), own.variance.flatten(2), exact)
        earlier = log.by_example.get("pair earlier")
        return Earlier(**earlier).merged(new) if earlier else new

    def _sums(self, blocks: Iterable[Block]) -> PairSums:
        log, sums = self.log, self._saved()
        weights = log.zeros(1) + 1 if log.weights is None else log.weights
        for block in map(_inner, blocks):
            depths = block.depths()
            for depth in depths.unique().tolist():
                games = _Games(self, block, depth - depth % 2)
                for columns in games.chunks((depths == depth).nonzero()[:, 0]):
                    own = weights[block.references[columns]]
                    sums.add(block.examples[columns], own, games.estimate(columns), games.exact)
        return sums


class _Games:
    """A block's baseline games that are answered to one depth."""

    def __init__(self, pool: PairPool, block: Block, depth: int) -> None:
        self.pool, self.block, self.depth, log = pool, block, depth, pool.log
        finite = not (log.stochastic or block.notes["repeats"])
        self.exact = block.n_players < 2 or (
            finite and depth + block.n_summed >= n_coalitions(block.n_players)
        )
        sample = None if self.exact or block.n_summed or not depth else Sample(block, depth)
        enough = sample is not None and len(sample) >= FEWEST_DRAWS
        self.fitter = PairFitter(sample, _is_thorough(log)) if sample and enough else None

    def chunks(self, columns: Tensor) -> Iterator[Tensor]:
        """Where only the leading players are paired, each column has its own."""
        log, m = self.pool.log, self.pool.m
        size = _AT_ONCE // (log.n_outputs * max(m * m, self.depth, 1))
        yield from columns.split(max(size, 1) if m == log.n_players else 1)

    def estimate(self, columns: Tensor) -> Pairs:
        """(columns, outputs, players, players), in the order of the pool's players."""
        pool, block, p = self.pool, self.block, self.block.n_players
        assert block.labels is not None
        examples = block.examples[columns]
        labels = block.labels[columns].long().gather(1, pool.players[examples])
        if "active" in block.by_column:
            active = block.by_column["active"][columns].gather(1, pool.players[examples])
            labels = labels.masked_fill(~active, p)
        players = labels[labels < p].unique() if p > ALL_PAIRS else torch.arange(p).to(labels)
        places = torch.searchsorted(players, labels.contiguous())
        found = self._in_block(columns, players)
        return Pairs(*(self._placed(own, places) for own in vars(found).values()))

    def _in_block(self, columns: Tensor, players: Tensor) -> Pairs:
        block, ends, log = self.block, self.pool.ends, self.pool.log
        empty = ends.empty(0, block.examples[columns], block.references[columns])
        total = (ends.chain[1][block.examples[columns]] - empty).flatten()
        outputs = block.outputs[: self.depth, columns] - empty if self.depth else empty[None][:0]
        observed = Observed(outputs.flatten(1).T, total, empty.flatten())
        if self.fitter:
            with torch.autocast(log.device.type, enabled=False):
                return self.fitter.estimate(observed, players)
        nothing = log.zeros(len(total), len(players), len(players))
        if not self.exact:
            return Pairs(nothing, nothing, nothing + torch.inf, nothing + torch.inf)
        values = nothing + total[:, None, None] / max(block.n_players - 1, 1)
        if self.depth and block.n_players > 1:
            values += exact_pair_share(block, observed.outputs, players)
        if block.n_summed:  # whose outputs were summed as they are
            values += block.by_column["pair share"][columns].flatten(0, 1)[:, players][..., players]
            values += (2 * observed.empty / (block.n_players - 1))[:, None, None]
        return Pairs(values, nothing, nothing, nothing)

    def _placed(self, matrices: Tensor, places: Tensor) -> Tensor:
        """A place past the last is that of a player who cannot matter."""
        padded = pad(matrices, (0, 1, 0, 1)).unflatten(0, (len(places), -1))
        cells = (places[..., None] * padded.shape[-1] + places[:, None]).flatten(1)[:, None]
        gathered = padded.flatten(2).gather(2, cells.expand(-1, padded.shape[1], -1))
        return gathered.unflatten(2, (places.shape[1], -1))


def _is_thorough(log: Log) -> bool:
    """For a few games, or for a model beside which the fits are cheap."""
    together = MANY // 8 if log.notes.get("apart") else log.n_examples
    few = together * log.n_references * log.n_outputs <= MANY
    return few or (log.notes.get("work") or 0) >= COSTLY * log.n_outputs


def _inner(block: Block) -> Block:
    """The paper's sampling draws with replacement, and also the end points."""
    if not block.by_row:
        return block
    sizes = sizes_of(block.coalitions)
    rows = ((sizes > 0) & (sizes < block.n_players)).nonzero()[0]
    kept: Any = {name: getattr(block, name)[rows] for name in ("coalitions", "outputs", "known")}
    return replace(block, **kept, notes=block.notes | {"repeats": True})
