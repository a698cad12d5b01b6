"""Which of a model's outputs is explained, in the forms that Captum takes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.options import whole_number

Index = tuple[Any, ...]


class Target:
    """An index into one row of outputs: none, one for all examples, or one for each."""

    def __init__(self, target: Any, n_examples: int) -> None:
        self.given = target is not None
        self.indices = _indices(target, n_examples)
        self.text = repr(self.indices)
        self._table = None
        if len(self.indices) > 1 and all(type(i) is int for row in self.indices for i in row):
            self._table = torch.tensor(self.indices, dtype=torch.long)
        #: Each is one position from the start, which `gather` finds faster than indexing does.
        self._plain = self._table is not None and bool((self._table >= 0).all())
        self._checked: torch.Size | None = None

    def select(self, output: Tensor, examples: Tensor) -> Tensor:
        """Each row's own target."""
        self._check(output)
        if len(self.indices) == 1:
            return output[:, *self.indices[0]]
        if self._table is None:
            pairs = zip(output, examples.tolist(), strict=True)
            return torch.stack([row[self.indices[example]] for row, example in pairs])
        self._table = self._table.to(output.device)
        if output.ndim == 2 and self._plain:
            columns = self._table.index_select(0, examples.to(output.device))
            return output.gather(1, columns)[:, 0]
        rows = torch.arange(len(output), device=output.device)
        return output[rows, *self._table[examples.to(output.device)].T]

    def is_one_number(self, output: Tensor) -> bool:
        """The target in this output is a single number, however many rows the model was given."""
        if not self.given:
            return output.numel() == 1
        one_row = output.shape[:1] == (1,) and len(self.indices) == 1
        return one_row and self.select_all(output).numel() == 1

    def select_all(self, output: Tensor) -> Tensor:
        """Every example's target in every row: (rows, examples or 1, *outputs)."""
        self._check(output)
        if self._table is not None:
            return output[:, *self._table.to(output.device).T]
        return torch.stack([output[:, *index] for index in self.indices], 1)

    def _distinct(self) -> Iterable[Index]:
        if self._table is not None:
            return dict.fromkeys(self.indices)
        return {repr(index): index for index in self.indices}.values()  # slices have no hash

    def _check(self, output: Tensor) -> None:
        """Try the indices on an empty tensor: on a GPU, a bad one would end the process."""
        if output.shape[1:] == self._checked:
            return
        row = torch.empty(()).expand(output.shape[1:])
        for index in self._distinct():
            try:
                row[index]
            except IndexError as error:
                raise ValueError(
                    f"target {index[0] if len(index) == 1 else index} does not fit the model's "
                    f"output, of shape {tuple(output.shape)}{_target_hint(index, output)}"
                ) from error
        self._checked = output.shape[1:]


def _target_hint(index: Index, output: Tensor) -> str:
    if output.ndim == 1:
        return "; with one output per row, leave target out"
    if len(index) >= output.ndim:
        return "; a tuple indexes several axes, and a list gives one target per example"
    return ""


def _indices(target: Any, n_examples: int) -> list[Index]:
    if target is None:
        return [()]
    if isinstance(target, Tensor | np.ndarray):
        flat = target.reshape(-1).tolist()
        if len(flat) != 1 and target.ndim != 1:
            raise ValueError(f"target must have shape ({n_examples},), not {tuple(target.shape)}")
        target = flat[0] if len(flat) == 1 else flat
    if not isinstance(target, list):
        return [_index(target)]
    if len(target) != n_examples:
        raise ValueError(f"target has {len(target)} entries for {n_examples} examples")
    indices = [(entry,) if type(entry) is int else _index(entry) for entry in target]
    if len({len(index) for index in indices}) > 1:
        raise ValueError("every entry of target must index the same number of axes")
    return indices[:1] if all(index == indices[0] for index in indices) else indices


def _index(entry: Any) -> Index:
    return tuple(map(_position, entry if isinstance(entry, tuple) else (entry,)))


def _position(position: Any) -> Any:
    if isinstance(position, Tensor | np.ndarray):
        position = position.tolist()
    if isinstance(position, list):
        return [whole_number("target", entry) for entry in position]
    if isinstance(position, slice) or position is Ellipsis:
        return position
    return whole_number("target", position)
