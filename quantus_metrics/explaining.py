"""GEFA, GEEX and trained explainers, in the form in which Quantus calls an explainer."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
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
from quantus_metrics.arrays import as_classes, as_numpy, as_rows, as_tensor, chunks
from quantus_metrics.classifier import Classifier, as_table, check_classes
from quantus_metrics.examples import Examples, Removal, holds_tokens
from quantus_metrics.games import removal_game
from quantus_metrics.methods import check_same_model, chosen, own_options

#: By default, an image with more elements than this is cut into a grid of patches.
MAX_ELEMENTS, PATCHES_PER_SIDE = 4096, 14

_BY_ROW = ("baselines", "feature_mask", "frozen")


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
    model : torch module, scikit-learn classifier, image pipeline or function of a tensor
    inputs, targets : array
        The examples, and the class to explain for each.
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
        also takes the names that `NAOPC`'s `perturb_baseline` does, and token ids take its
        `pad_id` and `special_ids`. GEFA and GEEX default to `seed=0`, so that robustness metrics
        compare like with like, and to `perturbations_per_eval="auto"`.

    Returns
    -------
    ndarray
        Shaped like `inputs`. A group's value is repeated on each of its elements.
    """
    explainer = chosen(method, explainer)
    source = _own_model(explainer) if model is None else model
    classifier = Classifier(source, device, options.get("stochastic"))
    x = as_rows("inputs", inputs := settled(inputs))
    classifier.check_columns("inputs", inputs)
    targets = as_numpy(targets) if isinstance(targets, Tensor) else targets
    if targets is not None and not np.ndim(targets):
        targets = np.full(len(x), targets)
    classes = as_classes("targets", targets, len(x), classifier.labels)
    layout = Examples(x, Removal(feature_mask=0), None, channel_first, name="inputs")
    options = own_options(method, explainer, options)
    options = {name: in_order(value, column_names(inputs)) for name, value in options.items()}
    options = {name: _converted(name, value, layout) for name, value in options.items()}
    if not isinstance(explainer, type):
        if softmax:
            raise ValueError("softmax: a trained explainer's scale was fixed by its training")
        check_same_model(explainer, model)
    elif explainer is captum_gefa.GEFA and holds_tokens(x, _removal(dict(options)), classifier, {}):
        return _of_tokens(classifier, x, classes, softmax, options)
    else:
        options = _defaults(explainer, layout) | options
        explainer = explainer(lambda *own: _columns(classifier(*own), classifier, softmax, classes))
    parts = []
    with borrowing(), classifier.lent():
        for rows in chunks(len(x), classifier.batch_size(x)):
            given = _for_rows(options, x, rows, classifier, channel_first)
            target = classes[rows].to(classifier.device)
            with _counting_from(rows.start):
                parts.append(explainer.attribute(classifier.place(x[rows]), target=target, **given))
    return as_numpy(torch.cat(parts))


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


def _columns(scores: Tensor, classifier: Classifier, softmax: bool, classes: Tensor) -> Tensor:
    """One column per class, also for a binary model with one output."""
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
    options: dict[str, Any], x: Tensor, rows: slice, model: Classifier, channel_first: bool | None
) -> dict[str, Any]:
    """The options that go with some of the examples, on the model's device."""

    def cut(value: Any, by_row: bool) -> Any:
        if isinstance(value, tuple):
            return tuple(cut(entry, by_row) for entry in value)
        if not isinstance(value, Tensor):
            return value
        return model.place(value[rows] if by_row and value.shape[:1] == x.shape[:1] else value)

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
        given["baselines"] = model.place(baseline.expand_as(x[rows]))
    return given


def _removal(options: dict[str, Any], default: Any = 0) -> Removal:
    """Takes its settings out of `options`."""
    baseline = options.pop("baselines", None)
    names = ("feature_mask", "frozen", "pad_id", "special_ids")
    settings = {name: options.pop(name) for name in names if name in options}
    return Removal(default if baseline is None else baseline, baseline_name="baselines", **settings)


def _of_tokens(
    classifier: Classifier, ids: Tensor, classes: Tensor, softmax: bool, options: dict[str, Any]
) -> np.ndarray:
    """GEFA on the metrics' own game, in which padding is no player."""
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
        return table.gather(1, classes.to(table.device)[rows.to(table.device), None])[:, 0]

    game = removal_game(examples, slice(0, len(ids)), classifier, read, batch_size)
    if message := noise_warning(result := solve(game, settings), "n_samples"):
        warn(message)
    values = result.values.cpu().float()
    features = examples.features.expand_as(ids)
    return as_numpy(torch.nn.functional.pad(values, (1, 0)).gather(1, features + 1))
