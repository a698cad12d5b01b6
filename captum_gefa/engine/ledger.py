"""The outputs that have been paid for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.oracle import Oracle
from captum_gefa.engine.queries.asking import batches_at_once
from captum_gefa.engine.queries.game import Queries, Rows

#: Mask entries and outputs in flight at once, unless one batch needs more.
_IN_FLIGHT = 2**24


class Ledger:
    """Outputs with a row per query and a column per (example, reference), filled in any order."""

    def __init__(self, oracle: Oracle, examples: Tensor, references: Tensor) -> None:
        self.oracle, self.examples, self.references = oracle, examples, references
        self.outputs = oracle.zeros(0, len(examples), 0)
        self.known = torch.zeros(0, len(examples), dtype=torch.bool, device=oracle.device)

    def depths(self) -> Tensor:
        """Per column, the number of leading rows that are known."""
        if self.known.count_nonzero() == self.known.numel():
            return torch.full_like(self.examples, len(self.known))
        return self.known.cummin(0).values.sum(0)

    def reach(self) -> int:
        """The number of rows up to the last that has an answer."""
        answered = self.known.any(1).nonzero()
        return int(answered[-1]) + 1 if len(answered) else 0

    def fill(self, depth: int, live: Tensor, masks: Callable[[int, int], Tensor]) -> None:
        """Query what live examples lack in the first `depth` rows.

        `masks(start, stop)` gives those rows' coalitions, (rows, columns, players).
        """
        wanted = live[self.examples]
        if not wanted.any():
            return
        self._reserve(depth)
        step = self._rows_at_once()
        for start in range(0, depth, step):
            stop = min(start + step, depth)
            missing = ~self.known[start:stop] & wanted
            if n_missing := int(missing.count_nonzero()):
                cells = slice(None) if n_missing == missing.numel() else _numbers(missing)
                self._ask(masks(start, stop), cells, start)

    def drop(self, depth: int) -> None:
        """Forget the first rows."""
        self.outputs, self.known = self.outputs[depth:].clone(), self.known[depth:].clone()

    def state(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("examples", "references", "outputs", "known")
        }

    @classmethod
    def restore(cls, oracle: Oracle, state: dict[str, Any]) -> "Ledger":
        ledger = cls(oracle, state["examples"], state["references"])
        ledger.outputs, ledger.known = state["outputs"], state["known"]
        return ledger

    def _ask(self, masks: Tensor, cells: Rows, start: int) -> None:
        """Query these cells, counted row by row, of the rows that `masks` is for."""
        depth, width = masks.shape[:2]
        examples, references = self.examples.repeat(depth), self.references.repeat(depth)

        def keep(rows: Tensor, outputs: Tensor) -> None:
            if not self.outputs.numel():
                self.outputs = self.oracle.zeros(*self.known.shape, outputs.shape[1])
            answered: Rows = cells[rows] if isinstance(cells, Tensor) else rows
            if len(rows) == depth * width:
                answered = slice(None)
            self.outputs[start : start + depth].flatten(0, 1)[answered] = outputs
            self.known[start : start + depth].view(-1)[answered] = True

        self.oracle.ask(Queries(masks.flatten(0, 1), examples, references, width)[cells], keep)

    def _reserve(self, depth: int) -> None:
        if (extra := depth - len(self.known)) > 0:
            # Not `pad`, which before torch 2.10 refuses a tensor with an empty axis.
            self.outputs, self.known = (
                torch.cat([rows, rows.new_zeros(extra, *rows.shape[1:])])
                for rows in (self.outputs, self.known)
            )

    def _rows_at_once(self) -> int:
        """Whole batches where possible, so that their shape stays steady."""
        game, width = self.oracle.game, len(self.examples)
        per_batch = max(game.batch_size // width, 1)
        fitting = _IN_FLIGHT // (width * (game.n_players + 8 * self.oracle.n_outputs + 64))
        least = -(-batches_at_once(game) // max(width // game.batch_size, 1))
        return per_batch * min(max(fitting // per_batch, least), 4096)


def _numbers(chosen: Tensor) -> Tensor:
    return chosen.flatten().nonzero()[:, 0]
