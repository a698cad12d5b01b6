"""The losses that `loss_importance` knows by name, and the labels that each takes."""

from typing import Any

import numpy as np
import pandas as pd

from captum_gefa.engine.options import one_of
from captum_gefa.games.table.losses import Loss
from captum_gefa.games.table.rows import Array, as_array
from captum_gefa.models import Model
from captum_gefa.models.estimators import classes_of, owner_of

#: A model that is sure and wrong has a finite loss.
_CLIP = 1e-7


def loss_and_labels(loss: Any, y: Any, model: Model, n_rows: int) -> tuple[Loss, Array, str]:
    """The function, the labels that it is to get, and its name."""
    labels = y.to_numpy() if hasattr(y, "to_numpy") else as_array("y", y)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape[:1] != (n_rows,):
        raise ValueError(
            f"y must have a label for each of X's {n_rows:,} rows, not shape {labels.shape}"
        )
    if len(missing := pd.isna(labels).reshape(n_rows, -1).any(1).nonzero()[0]):
        raise ValueError(f"y is missing in row {missing[0]}")
    if callable(loss):
        return loss, labels, "loss"
    classes = classes_of(model.function)
    name = _default(labels, classes, model) if loss is None else str(loss).replace(" ", "_")
    one_of("loss", name, ("cross_entropy", "mse", "zero_one"))
    if name == "mse":
        return _squared_error, _numbers(labels), "squared error"
    if name == "zero_one" and getattr(model.function, "__name__", "") == "decision_function":
        return _wrong_side, _positions(labels, owner_of(model.function).classes_), "error rate"
    if name == "zero_one":
        return _wrong_class, _positions(labels, classes), "error rate"
    return _cross_entropy, _positions(labels, classes), "cross-entropy"


def _default(labels: Array, classes: Any, model: Model) -> str:
    if classes is not None:
        return "cross_entropy"
    owner = owner_of(model.function)
    regressor = hasattr(owner, "n_features_in_") and not hasattr(owner, "classes_")
    if regressor or (labels.dtype.kind == "f" and (labels % 1).any()):
        return "mse"
    raise ValueError(
        "loss must be given, as y could be classes or amounts: 'cross_entropy' for a model that "
        "returns probabilities, 'mse', or a function"
    )


def _numbers(labels: Array) -> Array:
    try:
        return labels.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers for this loss and model ({error})") from error


def _positions(labels: Array, classes: Any) -> Array:
    """Of each row's class among the outputs. A row of shares stays as it is."""
    if classes is not None and labels.ndim == 1:
        places = {label: place for place, label in enumerate(np.asarray(classes).tolist())}
        if unknown := [label for label in labels.tolist() if label not in places]:
            raise ValueError(f"y has {unknown[0]!r}, which is not among the model's classes_")
        return np.array([places[label] for label in labels.tolist()])
    numbers = _numbers(labels)
    if labels.ndim == 1 and ((numbers < 0) | (numbers % 1 > 0)).any():
        raise ValueError("y must number the classes from 0 for this loss")
    return numbers.astype(np.int64) if labels.ndim == 1 else numbers


def _squared_error(predictions: Array, labels: Array) -> Array:
    predictions, labels = (own.reshape(len(own), -1) for own in (predictions, labels))
    if predictions.shape != labels.shape:
        raise ValueError(
            f"y has {labels.shape[1]} numbers per row, and the model gives {predictions.shape[1]}"
        )
    return np.square(predictions - labels).sum(1)


def _cross_entropy(predictions: Array, labels: Array) -> Array:
    logs = np.log(_probabilities(predictions, labels).clip(_CLIP))
    return -(logs[np.arange(len(logs)), labels] if labels.ndim == 1 else (logs * labels).sum(1))


def _wrong_class(predictions: Array, labels: Array) -> Array:
    chosen = _probabilities(predictions, labels).argmax(1)
    return chosen != (labels if labels.ndim == 1 else labels.argmax(1))


def _wrong_side(scores: Array, labels: Array) -> Array:
    return (scores > 0 if scores.ndim == 1 else scores.argmax(1)) != labels


def _probabilities(predictions: Array, labels: Array) -> Array:
    shares = predictions.reshape(len(predictions), -1)
    shares = np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares
    if shares.min() < -1e-6 or shares.max() > 1 + 1e-6:
        raise ValueError("this loss needs a model that returns probabilities, not logits")
    if (labels.max() + 1 if labels.ndim == 1 else labels.shape[1]) > shares.shape[1]:
        raise ValueError(f"y has more classes than the model's {shares.shape[1]}")
    return shares
