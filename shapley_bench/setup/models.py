"""The black box: one model, one output scale, and a count of the rows that reach it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.models import Model
from captum_gefa.models.estimators import owner_of
from captum_gefa.models.forms import as_floats, as_given
from captum_gefa.models.scales import scaled
from shapley_bench.datasets import Dataset
from shapley_bench.setup.adapters import (
    Counter,
    Followed,
    Unwrapped,
    adapted,
    count_rows,
    private_copy,
)
from shapley_bench.setup.plugins import name_of
from shapley_bench.setup.texts import TextModel

#: A probability is kept this far from 0 and 1 before its logarithm is taken.
_EDGE = 1e-7


@dataclass(frozen=True, eq=False)
class BlackBox:
    """The user's model is never changed: a network is copied, and anything else only called."""

    description: str
    own_scale: str
    scale: str
    #: The model's lone output stands for class 1, and class 0's is made from it.
    binary: bool
    is_network: bool
    counter: Counter
    #: Builds the module, for tables and images.
    make: Callable[[], nn.Module] | None = None
    text: TextModel | None = None
    #: Doubts about how the outputs were read.
    notes: tuple[str, ...] = ()

    @cached_property
    def own(self) -> nn.Module:
        """The counted model, on its own scale."""
        if self.make is None:
            raise ValueError("a model of text can be reached only through task.game")
        module = self.make()
        if self.binary:
            layers = module if type(module) is nn.Sequential else [module]
            module = nn.Sequential(*layers, self._both_classes(module))
        count_rows(module, self.counter)
        return module.eval()

    @cached_property
    def caller(self) -> Model:
        """What the games call `own` through."""
        return Model(self.own, stochastic=False, first=as_given, strict=True)

    @property
    def network(self) -> nn.Module | None:
        return self.own if self.is_network else None

    @cached_property
    def model(self) -> nn.Module:
        if self.scale == self.own_scale:
            return self.own
        return Followed(self.own, lambda z: self.rescale(z, self.scale)).eval()

    def rescale(self, scores: Tensor, scale: str) -> Tensor:
        """Outputs of `own` or of a text's game, (..., outputs), on another scale."""
        if self.binary and scores.shape[-1] == 1:
            scores = torch.cat([float(self.own_scale == "probability") - scores, scores], -1)
        if scale == self.own_scale:
            return scores
        if self.own_scale == "logit":
            separate = self.binary or (self.text is not None and self.text.multi_label)
            return scaled(scores, scale, "multi_label_classification" if separate else None)
        chances = scores if self.own_scale == "probability" else scores.exp()
        if scale == "logit":
            return chances.logit(_EDGE)
        return chances if scale == "probability" else chances.clamp(min=_EDGE).log()

    def _both_classes(self, module: nn.Module) -> nn.Linear:
        """z to (-z, z), or p to (1 - p, p), as a layer that DASP and DeepExplainer can read."""
        layer: Any = nn.utils.skip_init(nn.Linear, 1, 2)
        layer.weight.data = torch.tensor([[-1.0], [1.0]])
        layer.bias.data = torch.tensor([float(self.own_scale == "probability"), 0.0])
        weight = as_floats(layer.weight.double(), [module])
        return layer.to(weight.device, weight.dtype)


def black_box(model: Any, dataset: Dataset, probe: Any, scale: str | None) -> BlackBox:
    """Find out, on a few inputs, how the model is called and what it returns."""
    make, text, form = None, None, ""
    is_network = dataset.kind != "text" and isinstance(model, nn.Module)
    if dataset.kind == "text":
        text = TextModel(model)
        scores = text.scores(probe)
        text.settle(max(probe, key=len))
    else:
        make, form = (
            _network(model, dataset, probe) if is_network else adapted(model, dataset, probe)
        )
        with torch.no_grad():
            module = make()
            scores = module(as_floats(probe, [module])).cpu().double()
    own = (text and text.own_scale) or _own_scale(model, dataset, scores)
    if own == "value" and scale is not None:
        raise ValueError(f"scale={scale!r} needs a classifier, but {dataset.name} has a regression")
    scale = scale or (text.reported_scale if text and own == "logit" else own)
    name = text.name if text else name_of(owner_of(model))
    description = f"{name}, given {form}" if form else name
    binary = own != "value" and scores.shape[1] == 1
    notes = tuple(_doubts(own, dataset, scores))
    return BlackBox(description, own, scale, binary, is_network, Counter(), make, text, notes)


def _network(model: nn.Module, dataset: Dataset, probe: Tensor) -> tuple[Any, str]:
    own = private_copy(model)
    caller, rows = Model(own, first=as_given, strict=True), as_floats(probe[:2], [own])
    try:
        with torch.no_grad():
            answers = [caller.answer(part.clone()) for part in (rows, rows[:1])]
    except Exception as error:
        raise ValueError(
            f"model cannot score the inputs of {dataset.name}, a tensor of shape "
            f"{tuple(probe[:2].shape)}: {error!r:.300}"
        ) from error
    if all(isinstance(answer, Tensor) and answer.ndim == 2 for answer in answers):
        return lambda: private_copy(own), ""
    return lambda: Unwrapped(private_copy(own), caller.read), ""


def _own_scale(model: Any, dataset: Dataset, scores: Tensor) -> str:
    """A NaN is left for the game to report, since that names the input."""
    scores = scores[scores.isfinite().all(1)]
    in_range = bool(((scores >= 0) & (scores <= 1)).all())
    owner = owner_of(model)
    classifier = hasattr(owner, "classes_")
    regressor = hasattr(owner, "n_features_in_") and not classifier
    if scores.shape[1] == 1:
        if regressor or len(dataset.class_names or ()) != 2:
            return "value"
        return "probability" if in_range else "logit"
    if in_range and _adds_up(scores):
        return "probability"
    if regressor or (dataset.class_names is None and not classifier):
        raise ValueError(
            f"model has {scores.shape[1]} outputs for a regression on {dataset.name}; wrap it in a "
            'function that picks one, or load the data with task="classification"'
        )
    if in_range:
        return "probability"
    return "log_probability" if bool((scores.logsumexp(1).abs() < 1e-4).all()) else "logit"


def _adds_up(scores: Tensor) -> bool:
    return not bool(((scores.sum(1) - 1).abs() > 1e-2).any())


def _doubts(own: str, dataset: Dataset, scores: Tensor) -> Iterator[str]:
    width, classes = scores.shape[1], len(dataset.class_names or ())
    if own == "value" and classes:
        yield (
            f"The data has {classes} classes, but the model's one output is explained as a "
            "number. If that is a label, pass a model that gives a score for each class, such as "
            "predict_proba."
        )
    elif width > 1 and classes and width != classes:
        yield f"The model has {width} outputs, and the data {classes} classes."
    if own == "probability" and width > 1 and not _adds_up(scores):
        yield "The outputs lie in [0, 1] but do not add up; each is taken for a probability."
