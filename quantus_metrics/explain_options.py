"""The keywords of `explain_func`, as its method takes them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from captum.attr import PerturbationAttribution
from torch import Tensor

import captum_gefa
from captum_gefa.models.containers import (
    column_names,
    in_order,
    is_frame,
    is_series,
    is_sparse,
)
from quantus_metrics.arrays import as_tensor
from quantus_metrics.classifier import Classifier
from quantus_metrics.examples import Examples, Removal
from quantus_metrics.frames import baseline_rows, is_numeric
from quantus_metrics.methods import chosen

#: By default, an image with more elements than this is cut into a grid of patches.
MAX_ELEMENTS, PATCHES_PER_SIDE = 4096, 14

_BY_ROW = ("baselines", "feature_mask", "frozen")
_REFERENCES, _FEATURES = ("baselines", "background"), ("feature_mask", "groups", "feature_names")


def options_from_metric(function: Any, given: dict[str, Any], examples: Examples) -> dict[str, Any]:
    """GEFA plays a metric's background and groups, unless it is given its own.

    A frame's "mean" is that of all its rows, and not of the batch that is being explained.
    """
    given, own, shared = getattr(function, "keywords", {}) | given, examples.given, {}
    name = given.get("baselines")
    if isinstance(name, str) and is_frame(examples.source) and not examples.is_tokens:
        shared["baselines"] = baseline_rows("baselines", name, examples.source)
    if chosen(given.get("method"), given.get("explainer")) is captum_gefa.GEFA:
        if given.keys().isdisjoint(_FEATURES):
            shared |= {"groups": own.groups, "feature_names": own.feature_names}
        if given.keys().isdisjoint(_REFERENCES):
            shared["background"], row = own.background, examples.references
            if own.background is None and row is not None and len(row) == 1:
                zero_may_do = is_numeric(examples.source) and not isinstance(own.baseline, str)
                shared["baselines"] = None if zero_may_do else row
    return {name: value for name, value in shared.items() if value is not None}


def as_tensors(
    inputs: Any,
    options: dict[str, Any],
    explainer: Any,
    classifier: Classifier,
    channel_first: bool | None,
) -> tuple[Examples, dict[str, Any]]:
    """The inputs, and the options without names, frames or arrays."""
    unset = [name for name in (*_FEATURES[1:], "background") if options.get(name) is None]
    options = {name: own for name, own in options.items() if name not in unset}
    named = {name: options.pop(name) for name in _FEATURES[1:] if name in options}
    if is_frame(inputs) or named or "background" in options:
        removal = removal_of(options | named)
        swaps = isinstance(explainer, type) and issubclass(explainer, PerturbationAttribution)
        numbers = not swaps or explainer is captum_gefa.GEEX
        if numbers and is_frame(inputs) and not is_numeric(inputs):
            raise TypeError(
                f"inputs must be numbers for {explainer.__name__}; GEFA takes any frame"
            )
        layout = Examples(inputs, removal, classifier, channel_first, None, "inputs", numbers)
        options |= _settled_options(layout, options.get("baselines") is not None)
    else:
        classifier.check_columns("inputs", inputs)
        layout = Examples(inputs, Removal(feature_mask=0), None, channel_first, name="inputs")
    options = {name: in_order(value, column_names(inputs)) for name, value in options.items()}
    return layout, {name: _converted(name, value, layout) for name, value in options.items()}


def _settled_options(layout: Examples, has_baseline: bool) -> dict[str, Any]:
    options = {}
    if layout.removal.feature_mask is not None:
        options["feature_mask"] = layout.removal.feature_mask
    if layout.weights is not None:
        if layout.weights.min() < layout.weights.max():
            raise ValueError("background has weights; explain it with GEFAExplainer")
        options["background"] = layout.pool
    elif layout.cells is not None or (has_baseline and layout.references is not None):
        options["baselines"] = layout.baseline(slice(None))
    return options


def _converted(name: str, value: Any, layout: Examples) -> Any:
    is_table = is_frame(value) or is_series(value) or is_sparse(value)
    if is_table or isinstance(value, np.ndarray) or (isinstance(value, list) and name in _BY_ROW):
        value = as_tensor(name, value)
    if name == "baselines" and isinstance(value, Tensor):
        return layout.by_channel(value)
    is_map = isinstance(value, Tensor) and name in ("feature_mask", "frozen")
    return layout.with_channels(value) if is_map else value


def method_defaults(kind: type, layout: Examples) -> dict[str, Any]:
    if kind not in (captum_gefa.GEFA, captum_gefa.GEEX):
        return {}
    defaults: dict[str, Any] = {"seed": 0, "perturbations_per_eval": "auto"}
    x = layout.inputs
    if kind is captum_gefa.GEFA and x.ndim == 4 and x[0].numel() > MAX_ELEMENTS:
        axis = layout.channel_axis or 1
        down, across = (
            torch.arange(side) // math.ceil(side / PATCHES_PER_SIDE)
            for side in x.select(axis, 0).shape[1:]
        )
        patches = down[:, None] * (across[-1] + 1) + across
        defaults["feature_mask"] = patches[None].unsqueeze(axis)
    return defaults


def for_rows(
    options: dict[str, Any],
    x: Tensor,
    rows: slice,
    place: Callable[[Tensor], Tensor],
    channel_first: bool | None,
) -> dict[str, Any]:
    """The options that go with some of the examples, on the model's device."""

    def cut(value: Any, by_row: bool) -> Any:
        if isinstance(value, tuple):
            return tuple(cut(entry, by_row) for entry in value)
        if not isinstance(value, Tensor):
            return value
        return place(value[rows] if by_row and value.shape[:1] == x.shape[:1] else value)

    given = {
        name: cut(value, name in _BY_ROW and getattr(value, "ndim", 0) == x.ndim)
        for name, value in options.items()
    }
    if "additional_forward_args" in options:
        given["additional_forward_args"] = cut(options["additional_forward_args"], True)
    if isinstance(given.get("baselines"), str):
        removal = Removal(given["baselines"], baseline_name="baselines")
        if removal.absence:
            raise ValueError(f"baselines={removal.baseline!r} is for GEFA alone")
        baseline = Examples(x[rows], removal, None, channel_first).baseline(slice(None))
        given["baselines"] = place(baseline.expand_as(x[rows]))
    return given


def removal_of(options: dict[str, Any], default: Any = 0) -> Removal:
    """Takes its settings out of `options`."""
    baseline = options.pop("baselines", None)
    names = (*_FEATURES, "background", "frozen", "pad_id", "special_ids")
    settings = {name: options.pop(name) for name in names if name in options}
    return Removal(default if baseline is None else baseline, baseline_name="baselines", **settings)
