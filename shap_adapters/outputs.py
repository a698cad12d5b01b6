"""Which of a model's outputs are explained, and what they are called."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import shap
import torch
from shap.utils import OpChain
from torch import Tensor

from captum_gefa.engine.queries.game import Queries, as_sums
from captum_gefa.games.base import Description, ModelGame, WrappingGame
from captum_gefa.storage.fingerprints import digest

Names = list[str] | None


class ChosenOutputs(WrappingGame):
    """A game whose outputs are cut to those that the user asked for, in that order, and named.

    `names` is read just after a model call. `varying` says that each game has outputs of its own,
    as a generated text does. A choice that depends on the row is made from its first answer, which
    is that of the whole row.
    """

    def __init__(
        self, game: ModelGame, outputs: Any, names: Callable[[], Names], varying: bool
    ) -> None:
        _check(outputs)
        super().__init__(game)
        self._outputs, self._read_names = outputs, names
        self._by_row = varying or isinstance(outputs, OpChain)
        self._names: Names = None
        #: (examples or 1, chosen) positions among the model's outputs; -1 for none.
        self._chosen: Tensor | None = None
        #: If one output is explained: its position, and how many the model has.
        self._only: list[int] | None = None

    @property
    def batch_size(self) -> int:
        return self.game.batch_size

    @batch_size.setter
    def batch_size(self, rows: int) -> None:
        self.game.batch_size = rows

    def evaluate(self, queries: Queries) -> Tensor:
        return self._select(self.game.evaluate(queries), queries.examples)

    def background_outputs(self, references: Tensor) -> tuple[Tensor, int]:
        outputs, cost = self.game.background_outputs(references)
        examples = range(self.n_examples if self._by_row else 1)
        rows = [self._select(outputs[0], torch.full(outputs.shape[1:2], i)) for i in examples]
        return torch.stack(rows), cost

    def fingerprint(self) -> dict[str, str]:
        outputs = self._outputs
        text = repr(outputs) if isinstance(outputs, OpChain | slice) else np.array(outputs).tolist()
        return {**self.game.fingerprint(), "outputs": digest(text)}

    def describe(self) -> Description:
        description = self.game.describe()
        if self._only is not None:
            description = replace(description, notes={**description.notes, "only": self._only})
        if self._chosen is None or _is_one(self._outputs):
            return description
        if self._outputs is None and not self._by_row:
            return replace(description, output_names=self._names)
        names = self._names or [f"Output {i}" for i in range(int(self._chosen.max()) + 1)]
        shared = bool((self._chosen == self._chosen[0]).all())
        return replace(
            description,
            output_names=[[*names, ""][i] for i in self._chosen[0]] if shared else None,
            data={**description.data, "outputs": self._chosen},
            notes={**description.notes, "all_outputs": names},
        )

    def remember(self, earlier: Description) -> None:
        """The fingerprint shows later if that choice was another's."""
        self._only = earlier.notes.get("only")
        if "outputs" in earlier.data:
            self._chosen = earlier.data["outputs"].clone()
            self._names = earlier.notes["all_outputs"]
        elif earlier.output_names is not None and self._outputs is None and not self._by_row:
            self._chosen, self._names = torch.zeros(1, 0), earlier.output_names

    def _select(self, outputs: Tensor, examples: Tensor) -> Tensor:
        rows = examples if self._by_row else torch.zeros_like(examples)
        if self._chosen is None or (self._by_row and (self._chosen[rows, 0] < 0).any()):
            if not outputs.isfinite().all():
                return outputs + torch.nan  # for the estimator to refuse
            self._choose(outputs if self._by_row else outputs[:1], rows)
        assert self._chosen is not None
        if self._outputs is None and not self._by_row:
            return outputs.flatten(1) if outputs.ndim > 2 else outputs
        padded = torch.nn.functional.pad(outputs.reshape(len(outputs), -1), (1, 0))
        picked = padded.gather(1, self._chosen[rows].to(outputs.device) + 1)
        return picked[:, 0] if _is_one(self._outputs) else picked

    def _choose(self, predictions: Tensor, rows: Tensor) -> None:
        predictions = as_sums(predictions.reshape(len(predictions), -1), torch.device("cpu"))
        names, width = self._read_names(), predictions.shape[1]
        if names is not None and len(names) != width:
            raise ValueError(f"output_names has {len(names)} names for the model's {width} outputs")
        chosen = torch.tensor([_positions(self._outputs, row, names) for row in predictions])
        if self._chosen is None:
            self._chosen = torch.full((self.n_examples if self._by_row else 1, chosen.shape[1]), -1)
        if chosen.shape[1] == 1 and not self._by_row:
            self._only = [int(chosen[0, 0]), width]
        self._names, self._chosen[rows[: len(chosen)]] = names, chosen


def _is_one(outputs: Any) -> bool:
    return isinstance(outputs, Integral | str)


def _check(outputs: Any) -> None:
    if outputs is None or isinstance(outputs, OpChain | slice):
        return
    entries = np.array(outputs, dtype=object)
    if entries.ndim > 1 or not entries.size or not all(map(_is_entry, entries.flat)):
        raise TypeError(
            "outputs must be an output's number or name, a list of them, or a chain such as "
            f"shap.Explanation.argsort.flip[:2], not {outputs!r}"
        )


def _is_entry(entry: Any) -> bool:
    return _is_one(entry) and not isinstance(entry, bool)


def _positions(outputs: Any, prediction: Tensor, names: Names) -> list[int]:
    width = len(prediction)
    if isinstance(outputs, OpChain):
        outputs = outputs.apply(shap.Explanation(prediction.numpy())).values
    elif outputs is None or isinstance(outputs, slice):
        outputs = range(width)[outputs or slice(None)]
    positions = []
    for entry in np.array(outputs, dtype=object).flat:
        if isinstance(entry, str) and entry in (names or ()):
            positions.append((names or []).index(entry))
        elif isinstance(entry, Integral) and -width <= int(entry) < width:
            positions.append(int(entry) % width)
        else:
            raise ValueError(f"outputs has {entry!r}, but the model's outputs are {names or width}")
    if not positions:
        raise ValueError(f"outputs picks none of the model's {width} outputs")
    return positions
