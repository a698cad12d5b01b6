"""GEFA, GEEX and trained explainers, in the form in which Quantus calls an explainer."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from captum.attr import PerturbationAttribution
from torch import Tensor

import captum_gefa
from captum_gefa._warn import warn
from captum_gefa.engine.options import Options
from captum_gefa.models import borrowing
from captum_gefa.models.containers import (
    column_names,
    in_order,
    is_frame,
    is_series,
    is_sparse,
    settled,
)
from captum_gefa.models.scales import scaled
from captum_gefa.result.fields import noise_warning
from captum_gefa.solve import solve
from quantus_metrics.arrays import as_classes, as_numpy, as_tensor, chunks
from quantus_metrics.classifier import Classifier, as_table, check_classes, only_output
from quantus_metrics.examples import Examples, Removal, holds_tokens
from quantus_metrics.frames import baseline_rows, is_numeric
from quantus_metrics.games import removal_game
from quantus_metrics.methods import check_same_model, chosen, own_options

#: By default, an image with more elements than this is cut into a grid of patches.
MAX_ELEMENTS, PATCHES_PER_SIDE = 4096, 14

_BY_ROW = ("baselines", "feature_mask", "frozen")
_REFERENCES, _FEATURES = ("baselines", "background"), ("feature_mask", "groups", "feature_names")


def explain_func(
    model: Any,
    inputs: Any,
    targets: Any,
    *,
    method: str | None = None,
    explainer: Any = None,
    softmax: bool = False,
    device: Any = None,
    channel_first: bool | None = None,
    **options: Any,
) -> np.ndarray:
    """Attributions for any Quantus metric: pass it as `explain_func`, or among `xai_methods`.

    Parameters
    ----------
    model : torch module, scikit-learn estimator, image pipeline or function
    inputs, targets : array or DataFrame
        The examples, and the class to explain for each. A regressor's targets may be None.
    method : str, optional
        A name with "GEEX" in it selects GEEX; otherwise it is GEFA. `quantus.evaluate` passes
        the key of its dictionary here. The name of another known method is refused.
    explainer : Captum attribution, optional
        A trained instance, such as a FastSHAP, which refuses a model other than its own; or a
        class, which is built on `model`.
    softmax : bool, default False
        Explain the class's probability, instead of the model's own output.
    device, channel_first : optional
        As in Quantus.
    **options
        For the method's `attribute`, with arrays in place of tensors if you like. `baselines`
        takes what `NAOPC`'s `perturb_baseline` does; `background`, `groups`, `feature_names`,
        `pad_id` and `special_ids` are as there. GEFA and GEEX default to `seed=0`, so that
        robustness metrics compare like with like, and to `perturbations_per_eval="auto"`.

    Returns
    -------
    ndarray
        Shaped like `inputs`. A group's value is repeated on each of its elements.
    """
    explainer = chosen(method, explainer)
    source = _own_model(explainer) if model is None else model
    classifier = Classifier(source, device, options.get("stochastic"))
    options, inputs = own_options(method, explainer, options), settled(inputs)
    if not isinstance(explainer, type):
        if softmax:
            raise ValueError("softmax: a trained explainer's scale was fixed by its training")
        check_same_model(explainer, model)
        if is_frame(inputs) and not is_numeric(inputs):
            classes = _classes(targets, len(inputs), classifier, softmax)
            return as_numpy(explainer.attribute(inputs, target=classes, **options))
    layout, options = _as_tensors(inputs, options, explainer, classifier, channel_first)
    x = layout.inputs
    target = classes = _classes(targets, len(x), classifier, softmax)
    place: Callable[[Tensor], Tensor] = classifier.place if layout.cells is None else Tensor.cpu

    def forward(rows: Tensor, *args: Any) -> Tensor:
        scores = classifier(layout.decoded(rows), *args)
        return _columns(
            scores if layout.cells is None else scores.cpu(), classifier, softmax, classes
        )

    if explainer is captum_gefa.GEFA and holds_tokens(x, _removal(dict(options)), classifier, {}):
        return _of_tokens(classifier, x, classes, softmax, options)
    if isinstance(explainer, type):
        options, explainer = _defaults(explainer, layout) | options, explainer(forward)
        target = torch.zeros(len(x), dtype=torch.long) if classes is None else classes
    parts = []
    with borrowing(), classifier.lent():
        for rows in chunks(len(x), classifier.batch_size(x)):
            given = _for_rows(options, x, rows, place, channel_first)
            given["target"] = None if target is None else place(target[rows])
            with _counting_from(rows.start):
                parts.append(explainer.attribute(place(x[rows]), **given))
    return as_numpy(torch.cat(parts))


def is_ours(function: Any) -> bool:
    return getattr(function, "func", function) is explain_func


def options_from_metric(function: Any, given: dict[str, Any], examples: Examples) -> dict[str, Any]:
    """GEFA plays a metric's background and groups, unless it is given its own.

    A frame's "mean" is that of all its rows, and not of the batch that is being explained.
    """
    given, own = getattr(function, "keywords", {}) | given, examples.given
    if not is_ours(function):
        return {}
    shared = {}
    if is_frame(examples.source) and isinstance(name := given.get("baselines"), str):
        shared["baselines"] = (
            None if own.needs_tokens else baseline_rows("baselines", name, examples.source)
        )
    if chosen(given.get("method"), given.get("explainer")) is captum_gefa.GEFA:
        if given.keys().isdisjoint(_FEATURES):
            shared |= {"groups": own.groups, "feature_names": own.feature_names}
        if given.keys().isdisjoint(_REFERENCES):
            shared["background"], row = own.background, examples.references
            if own.background is None and row is not None and len(row) == 1:
                zero_may_do = is_numeric(examples.source) and not isinstance(own.baseline, str)
                shared["baselines"] = None if zero_may_do else row
    return {name: value for name, value in shared.items() if value is not None}


def _classes(targets: Any, n_examples: int, classifier: Classifier, softmax: bool) -> Tensor | None:
    """None for a regressor."""
    targets = as_numpy(targets) if isinstance(targets, Tensor) else targets
    if not softmax and (targets is None or classifier.regresses(targets)):
        return None
    if targets is not None and not np.ndim(targets):
        targets = np.full(n_examples, targets)
    return as_classes("targets", targets, n_examples, classifier.labels)


def _as_tensors(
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
        removal = _removal(options | named)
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


def _own_model(explainer: Any) -> Any:
    """Metrics that need no model may pass None, which only a trained explainer can do without."""
    if isinstance(explainer, type):
        return None
    return getattr(explainer, "forward_func", None) or torch.nn.Identity()


def _converted(name: str, value: Any, layout: Examples) -> Any:
    is_table = is_frame(value) or is_series(value) or is_sparse(value)
    if is_table or isinstance(value, np.ndarray) or (isinstance(value, list) and name in _BY_ROW):
        value = as_tensor(name, value)
    if name == "baselines" and isinstance(value, Tensor):
        return layout.by_channel(value)
    is_map = isinstance(value, Tensor) and name in ("feature_mask", "frozen")
    return layout.with_channels(value) if is_map else value


@contextmanager
def _counting_from(first: int) -> Iterator[None]:
    """An error names an example by its place among all inputs, not within its batch."""
    try:
        yield
    except ValueError as error:
        if first and (found := re.search(r"(?<=for example )\d+", str(error))):
            before, after = found.string[: found.start()], found.string[found.end() :]
            error.args = (f"{before}{first + int(found[0])}{after}",)
        raise


def _columns(
    scores: Tensor, classifier: Classifier, softmax: bool, classes: Tensor | None
) -> Tensor:
    """One column per class, also for a binary model with one output; or a regressor's."""
    if classes is None:
        return only_output(scores)[:, None]
    scores = as_table(scores)
    check_classes("targets", classes, scores.shape[1])
    if softmax and classifier.needs_softmax(scores):
        scores = scaled(scores, "probability", classifier.problem_type)
    if scores.shape[1] > 1:
        return scores
    # Class 0 gains what class 1 loses; a constant changes no attribution.
    return torch.cat([-scores, scores], 1)


def _defaults(kind: type, layout: Examples) -> dict[str, Any]:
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


def _for_rows(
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


def _removal(options: dict[str, Any], default: Any = 0) -> Removal:
    """Takes its settings out of `options`."""
    baseline = options.pop("baselines", None)
    names = (*_FEATURES, "background", "frozen", "pad_id", "special_ids")
    settings = {name: options.pop(name) for name in names if name in options}
    return Removal(default if baseline is None else baseline, baseline_name="baselines", **settings)


def _of_tokens(
    classifier: Classifier,
    ids: Tensor,
    classes: Tensor | None,
    softmax: bool,
    options: dict[str, Any],
) -> np.ndarray:
    """GEFA on the metrics' own game, in which padding is no player."""
    if "background" in options:
        raise TypeError("explain_func does not take background for token ids")
    removal = _removal(options, "remove" if classifier.is_transformer else 0)
    examples = Examples(ids, removal, classifier, name="inputs")
    batch_size = options.pop("perturbations_per_eval", "auto")
    options.pop("stochastic", None)  # the classifier has it
    known = ("n_samples", "seed", "control_variate", "sampling", "show_progress")
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"explain_func does not take {', '.join(unknown)} for token ids")
    options.setdefault("seed", 0)
    settings = Options(**options)

    def read(scores: Tensor, rows: Tensor) -> Tensor:
        table = _columns(scores, classifier, softmax, classes)
        if classes is None:
            return table[:, 0]
        return table.gather(1, classes.to(table.device)[rows.to(table.device), None])[:, 0]

    game = removal_game(examples, slice(0, len(ids)), classifier, read, batch_size)
    if message := noise_warning(result := solve(game, settings), "n_samples"):
        warn(message)
    values = result.values.cpu().float()
    features = examples.features.expand_as(ids)
    return as_numpy(torch.nn.functional.pad(values, (1, 0)).gather(1, features + 1))
