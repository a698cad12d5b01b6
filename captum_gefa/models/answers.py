"""Reading what a model returns as a tensor with a row for each row of input."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.futures import Future


class Reader:
    """Reads one model's answers. A list or tuple holds its rows, or its heads side by side.

    Of a tuple with a wider entry, such as (logits, hidden states), only the first is read.
    """

    def __init__(self) -> None:
        #: What the model's lists hold, once one has shown it.
        self.lists_rows: bool | None = None
        #: The rounding of the latest answer.
        self.eps = torch.finfo(torch.float64).eps

    def __call__(self, answer: Any, n_rows: int) -> Tensor:
        """The answer's numbers, in whatever shape they have."""
        scores = answer if isinstance(answer, Tensor) else self._numbers_in(answer, n_rows)
        if scores.is_floating_point():
            self.eps = torch.finfo(scores.dtype).eps
        return scores

    def is_unsure(self, answer: Any, n_rows: int) -> bool:
        """Whether only an answer for another number of rows can tell a list's rows from heads."""
        if self.lists_rows is not None or n_rows < 2 or not isinstance(answer, list):
            return False
        return _could_be(answer, n_rows) == (True, True) and hasattr(answer[0], "shape")

    def _numbers_in(self, answer: Any, n_rows: int) -> Tensor:
        answer = _scores_in(answer.wait() if isinstance(answer, Future) else answer)
        if isinstance(answer, list | tuple) and answer:
            return self._of_entries(answer, n_rows)
        return _as_tensor(answer)

    def _of_entries(self, entries: Sequence[Any], n_rows: int) -> Tensor:
        rows, heads = _could_be(entries, n_rows)
        if rows != heads:
            self.lists_rows = rows
        elif rows and self.lists_rows is None:
            rows = isinstance(entries, list) and isinstance(entries[0], list)
        elif rows:
            rows = bool(self.lists_rows)
        elif n_rows > 1:
            rows = True  # the wrong number of them, for `with_rows` to refuse
        else:
            self.lists_rows = False
        return _stacked(entries) if rows else _side_by_side(entries, n_rows)


def with_rows(output: Tensor, n_rows: int, hint: str = "") -> Tensor:
    """Refuse an output without a row for each row of input. A lone row may have been squeezed."""
    if n_rows == 1 and output.shape[:1] != (1,) and output.numel():
        return output[None]
    if output.shape[:1] != (n_rows,):
        raise ValueError(
            f"the model was given {n_rows} rows and returned shape {tuple(output.shape)}; "
            f"it must return one row of outputs for each{hint}"
        )
    return output


def _scores_in(answer: Any) -> Any:
    """The logits of a dict or an object, or a dict's only entry."""
    if not isinstance(answer, Mapping):
        return getattr(answer, "logits", answer)
    if "logits" in answer:
        return answer["logits"]
    if len(answer) == 1 and "last_hidden_state" not in answer:
        return next(iter(answer.values()))
    raise TypeError(
        f"the model returned {', '.join(map(str, answer))} and no logits; load it with a head, as "
        "AutoModelForSequenceClassification, AutoModelForCausalLM and "
        "AutoModelForImageClassification do, or wrap it in a function that picks its scores"
    )


def _could_be(entries: Sequence[Any], n_rows: int) -> tuple[bool, bool]:
    """Whether these could be the rows, and whether they could be heads."""
    lengths = {_length(entry) for entry in entries[:2]}
    shapes = {getattr(entry, "shape", None) for entry in entries[:4]}
    return len(entries) == n_rows and len(lengths) == len(shapes) == 1, n_rows in lengths


def _length(entry: Any) -> int | None:
    if hasattr(entry, "shape"):
        return next(iter(entry.shape), None)
    return len(entry) if isinstance(entry, list | tuple) else None


def _stacked(rows: Sequence[Any]) -> Tensor:
    tensors = isinstance(rows[0], Tensor) and len({row.shape for row in rows}) == 1
    stacked = torch.stack(list(rows)) if tensors else _as_tensor(rows)
    return stacked[:, 0] if stacked.ndim > 2 and stacked.shape[1] == 1 else stacked


def _side_by_side(entries: Sequence[Any], n_rows: int) -> Tensor:
    heads = [entry for entry in entries if _length(entry) is not None] or entries  # not a loss
    narrow = all(_is_narrow(head, n_rows) for head in heads)
    if isinstance(entries, tuple) and (len(heads) == 1 or not narrow):
        return _as_tensor(heads[0])
    tensors = [with_rows(_as_tensor(head), n_rows).reshape(n_rows, -1) for head in heads]
    return torch.cat([head.to(tensors[0].device) for head in tensors], 1)


def _is_narrow(head: Any, n_rows: int) -> bool:
    """One number for each row."""
    if isinstance(head, list | tuple):
        return len(head) == n_rows and isinstance(head[0], int | float)
    return np.prod(getattr(head, "shape", ())) == n_rows


def _as_tensor(answer: Any) -> Tensor:
    if isinstance(answer, Tensor):
        return answer
    try:
        array = np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer)
        if array.dtype == object and array.ndim and not any(isinstance(x, str) for x in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError):  # rows of unequal lengths, or of other things
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"the model must return numbers, not {type(answer).__name__}: {answer!r:.80}. Wrap it "
            "in a function that gives one score, or one row of scores, for each input; for a "
            "classifier, explain its probabilities and not its labels"
        )
    short = array.dtype in (np.float16, np.float32)
    return torch.from_numpy(np.array(array, dtype=array.dtype if short else np.float64, order="C"))
