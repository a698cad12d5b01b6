"""One game for many rows of a dataset, in which a bad row does not disturb the others."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from captum_gefa.datasets.faults import cause_of
from captum_gefa.datasets.targets import target_fault
from captum_gefa.engine.queries.asking import all_finite
from captum_gefa.engine.queries.game import Queries, sum_dtype
from captum_gefa.games.base import ModelGame, WrappingGame


class RowsGame(WrappingGame):
    """Picks each row's target from a game of all outputs. Its draws are keyed by row number.

    Parameters
    ----------
    targets : Tensor, optional
        A position for each row; negative ones count from the end.
    predicted : bool
        Take each row's largest output instead. Its first query has every player, and shows it.
    """

    def __init__(
        self, game: ModelGame, rows: Tensor, targets: Tensor | None, predicted: bool
    ) -> None:
        super().__init__(game)
        self.row_numbers = self.rows = rows.to(self.device)
        targets = torch.zeros_like(rows) if predicted else targets
        self.targets = None if targets is None else targets.to(self.device)
        self._undecided = torch.ones_like(self.rows, dtype=torch.bool) if predicted else None
        self.n_outputs: int | None = None

    def evaluate(self, queries: Queries) -> Tensor:
        outputs = self._all_outputs(queries)
        if self.targets is None:
            return outputs
        if self._undecided is not None:
            first = self._undecided[queries.examples] & queries.masks.all(1)
            self.targets[queries.examples[first]] = (
                outputs[first].to(sum_dtype(self.device)).argmax(1)
            )
            self._undecided[queries.examples[first]] = False
            self._undecided = self._undecided if self._undecided.any() else None
        return outputs.gather(1, self.targets.index_select(0, queries.examples)[:, None])

    def background_outputs(self, references: Tensor) -> tuple[Tensor, int]:
        outputs, cost = self.game.background_outputs(references)
        outputs = outputs.reshape(*outputs.shape[:2], -1)
        return (outputs if self.targets is None else outputs[0].T[self.targets, :, None]), cost

    def example_name(self, example: int) -> str:
        return f"row {int(self.rows[example])}"

    def fingerprint(self) -> dict[str, str]:
        return {}  # a dataset resumes by shards

    def example_fingerprints(self) -> dict[str, Tensor]:
        return {}

    def expect(self, n_outputs: int) -> None:
        """Hold the model to this many outputs per row."""
        if self.targets is not None:
            for target in self.targets.unique().tolist():
                if fault := target_fault(target, n_outputs):
                    raise ValueError(fault)
            self.targets = self.targets % n_outputs
        self.n_outputs = n_outputs

    def _all_outputs(self, queries: Queries) -> Tensor:
        outputs = self.game.evaluate(queries).reshape(len(queries), -1)
        if self.n_outputs is None:
            self.expect(outputs.shape[1])
        elif outputs.shape[1] != self.n_outputs:
            raise ValueError(
                f"the model returned {outputs.shape[1]} outputs per row, and {self.n_outputs} "
                "for other rows"
            )
        return outputs.to(self.device)


class TolerantGame(RowsGame):
    """A row that the model fails on is noted and answered with zeros, and the run goes on.

    `check_model` raises if the model also fails on a row that it has answered before.
    """

    def __init__(self, *arguments: Any, n_outputs: int, check_model: Callable[[], None]) -> None:
        super().__init__(*arguments)
        self.expect(n_outputs)
        self.check_model = check_model
        self._causes: dict[int, str] = {}
        self._raised = torch.zeros_like(self.rows, dtype=torch.bool)
        self._not_finite = torch.zeros_like(self.rows, dtype=torch.float32)  # MPS adds no longs

    def evaluate(self, queries: Queries) -> Tensor:
        outputs = super().evaluate(queries)
        if outputs.is_cpu and all_finite(outputs):  # elsewhere, asking would stall the device
            return outputs
        broken = ~outputs.isfinite().all(1)
        self._not_finite.index_add_(0, queries.examples, broken.float())
        return outputs.masked_fill(broken[:, None], 0)

    def errors(self) -> dict[int, str]:
        """The cause for each bad row, by row number."""
        broken = self.rows[self._not_finite > 0].tolist()
        if broken:
            self.check_model()
        return dict.fromkeys(broken, "the model returned NaN or an infinite value") | self._causes

    def _all_outputs(self, queries: Queries, tried: bool = False) -> Tensor:
        """A batch that raises is halved by row, until the row at fault is alone."""
        if self._causes and (raised := self._raised[queries.examples]).any():
            return self._in_parts(queries, ~raised)
        try:
            return super()._all_outputs(queries)
        except Exception as error:
            cause = cause_of(error)
        examples = queries.examples.unique()
        if len(examples) > 1:
            low = queries.examples < examples[len(examples) // 2]
            return self._in_parts(queries, low, ~low)
        if not tried:
            self.check_model()
            return self._all_outputs(queries, tried=True)
        self._raised[examples] = True
        self._causes[int(self.rows[examples])] = cause
        return self._in_parts(queries)

    def _in_parts(self, queries: Queries, *parts: Tensor) -> Tensor:
        shape = (len(queries), self.n_outputs or 1)
        outputs = torch.zeros(shape, dtype=sum_dtype(self.device), device=self.device)
        for part in parts:
            if part.any():
                outputs[part] = self._all_outputs(queries[part]).to(outputs)
        return outputs
