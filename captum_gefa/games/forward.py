"""A model with its extra arguments and target, for rows drawn from a batch of examples."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from captum_gefa._digest import digest
from captum_gefa.games.targets import Target
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.models.memory_format import MemoryFormat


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
