"""One independent estimate of every example: its units, in cohorts, and their tally."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine import budget as budgets
from captum_gefa.engine.cohort import Cohort
from captum_gefa.engine.design import BernoulliDesign, Design, PairedDesign
from captum_gefa.engine.ends import Ends
from captum_gefa.engine.estimate import Estimate
from captum_gefa.engine.estimators.controls import CHEAPEST_FIRST, choose_control
from captum_gefa.engine.ledger import Ledger
from captum_gefa.engine.options import Options
from captum_gefa.engine.pool import Tally
from captum_gefa.engine.seeds import bits, derive

#: Values of units that are worked on at once.
_BLOCK = 2**20


class Sweep:
    """While `keeps` holds, a sweep can grow. Otherwise each cohort is tallied once and dropped."""

    def __init__(self, ends: Ends, options: Options, seed: int, prior: Tensor | None) -> None:
        self.ends, self.oracle, self.options = ends, ends.oracle, options
        self.seed, self.prior = seed, prior
        #: Per example, the queries allowed so far and the background rows in use.
        self.budget = torch.zeros_like(self.oracle.spent)
        self.width = torch.zeros_like(self.oracle.spent)
        self.keeps = True
        self.cohorts: list[Cohort] = []
        self.dropped: Tally | None = None
        #: The most elaborate control that any unit has used.
        self.control = "none"
        self._designs: dict[int, Design | None] = {}

    def grow(self, budget: int, live: Tensor) -> None:
        """Bring the live examples up to `budget` queries. Calling it again finishes the work."""
        asked = "size" if self.options.sampling == "bernoulli" else self.options.control_variate
        width, depth = budgets.spread_over_pool(budget, self.oracle, asked)
        self.budget = self.budget.masked_fill(live, budget)
        self._advance(list(self.cohorts), depth, live)
        for examples, places in self._new_units(width, depth, live):
            cohorts = list(self._cohorts(examples, self._references(examples, places)))
            self.width = self.width + examples.bincount(minlength=len(live))
            self.cohorts += cohorts
            self._advance(cohorts, depth, live)

    def estimate(self, live: Tensor) -> tuple[Estimate, Tensor]:
        """(examples, outputs, players) and which examples are exact. Only live ones are valid."""
        tally = Tally.empty(self.oracle) if self.dropped is None else self.dropped.copy()
        for cohort in self.cohorts:
            self._tally(tally, cohort, live)
        literal = self.options.sampling == "bernoulli"
        total = None if literal else self.ends.full() - self.ends.base()
        estimate = tally.mean(self.oracle.n_references, total, self.oracle.relevant)
        return estimate, tally.n_exact == self.oracle.n_references

    def state(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in ("budget", "width", "keeps", "control")}
        state["cohorts"] = [cohort.state() for cohort in self.cohorts]
        return state | {"dropped": self.dropped and vars(self.dropped)}

    def restore(self, state: dict[str, Any]) -> None:
        self.budget, self.width, self.keeps = state["budget"], state["width"], state["keeps"]
        self.control = "none" if self.keeps else state["control"]
        self.dropped = state["dropped"] and Tally(**state["dropped"])
        for saved in state["cohorts"]:
            ledger = Ledger.restore(self.oracle, saved["ledger"])
            cohort = Cohort(ledger, self._design(saved["n_players"]), self.seed)
            cohort.n_folded, cohort.folded = saved["n_folded"], saved["folded"]
            self.cohorts.append(cohort)

    def _advance(self, cohorts: list[Cohort], depth: int, live: Tensor) -> None:
        while cohorts:
            cohort = cohorts.pop(0)
            width = len(cohort.columns) * self.oracle.n_outputs
            window = depth if self.keeps else 2 * max(budgets.KEPT_OUTPUTS // (8 * width), 1)
            cohort.advance(depth, live, window)
            if not self.keeps:
                tally = Tally.empty(self.oracle) if self.dropped is None else self.dropped.copy()
                self._tally(tally, cohort, torch.ones_like(live))
                self.dropped, self.cohorts = tally, [c for c in self.cohorts if c is not cohort]

    def _tally(self, tally: Tally, cohort: Cohort, live: Tensor) -> None:
        units = live[cohort.ledger.examples].nonzero()[:, 0]
        if not len(units):
            return
        examples, references = cohort.ledger.examples[units], cohort.ledger.references[units]
        empty, full = self.ends.empty()[examples, references], self.ends.full()[examples]
        prior = None if self.prior is None else self.prior[examples]
        estimate, exact = cohort.estimate(units, empty, full, self._control, prior)
        tally.add(examples, self.oracle.weights[references], estimate, exact)

    def _control(self, n_players: int, n_pairs: int) -> str:
        name, oracle = self.options.control_variate, self.oracle
        if self.options.sampling == "bernoulli":
            name = "size" if name == "auto" else name
        else:
            n_games = oracle.game.n_examples * oracle.n_references * oracle.n_outputs
            name = choose_control(name, n_players, n_pairs, n_games)
        self.control = max(self.control, name, key=CHEAPEST_FIRST.index)
        return name

    def _new_units(self, width: int, depth: int, live: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of the missing (example, place in its order of the background), place by place."""
        game, k = self.oracle.game, self.oracle.n_outputs
        examples = (live & (self.width < width)).nonzero()[:, 0]
        if not len(examples):
            return
        size = _BLOCK // max(game.n_players * k, 1)
        if not self.keeps:
            size = min(size, budgets.KEPT_OUTPUTS // (4 * max(depth, 1) * k))
        groups = [examples] if game.aligned else examples.split(max(size, 1))
        for group in groups:
            step, have = max(size // len(group), 1), self.width[group]
            for start in range(int(have.min()), width, step):
                places = torch.arange(start, min(start + step, width), device=group.device)
                place, member = (places[:, None] >= have).nonzero().unbind(1)
                yield group[member], places[place]

    def _references(self, examples: Tensor, places: Tensor) -> Tensor:
        """Each example goes round one random order of the background, from a start of its own."""
        n = self.oracle.n_references
        order = np.argsort(bits(derive(self.seed, "order"), np.arange(n)))
        keys = self.oracle.game.draw_keys(examples).cpu().numpy()
        starts = bits(derive(self.seed, "starts"), keys) % n
        return torch.from_numpy(order[(starts + places.cpu().numpy()) % n]).to(places.device)

    def _cohorts(self, examples: Tensor, references: Tensor) -> Iterator[Cohort]:
        if self.oracle.game.aligned:
            counts = torch.full_like(examples, self.oracle.n_relevant)
        else:
            counts = self.oracle.active(examples, references).sum(1)
        for n_players in counts.unique().tolist():
            own = counts == n_players
            ledger = Ledger(self.oracle, examples[own], references[own])
            yield Cohort(ledger, self._design(n_players), self.seed)

    def _design(self, n_players: int) -> Design | None:
        if n_players not in self._designs:
            seed, device = derive(self.seed, "design", n_players), self.oracle.device
            design: Design | None = None
            if self.options.sampling == "bernoulli" and n_players:
                design = BernoulliDesign(n_players, seed, device)
            elif n_players > 1:
                design = PairedDesign(
                    n_players, seed, device, repeats=bool(self.oracle.game.stochastic)
                )
            self._designs[n_players] = design
        return self._designs[n_players]
