"""Explaining rows of numbers together, on one design and one factorisation."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from captum_gefa.datasets import lines
from captum_gefa.datasets.engine_limits import limits, n_relevant
from captum_gefa.datasets.game import RowsGame, TolerantGame, target_fault
from captum_gefa.datasets.inputs import Games
from captum_gefa.datasets.reader import Block
from captum_gefa.datasets.settings import Plan, Settings
from captum_gefa.datasets.targets import PREDICTED, Labels
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.checks import settle
from captum_gefa.games.base import ModelGame
from captum_gefa.solve import solve
from captum_gefa.storage.fingerprints import networks

#: With this many weights, or numbers in a row, queries cost more than learning a control.
_COSTLY_WEIGHTS, _COSTLY_ROW = 2**22, 2**14
#: A default shard holds at most this many rows, numbers, and queries times weights.
_SHARD_ROWS, _SHARD_NUMBERS, _SHARD_WORK = 4096, 2**22, 2**36


class Batched:
    """A row gets what it would get alone, whichever rows it is explained with."""

    def __init__(self, model: Any, settings: Settings, device: Any, example: Block) -> None:
        self.model, self.settings = model, settings
        self.games = Games(model, settings, device, example.inputs)
        # Bad arguments are raised here, before they can pass for bad rows.
        game = self.games.of(example.inputs)
        self._n_players, pool = game.n_players, game.background_weights
        self._n_references = 1 if pool is None else len(pool)
        self._names = self.games.names(self._n_players)
        default, self._kept_outputs, self._most_learned = limits(game, settings.options)
        self._budget = settings.options.n_samples or default
        self._row_size = math.prod(example.inputs.shape[1:])
        self._n_outputs, self._checked = 1, False
        self._labels = Labels(self.games.model.function) if settings.labelled else None

    def attempt(self, row: Block, options: Options) -> list[float]:
        """The row's outputs and base values. Any failure is raised."""
        row, faults = self._with_positions(row, None)
        if faults:
            raise ValueError(faults[row.start])
        game = self._game(RowsGame, self.games.of(row.inputs), row)
        result = solve(game, options)
        self._n_outputs = game.n_outputs
        return torch.cat([result.output[0], result.base_value[0]]).tolist()

    def check(self, row: Block, seed: int) -> None:
        """Settle the assumptions on a row that the model answers, so that no other pays for it."""
        if not self._checked:
            row = self._with_positions(row, None)[0]
            game = self._game(RowsGame, self.games.of(row.inputs), row)
            settle(game)
            self._checked = True

    def plan(self, seed: int, row: Block) -> Plan:
        """The job's choices, after a `check`. None depends on the number of rows."""
        weights = sum(w.numel() for net in networks(self.model) for w in net.parameters())
        explained = self._n_explained(row, self._n_outputs)
        control = self.settings.options.control_variate
        if control == "auto":
            costly = weights >= _COSTLY_WEIGHTS or self._row_size >= _COSTLY_ROW
            few = explained * self._n_references <= self._most_learned
            control = "learned" if costly and few else "linear"
        numbers = max(self._row_size, explained * self._n_players)
        work = self._most_queries(self._budget) * max(weights, 16 * self._row_size, 1)
        most = 64 if control == "learned" else _SHARD_ROWS
        size = min(most, _SHARD_NUMBERS // max(numbers, 1), max(_SHARD_WORK // work, 16))
        return Plan(seed, self._budget, control, self._n_outputs, self._names, max(size, 1))

    def explain(
        self, block: Block, plan: Plan, options: Options, check_model: Callable[[], None]
    ) -> Iterator[tuple[pa.Table | None, dict[int, str]]]:
        """Lines for the good rows and causes for the bad ones, part by part."""
        assert plan.n_outputs is not None
        block, faults = self._with_positions(block, plan.n_outputs)
        yield None, faults
        for part, inner in self._parts(block, plan):
            game = self._game(TolerantGame, inner, part)
            game.check_model = check_model
            game.expect(plan.n_outputs)
            result = solve(game, options)
            yield lines.of_numbers(result, part.rows, game.targets, plan), game.errors()

    def _with_positions(self, block: Block, n_outputs: int | None) -> tuple[Block, dict[int, str]]:
        """The rows whose targets name an output, with its position, and the others' causes."""
        if not block.targets:
            return block, {}
        labels, positions, faults = self._labels, [], {}
        for row, target in zip(block.rows.tolist(), block.targets, strict=True):
            fault = labels.fault(target) if labels else None
            positions.append(labels.position(target) if labels and not fault else target)
            if fault := fault or target_fault(positions[-1], n_outputs):
                faults[row] = fault
        block = replace(block, targets=positions)
        good = np.flatnonzero(~np.isin(block.rows, list(faults)))
        return block.take(good) if faults else block, faults

    def _parts(self, block: Block, plan: Plan) -> Iterator[tuple[Block, ModelGame]]:
        """Rows that a run treats as it would treat each alone.

        It spreads its budget by the number of players that can matter, drops outputs when there
        are too many, and tunes a learned control for several games at once.
        """
        assert plan.n_samples is not None
        assert plan.n_outputs is not None
        outputs = self._most_queries(plan.n_samples) * self._n_explained(block, plan.n_outputs)
        size = 1 if plan.control_variate == "learned" else self._kept_outputs // outputs
        size = max(min(size, _SHARD_ROWS, _SHARD_NUMBERS // max(self._row_size, 1)), 1)
        for start in range(0, len(block.rows), size):
            part = block.take(np.arange(start, min(start + size, len(block.rows))))
            game = self.games.of(part.inputs)
            counts = n_relevant(game)
            if (counts == counts[0]).all():
                yield part, game
                continue
            for count in np.unique(counts):
                alike = part.take(np.flatnonzero(counts == count))
                yield alike, self.games.of(alike.inputs)

    def _game(self, kind: type[RowsGame], inner: ModelGame, block: Block) -> Any:
        target, targets = self.settings.target, block.targets
        if targets is None and target not in (None, PREDICTED):
            targets = [int(target)] * len(block.rows)
        own = None if targets is None else torch.tensor(targets, device="cpu")
        return kind(inner, torch.from_numpy(block.rows.copy()), own, target == PREDICTED)

    def _n_explained(self, block: Block, n_outputs: int) -> int:
        return n_outputs if block.targets is None and self.settings.target is None else 1

    def _most_queries(self, budget: int) -> int:
        coalitions = 2 ** min(self._n_players, 60) * self._n_references
        noisy = self.settings.stochastic or self.games.assumptions.noisy
        return budget if noisy else min(budget, coalitions)
