"""The scale on which a classifier's logits are explained."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from captum_gefa.models.modules import eager

SCALES = ("probability", "log_probability", "logit")


def scaled(logits: Tensor, scale: str, problem_type: str | None = None) -> Tensor:
    """Softmax, or a sigmoid for one logit or several labels, as Hugging Face pipelines do."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if scale == "logit":
        return logits
    if logits.shape[1:].numel() == 1 or problem_type == "multi_label_classification":
        logs = nn.functional.logsigmoid(logits)
    else:
        logs = logits.log_softmax(-1)
    return logs.exp() if scale == "probability" else logs


def ends_in_sigmoid(ask: Callable[[], Tensor]) -> bool:
    """Whether a sigmoid made these scores. Logits may lie between 0 and 1 too."""
    with eager(), _Sigmoids() as seen:
        scores = ask()
    if seen.last is None:
        return False
    return bool(torch.isin(scores.detach().cpu().float(), seen.last.detach().cpu().float()).all())


class _Sigmoids(TorchFunctionMode):
    last: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **kwargs or {})
        if getattr(func, "__name__", None) in ("sigmoid", "sigmoid_", "special_expit"):
            self.last = output
        return output
