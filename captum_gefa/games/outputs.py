"""What a model returns, as a tensor with a row for each row of input."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.futures import Future


def as_logits(
    output: Any, head: str = "AutoModelForSequenceClassification or AutoModelForCausalLM"
) -> Tensor:
    """The logits in a Hugging Face output or a tuple; any other answer as a tensor."""
    if isinstance(output, Mapping) and "logits" not in output:
        raise TypeError(
            f"the model returned {', '.join(output)} and no logits; load it with a head, as "
            f"{head} does, or wrap it in a function that gives scores"
        )
    output = output["logits"] if isinstance(output, Mapping) else output
    output = getattr(output, "logits", output)
    return as_output(output[0] if isinstance(output, tuple) else output)


def as_output(output: Any) -> Tensor:
    """A model's answer as a tensor, once it is ready."""
    if isinstance(output, Future):
        output = output.wait()
    if isinstance(output, Tensor):
        return output
    if isinstance(output, Real):
        return torch.tensor(float(output), dtype=torch.float64)
    if isinstance(output, np.ndarray) and output.dtype.kind in "biuf":
        return torch.from_numpy(output.copy())
    raise TypeError(
        f"the model must return a tensor, not {type(output).__name__}; wrap it in a function "
        "that picks one, such as lambda x: model(x).logits"
    )


def with_rows(output: Tensor, n_rows: int, hint: str = "") -> Tensor:
    """Refuse an output that does not hold one row for each row of input."""
    if output.ndim == 0 and n_rows == 1:
        return output[None]
    if output.ndim == 0 or len(output) != n_rows:
        raise ValueError(
            f"the model was given {n_rows} rows and returned shape {tuple(output.shape)}; "
            f"it must return one row of outputs for each{hint}"
        )
    return output
