"""From a log to Shapley values: each baseline game's, then each example's mean of those."""

import math

import torch
from torch import Tensor

from captum_gefa.engine.designs.pairs import n_coalitions
from captum_gefa.engine.estimators import stages
from captum_gefa.engine.estimators.controls.choice import controlled, may_shrink
from captum_gefa.engine.estimators.estimate import CHEAPEST_FIRST, Estimate, Outcome
from captum_gefa.engine.estimators.literal import literal_estimate
from captum_gefa.engine.estimators.pool import PoolSums
from captum_gefa.engine.estimators.prior import posterior
from captum_gefa.engine.estimators.sample import (
    Observed,
    Sample,
    exact_share,
)
from captum_gefa.engine.estimators.shrinkage import towards_even
from captum_gefa.engine.estimators.unread import with_zeros
from captum_gefa.engine.queries.log import ENDS, Block, Log, map_tensors


class Ends:
    """The end points' outputs, each (examples, outputs). A random model's are means of repeats."""

    def __init__(self, log: Log) -> None:
        self.log, self.block, n = log, log.blocks[ENDS], log.n_ends
        #: From nobody, through the borders between ordered groups, to everyone.
        self.chain = [self._mean(end % n) for end in range(1, n + 1)]
        if log.weights is not None:
            rounds = torch.cat(log.background, 1)
            rounds = rounds[:, : rounds.shape[1] // log.n_references * log.n_references]
            self._rounds = rounds.unflatten(1, (-1, log.n_references))
            self._background = self._rounds.mean(1)
            self.chain.insert(0, (log.weights @ self._background).expand_as(self.chain[0]).clone())

    @staticmethod
    def are_in(log: Log) -> bool:
        if ENDS not in log.blocks or int(log.blocks[ENDS].depths().min()) < log.n_ends:
            return False
        return log.weights is None or sum(own.shape[1] for own in log.background) >= len(
            log.weights
        )

    def empty(self, group: int, examples: Tensor, references: Tensor) -> Tensor:
        """(columns, outputs): where these baseline games start."""
        if self.log.weights is None:
            return self.chain[group].index_select(0, examples)
        return self._background.expand(self.log.n_examples, -1, -1)[examples, references]

    def variance(self, group: int) -> Tensor:
        """Of the difference between a group's two ends, for a random model."""
        log, n = self.log, self.log.n_ends
        if log.weights is None:
            return self._variance(group + 1) + self._variance((group + 2) % n)
        if (n_rounds := self._rounds.shape[1]) < 2:
            return torch.full_like(self.chain[0], torch.inf)
        return self._variance(0) + log.weights.square() @ self._rounds.var(1) / n_rounds

    def _mean(self, end: int) -> Tensor:
        if not self.log.stochastic:
            return self.block.outputs[end].clone()
        outputs, known = self._repeats(end)
        return (outputs * known).sum(0) / known.sum(0)

    def _variance(self, end: int) -> Tensor:
        """That mean's variance, widened as Student's t is."""
        outputs, known = self._repeats(end)
        n = known.sum(0)
        squares = ((outputs - self._mean(end)).square() * known).sum(0)
        return torch.where(n > 3, squares / (n * (n - 3)), torch.inf)

    def _repeats(self, end: int) -> tuple[Tensor, Tensor]:
        rows = slice(end, None, self.log.n_ends)
        return self.block.outputs[rows], self.block.known[rows, :, None]


def shapley_outcome(log: Log, live: Tensor) -> Outcome:
    """The estimate so far. Only the live examples' entries are valid."""
    if not Ends.are_in(log):
        return unknown_outcome(log)
    return with_zeros(log, sampled_outcome(log, live), exact_only=not may_shrink(log))


def sampled_outcome(log: Log, live: Tensor) -> Outcome:
    """The same from the sampled blocks alone."""
    ends, relevant = Ends(log), log.relevant[:, None]
    groups = [Group(log, ends, number) for number in range(len(ends.chain) - 1)]
    parts, exacts = zip(*(group.estimate(live) for group in groups), strict=True)
    values, variance = parts[0].values, parts[0].variance
    for part in parts[1:]:
        values, variance = values + part.values, variance + part.variance
    if "prior" in log.by_example:
        combined = posterior(
            Estimate(*log.by_example["prior"]), Estimate(values, variance), relevant
        )
        values, variance = combined.values, combined.variance
    base, full, exact = ends.chain[0], ends.chain[-1], torch.stack(exacts).all(0)
    # Sampling never proves an error to be zero: report at least the rounding of the sums.
    scale = torch.maximum(base.abs(), full.abs())[..., None] + values.abs()
    floor = (scale * torch.finfo(scale.dtype).eps).clamp_min(torch.finfo(torch.float32).tiny)
    std_error = variance.sqrt().maximum(floor)
    # An output that never changed shows nothing of its errors, so it takes the others' largest.
    if log.n_players and (blank := ~(variance + values.abs()).any(2, keepdim=True)).any():
        others = std_error.masked_fill(blank, 0).amax((1, 2), keepdim=True)
        std_error = std_error.where(~blank, others.masked_fill(others == 0, torch.inf))
    for group, own in zip(groups, exacts, strict=True):
        std_error = std_error.masked_fill(own[:, None, None] & group.members[:, None], 0)
    control = max((group.control for group in groups), key=CHEAPEST_FIRST.index)
    return Outcome(values, std_error.masked_fill(~relevant, 0), base, full, exact, control)


def unknown_outcome(log: Log) -> Outcome:
    """Stopped before the end points were in."""
    ends = log.zeros(log.n_examples, math.prod(log.explained_shape or ())) + torch.nan
    values = log.zeros(*ends.shape, log.n_players)
    return Outcome(values, values + torch.inf, ends, ends, ~log.everyone())


def shrinks_last(log: Log, control: str) -> bool:
    """Shrinkage does not average out, so it comes last, unless a single fit has done it."""
    fitted = control == "learned" and log.n_references == 1
    return may_shrink(log) and not fitted and "prior" not in log.by_example


class Group:
    """Estimates the players of one group: all of them, unless they are ordered."""

    def __init__(self, log: Log, ends: Ends, number: int) -> None:
        self.log, self.ends, self.number = log, ends, number
        self.members = log.members(number)
        #: The most elaborate control so far.
        self.control = log.notes.get(f"control {number}", "none")
        earlier = log.by_example.get(f"earlier {number}")
        self._earlier = earlier and stages.Earlier(**earlier)
        #: What the controls shrink towards.
        self._guess = earlier["values"] if earlier else log.by_example.get("prior", [None])[0]

    def estimate(self, live: Tensor) -> tuple[Estimate, Tensor]:
        """(examples, outputs, players), 0 for the others, and which examples are exact."""
        estimate, exact = self.stage(live)
        if self._earlier:
            merged = self.merged(estimate, exact)
            estimate, exact = Estimate(merged.values, merged.variance), merged.exact
        if shrinks_last(self.log, self.control):
            estimate = towards_even(estimate, self.members[:, None])
        if self.log.stochastic:
            members = self.members[:, None]
            shared = self.ends.variance(self.number)[..., None] / members.sum(2, keepdim=True) ** 2
            estimate = Estimate(estimate.values, estimate.variance + shared.where(members, 0))
        return estimate, exact

    def stage(self, live: Tensor) -> tuple[Estimate, Tensor]:
        """The same from the open stage alone."""
        log, blocks = self.log, self.log.blocks_of(self.number).values()
        if log.weights is None and not log.by_example.get(f"sums {self.number}"):
            whole = [own for own in blocks if len(own.examples) == log.n_examples]
            if whole and live.all():  # each example is one baseline game, and all are in order
                return self._block(whole[0], whole[0].examples)
        sums, chain = self.sums(list(blocks), live), self.ends.chain
        literal = log.notes["sampling"] == "bernoulli"
        total = None if literal else chain[self.number + 1] - chain[self.number]
        estimate = sums.mean(log.n_references, total, self.members, log.notes.get("strata"))
        return estimate, sums.n_exact == log.n_references

    def merged(self, estimate: Estimate, exact: Tensor) -> stages.Earlier:
        """All stages so far, given the open one's estimate."""
        budget = self.log.by_example.get(f"budget {self.number}", self.log.spent * 0)
        new = stages.Earlier(budget, estimate.values, estimate.variance, exact)
        return self._earlier.merged(new) if self._earlier else new

    def sums(self, blocks: list[Block], live: Tensor) -> PoolSums:
        """Over the baseline games of these blocks, and of those that the log has dropped."""
        log, saved = self.log, self.log.by_example.get(f"sums {self.number}")
        sums = PoolSums(**map_tensors(torch.clone, saved)) if saved else PoolSums.empty(log)
        weights = log.zeros(1) + 1 if log.weights is None else log.weights
        for block in blocks:
            if len(columns := live[block.examples].nonzero()[:, 0]):
                own = weights[block.references[columns]]
                strata = block.by_column.get("strata")
                strata = None if strata is None else strata[columns]
                sums.add(block.examples[columns], own, *self._block(block, columns), strata)
        return sums

    def _block(self, block: Block, columns: Tensor) -> tuple[Estimate, Tensor]:
        """(columns, outputs, players) for these baseline games, and whether each is exact."""
        depths, log = block.depths()[columns], self.log
        if (depths == depths[0]).all():
            return self._at_depth(block, columns, int(depths[0]))
        values, variance = log.zeros(2, len(columns), log.n_outputs, log.n_players)
        exact = torch.zeros_like(columns, dtype=torch.bool)
        for depth in depths.unique().tolist():
            own = depths == depth
            part, exact[own] = self._at_depth(block, columns[own], depth)
            values[own], variance[own] = part.values, part.variance
        return Estimate(values, variance), exact

    def _at_depth(self, block: Block, columns: Tensor, depth: int) -> tuple[Estimate, Tensor]:
        assert block.labels is not None
        log, p, whole = self.log, block.n_players, len(columns) == len(block.examples)
        chosen = slice(None) if whole else columns
        examples, literal = block.examples[chosen], log.notes["sampling"] == "bernoulli"
        empty = self.ends.empty(self.number, examples, block.references[chosen])
        total = self.ends.chain[self.number + 1].index_select(0, examples) - empty
        depth -= 0 if literal else depth % 2
        outputs = block.outputs[:depth, chosen] - empty if depth else log.zeros(0, *empty.shape)
        observed = Observed(outputs.flatten(1).T, total.flatten(), empty.flatten())
        labels = block.labels[chosen].long()[:, None].expand(-1, log.n_outputs, -1)
        exact = depth + block.n_summed >= n_coalitions(p) and not (
            log.stochastic or (literal and p)
        )
        guess = None
        if self._guess is not None:
            guess = log.zeros(*empty.shape, p + 2).scatter_(2, labels, self._guess[examples])
            guess = guess[..., :p].flatten(0, 1)
        part = self._games(block, observed, exact, guess)
        values = part.values
        if exact and block.n_summed:
            values = values + block.by_column["share"][chosen].flatten(0, 1)
        values, variance = (
            torch.nn.functional.pad(own, (0, 2)).unflatten(0, empty.shape).gather(2, labels)
            for own in (values, part.variance)
        )
        estimate = Estimate(values, variance)
        if "active" in block.by_column:
            estimate = _zero_inactive(estimate, block.by_column["active"][chosen, None], literal)
        return estimate, torch.full_like(examples, exact, dtype=torch.bool)

    def _games(
        self, block: Block, observed: Observed, exact: bool, guess: Tensor | None
    ) -> Estimate:
        """(columns * outputs, the block's players)."""
        log, p, depth = self.log, block.n_players, observed.outputs.shape[1]
        literal, control = log.notes["sampling"] == "bernoulli", log.notes["control_variate"]
        even = (observed.total[:, None] / max(p, 1)).expand(-1, p)
        if p < 2 - literal or (exact and not depth):
            return Estimate(even, torch.zeros_like(even))
        if depth == 0 or (block.n_summed and not exact):
            return Estimate(even, torch.full_like(even, torch.inf))
        if exact:
            return Estimate(even + exact_share(block, observed.outputs), torch.zeros_like(even))
        if literal:
            control = "size" if control == "auto" else control
            self.control = max(self.control, control, key=CHEAPEST_FIRST.index)
            return literal_estimate(block, observed, control)
        # The user's autocast is meant for the model, not for these fits.
        with torch.autocast(log.device.type, enabled=False):
            estimate, control = controlled(log, Sample(block, depth), observed, guess)
        self.control = max(self.control, control, key=CHEAPEST_FIRST.index)
        return estimate


def _zero_inactive(estimate: Estimate, active: Tensor, literal: bool) -> Estimate:
    """Give inactive players their true 0. Their noise has mean 0, so sharing it adds no bias."""
    values, variance = estimate.values, estimate.variance
    if not literal:
        n_active = active.sum(2, keepdim=True).clamp_min(1)
        values = values + values.masked_fill(active, 0).sum(2, keepdim=True) / n_active
        variance = variance.masked_fill(n_active == 1, 0)
    return Estimate(values.masked_fill(~active, 0), variance.masked_fill(~active, 0))
