"""A model with its extra arguments and its target, in the forms that Captum takes."""

from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.options import whole_number
from captum_gefa.models.assumptions import Assumptions, MemoryFormat
from captum_gefa.storage.fingerprints import digest, row_digests


class Forward:
    """Calls `model(*inputs, *args)` and picks the target, by Captum's conventions."""

    def __init__(
        self, assumptions: Assumptions, like: Tensor, target: Any, args: tuple[Any, ...]
    ) -> None:
        assert assumptions.model is not None
        self.model, self.n_examples, self.args = assumptions.model, len(like), args
        self.target = Target(target, self.n_examples)
        self._formatted = MemoryFormat(self.model.module, assumptions, like)

    @property
    def same_for_all(self) -> bool:
        """No extra argument can depend on the example. A list or another object might."""
        plain = Tensor | Real | str | bytes | None
        return all(isinstance(arg, plain) and not _has_rows(arg) for arg in self.args)

    def call(self, inputs: tuple[Tensor, ...], examples: Tensor) -> Any:
        """What the model returns for rows that belong to `examples`."""
        args = [self._argument(arg, examples) for arg in self.args]
        inputs = tuple(map(self._formatted, inputs))
        try:
            answer = self.model.answer(*inputs, extra=args)
        except Exception as error:
            for note in self._reshapings(args, examples):
                error.add_note(note)
            raise
        self.model.watch.n_rows += examples.shape[0]
        return answer

    def fingerprint(self) -> dict[str, str]:
        args = [_dense_parts(arg) for arg in self.args]
        return {"target": digest(self.target.text), "additional_forward_args": digest(args)}

    def example_fingerprints(self) -> dict[str, Tensor]:
        n = self.n_examples
        by_row = (isinstance(own, Tensor) and own.shape[:1] in [(1,), (n,)] for own in self.args)
        args = [
            arg if rows and arg.layout == torch.strided else [digest(_dense_parts(arg))]
            for arg, rows in zip(self.args, by_row, strict=True)
        ]
        return {
            "target": row_digests(n, [self.target.indices]),
            "additional_forward_args": row_digests(n, args),
        }

    def _reshapings(self, args: list[Any], examples: Tensor) -> Iterator[str]:
        """How a call differed from the user's own batch, which may be why the model raised."""
        for i, (given, sent) in enumerate(zip(self.args, args, strict=True)):
            if _has_rows(given) and given.shape != sent.shape:
                yield (
                    f"additional_forward_args[{i}] followed the batch, from shape "
                    f"{tuple(given.shape)} to {tuple(sent.shape)}. If it is the same for all "
                    "examples, bind it in the model's function."
                )
        if len(examples) != self.n_examples and self.n_examples > 1:
            yield (
                f"This call held {len(examples)} rows, not the batch's {self.n_examples}. Data "
                "that differs by example follows them only as a tensor in additional_forward_args."
            )

    def _argument(self, arg: Any, examples: Tensor) -> Any:
        """Tensors are copied, so that the model cannot change the user's."""
        if not isinstance(arg, Tensor):
            return arg
        if arg.ndim and len(arg) == self.n_examples:
            return arg.index_select(0, examples.to(arg.device))
        if not _has_rows(arg):
            return arg.clone()
        return torch.cat([arg] * (len(examples) // len(examples.unique())))


def _has_rows(arg: Any) -> bool:
    return isinstance(arg, Tensor) and arg.ndim > 0 and len(arg) != 1


def _dense_parts(arg: Any) -> Any:
    if isinstance(arg, Tensor) and arg.layout != torch.strided:
        sparse = arg.to_sparse_coo().coalesce()
        return sparse.indices(), sparse.values()
    return arg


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
