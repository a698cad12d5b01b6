"""Baseline games that have equally many players, and so share a design.

Each (example, reference) is one such game, a *unit*. It sees the design through its own random
relabelling of the players, so the units' errors are independent and average out.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.design import BernoulliDesign, Design, PairedDesign, n_coalitions
from captum_gefa.engine.estimate import Estimate, Observed
from captum_gefa.engine.ledger import Ledger
from captum_gefa.engine.literal import literal_estimate
from captum_gefa.engine.paired import exact_share, paired_estimate
from captum_gefa.engine.relabelling import columns_of, relabel


class Cohort:
    """Units, their design and their outputs so far. Without a design, there is nothing to ask."""

    def __init__(self, ledger: Ledger, design: Design | None, seed: int) -> None:
        self.ledger, self.design, self.oracle = ledger, design, ledger.oracle
        self.active = self.oracle.active(ledger.examples, ledger.references)
        aligned = self.oracle.game.aligned
        played = self.oracle.relevant.any(0).expand_as(self.active) if aligned else self.active
        self.n_players = int(played[0].sum())
        #: (units, players): the design's column for each player, or `n_players` for none.
        self.columns = relabel(ledger, played, seed).clamp_max(self.n_players)
        #: An enumeration too large to keep: the queries summed so far, and their sum.
        self.n_folded = 0
        self.folded: Tensor | None = None

    def usable(self, depth: int) -> int:
        """How many of `depth` queries per unit the design can use."""
        if self.design is None:
            return 0
        if isinstance(self.design, BernoulliDesign):
            return depth
        depth -= depth % 2
        return depth if self.design.repeats else min(depth, n_coalitions(self.n_players))

    def is_exact(self, depth: int) -> bool:
        if self.oracle.game.stochastic or isinstance(self.design, BernoulliDesign):
            return False
        return depth >= n_coalitions(self.n_players)

    def advance(self, depth: int, live: Tensor, window: int) -> None:
        """Query up to `depth`. An enumeration is summed and dropped `window` queries at a time."""
        depth = self.usable(depth)
        while self.is_exact(depth) and depth - self.n_folded > window:
            self.ledger.fill(window, live, self._masks)
            self._fold(window)
        self.ledger.fill(depth - self.n_folded, live, self._masks)

    def estimate(
        self,
        units: Tensor,
        empty: Tensor,
        full: Tensor,
        control: Callable[[int, int], str],
        prior: Tensor | None,
    ) -> tuple[Estimate, Tensor]:
        """(units, outputs, players) for these units, and whether each is exact.

        `empty` and `full` are their end points; `control` names one for (players, pairs).
        """
        depths = self.ledger.depths()[units]
        if (depths != depths[0]).any():
            return self._estimate_by_depth(depths, units, empty, full, control, prior)
        depth = self.usable(int(depths[0]) + self.n_folded)
        guess = None if prior is None else self._to_columns(prior, units)
        part = self._estimate(units, depth, empty, full, control, guess)
        columns = self.columns.index_select(0, units)[:, None].expand(-1, full.shape[1], -1)
        values, variance = (
            torch.nn.functional.pad(t, (0, 1)).unflatten(0, full.shape).gather(2, columns)
            for t in (part.values, part.variance)
        )
        estimate = Estimate(values, variance)
        exact = torch.full_like(units, self.is_exact(depth), dtype=torch.bool)
        if self.oracle.game.aligned:
            complete = not isinstance(self.design, BernoulliDesign)
            estimate = _zero_inactive(
                estimate, self.active.index_select(0, units)[:, None], complete
            )
        return estimate, exact

    def state(self) -> dict[str, Any]:
        return {
            "ledger": self.ledger.state(),
            "n_players": self.n_players,
            "n_folded": self.n_folded,
            "folded": self.folded,
        }

    def _estimate_by_depth(
        self,
        depths: Tensor,
        units: Tensor,
        empty: Tensor,
        full: Tensor,
        control: Callable[[int, int], str],
        prior: Tensor | None,
    ) -> tuple[Estimate, Tensor]:
        """`estimate` for units that were stopped at different depths."""
        values, variance = self.oracle.zeros(2, *full.shape, self.columns.shape[1])
        exact = torch.zeros_like(units, dtype=torch.bool)
        for depth in depths.unique():
            own = depths == depth
            guess = None if prior is None else prior[own]
            part, exact[own] = self.estimate(units[own], empty[own], full[own], control, guess)
            values[own], variance[own] = part.values, part.variance
        return Estimate(values, variance), exact

    def _estimate(
        self,
        units: Tensor,
        depth: int,
        empty: Tensor,
        full: Tensor,
        control: Callable[[int, int], str],
        prior: Tensor | None,
    ) -> Estimate:
        """(units * outputs, columns) from `depth` queries each."""
        even = ((full - empty).reshape(-1, 1) / max(self.n_players, 1)).expand(-1, self.n_players)
        if self.design is None:
            return Estimate(even, torch.zeros_like(even))
        if depth == 0 or (self.n_folded and not self.is_exact(depth)):
            return Estimate(even, torch.full_like(even, torch.inf))
        observed = self._observed(units, depth - self.n_folded, empty, full)
        if isinstance(self.design, BernoulliDesign):
            return literal_estimate(self.design, observed, control(self.n_players, depth // 2))
        if not self.is_exact(depth):
            name = control(self.n_players, depth // 2)
            # The user's autocast is meant for the model, not for these fits.
            with torch.autocast(self.oracle.device.type, enabled=False):
                return paired_estimate(self.design, observed, name, prior)
        values = even + exact_share(self.design, observed.outputs, self.n_folded // 2)
        if self.folded is not None:
            values += self.folded[units].flatten(0, 1)
        return Estimate(values, torch.zeros_like(values))

    def _observed(self, units: Tensor, depth: int, empty: Tensor, full: Tensor) -> Observed:
        outputs = self.ledger.outputs[:depth]
        outputs = (outputs if len(units) == len(self.columns) else outputs[:, units]) - empty
        return Observed(outputs.flatten(1).T, (full - empty).flatten(), empty.flatten())

    def _masks(self, start: int, stop: int) -> Tensor:
        assert self.design is not None
        masks = self.design.coalitions(self.n_folded + start, self.n_folded + stop)
        masks = torch.nn.functional.pad(masks, (0, 1), value=True)
        return columns_of(masks, self.columns.flatten()).view(len(masks), *self.columns.shape)

    def _fold(self, depth: int) -> None:
        assert isinstance(self.design, PairedDesign)
        outputs = self.ledger.outputs[:depth].flatten(1).T
        share = exact_share(self.design, outputs, self.n_folded // 2)
        share = share.view(len(self.columns), -1, self.n_players)
        self.ledger.drop(depth)
        self.folded = share if self.folded is None else self.folded + share
        self.n_folded += depth

    def _to_columns(self, values: Tensor, units: Tensor) -> Tensor:
        columns = self.columns[units, None].expand_as(values)
        spread = values.new_zeros(*values.shape[:2], self.n_players + 1)
        return spread.scatter_(2, columns, values)[..., :-1].flatten(0, 1)


def _zero_inactive(estimate: Estimate, active: Tensor, complete: bool) -> Estimate:
    """Give inactive players their true 0. Their noise has mean 0, so sharing it adds no bias."""
    values, variance = estimate.values, estimate.variance
    if active.all():
        return estimate
    if complete:
        n_active = active.sum(2, keepdim=True).clamp_min(1)
        values = values + values.masked_fill(active, 0).sum(2, keepdim=True) / n_active
        variance = variance.masked_fill(n_active == 1, 0)
    return Estimate(values.masked_fill(~active, 0), variance.masked_fill(~active, 0))
