"""Sampling for Shapley values: spreading a budget over baseline games, within the log's size."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from captum_gefa.engine.designs.adaptive import adaptive
from captum_gefa.engine.designs.background import balanced_order, strata_shares
from captum_gefa.engine.designs.bernoulli import bernoulli
from captum_gefa.engine.designs.pairs import Design, n_coalitions
from captum_gefa.engine.estimators import unread
from captum_gefa.engine.estimators.controls import linear
from captum_gefa.engine.estimators.controls.choice import (
    COSTLY,
    can_learn,
    learned_share,
    may_shrink,
)
from captum_gefa.engine.estimators.estimate import Outcome
from captum_gefa.engine.estimators.shapley import sampled_outcome, shapley_outcome
from captum_gefa.engine.options import Options, default_budget
from captum_gefa.engine.queries import log as limits
from captum_gefa.engine.queries.asking import Plan
from captum_gefa.engine.queries.checks import end_points
from captum_gefa.engine.queries.game import Game, upload
from captum_gefa.engine.queries.log import ENDS, Log
from captum_gefa.engine.runs.enumeration import enumerate_in_windows, window_for
from captum_gefa.engine.runs.summing import close_stage, drop_block
from captum_gefa.engine.seeds import bits, derive

_FEWEST_REFERENCES, _FEWEST_STRATIFIED = 8, 100
_WORTH_A_FIT = 1 / 24
UNLIMITED = 2**61


class SamplingRun:
    """Shapley values. A subclass may set another `design`."""

    kind: ClassVar[str] = "shapley"
    distinct: ClassVar[bool] = False
    design = staticmethod(adaptive)

    def __init__(self, game: Game, log: Log, options: Options) -> None:
        self.log, self.sampler = log, Sampler(game, log, design=self.design)
        self.default_budget = default_budget(log.n_players, log.n_references)
        self._budgeted = options.n_samples is not None
        #: An estimate that only probes have followed, and its live examples.
        self._latest: tuple[Outcome, Tensor] | None = None

    def least(self) -> int:
        used = self.sampler.used() + unread.n_probed(self.log)
        return len(self.log.blocks.get(ENDS, ())) + int(used.max())

    def ceiling(self) -> int:
        return self.log.n_ends + self.sampler.ceiling() + int(unread.n_probed(self.log).max())

    def plans(self, budget: int, live: Tensor) -> Iterator[Plan]:
        log, sampler, self._latest = self.log, self.sampler, None
        probed = int(unread.n_probed(log)[live].max())
        granted = sampler.granted() + probed
        yield from repeat_end_points(log, budget, granted, live, sampler.n_players)
        yield from unread.begun_probes(log)
        budget, room = budget - len(log.blocks[ENDS]), 0
        if may_shrink(log) and not log.stochastic and budget - probed < sampler.ceiling():
            spare = budget - log.n_references * _enough(log, sampler.n_players)
            room = unread.probing_room(log, budget)
            room = min(room, spare) if spare >= 0 else room  # a whole background comes first
        used = sampler.used()  # an earlier call may have left less room
        yield from sampler.plans(budget - max(room, probed), live)
        if room:
            left = budget - int(used.maximum(sampler.used())[live].max())
            yield from self._probe(budget, min(room, left), live)

    def estimate(self, log: Log, live: Tensor) -> Outcome:
        if self._latest and self._latest[1].equal(live):
            return unread.with_zeros(log, self._latest[0], exact_only=False)
        return shapley_outcome(log, live)

    def _probe(self, budget: int, room: int, live: Tensor) -> Iterator[Plan]:
        """What probes leave of their room is spent on draws, if that is worth learning again."""
        log, outcome = self.log, sampled_outcome(self.log, live)
        self._latest = outcome, live
        yield from unread.probes(self.sampler.game, log, outcome, budget, room, live)
        left = room - int(unread.n_probed(log)[live].max())
        dear = self._budgeted or (log.notes.get("work") or COSTLY) >= COSTLY
        refits = dear and learned_share(log) == 1 and "apart" not in log.notes
        if refits and left > _WORTH_A_FIT * budget:
            self._latest = None
            yield from self.sampler.plans(budget - room + left, live)


def repeat_end_points(log: Log, budget: int, granted: int, live: Tensor, p: int) -> Iterator[Plan]:
    """For a random model, unless that would take queries that were `granted` to coalitions.

    Their noise reaches each player divided by p, so they need about 1/p of the budget.
    """
    if log.stochastic:
        repeats = budget // (log.n_ends * max(p, 1))
        depth = log.n_ends * max(repeats, 4 if budget >= max(32, 8 * log.n_ends) else 1)
        begun = len(log.blocks[ENDS])
        yield from end_points(log, max(depth * (depth + granted <= budget), begun), live)


class Sampler:
    """Samples one group of players, in blocks of baseline games that have equally many of them.

    While the log `keeps` its answers, the blocks can grow. Past its size, each is summed and
    dropped, and more queries then go to a new, independent *stage*. Budgets leave out end points.
    """

    def __init__(self, game: Game, log: Log, group: int = 0, design: Design = adaptive) -> None:
        self.game, self.log, self.group, self.design = game, log, group, design
        self.literal = log.notes["sampling"] == "bernoulli"
        self._drawn: dict[Any, Any] = {}
        if f"stage {group}" not in log.notes:
            log.note(*self._new_stage(derive(log.seed, group)))
        #: Examples whose earlier budget may have been interrupted.
        self._behind = self._budgets > 0

    @property
    def n_players(self) -> int:
        log = self.log
        return int(log.members(self.group).sum()) if "ranks" in log.notes else log.n_relevant

    def least(self) -> int:
        return int(self.used().max())

    def used(self) -> Tensor:
        """Per example. Answers may have come in any order, and their gaps must be filled."""
        used = self._budgets
        if self.log.weights is None and self._stage["keeps"]:
            used = used * 0
            for block in self.log.blocks_of(self.group).values():
                used[block.examples] = (block.known.flip(0).cumsum(0) > 0).sum(0)
        return used + self._closed()

    def granted(self) -> int:
        return int((self._budgets + self._closed()).max())

    def ceiling(self) -> int:
        if self.log.stochastic or self.literal:
            return UNLIMITED
        return min(self.log.n_references * n_coalitions(self.n_players), UNLIMITED)

    def plans(self, budget: int, live: Tensor) -> Iterator[Plan]:
        yield from self._catch_up(budget, live)
        first = self._own("earlier") is None and not self._widths()[live].any()
        while True:
            room, earlier = budget - self._closed(), self._own("earlier")
            wanted = live & ((room > self._budgets) | first)
            if not (wanted := wanted & ~earlier["exact"] if earlier else wanted).any():
                return
            most, first = int(room[wanted].max()), False
            yield from self._spend(max(most, 0), wanted & (room == most))

    @property
    def _stage(self) -> dict[str, Any]:
        return self.log.notes[f"stage {self.group}"]

    @property
    def _budgets(self) -> Tensor:
        """Per example, the queries that the open stage may take."""
        return self._own("budget")

    @cached_property
    def _strata(self) -> NDArray[np.uint8] | None:
        return self.game.strata() if self.log.n_references > _FEWEST_STRATIFIED else None

    def _own(self, name: str) -> Any:
        return self.log.by_example.get(f"{name} {self.group}")

    def _closed(self) -> Tensor:
        """The same for all earlier stages."""
        return earlier["budget"] if (earlier := self._own("earlier")) else self.log.spent * 0

    def _widths(self) -> Tensor:
        """Per example, the references in use."""
        widths = sums["count"].long() if (sums := self._own("sums")) else self.log.spent * 0
        for block in self.log.blocks_of(self.group).values():
            widths = widths + block.examples.bincount(minlength=len(widths))
        return widths

    def _new_stage(self, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """Each example goes round one order of the background, from a start of its own.

        A balanced order is balanced from its first row, where all then start.
        """
        log, n, stage = self.log, self.log.n_references, dict[str, Any]()
        order = np.argsort(bits(derive(seed, "order"), np.arange(n)))
        starts = upload(bits(derive(seed, "starts"), log.keys.cpu().numpy()) % n, log.device)
        if self._strata is not None:
            order, starts = balanced_order(order, self._strata, seed), starts * 0
            stage["strata"] = upload(strata_shares(self._strata), log.device)
        own = {"budget": log.spent * 0, "starts": starts, "sums": None}
        stage[f"stage {self.group}"] = {
            "seed": seed,
            "order": upload(order, log.device),
            "keeps": True,
        }
        return stage, {f"{name} {self.group}": value for name, value in own.items()}

    def _catch_up(self, budget: int, live: Tensor) -> Iterator[Plan]:
        """A stage that has dropped blocks must be finished as it was begun."""
        budgets, behind = self._budgets, self._behind
        if self._stage["keeps"]:
            budgets, behind = budgets.minimum(budget - self._closed()).clamp_min(0), behind & live
        self._behind = self._behind & ~behind
        for own in budgets[behind].unique().tolist():
            yield from self._grow(own, behind & (budgets == own))

    def _spend(self, budget: int, live: Tensor) -> Iterator[Plan]:
        log, keeps, exact = self.log, self._stage["keeps"], budget >= self.ceiling()
        if keeps and self.n_fitting(budget) >= log.n_examples:
            yield from self._grow(budget, live)
        elif not self._widths()[live].any() or (keeps and exact and live.all()):
            log.note({f"stage {self.group}": self._stage | {"keeps": False}})
            yield from self._grow(budget if exact else self._part_of(budget), live)
        else:
            close_stage(log, self.group, *self._new_stage(derive(self._stage["seed"])))

    def n_fitting(self, budget: int) -> int:
        """The examples whose queries the log could keep."""
        width, depth = self._spread(budget := min(budget, self.ceiling()))
        numbers = budget * self.log.n_outputs + width * self.log.n_players // 4
        return limits.MAX_NUMBERS // max(numbers, 1) * (depth * self.n_players <= limits.MAX_BITS)

    def _part_of(self, budget: int) -> int:
        """Equal parts of the budget, each small enough to hold while it is being fitted."""
        log, p = self.log, max(self.n_players, 1)
        together = log.n_outputs * (log.n_examples if self.game.aligned else 1)
        depth = min(
            max(limits.MAX_NUMBERS // (2 * together), 16 * p), max(limits.MAX_BITS // p, 64)
        )
        return math.ceil(budget / max(math.ceil(budget / (depth * log.n_references)), 1))

    def _spread(self, budget: int) -> tuple[int, int]:
        """(references to use, queries for each). Both grow with the budget.

        References join only as the budget can give them enough; a few come first, to show the
        spread between them.
        """
        p, n = self.n_players, self.log.n_references
        enough = _enough(self.log, p)
        if budget >= n * enough or p < 2:
            return n, budget // n
        width = max(budget // enough, min(n, _FEWEST_REFERENCES, max(budget // 2, 1)))
        # Depth must not shrink as the budget grows, or a resumed run could pass its cap.
        shallow = 2 if budget < 2 * _FEWEST_REFERENCES and width < n else enough
        return width, min(budget // width, shallow)

    def _grow(self, budget: int, live: Tensor) -> Iterator[Plan]:
        """Bring the live examples up to `budget` queries. Doing it again finishes the work."""
        (width, depth), self._drawn = self._spread(budget), {}
        aimed = (self.log.notes.get("aim") or UNLIMITED) // width
        self.log.note({}, {f"budget {self.group}": self._budgets.masked_fill(live, budget)})
        for name, block in self.log.blocks_of(self.group).items():
            if live[block.examples].any():
                yield from self._play(name, depth, aimed, live)
        for examples, places in self._missing(width, depth, live):
            for name in self._open(examples, places):
                yield from self._play(name, depth, aimed, live)

    def _play(self, name: str, depth: int, aimed: int, live: Tensor) -> Iterator[Plan]:
        log, keeps, block = self.log, self._stage["keeps"], self.log.blocks[name]
        p, finite = block.n_players, not (self.literal or log.stochastic)
        depth = depth * (p > 0) if self.literal else depth // 2 * 2 * (p > 1)
        depth = min(depth, n_coalitions(p)) if finite else depth
        depth = min(depth, max(aimed // 2 * 2, _enough(log, p)))
        too_long = not keeps and finite and depth == n_coalitions(p) > window_for(log, block)
        if too_long or block.n_summed:
            yield from enumerate_in_windows(log, name)
        else:
            while (n_planned := len(log.blocks[name])) < depth:
                yield from [Plan(name, n_planned, live)] if n_planned else []
                log.plan(name, *self._draw(log.blocks[name], depth - n_planned))
            yield Plan(name, depth, live)
        if not keeps:
            drop_block(log, self.group, name)

    def _draw(self, block: limits.Block, n: int) -> tuple[Any, ...]:
        """Blocks that have had the same coalitions, and do not adapt, get the same next ones."""
        key = (block.n_players, n, block.coalitions.tobytes())
        if key not in self._drawn or "adapts" in block.notes:
            self._drawn[key] = (
                bernoulli(block, n) if self.literal else (self.design(block, n // 2),)
            )
            if not 0 < len(self._drawn[key][0]) <= n:
                raise ValueError(f"the design must give from 1 to {n // 2} pairs")
        return self._drawn[key]

    def _missing(self, width: int, depth: int, live: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Sets of new baseline games: (example, place in its order of the background)."""
        log, widths = self.log, self._widths()
        if not len(examples := (live & (widths < width)).nonzero()[:, 0]):
            return
        size = limits.CHUNK // max(log.n_players * log.n_outputs, 1)
        size = 1 if _adapts_alone(log) else size
        if not self._stage["keeps"]:
            size = min(size, limits.MAX_NUMBERS // (4 * max(depth, 1) * log.n_outputs))
        for some in [examples] if self.game.aligned else examples.split(max(size, 1)):
            step, have = max(size // len(some), 1), widths[some]
            for start in range(int(have.min()), width, step):
                places = torch.arange(start, min(start + step, width), device=some.device)
                place, member = (places[:, None] >= have).nonzero().unbind(1)
                yield some[member], places[place]

    def _open(self, examples: Tensor, places: Tensor) -> list[str]:
        """A block for each number of players. An aligned game's examples must share one."""
        log, game, seed = self.log, self.game, self._stage["seed"]
        references = self._stage["order"][
            (self._own("starts")[examples] + places) % log.n_references
        ]
        active = game.active(examples.to(game.device), references.to(game.device)).to(log.device)
        played = active
        if game.aligned:  # games with fewer players take in some that cannot matter
            played = active | ((~active).cumsum(1) <= (n := active.sum(1, keepdim=True)).max() - n)
        if "ranks" in log.notes:
            played = played & log.members(self.group)
        counts = played.sum(1)
        labels = _relabelling(seed, log.keys[examples], references, played).minimum(counts[:, None])
        if "ranks" in log.notes:
            labels += log.notes["ranks"] > self.group
        labels = labels.to(torch.int16 if log.n_players < 2**14 else torch.int32)
        names, free = (
            [],
            (name for name in map(str, count(len(log.blocks))) if name not in log.blocks),
        )
        for p in (different := counts.unique().tolist()):
            own = counts == p if len(different) > 1 else slice(None)
            notes: dict[str, Any] = {
                "group": self.group,
                "seed": derive(seed, "design", p),
                "repeats": log.stochastic,
            }
            if _adapts(log) and can_learn(p):
                blind = "apart" in log.notes and not _adapts_alone(log)
                notes |= {"adapts": game.removable_cost, "blind": blind}
                notes["central"] = log.notes.get("sparse", False)
            columns = {
                "examples": examples[own],
                "references": references[own],
                "labels": labels[own],
            }
            by_column = {"active": active} if game.aligned and not active.equal(played) else {}
            if "strata" in log.notes and self._strata is not None:
                by_column["strata"] = upload(
                    self._strata[references[own].cpu().numpy()], log.device
                )
            names.append(next(free))
            log.open(names[-1], p, columns | {"notes": notes, "by_column": by_column})
        return names


def _adapts(log: Log) -> bool:
    return learned_share(log) == 1 and log.n_references == 1


def _adapts_alone(log: Log) -> bool:
    """Examples that are apart share no rounds, and rounds for each take time."""
    worth_it = log.notes["control_variate"] == "learned" or (log.notes.get("work") or 0) >= COSTLY
    return "apart" in log.notes and worth_it and _adapts(log)


def covering_budget(log: Log) -> int:
    """About the least that uses every row of a background; 0 without one."""
    needed = log.n_references * _enough(log, log.n_relevant) * (log.n_references > 1)
    return needed and needed + log.n_ends + unread.probing_room(log, 2 * needed)


def _enough(log: Log, p: int) -> int:
    """Queries for one baseline game."""
    plain = log.notes["sampling"] == "bernoulli" or log.notes["control_variate"] in ("none", "size")
    enough = 32 if plain or p > linear.MAX_PLAYERS else enough_for_a_fit(p)
    return enough if log.stochastic else min(enough, max(n_coalitions(p), 2))


def enough_for_a_fit(n_players: int) -> int:
    """A linear control needs a little more than a pair per player."""
    return 2 * (math.ceil(1.25 * n_players) + 2)


def _relabelling(seed: int, keys: Tensor, references: Tensor, played: Tensor) -> Tensor:
    """Number each game's played players in a random order of its own, and the others after them."""
    games = (own.cpu().numpy()[:, None] for own in (keys, references))
    draws = bits(seed, *games, np.arange(played.shape[1])) >> 1
    draws[~played.cpu().numpy()] = 2**62
    order = upload(draws.argsort(1), played.device)  # several times faster than torch's
    places = torch.arange(played.shape[1], device=played.device).expand_as(order)
    return torch.empty_like(order).scatter_(1, order, places)
