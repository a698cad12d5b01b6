"""The method that gives an estimator's scores, and the names of those scores."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

#: In order of preference: a score says more than the label that is made from it.
_METHODS = ("predict_proba", "decision_function", "score_samples", "predict")
_PROBABILITIES = ("predict_proba", "predict_log_proba")


def scoring_function(model: Any) -> Callable[..., Any]:
    """The model itself, or the method of an estimator or a booster that gives its scores."""
    if isinstance(model, type):
        raise TypeError(f"model must be trained and loaded, but it is the class {model.__name__}")
    if "xgboost" in sys.modules and isinstance(model, sys.modules["xgboost"].Booster):
        return partial(_run_booster, model)
    names = ("transform", *_METHODS) if _is_clustering(model) else _METHODS
    for function in (model, *(getattr(model, name, None) for name in names)):
        if callable(function):
            return function
    raise TypeError(
        "model must be callable or have a predict method: a loaded torch module, a fitted "
        f"estimator or a function, not {type(model).__name__}"
    )


def owner_of(function: Any) -> Any:
    """The object that a method belongs to; anything else as it is."""
    return getattr(function, "__self__", function)


def is_estimator(function: Any) -> bool:
    """Whether this is a method of a fitted estimator that follows scikit-learn."""
    return hasattr(owner_of(function), "n_features_in_")


def gives_probabilities(function: Any) -> bool:
    return getattr(function, "__name__", None) == "predict_proba"


def classes_of(function: Any) -> Any:
    """What the columns of an estimator's probabilities stand for, or None."""
    if getattr(function, "__name__", None) not in _PROBABILITIES:
        return None
    return getattr(owner_of(function), "classes_", None)


def class_names(function: Any) -> list[str] | None:
    classes = classes_of(function)
    if isinstance(classes, list) and np.ndim(classes[0]):
        return [f"{target}: {name}" for target, names in enumerate(classes) for name in names]
    return None if classes is None else list(map(str, classes))


def _is_clustering(model: Any) -> bool:
    """Its `transform` gives the distances that its labels come from."""
    if hasattr(model, "named_steps"):
        return _is_clustering(model.steps[-1][1])
    if hasattr(model, "best_estimator_"):
        return _is_clustering(model.best_estimator_)
    return hasattr(model, "cluster_centers_")


def _run_booster(booster: Any, rows: Any) -> Any:
    names = None if hasattr(rows, "columns") else booster.feature_names
    matrix = sys.modules["xgboost"].DMatrix(rows, feature_names=names, enable_categorical=True)
    return booster.predict(matrix)
