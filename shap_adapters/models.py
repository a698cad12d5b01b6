"""Every kind of model as a function from a batch of rows to numbers."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from captum_gefa.engine.game import moved
from captum_gefa.games.batching import device_of
from captum_gefa.games.containers import as_pandas, is_frame, is_sparse


def as_function(model: Any) -> tuple[Callable[..., Any], list[str] | None]:
    """The function to explain, and the names of its outputs if the model has any."""
    if isinstance(getattr(model, "__self__", model), nn.Module):
        return partial(_run_module, model), None
    if "xgboost" in sys.modules and isinstance(model, sys.modules["xgboost"].Booster):
        return partial(_run_booster, model), None
    if callable(model):
        probabilities = getattr(model, "__name__", "") in ("predict_proba", "predict_log_proba")
        return model, _classes(getattr(model, "__self__", None)) if probabilities else None
    if hasattr(model, "predict_proba"):
        return partial(_probabilities, model), _classes(model)
    if hasattr(model, "decision_function") and hasattr(model, "classes_"):
        return model.decision_function, None
    if hasattr(model, "predict"):
        return model.predict, None
    raise TypeError(f"model must be callable or have a predict method, not {type(model).__name__}")


class FramesOrArrays:
    """Calls a function with frames, or with arrays if it cannot take the first frame.

    `KernelExplainer` turns frames into arrays, so functions written for it index `x[:, 0]`.
    """

    takes_frames: bool | None = None

    def __call__(self, function: Callable[..., Any], rows: Any) -> Any:
        if self.takes_frames or not is_frame(rows):
            return function(rows)
        cells = as_pandas(rows).to_numpy(copy=True)
        if self.takes_frames is False:
            return function(cells)
        try:
            outputs = function(rows)
        except Exception as error:
            if not _is_about_type(error):
                raise
            outputs = _second_try(function, cells, error)
            self.takes_frames = False
        else:
            self.takes_frames = True
        return outputs


def _is_about_type(error: Exception) -> bool:
    """Other errors, such as an estimator's about the order of columns, an array would only hide."""
    if isinstance(
        error,
        TypeError | AttributeError | LookupError | sys.modules["pandas"].errors.InvalidIndexError,
    ):
        return True
    return isinstance(error, ValueError) and "type 'DataFrame'" in str(error)  # torch.tensor


def _second_try(function: Callable[..., Any], cells: Any, first: Exception) -> Any:
    try:
        return function(cells)
    except Exception as error:
        first.add_note(f"With an array in place of the DataFrame, the model raised {error!r}")
    raise first


def _classes(estimator: Any) -> list[str] | None:
    classes = getattr(estimator, "classes_", None)
    if isinstance(classes, list) and np.ndim(classes[0]):
        return [f"{target}: {name}" for target, names in enumerate(classes) for name in names]
    return None if classes is None else list(map(str, classes))


def _probabilities(classifier: Any, rows: Any) -> Any:
    scores = classifier.predict_proba(rows)
    return np.hstack(scores) if isinstance(scores, list) else scores  # a list has one per target


def _run_booster(booster: Any, rows: Any) -> Any:
    return booster.predict(sys.modules["xgboost"].DMatrix(rows, enable_categorical=True))


def _run_module(model: Any, *batches: Any) -> Any:
    weights = getattr(model, "__self__", model).parameters()
    dtype = next((weight.dtype for weight in weights if weight.is_floating_point()), None)
    tensors = []
    for batch in batches:
        if is_frame(batch := as_pandas(batch)):
            whole = all(column.kind in "iu" for column in batch.dtypes)
            batch = batch.to_numpy(np.int64 if whole else np.float64, copy=True)
        batch = batch.toarray() if is_sparse(batch) else batch
        tensor = moved(torch.as_tensor(batch), device_of(model))
        floats = tensor.is_floating_point() or _needs_floats(model)
        tensors.append(tensor.to(dtype) if dtype and floats else tensor)
    outputs = model(*tensors)
    return getattr(outputs, "logits", outputs)


def _needs_floats(model: Any) -> bool:
    """Whether the first layer is known to refuse integers. For any other, they may be ids."""
    while type(model) is nn.Sequential and len(model):
        model = next((layer for layer in model if type(layer) is not nn.Flatten), None)
    return type(model) in (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.BatchNorm1d)
