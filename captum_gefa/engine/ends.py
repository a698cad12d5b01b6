"""The end points: each example's output with all players and with none."""

import math
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.ledger import Ledger
from captum_gefa.engine.oracle import Oracle
from captum_gefa.engine.queries.asking import same_shape
from captum_gefa.engine.queries.game import as_sums

#: A random model's background is asked until its noise has this many degrees of freedom.
_FREEDOM = 16


class Ends:
    """Queried once, or repeatedly and averaged if the model is stochastic.

    A background's outputs come from the game, outside the budget.
    """

    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        examples = torch.arange(oracle.game.n_examples, device=oracle.device)
        self.ledger = Ledger(oracle, examples, torch.zeros_like(examples))
        self.pooled = oracle.game.background_weights is not None
        self.period = 1 if self.pooled else 2
        #: One (examples or 1, references, outputs) tensor per evaluation of the background.
        self.background: list[Tensor] = []
        self.background_rows = 0

    def cost(self, budget: int) -> int:
        """Queries per example that go to the end points."""
        if not self.oracle.game.stochastic:
            return self.period
        # Their noise reaches each player divided by p, so they need about 1/p of the budget.
        repeats = budget // (self.period * max(self.oracle.n_relevant, 1))
        return self.period * max(repeats, 4 if budget >= 32 else 1)

    def plain(self, live: Tensor) -> Tensor:
        """(ends, examples, outputs). The inputs go first and alone, as the user would send them."""
        for depth in range(1, self.period + 1):
            self.ledger.fill(depth, live, self._masks)
        return self.ledger.outputs[: self.period]

    def extend(self, budget: int, live: Tensor) -> None:
        if not self.ready:
            self.plain(live)
        self.ledger.fill(self.cost(budget), live, self._masks)
        while self.pooled and len(self.background) < self._n_backgrounds:
            self._ask_background()

    @property
    def ready(self) -> bool:
        known = self.ledger.known[: self.period]
        asked = len(known) == self.period and known.all()
        return bool(asked and (self.background or not self.pooled))

    def full(self) -> Tensor:
        """(examples, outputs)."""
        return self._mean(0)

    def empty(self) -> Tensor:
        """(examples, references, outputs), perhaps as a broadcast view."""
        if not self.pooled:
            return self._mean(1)[:, None]
        return torch.stack(self.background).mean(0).expand(self.oracle.game.n_examples, -1, -1)

    def base(self) -> Tensor:
        """(examples, outputs): the weighted mean of `empty`."""
        if not self.pooled:
            return self._mean(1)
        mean = self.oracle.weights @ torch.stack(self.background).mean(0)
        return mean.expand(self.oracle.game.n_examples, -1).contiguous()

    def variance(self) -> Tensor:
        """(examples, outputs): of full less base, for a stochastic model."""
        if not self.pooled:
            return self._variance(0) + self._variance(1)
        if len(self.background) < 2:
            return torch.full_like(self.full(), torch.inf)
        of_means = torch.stack(self.background).var(0) / len(self.background)
        return self._variance(0) + self.oracle.weights.square() @ of_means

    def state(self) -> dict[str, Any]:
        ledger, rows = self.ledger.state(), self.background_rows
        return {"ledger": ledger, "background": list(self.background), "background_rows": rows}

    def restore(self, state: dict[str, Any]) -> None:
        self.ledger = Ledger.restore(self.oracle, state["ledger"])
        self.background, self.background_rows = state["background"], state["background_rows"]

    @property
    def _n_backgrounds(self) -> int:
        random = self.oracle.game.stochastic
        return 1 + math.ceil(_FREEDOM / self.oracle.n_references) if random else 1

    def _masks(self, start: int, stop: int) -> Tensor:
        game = self.oracle.game
        full = torch.arange(start, stop, device=self.oracle.device) % self.period == 0
        return full[:, None, None].expand(-1, game.n_examples, game.n_players).contiguous()

    def _mean(self, end: int) -> Tensor:
        """The mean of one end's repeats."""
        if not self.oracle.game.stochastic:
            return self.ledger.outputs[end].clone()
        outputs, known = self._repeats(end)
        return (outputs * known).sum(0) / known.sum(0)

    def _variance(self, end: int) -> Tensor:
        """That mean's variance, widened as Student's t is."""
        outputs, known = self._repeats(end)
        n = known.sum(0)
        squares = ((outputs - self._mean(end)).square() * known).sum(0)
        return torch.where(n > 3, squares / (n * (n - 3)), torch.inf)

    def _repeats(self, end: int) -> tuple[Tensor, Tensor]:
        rows = slice(end, None, self.period)
        return self.ledger.outputs[rows], self.ledger.known[rows, :, None]

    def _ask_background(self) -> None:
        oracle = self.oracle
        with torch.no_grad():
            outputs, rows = oracle.game.background_outputs()
        same_shape(oracle.output_shape, outputs[0])
        outputs = as_sums(outputs.detach(), oracle.device, copy=True)
        outputs = outputs.reshape(len(outputs), oracle.n_references, -1)
        if len(bad := (~outputs.isfinite()).nonzero()):
            raise ValueError(
                f"the model returned NaN or an infinite value for row {int(bad[0, 1])} of the "
                "background; its outputs must be finite"
            )
        self.background.append(outputs)
        self.background_rows += rows
