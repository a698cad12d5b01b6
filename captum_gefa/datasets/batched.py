"""Explaining rows of numbers together, on one design and one factorisation."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from captum_gefa.datasets import lines
from captum_gefa.datasets.engine_limits import limits, pays_for_learning, shrinks
from captum_gefa.datasets.game import RowsGame, TolerantGame
from captum_gefa.datasets.inputs import Games
from captum_gefa.datasets.reader import Block
from captum_gefa.datasets.settings import SHARD_NUMBERS, Plan, Settings, layout_of, rows_in_a_shard
from captum_gefa.datasets.targets import PREDICTED, Labels
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.checks import settle
from captum_gefa.engine.queries.game import Queries
from captum_gefa.result import Result
from captum_gefa.result.cost import Cost
from captum_gefa.solve import solve

#: A model that shows no weights is taken to spend this much on each number of a row.
_WORK_PER_NUMBER = 2**7
#: The shares of the players that a witness's masks keep.
_KEPT = np.linspace(0.2, 0.9, 15)
#: A mask has at most this many 64-bit words, which are repeated over further players.
_MOST_WORDS = 16


class Batched:
    """A row gets what it would get alone, whichever rows it is explained with."""

    n_witnesses = 16

    def __init__(self, model: Any, settings: Settings, device: torch.device | str | None) -> None:
        self.model, self.settings, self.games = model, settings, Games(model, settings, device)
        # Bad arguments are raised here, before they can pass for bad rows.
        game = self.games.of(settings.example.inputs)
        self._n_players, pool = game.n_players, game.background_weights
        self._n_references = 1 if pool is None else len(pool)
        if (k := settings.options.top_k or 0) > game.n_players:
            raise ValueError(f"top_k is {k}, and there are only {game.n_players} players")
        self._names = self.games.names(game.n_players)
        default, self._kept_outputs = limits(game, settings.options)
        self._budget = settings.options.n_samples or default
        self._row_size = math.prod(settings.example.inputs.shape[1:])
        self._labels = Labels(self.games.model.function, settings.labelled)
        self._n_outputs, self._checked = 1, False
        #: Spent on trying the model, and not on the rows' values.
        self.n_queries = 0

    @property
    def eps(self) -> float:
        return self.games.model.eps

    def attempt(self, row: Block, options: Options) -> Result:
        """Any failure is raised."""
        result = solve(game := self._alone(row), options)
        self._n_outputs = game.n_outputs or 1
        self.n_queries += int(result.n_queries) + result.n_background_queries
        return result

    def check(self, row: Block) -> None:
        """Settle the assumptions on a row that the model answers, so that no other pays for it."""
        if not self._checked:
            self.n_queries += int(settle(self._alone(row)))
            self._checked = True

    def masks(self, row: Block, seed: int) -> list[list[int]]:
        """Random questions: a background row, then the players' bits, 64 to a number."""
        random = np.random.default_rng([seed, row.start])
        n_words = min(self._n_players // 64 + 1, _MOST_WORDS)
        kept = random.random((len(_KEPT), 64 * n_words)) < _KEPT[:, None]
        words = np.packbits(kept, axis=1).view("<u8").tolist()
        return [[int(random.integers(self._n_references)), *own] for own in words]

    def answers(self, row: Block, masks: list[list[int]]) -> Tensor:
        """The explained outputs of the whole row, and then with each mask."""
        kept = np.ones((1 + len(masks), self._n_players), bool)
        for place, (_, *words) in enumerate(masks, 1):
            bits = np.unpackbits(np.array(words, "<u8").view(np.uint8))
            kept[place] = np.resize(bits, self._n_players)
        references = torch.tensor([0, *(mask[0] for mask in masks)], device="cpu")
        queries = Queries(torch.from_numpy(kept), torch.zeros_like(references), references)
        self.n_queries += len(queries)
        return ask(game := self._alone(row), queries.to(game.device))

    def plan(self, seed: int) -> Plan:
        """The job's choices, after an `attempt`. None depends on the number of rows."""
        if self.settings.streamed:
            self.games.refuse_batches()
        explained = self.settings.n_explained(self._n_outputs)
        control = self.settings.options.control_variate
        if control == "auto":
            work = self.games.model.watch.gauge.work or self._row_size * _WORK_PER_NUMBER
            control = "learned" if pays_for_learning(work, explained) else "linear"
        size = rows_in_a_shard(max(self._row_size, explained * self._n_players))
        outputs = self.settings.names_of_outputs(self.games.output_names, self._n_outputs)
        shrunk = shrinks(self.settings.options.control_variate, control, self._n_references)
        shown = ("shapley", outputs, layout_of(self.games.players(self._names)), shrunk)
        return Plan(seed, self._budget, control, self._n_outputs, self._names, size, *shown)

    def groups(self, block: Block, plan: Plan) -> Iterator[Block]:
        """As many rows as a run keeps the outputs of, and so treats as it would each alone."""
        queries = plan.n_samples or self._budget
        if not (self.settings.stochastic or self.games.assumptions.noisy):
            queries = min(queries, 2 ** min(self._n_players, 60) * self._n_references)
        size = self._kept_outputs // (queries * self.settings.n_explained(plan.n_outputs or 1))
        return block.parts(max(min(size, SHARD_NUMBERS // max(self._row_size, 1)), 1))

    def explain(
        self, group: Block, plan: Plan, options: Options, check_model: Callable[[], None]
    ) -> pa.Table:
        """The lines of good and bad rows."""
        assert plan.n_outputs is not None
        group, errors = self._with_good_targets(group, plan.n_outputs)
        tables = []
        if len(group.rows):
            game = TolerantGame(
                *self._arguments(group), n_outputs=plan.n_outputs, check_model=check_model
            )
            tables.append(lines.of_numbers(solve(game, options), group.rows, game.targets, plan))
            errors |= game.errors()
        return lines.joined(tables, errors, lines.schema(plan))

    def cost(self, block: Block, options: Options) -> Cost:
        game = RowsGame(
            self.games.of(block.inputs), torch.from_numpy(block.rows.copy()), None, False
        )
        return cast(Cost, solve(game, replace(options, n_samples=self._budget)))

    def _alone(self, row: Block) -> RowsGame:
        if faults := self._with_good_targets(row, None)[1]:
            raise ValueError(faults[row.start])
        return RowsGame(*self._arguments(row))

    def _with_good_targets(
        self, rows: Block, n_outputs: int | None
    ) -> tuple[Block, dict[int, str]]:
        """The rows whose targets name an output, and the others' causes."""
        faults = {}
        for row, target in zip(rows.rows.tolist(), rows.targets or (), strict=False):
            if fault := self._labels.fault(target, n_outputs):
                faults[row] = fault
        return rows.without(list(faults)) if faults else rows, faults

    def _arguments(self, block: Block) -> tuple[Any, ...]:
        target, targets = self.settings.target, None
        if block.targets is not None:
            targets = torch.tensor(list(map(self._labels.position, block.targets)), device="cpu")
        elif target not in (None, PREDICTED):
            targets = torch.full((len(block.rows),), int(target), device="cpu")
        rows = torch.from_numpy(block.rows.copy())
        return self.games.of(block.inputs), rows, targets, target == PREDICTED
