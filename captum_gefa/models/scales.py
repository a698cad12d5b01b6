"""The scale on which a classifier's logits are explained."""

import torch
from torch import Tensor, nn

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
