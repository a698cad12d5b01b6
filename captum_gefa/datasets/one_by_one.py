"""Explaining texts and images, each in a game of its own."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from captum_gefa.datasets import lines
from captum_gefa.datasets.faults import cause_of
from captum_gefa.datasets.items import ImageFile
from captum_gefa.datasets.reader import Block
from captum_gefa.datasets.settings import ENDS_ONLY, ONE_BY_ONE, Plan, Settings
from captum_gefa.datasets.targets import PREDICTED, Labels
from captum_gefa.engine.options import Options
from captum_gefa.engine.seeds import derive
from captum_gefa.models import Model
from captum_gefa.result import Result
from captum_gefa.result.cost import Cost, total_cost
from captum_gefa.storage.fingerprints import networks

_SHARD_ROWS = 32
#: The parts of a text, or of an image's height and width, that a witness's masks remove.
_PARTS = (0, 0.5), (0.25, 0.75), (0.5, 1)
_ABOUT_PLAYERS = ("players", "patch_size", "n_superpixels", "smoothing", "ranking")


class OneByOne:
    """`explain_text` or `explain_image`, with a seed that is derived from the row's number.

    It has the methods of `Batched`, and is given one row at a time.
    """

    n_witnesses = 8

    def __init__(self, model: Any, settings: Settings) -> None:
        self.model, self.settings, self.n_queries = model, settings, 0
        self.eps = Model(nn.Sequential(*networks(model))).eps

    def attempt(self, row: Block, options: Options, players: Any = None) -> Result:
        result = self._result(row, options, players)
        self.n_queries += int(result.n_queries)
        return result

    def check(self, row: Block) -> None:
        """Each row pays for its own."""

    def masks(self, row: Block, seed: int) -> list[list[int]]:
        """Spans of a text; or an image's height and width, and a box's top, bottom, left, right."""
        if self.settings.kind == "image":
            size = torch.as_tensor(self.attempt(row, ENDS_ONLY).attributions).shape[-2:]
            return [[*size, *(round(n * end) for n in size for end in part)] for part in _PARTS]
        text = row.inputs[0]
        starts = [word.start() for word in re.finditer(r"\S+" if " " in text else r"\S", text)]
        ends = [*starts, len(text)]
        spans = [[ends[round(len(starts) * end)] for end in part] for part in _PARTS]
        return [[start, stop] for start, stop in spans if start < stop]

    def answers(self, row: Block, masks: list[list[int]]) -> Tensor:
        """A masked row's outputs are the base values where the masked part is the only player."""
        results = [self.attempt(row, ENDS_ONLY, _only_player(*mask)) for mask in masks]
        whole = (results or [self.attempt(row, ENDS_ONLY)])[0].output
        outputs = torch.stack([whole, *(own.base_value for own in results)]).flatten(1)
        return outputs[:, int(whole.argmax())] if self._target(row) == PREDICTED else outputs

    def plan(self, seed: int) -> Plan:
        options = self.settings.options
        return Plan(seed, options.n_samples, options.control_variate, None, None, _SHARD_ROWS)

    def groups(self, block: Block, plan: Plan) -> Iterator[Block]:
        yield block

    def explain(
        self, row: Block, plan: Plan, options: Options, check_model: Callable[[], None]
    ) -> pa.Table:
        number, schema = int(row.rows[0]), lines.schema(plan)
        try:
            result = self._result(row, replace(options, seed=derive(plan.seed, "row", number)))
        except Exception as error:
            cause = cause_of(error)
            check_model()
            return lines.joined([], {number: cause}, schema)
        return lines.joined([lines.of_item(result, number, self._target(row))], {}, schema)

    def cost(self, block: Block, options: Options) -> Cost:
        """A row that cannot be read costs nothing."""
        costs: list[Any] = [Cost(0, 0)]
        for place in range(len(block.rows)):
            try:
                costs.append(self._result(block.take(np.array([place])), options))
            except Exception as error:
                cause_of(error)
        return total_cost(costs)

    def _target(self, row: Block) -> Any:
        return self.settings.target if row.targets is None else row.targets[0]

    def _result(self, row: Block, options: Options, players: Any = None) -> Result:
        settings, (item,), target = self.settings, row.inputs, self._target(row)
        if row.targets is not None and not isinstance(target, int | str):
            raise TypeError(f"target must be a class's position or name, not {target!r:.80}")
        if settings.labelled and isinstance(target, int) and (fault := Labels(None).fault(target)):
            raise ValueError(fault)
        keywords = settings.passed_on
        if players is not None:
            keywords = {name: own for name, own in keywords.items() if name not in _ABOUT_PLAYERS}
            keywords["players"] = players
        return ONE_BY_ONE[settings.kind](
            self.model,
            item.open() if isinstance(item, ImageFile) else item,
            target=None if target == PREDICTED else target,
            n_samples=options.n_samples,
            seed=options.seed,
            control_variate=options.control_variate,
            precision=options.precision,
            top_k=options.top_k,
            top_by=options.top_by,
            batch_size=settings.batch_size,
            stochastic=settings.stochastic,
            dry_run=options.dry_run,
            show_progress=False,
            **keywords,
        )


def _only_player(*mask: int) -> Any:
    if len(mask) == 2:
        return [mask]
    height, width, top, bottom, left, right = mask
    segments = torch.full((height, width), -1, device="cpu")
    segments[top:bottom, left:right] = 0
    return segments
