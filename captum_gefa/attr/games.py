"""Tensor games that follow Captum's two kinds of output: per example, or per batch."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.game import Queries
from captum_gefa.games.base import Description, ModelGame
from captum_gefa.games.tensors import TensorGame
from captum_gefa.models.answers import with_rows
from captum_gefa.models.assumptions import Assumptions

_HINT = ", or take one copy of the batch at a time (perturbations_per_eval=1)"


class OneNumberForBatch(Exception):
    """The first call showed that the model sums up its batch. Carries that paid-for call."""

    def __init__(self, queries: Queries, output: Tensor) -> None:
        super().__init__("the model returns one number for the whole batch")
        self.query, self.output = queries[:1], output


class CaptumGame(TensorGame):
    """Its first call is one copy of the batch, which shows what kind of output the model has."""

    _answered = False

    def read(self, answer: Any, queries: Queries) -> Tensor:
        n_rows = len(queries)
        output = self.model.read(answer, n_rows)
        first = not self._answered and n_rows == self.n_examples > 1
        if first and self.background_weights is None and self.forward.target.is_one_number(output):
            raise OneNumberForBatch(queries, output)
        self._answered = True
        hint = _HINT if n_rows > self.n_examples else ""
        return self.forward.target.select(with_rows(output, n_rows, hint), queries.examples)


class WholeBatchGame(ModelGame):
    """One game for a model that returns one number per call: all examples share each mask."""

    NOTE = "whole_batch"
    aligned = True
    batch_size = 1

    def __init__(self, game: TensorGame, first: OneNumberForBatch | None = None) -> None:
        if not game.shrinks and game.batch_size > game.n_examples:
            raise ValueError(
                "perturbations_per_eval must be 1 when the model returns one number for the "
                "whole batch"
            )
        for name, masks in (("feature_mask", game.groups), ("frozen", game.frozen)):
            if any((mask != mask[:1]).any() for mask in masks):
                raise ValueError(
                    f"{name} must be the same for all examples when the model returns one "
                    "number for the whole batch"
                )
        self.game, self._first = game, first
        self.n_players, self.device, self.stochastic = game.n_players, game.device, game.stochastic
        self.assumptions = Assumptions(game.model)
        self._examples = torch.arange(game.n_examples, device=game.device)

    def evaluate(self, queries: Queries) -> Tensor:
        first, self._first = self._first, None
        if first is not None and _same(first.query, queries):
            output = first.output
        else:
            rows = replace(queries[torch.zeros_like(self._examples)], examples=self._examples)
            answer = self.game.forward.call(self.game.masked(rows), self._examples)
            output = self.game.model.read(answer, 1)
        return self.game.forward.target.select(with_rows(output, 1), self._examples[:1])

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        each = self.game.active(self._examples, torch.zeros_like(self._examples))
        return each.any(0).expand(len(examples), -1)

    def example_name(self, example: int) -> str:
        return "the batch"

    def fingerprint(self) -> dict[str, str]:
        return self.game.fingerprint()

    def describe(self) -> Description:
        description = self.game.describe()
        assert description.layout is not None
        layout = replace(description.layout, players=tuple(p[:1] for p in self.game.players))
        return replace(description, layout=layout, notes={self.NOTE: True})


def _same(one: Queries, other: Queries) -> bool:
    return torch.equal(one.masks, other.masks) and torch.equal(one.references, other.references)
