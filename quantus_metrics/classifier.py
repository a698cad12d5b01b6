"""Calling a user's classifier, whichever library it comes from, and reading probabilities."""

from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from captum_gefa._extras import require
from captum_gefa._warn import warn
from captum_gefa.games.batching import device_of, modules_of
from captum_gefa.games.containers import column_names, restorer
from captum_gefa.games.image_models import unwrapped
from captum_gefa.games.outputs import as_logits
from captum_gefa.games.token_models import TokenModel
from quantus_metrics.arrays import as_numpy

# Metrics are given ids, not texts, so a TokenModel learns nothing from a tokenizer.
_NO_TOKENIZER = SimpleNamespace(all_special_ids=(), pad_token_id=None)


class Classifier:
    """A torch module, Hugging Face model, scikit-learn classifier or function of a tensor."""

    def __init__(self, model: Any, device: Any = None) -> None:
        if getattr(model, "__name__", None) == "predict_proba":
            owner = getattr(model, "__self__", None)
            model = owner if hasattr(owner, "classes_") and not callable(owner) else model
        if not callable(model) and not hasattr(model, "predict_proba"):
            raise TypeError(
                "model must be a torch module, a function of a tensor or a classifier with "
                f"predict_proba, not {type(model).__name__}"
            )
        self.model = model
        roots = modules_of(model)
        self.layers = [layer for root in roots for layer in root.modules()]
        self.device = _device(model, roots, device)
        self.config: Any = getattr(unwrapped(model), "config", None)
        self.is_transformer = hasattr(self.config, "model_type")
        self.problem_type = getattr(self.config, "problem_type", None)
        self.embeds = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in self.layers)
        self._warned = False
        #: From an array to the container of the user's rows, if they are sparse or polars.
        self._restore: Any = None
        self._dtype = _float_dtype(model, roots)
        self._casts_integers: bool | None = False if self.embeds or not self._dtype else None

    def __call__(self, inputs: Tensor, *args: Any, **keywords: Any) -> Tensor:
        """The model's scores. Integers become floats only if the model refuses them."""
        if inputs.is_floating_point() or self._casts_integers:
            inputs = inputs.to(self._dtype or inputs.dtype)
        elif self._casts_integers is None:
            try:
                self._casts_integers = False
                return self._scores(inputs, args, keywords)
            except RuntimeError:
                self._casts_integers, inputs = True, inputs.to(self._dtype)
        return self._scores(inputs, args, keywords)

    def place(self, inputs: Tensor) -> Tensor:
        """Inputs on the model's device, and floats in its dtype."""
        return inputs.to(self.device, self._dtype if inputs.is_floating_point() else None)

    def token_model(self) -> TokenModel | None:
        """What knows a transformer's padding and keywords; None if the model is no function."""
        if not callable(self.model):
            return None
        return TokenModel(unwrapped(self.model), _NO_TOKENIZER, "remove", None)

    @property
    def pad_id(self) -> int | None:
        """The padding id that the model's configuration or its only embedding names."""
        if self.is_transformer:
            return getattr(self.config, "pad_token_id", None)
        tables = [m for m in self.layers if isinstance(m, nn.Embedding | nn.EmbeddingBag)]
        return tables[0].padding_idx if len(tables) == 1 else None

    @property
    def n_token_ids(self) -> int | None:
        """The size of the largest embedding, which no valid id reaches."""
        tables = [m for m in self.layers if isinstance(m, nn.Embedding | nn.EmbeddingBag)]
        return max((table.num_embeddings for table in tables), default=None)

    @property
    def labels(self) -> np.ndarray | None:
        """What a scikit-learn classifier's outputs stand for, unless that is 0, 1, 2, ..."""
        labels = np.asarray([] if callable(self.model) else getattr(self.model, "classes_", []))
        return None if labels.tolist() == list(range(len(labels))) else labels

    def check_columns(self, name: str, inputs: Any) -> None:
        """Columns are passed on by position, so a frame must have those of the model's fit."""
        fitted = getattr(self.model, "feature_names_in_", None)
        given, self._restore = column_names(inputs), restorer(inputs)
        if fitted is not None and given is not None and list(given) != list(fitted):
            raise ValueError(
                f"{name} must have the columns that the model was fitted on, in their order: "
                f"{list(fitted)!r:.200}"
            )

    def needs_softmax(self, scores: Tensor) -> bool:
        """Under `softmax=True`. As in Quantus, a last Softmax layer is not applied twice."""
        if self.ends_in_probabilities:
            return False
        if scores.shape[1] == 1 or not is_distribution(scores).all():
            return True
        if self.layers and isinstance(self.layers[-1], nn.Softmax):
            return False
        if not self._warned:
            self._warned = True
            warn("the model's outputs already add up to 1, and softmax=True squashes them again")
        return True

    @property
    def ends_in_probabilities(self) -> bool:
        """Whether the model's structure shows that it returns probabilities."""
        if not callable(self.model):
            return True
        layer = unwrapped(self.model)
        while isinstance(layer, nn.Sequential) and len(layer):
            layer = layer[-1]
        return isinstance(layer, nn.Softmax | nn.Sigmoid)

    def _scores(self, inputs: Tensor, args: tuple[Any, ...], keywords: dict[str, Any]) -> Tensor:
        if not callable(self.model):
            rows: Any = as_numpy(inputs)
            columns = getattr(self.model, "feature_names_in_", None)
            if isinstance(self._restore, type) or (self._restore and columns is not None):
                rows = self._restore(rows)
            elif columns is not None:
                rows = require("pandas", "quantus").DataFrame(rows, columns=columns)
            return torch.as_tensor(np.array(self.model.predict_proba(rows, **keywords)))
        if isinstance(self._restore, type) and not self.layers:  # a function of sparse rows
            return torch.as_tensor(self.model(self._restore(as_numpy(inputs)), *args, **keywords))
        output = self.model(inputs, *args, **keywords)
        return as_logits(output)


def as_table(scores: Tensor) -> Tensor:
    """(rows, classes), or (rows, 1) for a binary model with one output."""
    if not 1 <= scores.ndim <= 2:
        raise ValueError(
            f"the model returned shape {tuple(scores.shape)}, not one row of class scores for "
            "each example"
        )
    return scores.reshape(len(scores), -1)


def in_unit_range(scores: Tensor) -> Tensor:
    """(rows,) bool, allowing for rounding."""
    return ((scores >= -1e-6) & (scores <= 1 + 1e-6)).all(1)


def is_distribution(scores: Tensor) -> Tensor:
    """(rows,) bool: whether each row holds probabilities that add up to 1."""
    slack = max(4 * torch.finfo(scores.dtype).eps, 1e-4) if scores.is_floating_point() else 0
    return in_unit_range(scores) & ((scores.sum(1) - 1).abs() <= slack)


def check_classes(name: str, classes: Tensor, n_outputs: int) -> None:
    if int(classes.max()) >= max(n_outputs, 2):
        raise ValueError(
            f"{name} holds class {int(classes.max())}, but the model has {max(n_outputs, 2)} "
            "classes, numbered from 0"
        )


def _device(model: Any, roots: list[nn.Module], requested: Any) -> torch.device:
    wanted = torch.device("cpu" if requested is None else requested)
    found = device_of(roots[0] if roots else model, wanted)
    if requested is not None and found.type != wanted.type:
        raise ValueError(f"device is {requested!r}, but the model's weights are on {found}")
    return found


def _float_dtype(model: Any, roots: list[nn.Module]) -> torch.dtype | None:
    """That of the weights; else float32 for a module, as in Quantus, and None for a function."""
    weights = chain.from_iterable(chain(root.parameters(), root.buffers()) for root in roots)
    default = torch.get_default_dtype() if isinstance(model, nn.Module) else None
    return next((weight.dtype for weight in weights if weight.is_floating_point()), default)
