"""GEFA, GEEX and trained explainers, in the form in which Quantus calls an explainer."""

import re
from collections.abc import Callable, Iterator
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
    is_frame,
    settled,
)
from captum_gefa.models.scales import scaled
from captum_gefa.result.fields import noise_warning
from captum_gefa.solve import solve
from quantus_metrics.arrays import as_classes, as_numpy, chunks
from quantus_metrics.classifier import Classifier, as_table, check_classes, only_output
from quantus_metrics.examples import Examples, holds_tokens
from quantus_metrics.explain_options import as_tensors, for_rows, method_defaults, removal_of
from quantus_metrics.frames import is_numeric
from quantus_metrics.games import removal_game
from quantus_metrics.methods import check_same_model, chosen, own_options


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
    """Make attributions for any Quantus metric: pass it as `explain_func`, or in `xai_methods`.

    Bind its keywords with `functools.partial`, since `quantus.evaluate` may replace your
    `explain_func_kwargs` by another method's.

    Parameters
    ----------
    model : torch module, scikit-learn estimator, image pipeline or function
        The model to explain. With a trained `explainer` it may be None.
    inputs : array, Tensor or DataFrame
        The examples, batch first.
    targets : int or array
        The class to explain, for all examples or for each. None for a regressor.
    method : str, optional
        A name with "GEEX" in it selects GEEX; by default it is GEFA. `quantus.evaluate` passes the
        key of its dictionary here. The name of another known method is refused.
    explainer : Captum attribution, optional
        In place of GEFA: a trained instance, such as a `FastSHAP`, which refuses a model other than
        its own; or a class, such as `IntegratedGradients`, which is built on `model`.
    softmax : bool, default False
        Explain the class's probability, instead of the model's own output.
    device : str, optional
        Where inputs go. By default, to the model's weights.
    channel_first : bool, optional
        Whether channels are the second axis or the last. By default the shorter of the two.
    **options
        Any keyword of the method's `attribute`, with arrays in place of tensors if you like, and
        the following. Called by this package's metrics, GEFA gets their `background`, `groups` and
        `feature_names` unless you give others.
    n_samples : int, optional
        The most rows sent to the model for each example: by default 20 per player for GEFA, and
        5,000 for GEEX.
    seed : int, default 0
        For GEFA and GEEX, so that robustness metrics do not count sampling noise.
    baselines : number, array or str, optional
        What an absent feature becomes: a value, an array or a row; "blur", "mean", "black" or
        "white"; or for token ids "remove" or "zero_embedding". By default 0, and a Hugging Face
        model's tokens are removed.
    background : table of rows, optional
        Rows to average over in place of `baselines`, without weights.
    feature_mask : array of int, optional
        A group id for each element. By default each is a player, but GEFA cuts an image of over
        4,096 values into at most 14 x 14 patches.
    groups, feature_names : optional
        In place of `feature_mask`: a dict of names and their columns, or the side of patches; and
        names for an array's columns.
    pad_id, special_ids : optional
        Token ids that are no players: by default the model's padding token, and no others.

    Returns
    -------
    ndarray
        Shaped like `inputs`. A group's value is repeated on each of its elements.

    Examples
    --------
    >>> import torch
    >>> from quantus_metrics import explain_func
    >>> explain_func(torch.nn.Linear(5, 3), torch.randn(4, 5), targets=[0, 1, 2, 0]).shape
    (4, 5)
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
    layout, options = as_tensors(inputs, options, explainer, classifier, channel_first)
    x = layout.inputs
    target = classes = _classes(targets, len(x), classifier, softmax)
    place: Callable[[Tensor], Tensor] = classifier.place if layout.cells is None else Tensor.cpu

    def forward(rows: Tensor, *args: Any) -> Tensor:
        scores = _columns(classifier(layout.decoded(rows), *args), classifier, softmax, classes)
        return scores if layout.cells is None else scores.cpu()

    if explainer is captum_gefa.GEFA and holds_tokens(x, removal_of(dict(options)), classifier, {}):
        return _of_tokens(classifier, x, classes, softmax, options)
    if isinstance(explainer, type):
        options, explainer = method_defaults(explainer, layout) | options, explainer(forward)
        target = torch.zeros(len(x), dtype=torch.long) if classes is None else classes
    parts = []
    with borrowing(), classifier.lent():
        for rows in chunks(len(x), classifier.batch_size(x)):
            given = for_rows(options, x, rows, place, channel_first)
            given["target"] = None if target is None else place(target[rows])
            with _counting_from(rows.start):
                parts.append(explainer.attribute(place(x[rows]), **given))
    return as_numpy(torch.cat(parts))


def is_ours(function: Any) -> bool:
    return getattr(function, "func", function) is explain_func


def _classes(targets: Any, n_examples: int, classifier: Classifier, softmax: bool) -> Tensor | None:
    """None for a regressor."""
    targets = as_numpy(targets) if isinstance(targets, Tensor) else targets
    if not softmax and (targets is None or classifier.regresses(targets)):
        return None
    if targets is not None and not np.ndim(targets):
        targets = np.full(n_examples, targets)
    return as_classes("targets", targets, n_examples, classifier.labels)


def _own_model(explainer: Any) -> Any:
    """Metrics that need no model may pass None, which only a trained explainer can do without."""
    if isinstance(explainer, type):
        return None
    return getattr(explainer, "forward_func", None) or torch.nn.Identity()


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
    removal = removal_of(options, "remove" if classifier.is_transformer else 0)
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
