"""The user's model on encoded rows, and the link from its outputs to the explained ones."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import same_shape
from captum_gefa.games.image.models import class_names
from captum_gefa.models import Model
from captum_gefa.models.modules import device_of
from captum_gefa.models.scales import scaled
from shap_adapters.learned.rows import Codec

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


def model_of(source: object) -> Model | None:
    """A surrogate game can do without a model."""
    return None if source is None else Model(source)


def home_of(model: Model | None, default: torch.device | str) -> torch.device:
    """A module's device. A function moves its own inputs, so the modules behind it do not count."""
    return device_of([] if model is None or model.module is None else [model.module], default)


@dataclass
class BlackBox:
    """Encoded rows in, (rows, flattened outputs) out."""

    model: Model | None
    codec: Codec
    #: The shape of one row of outputs, and whether they are probabilities; None until known.
    output_shape: tuple[int, ...] | None = None
    probabilities: bool | None = None
    #: A row's answer depends on the rest of its batch, so each is sent alone.
    mixes_rows: bool = False

    @property
    def source(self) -> object:
        """What the user passed."""
        return self.model and self.model.source

    @property
    def names(self) -> list[str] | None:
        """A classifier's classes, where the model knows them."""
        if self.model is None:
            return None
        names = self.model.output_names or class_names(self.model.source, None)
        return names if names and len(names) == math.prod(self.output_shape or ()) else None

    def __call__(self, rows: Tensor) -> Tensor:
        assert self.model is not None
        outputs = self.model(self.codec.decode(rows))
        self.output_shape = same_shape(self.output_shape, outputs)
        return outputs.reshape(len(rows), -1)

    def device(self, default: torch.device) -> torch.device:
        """Where its rows are masked: beside a module's weights, and on the CPU for NumPy."""
        return home_of(self.model, default) if self.codec.kind == "tensor" else torch.device("cpu")
