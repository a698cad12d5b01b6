"""What the metrics know of a classifier: its classes, its token ids and its kind of scores."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from captum_gefa._warn import warn
from captum_gefa.engine.queries.game import moved
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.models import Model, estimators
from captum_gefa.models.containers import column_names, is_sparse, restorer
from captum_gefa.models.forms import auto_batch_size, row_size_of
from captum_gefa.models.modules import Loan, unwrapped
from captum_gefa.models.pipelines import IMAGE, Pipeline
from captum_gefa.models.scales import ends_in_sigmoid
from quantus_metrics.arrays import REGRESSOR, as_numpy, as_tensor

# Metrics are given ids, not texts, so a TokenModel learns nothing from a tokenizer.
_NO_TOKENIZER = SimpleNamespace(all_special_ids=(), pad_token_id=None)
_BY_CLASS = ("predict_proba", "predict_log_proba", "decision_function")


class Classifier:
    """A `Model` whose rows are held as tensors, and whose outputs are classes or one number."""

    def __init__(self, source: Any, device: Any = None, stochastic: bool | None = None) -> None:
        self._pipeline = Pipeline.of(source)
        if self._pipeline is not None and self._pipeline.kind != IMAGE:
            raise TypeError(
                f"model is a {type(self._pipeline.source).__name__}, but metrics take arrays; "
                "pass a classifier's .model with its input_ids, or explain it with explain_text"
            )
        self.model = Model(source, stochastic)
        self._default_device = torch.device("cpu" if device is None else device)
        if device is not None and self.device.type != self._default_device.type:
            raise ValueError(f"device is {device!r}, but the model's weights are on {self.device}")
        self.config: Any = getattr(unwrapped(source), "config", None)
        self.is_transformer = hasattr(self.config, "model_type")
        self.problem_type = getattr(self.config, "problem_type", None)
        self._owner = estimators.owner_of(self.model.function)
        self._method = getattr(self.model.function, "__name__", None)
        #: From an array to the container that the model gets, unless that is a tensor.
        self._restore: Any = None
        self._warned = False
        #: Whether a sigmoid makes its scores; None until it has answered.
        self._sigmoid: bool | None = None

    def __call__(self, inputs: Any, *args: Any, **keywords: Any) -> Tensor:
        """The model's scores. The other tensors go where the inputs do."""
        device = self.device
        try:
            return self._scores(inputs, args, keywords)
        except RuntimeError:
            if self.device == device:
                raise
        return self._scores(inputs, args, keywords)  # the failure showed a function's modules

    def meet(self, row: Any, **keywords: Any) -> None:
        """Ask a function about one row, to find its modules. A real query reports any error."""
        model = self.model
        if model.modules or model.watch.n_calls or estimators.is_estimator(model.function):
            return
        mask = {"attention_mask": torch.ones(row.shape).long()} if self.takes_mask else {}
        with torch.no_grad(), suppress(Exception):
            self(row, **mask | keywords)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Evaluation mode while other code calls the model. That code may train its own modules."""
        loan = Loan()
        try:
            self.model.watch.borrow(loan)
            yield
        finally:
            loan.give_back()

    @property
    def device(self) -> torch.device:
        return self.model.device(self._default_device)

    def place(self, inputs: Tensor) -> Tensor:
        """On the model's device. Floats take its dtype, or for a module without one, float32."""
        default = inputs.dtype if self.model.module is None else torch.get_default_dtype()
        dtype = (self.model.dtype or default) if inputs.is_floating_point() else inputs.dtype
        return moved(inputs.to(dtype), self.device)

    def batch_size(self, inputs: Tensor) -> int:
        return auto_batch_size(self.device, row_size_of(inputs), self.model.modules)

    @property
    def embeddings(self) -> list[nn.Embedding | nn.EmbeddingBag]:
        return [own for own in self._layers if isinstance(own, nn.Embedding | nn.EmbeddingBag)]

    @cached_property
    def hidden_pad_id(self) -> int | None:
        """None unless the model takes an attention mask that hides its padding."""
        source = unwrapped(self.model.source)
        if not callable(source):
            return None
        return TokenModel(source, _NO_TOKENIZER, "remove", None).pad_id

    @property
    def takes_mask(self) -> bool:
        return self.is_transformer or self.hidden_pad_id is not None

    @property
    def pad_id(self) -> int | None:
        """The padding id that the model's configuration or its only embedding names."""
        if self.is_transformer:
            return getattr(self.config, "pad_token_id", None)
        return tables[0].padding_idx if len(tables := self.embeddings) == 1 else None

    @property
    def n_token_ids(self) -> int | None:
        """The size of the largest embedding, which no valid id reaches."""
        return max((table.num_embeddings for table in self.embeddings), default=None)

    @property
    def labels(self) -> np.ndarray | None:
        """What a scikit-learn classifier's outputs stand for, unless that is 0, 1, 2, ..."""
        known = getattr(self._owner, "classes_", []) if self._method in _BY_CLASS else []
        labels = np.asarray(known)
        return None if labels.tolist() == list(range(len(labels))) else labels

    @property
    def takes_numbers(self) -> bool:
        """Whether it reads a frame by position, as a module does, or an estimator without parts."""
        if not estimators.is_estimator(self.model.function):
            return self.model.module is not None
        return not any("__" in name for name in getattr(self._owner, "get_params", dict)())

    @property
    def is_regressor(self) -> bool:
        """Whether it says so."""
        predicts = self._method == "predict" and estimators.is_estimator(self.model.function)
        return self.problem_type == "regression" or (
            predicts and not hasattr(self._owner, "classes_")
        )

    def regresses(self, targets: Any, n_outputs: int | None = None) -> bool:
        """Whether it says so, or may have one output and these are no classes of that."""
        if self.is_regressor:
            return True
        widths = [layer.out_features for layer in self._layers if isinstance(layer, nn.Linear)]
        if self._method in _BY_CLASS or (n_outputs or (widths[-1] if widths else 1)) > 1:
            return False
        with suppress(TypeError):  # labels
            values = as_tensor("", math.nan if targets is None else targets).double()
            only_one = n_outputs or isinstance(self._last_layer, nn.Linear)
            classes = values.round().clamp(0, 1) if only_one else values.round()
            return not values.equal(classes)
        return False

    def check_columns(self, name: str, inputs: Any) -> None:
        """Columns are passed on by position, so a frame must have those of the model's fit."""
        fitted, given = getattr(self._owner, "feature_names_in_", None), column_names(inputs)
        if fitted is not None and given is not None and list(given) != list(fitted):
            raise ValueError(
                f"{name} must have the columns that the model was fitted on, in their order: "
                f"{list(fitted)!r:.200}"
            )
        if self.model.module is None and (is_sparse(inputs) or fitted is not None):
            self._restore = restorer(inputs)

    def offer_arrays(self, inputs: Any) -> None:
        """Try a function with NumPy arrays first if the inputs are one, as `GEFAExplainer` does."""
        known = self.model.module is not None or estimators.is_estimator(self.model.function)
        if isinstance(inputs, np.ndarray) and not known and self._pipeline is None:
            self._restore = np.asarray

    def needs_softmax(self, scores: Tensor) -> bool:
        """Under `softmax=True`. As in Quantus, a last Softmax layer is not applied twice."""
        if self.ends_in_probabilities:
            return False
        if scores.shape[1] == 1 or not is_distribution(scores).all():
            return True
        if (layers := self._layers) and isinstance(layers[-1], nn.Softmax):
            return False
        if not self._warned:
            self._warned = True
            warn("the model's outputs already add up to 1, and softmax=True squashes them again")
        return True

    @property
    def ends_in_probabilities(self) -> bool:
        """Whether the model's last step shows that it returns probabilities."""
        if self._pipeline is not None:
            last_step = self._pipeline.answering.get("function_to_apply")
            return getattr(last_step, "value", last_step) != "none"
        squashes = isinstance(self._last_layer, nn.Softmax | nn.Sigmoid)
        return (
            squashes or bool(self._sigmoid) or estimators.gives_probabilities(self.model.function)
        )

    @property
    def ends_in_logits(self) -> bool:
        return self.is_transformer or self._method == "decision_function"

    @property
    def _last_layer(self) -> Any:
        layer = unwrapped(self.model.source)
        while isinstance(layer, nn.Sequential) and len(layer):
            layer = layer[-1]
        return layer

    @property
    def _layers(self) -> list[nn.Module]:
        return [layer for module in self.model.modules for layer in module.modules()]

    def _scores(self, inputs: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Tensor:
        def beside(value: Any) -> Any:
            return moved(value, self.device) if isinstance(value, Tensor) else value

        rows = inputs
        if isinstance(inputs, Tensor):
            restores = self._restore is not None and not inputs.requires_grad
            rows = self._restore(as_numpy(inputs)) if restores else self.place(inputs)
        keywords = {name: beside(value) for name, value in keywords.items()}
        ask = partial(self.model, rows, extra=[*map(beside, args)], **keywords)
        scores = ask()
        if self._sigmoid is None:
            self._sigmoid = self._may_be_sigmoids(scores) and ends_in_sigmoid(ask)
        return scores

    def _may_be_sigmoids(self, scores: Tensor) -> bool:
        """Only then is one more call worth its cost."""
        known = self.ends_in_logits or self.ends_in_probabilities
        if known or estimators.is_estimator(self.model.function):
            return False
        table = scores.reshape(len(scores), -1)
        adds_up = table.shape[1] > 1 and is_distribution(table).all()
        return not adds_up and bool(in_unit_range(table).all())


def as_table(scores: Tensor) -> Tensor:
    """(rows, classes), or (rows, 1) for a binary model with one output."""
    if not 1 <= scores.ndim <= 2:
        raise ValueError(
            f"the model returned shape {tuple(scores.shape)}, not one row of class scores for "
            "each example"
        )
    return scores.reshape(len(scores), -1)


def only_output(scores: Tensor) -> Tensor:
    """(rows,), of a regressor."""
    if (width := as_table(scores).shape[1]) > 1:
        raise ValueError(
            f"the model has {width} outputs; give a class for each example, or wrap a regressor "
            "in a function that picks one"
        )
    return scores.reshape(-1)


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
            f"classes, numbered from 0{REGRESSOR if n_outputs == 1 else ''}"
        )
