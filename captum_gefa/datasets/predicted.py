"""Explaining rows with a trained network, in one pass."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from captum_gefa.datasets import lines
from captum_gefa.datasets.explainers import Predictor
from captum_gefa.datasets.faults import cause_of
from captum_gefa.datasets.reader import Block
from captum_gefa.datasets.settings import Plan, Settings, layout_of, rows_in_a_shard
from captum_gefa.datasets.targets import PREDICTED, Labels, target_fault
from captum_gefa.engine.options import Options
from captum_gefa.result import Result
from captum_gefa.result.cost import Cost


class Predicted:
    """It has the methods of `Batched`."""

    n_witnesses = 16

    def __init__(self, predictor: Predictor, settings: Settings) -> None:
        _refuse_sampling(settings)
        self.predictor, self.settings, self.eps = predictor, settings, predictor.eps
        self._players, names, self._n_outputs = predictor.describe(settings.example.inputs)
        self._output_names = settings.names_of_outputs(names, self._n_outputs)
        own = settings.feature_names
        self._names = self._players.describe().player_names if own is None else list(map(str, own))
        if self._names is not None and len(set(self._names)) != self._players.count:
            raise ValueError(f"feature_names must hold {self._players.count} different names")
        if settings.target not in (None, PREDICTED) and (
            fault := target_fault(int(settings.target), self._n_outputs)
        ):
            raise ValueError(fault)
        self._labels = Labels(predictor.function, settings.labelled)
        self._row_size = len(self._players.of_element)
        self.n_queries, self._checked = 0, False

    def attempt(self, row: Block, options: Options | None = None) -> Result:
        self.n_queries += 1
        return self._result(row)[0]

    def check(self, row: Block) -> None:
        if not self._checked:
            self.n_queries += self.predictor.check()
            self._checked = True

    def masks(self, row: Block, seed: int) -> list[list[int]]:
        return []

    def answers(self, row: Block, masks: list[list[int]]) -> Tensor:
        return self.attempt(row).output

    def plan(self, seed: int) -> Plan:
        explained = self.settings.n_explained(self._n_outputs) * self._players.count
        size = rows_in_a_shard(max(self._row_size, explained))
        shown = ("predicted", self._output_names, layout_of(self._players))
        return Plan(seed, None, "none", self._n_outputs, self._names, size, *shown)

    def groups(self, block: Block, plan: Plan) -> Iterator[Block]:
        """The network gives every output's values."""
        return block.parts(
            rows_in_a_shard(max(self._row_size, self._n_outputs * self._players.count))
        )

    def explain(
        self, rows: Block, plan: Plan, options: Options, check_model: Callable[[], None]
    ) -> pa.Table:
        """Rows that raise are halved, until the one at fault is alone."""
        schema = lines.schema(plan)
        try:
            result, targets = self._result(rows)
            return lines.joined([lines.of_numbers(result, rows.rows, targets, plan)], {}, schema)
        except Exception as error:
            cause = cause_of(error)
        if len(rows.rows) == 1:
            check_model()
            return lines.joined([], {int(rows.rows[0]): cause}, schema)
        halves = map(rows.take, np.array_split(np.arange(len(rows.rows)), 2))
        return pa.concat_tables([self.explain(own, plan, options, check_model) for own in halves])

    def cost(self, block: Block, options: Options) -> Cost:
        return Cost(len(block.rows), len(block.rows))

    def _result(self, rows: Block) -> tuple[Result, Tensor | None]:
        """(rows, explained outputs, ...), and each row's target."""
        for label in rows.targets or ():
            if fault := self._labels.fault(label, self._n_outputs):
                raise ValueError(fault)
        n, target = len(rows.rows), self.settings.target
        result = self.predictor(rows.inputs, self.settings.batch_size)
        ends = {name: getattr(result, name).reshape(n, -1) for name in ("output", "base_value")}
        shape = (n, self._n_outputs, -1)
        fields = ends | {
            own: getattr(result, own).reshape(shape) for own in ("values", "std_error")
        }
        if rows.targets is None and target is None:
            return replace(result, **fields), None
        if target == PREDICTED:
            targets = ends["output"].argmax(1).cpu()
        else:
            own = (
                [int(target)] * n
                if rows.targets is None
                else map(self._labels.position, rows.targets)
            )
            targets = torch.tensor(list(own), device="cpu") % self._n_outputs
        chosen = (torch.arange(n, device="cpu")[:, None], targets[:, None])
        return replace(result, **{name: own[chosen] for name, own in fields.items()}), targets


def _refuse_sampling(settings: Settings) -> None:
    if settings.kind not in ("numbers", "table"):
        raise TypeError(
            f"data was read as {settings.kind}, and a trained explainer takes rows of numbers or "
            "a table; give it images as it had them in training, as tensors or arrays"
        )
    options = settings.options
    given = [name for name in ("n_samples", "precision", "top_k") if getattr(options, name)]
    given += ["control_variate"] * (options.control_variate != "auto")
    given += ["stochastic"] * bool(settings.stochastic)
    games = ("baselines", "background", "feature_mask")
    if given := given + [name for name in games if getattr(settings, name) is not None]:
        raise ValueError(
            f"{given[0]} does not apply to a trained explainer, which has its own game and "
            "answers in one pass; leave it out, or pass the model itself"
        )
