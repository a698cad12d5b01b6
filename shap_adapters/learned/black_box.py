"""The user's model on encoded rows, and the link from its outputs to the explained ones."""

from dataclasses import dataclass, field
from typing import Any

import torch
from captum_gefa.games.outputs import with_rows
from captum_gefa.games.scales import scaled
from torch import Tensor

from captum_gefa.engine.querying import same_shape
from captum_gefa.games.batching import device_of
from captum_gefa.games.tables import as_outputs
from shap_adapters.learned.rows import Codec
from shap_adapters.models import FramesOrArrays, as_function

LINKS = ("identity", "softmax", "log_softmax", "sigmoid")


def linked(link: str, outputs: Tensor, probabilities: bool = False) -> Tensor:
    """Apply a link to (..., outputs). Softmax is a sigmoid for a lone output.

    Outputs that are `probabilities` have had their softmax already.
    """
    if link == "identity" or (probabilities and link != "log_softmax"):
        return outputs
    if probabilities:
        return outputs.clamp_min(torch.finfo(torch.float32).tiny).log()
    scale = "log_probability" if link == "log_softmax" else "probability"
    labels = "multi_label_classification" if link == "sigmoid" else None
    return scaled(outputs.reshape(-1, outputs.shape[-1]), scale, labels).reshape(outputs.shape)


def are_probabilities(outputs: Tensor) -> bool:
    """Whether every row is a distribution over at least two classes."""
    sums_to_one = ((outputs.sum(1) - 1).abs() < 1e-2).all()
    return outputs.shape[1] > 1 and bool(sums_to_one and (outputs >= 0).all())


@dataclass
class BlackBox:
    """Encoded rows in, (rows, flattened outputs) out."""

    model: Any
    codec: Codec
    #: The shape of one row of outputs, and whether they are probabilities; None until known.
    output_shape: tuple[int, ...] | None = None
    probabilities: bool | None = None
    _caller: FramesOrArrays = field(default_factory=FramesOrArrays, init=False)

    def __call__(self, rows: Tensor) -> Tensor:
        if self.model is None:
            raise ValueError("this needs the model: pass model= when loading the explainer")
        answer = self._caller(as_function(self.model)[0], self.codec.decode(rows))
        outputs = with_rows(as_outputs(getattr(answer, "logits", answer)), len(rows))
        self.output_shape = same_shape(self.output_shape, outputs)
        return outputs.reshape(len(rows), -1)

    def device(self, default: torch.device) -> torch.device:
        """Where its rows are masked: beside a module's weights, and on the CPU for NumPy."""
        return (
            device_of(self.model, default) if self.codec.kind == "tensor" else torch.device("cpu")
        )
