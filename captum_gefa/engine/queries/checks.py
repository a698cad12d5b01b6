"""The queries that settle a game's assumptions: a few questions, asked again."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa._warn import warn
from captum_gefa.engine.ends import Ends
from captum_gefa.engine.ledger import Ledger
from captum_gefa.engine.oracle import Oracle
from captum_gefa.engine.queries.asking import Refused
from captum_gefa.engine.queries.game import Game
from captum_gefa.engine.seeds import bits
from captum_gefa.models.assumptions import BATCHES, PADDING, REGROUPING, SKIPPING

#: The end points alone would hardly put these to the test.
_NEED_A_COALITION = {PADDING, REGROUPING, SKIPPING}
#: The most coalitions that are repeated besides the end points.
_MOST_INNER = 8
#: A check takes at most one query in this many; more often if it spares a background's rows.
_SHARE, _REGROUPING_SHARE = 16, 4
#: Queries that are enough for any check of noise and batches.
CHECK_ROOM = 32


class Checks:
    """One run's repeated questions, which stay out of its estimate."""

    def __init__(self, oracle: Oracle, seed: int) -> None:
        self.game, self.assumptions, self.seed = oracle.game, oracle.game.assumptions, seed
        self._run_oracle, self.oracle = oracle, copy.copy(oracle)
        self.oracle.spent = torch.zeros_like(oracle.spent)
        examples = torch.arange(self.game.n_examples, device=oracle.device)
        self.ledger = Ledger(self.oracle, examples, torch.zeros_like(examples))
        #: A check that has not finished. When resumed, it finds its answers in the ledger.
        self.plan: dict[str, Any] | None = None
        self._n_asked = 0

    @property
    def cost(self) -> int:
        """Queries per example."""
        return len(self.ledger.known)

    @property
    def due(self) -> bool:
        """A model that is known to be random has nothing to compare."""
        if self.game.stochastic or self.assumptions.noisy:
            return False
        return self._seeks_noise or bool(self.assumptions.untried)

    def share_of(self, budget: int) -> int:
        return budget // (_REGROUPING_SHARE if REGROUPING in self.assumptions.untried else _SHARE)

    def costs(self) -> list[int]:
        """Of the checks that would do, the better one first."""
        ends = self._n_ends
        if self._run_oracle.n_relevant < 2:
            return [ends]
        if ends == 1:  # the input alone shows nothing of how absent players are filled in
            return [ends + 2]
        return [ends + 2, ends] if _NEED_A_COALITION & {*self.assumptions.untried} else [ends]

    def begin(self, ends: Tensor, cost: int, unneeded: int) -> None:
        """Plan a check of `cost` queries, or of up to `unneeded` where values would be exact."""
        n_inner = max((cost - len(ends)) // 2, min(self._wanted(ends), (unneeded - len(ends)) // 2))
        self.plan = {"masks": self._coalitions(n_inner), "start": self.cost}
        self.plan |= {"names": self.assumptions.untried, "noise": self._seeks_noise}

    def finish(self, ends: Tensor, spare: int, most: int) -> Tensor:
        """Repeat the end points, (ends, examples, outputs), and return those to go on with.

        All checks together may take `spare` queries to save time, and `most` to get values right.
        """
        assert self.plan is not None
        masks, self._n_asked = self.plan["masks"], self.plan["start"]
        self.oracle.output_shape = self._run_oracle.output_shape
        self.ledger.outputs = self.ledger.outputs if self.cost else ends[:0]
        expected = torch.cat([ends, *map(self._ask, masks[len(ends) :, None])])
        spare = max(spare, self._n_asked + len(masks))
        repeat = partial(self._repeat, masks, spare, most)
        self.assumptions.settle(expected, repeat, self.plan["names"], self.plan["noise"])
        if not (self.game.aligned or self.assumptions.noisy or self.assumptions.holds(BATCHES)):
            ends = self._alone(ends, masks, most)
        self.plan = None
        return ends

    def state(self) -> dict[str, Any]:
        state = {"ledger": self.ledger.state(), "spent": self.oracle.spent, "plan": self.plan}
        return state | {"verdict": self.assumptions.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.ledger = Ledger.restore(self.oracle, state["ledger"])
        self.oracle.spent, self.plan = state["spent"], state["plan"]
        self.assumptions.restore(state["verdict"])

    @property
    def _seeks_noise(self) -> bool:
        return self.game.stochastic is None and self.assumptions.noisy is None

    @property
    def _n_ends(self) -> int:
        return 2 if self.game.background_weights is None else 1

    def _wanted(self, ends: Tensor) -> int:
        """Coalitions to repeat: a model that is sure at both ends may be random between them."""
        n_players = self._run_oracle.n_relevant
        if not (self._seeks_noise and n_players):
            return 0
        if ((ends == 0) | (ends.abs() == 1)).all():  # a yes or no often repeats by chance
            return _MOST_INNER
        return 0 if n_players < 2 else max(2 ** min(n_players, 6) // _MOST_INNER, 2)

    def _coalitions(self, n_inner: int) -> Tensor:
        """The end points, then random halves of the players that can matter, in opposite pairs."""
        relevant, n_ends = self._run_oracle.relevant, self._n_ends
        masks = relevant.new_ones(n_ends + n_inner, self.game.n_players)
        masks[1:n_ends] = False
        if n_inner:
            players = relevant.any(0).nonzero()[:, 0]
            draws = bits(self.seed, np.arange(n_inner * len(players))).reshape(n_inner, -1)
            draws[1::2] = ~draws[: n_inner - 1 : 2]
            absent = torch.from_numpy(draws.argsort(1)[:, : len(players) // 2])
            masks[n_ends:].scatter_(1, players[absent.to(players.device)], False)
        return masks

    def _repeat(self, masks: Tensor, spare: int, most: int, together: bool) -> Tensor | None:
        if self._n_asked + len(masks) > max(spare if together else most, self.cost):
            return None
        self.assumptions.repeating = True
        try:
            return self._ask(masks) if together else torch.cat([*map(self._ask, masks[:, None])])
        finally:
            self.assumptions.repeating = False

    def _alone(self, ends: Tensor, masks: Tensor, most: int) -> Tensor:
        """The end points of a model that mixes its rows: several examples shared a batch."""
        if not self.assumptions.offered:
            warn(
                "the model's answer for a row depends on the other rows of its batch, so it is "
                "given one row at a time, which is slow"
            )
        if self.game.n_examples == 1:
            return ends
        again = self._repeat(masks[: len(ends)], most, most, together=False)
        self.assumptions.noisy = True if again is None else self.assumptions.noisy
        return ends if again is None else again

    def _ask(self, masks: Tensor) -> Tensor:
        """(coalitions, examples, outputs); NaN if a shortcut on trial made the model raise."""
        first, n = self._n_asked, self.game.n_examples
        last = self._n_asked = first + len(masks)
        rows = torch.cat([masks.new_zeros(first, masks.shape[1]), masks])[:, None]
        groups = [self.ledger.examples >= 0]
        if self.assumptions.trying and self.assumptions.holds(REGROUPING):
            groups.insert(0, self.ledger.examples > 0)  # so that each example changes its place
        try:
            for live in groups:
                self.ledger.fill(last, live, lambda start, stop: rows[start:stop].repeat(1, n, 1))
        except Refused as refused:
            self.oracle.spent += refused.examples.to(self.oracle.device).bincount(minlength=n)
            self.ledger.outputs[first:last], self.ledger.known[first:last] = torch.nan, True
        return self.ledger.outputs[first:last]


def settle(game: Game, room: int = CHECK_ROOM) -> Tensor:
    """Check a game that no run plays, if `room` queries suffice. Returns each example's cost."""
    oracle = Oracle(game)
    checks, room = Checks(oracle, seed=0), room - 2
    if checks.due and (costs := [cost for cost in checks.costs() if cost <= room]):
        ends = Ends(oracle).plain(oracle.spent == 0)
        checks.begin(ends, costs[0], room // 2)
        checks.finish(ends, room, room)
    return oracle.spent + checks.oracle.spent
