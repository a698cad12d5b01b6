"""Explaining texts and images, each in a game of its own."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import torch

from captum_gefa.datasets import lines
from captum_gefa.datasets.faults import cause_of
from captum_gefa.datasets.items import ImageFile
from captum_gefa.datasets.reader import Block
from captum_gefa.datasets.settings import ONE_BY_ONE, Plan, Settings
from captum_gefa.datasets.targets import PREDICTED, Labels
from captum_gefa.engine.options import Options
from captum_gefa.engine.seeds import derive
from captum_gefa.result import Result

_SHARD_ROWS = 32


class OneByOne:
    """`explain_text` or `explain_image`, with a seed that is derived from the row's number."""

    def __init__(self, model: Any, settings: Settings) -> None:
        self.model, self.settings = model, settings

    def attempt(self, row: Block, options: Options) -> list[float]:
        """The row's outputs and base values. Any failure is raised."""
        result = self._result(row, 0, options)
        return torch.cat([result.output.flatten(), result.base_value.flatten()]).tolist()

    def plan(self, seed: int, row: Block) -> Plan:
        options = self.settings.options
        return Plan(seed, options.n_samples, options.control_variate, None, None, _SHARD_ROWS)

    def explain(
        self, block: Block, plan: Plan, options: Options, check_model: Callable[[], None]
    ) -> Iterator[tuple[pa.Table | None, dict[int, str]]]:
        """Each row's lines, or its cause."""
        for place, row in enumerate(block.rows.tolist()):
            own = replace(options, seed=derive(plan.seed, "row", row))
            try:
                result = self._result(block, place, own)
            except Exception as error:
                cause = cause_of(error)
                check_model()
                yield None, {row: cause}
            else:
                yield lines.of_item(result, row, self._target(block, place)), {}

    def _target(self, block: Block, place: int) -> Any:
        return self.settings.target if block.targets is None else block.targets[place]

    def _result(self, block: Block, place: int, options: Options) -> Result:
        settings, item, target = self.settings, block.inputs[place], self._target(block, place)
        if block.targets is not None and not isinstance(target, int | str):
            raise TypeError(f"target must be a class's position or name, not {target!r:.80}")
        if settings.labelled and (fault := Labels(None).fault(target)):
            raise ValueError(fault)
        return ONE_BY_ONE[settings.kind](
            self.model,
            item.open() if isinstance(item, ImageFile) else item,
            target=None if target == PREDICTED else target,
            n_samples=options.n_samples,
            seed=options.seed,
            control_variate=options.control_variate,
            precision=options.precision,
            batch_size=settings.batch_size,
            stochastic=settings.stochastic,
            **settings.passed_on,
        )
