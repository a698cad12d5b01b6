"""What the metrics share as Quantus metrics: the call, the attributions and the aggregation.

Quantus's own call refuses all-negative or tied attributions, values per group and functions as
models, and casts token ids to floats. So it is replaced whole, as its MPRT does.
"""

import copy
import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from captum_gefa._bar import progress_bar
from captum_gefa._extras import require
from captum_gefa.engine.options import whole_number
from captum_gefa.models.containers import (
    column_names,
    is_frame,
    is_sparse,
    settled,
    take_rows,
)
from quantus_metrics.arrays import are_texts, as_classes, as_numpy, as_rows, as_tensor, chunks
from quantus_metrics.classifier import Classifier
from quantus_metrics.examples import Examples, Removal
from quantus_metrics.explain_options import options_from_metric
from quantus_metrics.explaining import is_ours
from quantus_metrics.explanations import Explained, read, warn_of_other_rows
from quantus_metrics.ranking import check_attributions, feature_scores

if TYPE_CHECKING:
    import quantus
    from quantus.helpers import enums
else:
    quantus, enums = (require(name, "quantus") for name in ("quantus", "quantus.helpers.enums"))

_EXAMPLES_AT_ONCE = 64
_QUANTUS_DEFAULTS = {
    "abs": False,
    "normalise": False,
    "normalise_func": None,
    "normalise_func_kwargs": None,
    "return_aggregate": False,
    "aggregate_func": None,
    "default_plot_func": None,
    "disable_warnings": False,
    "display_progressbar": None,
}

#: For `documented`: what the metrics' constructors take as `**options`, and what that means.
KEYWORDS = "background groups feature_names feature_mask frozen pad_id special_ids seed "
KEYWORDS += " ".join(_QUANTUS_DEFAULTS)
PARAMETERS = """
perturb_baseline : number, array or str, default 0.0
    What takes a removed feature's place: a value or a token's id; an array that broadcasts to
    `x_batch`, or a colour with one value per channel; "blur"; the example's "mean", least
    ("black") or greatest ("white") value; or, for token ids, "remove" or "zero_embedding". For
    a frame it may be a row, a Series or a dict, and "mean", "black" and "white" go by column,
    with the mode as a text's "mean". A frame with a column that has no zero takes "mean" by
    default, with a warning.
**options
    Any of the following.
background : table of rows, `shap.kmeans` summary or `Independent` masker, optional
    In place of `perturb_baseline`: the model's mean over these rows, each filling in all that
    is removed. Every query then costs that many model rows, so sample a large one.
groups : dict, int or array of int, optional
    Features that are removed as one: names and their columns, the side of an image's patches,
    or a label for each element. By default those of an Explanation or a Result in `a_batch`.
feature_names : sequence of str, optional
    Names for an array's columns, for `groups` to use. For rows of (time, variable), each name
    along the axis of that length is one feature.
feature_mask : array of int, optional
    A group id for each element; it broadcasts to `x_batch`. By default a feature is a column, a
    token, or a pixel or time step with all its channels. A group's score is the sum of its
    attributions, or their one value if every group repeats one, as Captum's do.
frozen : array of bool, optional
    True for elements that are neither removed nor counted. None by default.
pad_id : int, optional
    The padding token, which is neither removed nor counted. By default the model's own.
special_ids : sequence of int, optional
    Other tokens to leave alone, such as a tokenizer's `all_special_ids`. None by default.
seed : int, default 0
    Fixes the random order of tied features.
abs, normalise : bool, default False
    Rank by the attributions' magnitudes; and put them through `normalise_func` first.
normalise_func, normalise_func_kwargs : optional
    A function of the attributions, and its keywords. By default Quantus's `normalise_by_max`.
return_aggregate, aggregate_func : optional
    True returns only `aggregate_func(scores)`, by default their mean, in place of all scores.
default_plot_func : callable, optional
    What `plot()` calls. By default it draws the last call.
display_progressbar : bool, optional
    True shows a bar at once, and False never. By default it appears after two seconds, on a
    terminal or in a notebook.
disable_warnings : bool, default False
    Silence Quantus's own warnings.
"""


@dataclass(frozen=True)
class Call:
    """The checked arguments of one call."""

    model: Any
    classifier: Classifier | None
    examples: Examples
    #: None for a regressor.
    classes: Tensor | None
    attributions: Tensor | Explained | None
    softmax: bool | None
    batch_size: int | None

    @cached_property
    def targets(self) -> np.ndarray:
        """The classes, as the model names them; or a regressor's only output."""
        if self.classes is None:
            return np.zeros(len(self.examples), np.int64)
        labels = None if self.classifier is None else self.classifier.labels
        return as_numpy(self.classes) if labels is None else labels[as_numpy(self.classes)]


class RemovalMetric(quantus.Metric):
    """A metric that removes features in the order of their attributions."""

    data_applicability = frozenset(enums.DataType)
    model_applicability = frozenset({enums.ModelType.TORCH})
    evaluation_category = enums.EvaluationCategory.FAITHFULNESS

    def __init__(
        self,
        perturb_baseline: Any = 0.0,
        *,
        background: Any = None,
        groups: Any = None,
        feature_names: Any = None,
        feature_mask: Any = None,
        frozen: Any = None,
        pad_id: int | None = None,
        special_ids: Any = (),
        seed: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(**_QUANTUS_DEFAULTS | options)
        if self.default_plot_func is None:  # type: ignore[has-type]
            self.default_plot_func = self._plot
        self.perturb_baseline, self.background = perturb_baseline, background
        self.groups, self.feature_names = groups, feature_names
        self.feature_mask, self.frozen = feature_mask, frozen
        self.pad_id, self.special_ids = pad_id, tuple(special_ids)
        self.seed = whole_number("seed", seed, minimum=0)
        self._removal()

    def __call__(
        self,
        model: Any,
        x_batch: Any,
        y_batch: Any,
        a_batch: Any = None,
        s_batch: Any = None,
        channel_first: bool | None = None,
        explain_func: Callable[..., Any] | None = None,
        explain_func_kwargs: dict[str, Any] | None = None,
        model_predict_kwargs: dict[str, Any] | None = None,
        softmax: bool | None = None,
        device: Any = None,
        batch_size: int | None = None,
        custom_batch: Any = None,
        **unknown: Any,
    ) -> list[Any]:
        """Score attributions, with the arguments of any Quantus metric.

        All-negative and tied attributions are accepted. `plot()` then draws this call.

        Parameters
        ----------
        model : torch module, scikit-learn estimator, image pipeline or function
            It gets the inputs in the layout that you gave, runs in evaluation mode, and is left as
            it was. Of a text pipeline, pass its `.model` with token ids. KEAR and ROAR take None if
            they have a `train`.
        x_batch : array, Tensor, DataFrame or sparse matrix
            The examples, as the model takes them. A frame may hold texts, categories and missing
            values.
        y_batch : array, Tensor or Series
            A class for each: its position, or an estimator's own label. None for a regressor.
        a_batch : array, Tensor, DataFrame, shap.Explanation or Result, optional
            The attributions: shaped like `x_batch`, with or without its channels, or (examples,
            features). Of an Explanation or a Result, each row's class is taken, and its groups are
            the features; give the metric its `background` too. By default `explain_func` makes
            them.
        s_batch, custom_batch : optional
            `quantus.evaluate` hands these to every metric; they mean nothing here.
        channel_first : bool, optional
            Whether channels are the second axis or the last. By default the shorter of the two.
        explain_func : callable, optional
            `explain_func(model=, inputs=, targets=)` makes the attributions, batch by batch, if
            `a_batch` is None. `quantus_metrics.explain_func` is GEFA.
        explain_func_kwargs : dict, optional
            More keywords for it.
        model_predict_kwargs : dict, optional
            Keywords for the model, such as `attention_mask`. An array with a row per example goes
            with its example.
        softmax : bool, optional
            True: the model returns logits, unless it ends in a Softmax layer or a sigmoid. False:
            it returns probabilities. By default, rows that add up to 1 or come from a sigmoid are
            probabilities, and others are logits. A lone output stands for class 1, and needs this
            said unless a sigmoid made it.
        device : str, optional
            Where inputs go. By default, to the model's weights.
        batch_size : int, optional
            The most examples that are explained, and the most rows that the model gets, at once. By
            default 64 examples, and as many rows as suit the device.
        **unknown
            Any other keyword is an error.

        Returns
        -------
        list of float
            A score for each example, or from KEAR and ROAR for each share in `keep`. With
            `return_aggregate`, a list of their one aggregate.
        """
        if unknown:  # a ValueError, as in Quantus
            raise ValueError(f"{self.name} got unexpected keywords: {', '.join(unknown)}")
        if softmax not in (None, True, False) or channel_first not in (None, True, False):
            raise TypeError("softmax and channel_first must each be True, False or None")
        if batch_size is not None:
            batch_size = whole_number("batch_size", batch_size, minimum=1)
        if a_batch is None and not callable(explain_func):
            raise ValueError("give the attributions as a_batch, or an explain_func to make them")
        self.explain_func = explain_func
        self.explain_func_kwargs = {"device": device} if device is not None else {}
        self.explain_func_kwargs |= explain_func_kwargs or {}
        classifier = None if model is None else Classifier(model, device)
        softmax = None if softmax is None else bool(softmax)
        examples, explained = self._read(
            classifier, x_batch, a_batch, channel_first, model_predict_kwargs
        )
        told = (y_batch, softmax, None if explained is None else explained.n_outputs)
        regression = classifier is not None and self._regresses(classifier, *told)
        classes = None if regression else _classes(y_batch, len(examples), classifier)
        if a_batch is None and is_ours(explain_func):
            self.explain_func_kwargs |= options_from_metric(
                explain_func, self.explain_func_kwargs, examples
            )
        if a_batch is not None and explained is None:
            a_batch = check_attributions("a_batch", a_batch, examples, len(examples))
            a_batch = self._prepared(a_batch)
        scores = self._score(
            Call(model, classifier, examples, classes, explained or a_batch, softmax, batch_size)
        )
        self.evaluation_scores = [self.aggregate_func(scores)] if self.return_aggregate else scores
        self.all_evaluation_scores.extend(self.evaluation_scores)
        return self.evaluation_scores

    @property
    def get_params(self) -> dict[str, Any]:
        """The settings, without the results."""
        results = ("curves", "scale", "report", "all_reports", "_controls")
        return {name: value for name, value in super().get_params.items() if name not in results}

    def interpret_scores(self) -> None:
        """Print what the score means."""
        print("\n\n".join((inspect.getdoc(type(self)) or "").split("\n\n")[:2]))

    @abstractmethod
    def _score(self, call: Call) -> list[float]:
        """The scores, before aggregation."""

    @abstractmethod
    def _plot(self, ax: Any = None) -> Any:
        """Draw the last call."""

    def _regresses(
        self, classifier: Classifier, y_batch: Any, softmax: bool | None, n_outputs: int | None
    ) -> bool:
        if classifier.is_regressor and softmax is None:
            raise ValueError(f"the model is a regressor, and {self.name} needs classes; use NAOPC")
        return False

    def _removal(self) -> Removal:
        tokens = (self.pad_id, self.special_ids)
        shaps = (self.background, self.groups, self.feature_names)
        return Removal(self.perturb_baseline, self.feature_mask, self.frozen, *tokens, *shaps)

    def _read(
        self, classifier: Classifier | None, x_batch: Any, a_batch: Any, *layout: Any
    ) -> tuple[Examples, Explained | None]:
        """The explained game's players are the features, unless the settings name others."""
        x_batch, removal = settled(x_batch), self._removal()
        shape = (x_batch if hasattr(x_batch, "shape") else as_rows("x_batch", x_batch)).shape
        names = None if classifier is None else classifier.model.output_names
        explained = read(a_batch, shape, column_names(x_batch), names)
        warn_of_other_rows(a_batch, x_batch)
        if explained is not None and explained.is_shaps and classifier is not None:
            classifier.offer_arrays(x_batch)
        own = (self.feature_mask, self.groups, self.feature_names if len(shape) == 3 else None)
        if explained and (players := explained.players) is not None and all(v is None for v in own):
            frozen = players < 0 if self.frozen is None else self.frozen
            removal = replace(removal, feature_mask=players, frozen=frozen)
        return Examples(x_batch, removal, classifier, *layout), explained

    def _batches(
        self, call: Call, explain: Callable[[slice], Tensor]
    ) -> Iterator[tuple[slice, Tensor]]:
        """Rows and their features' scores, under the progress bar."""
        examples, given = call.examples, call.attributions
        if isinstance(given, Explained):
            explain = partial(given.of(call.classes, examples).attributions, examples)
        with progress_bar(self.display_progressbar, total=len(examples), unit="example") as bar:
            for rows in chunks(len(examples), call.batch_size or _EXAMPLES_AT_ONCE):
                made = given[rows] if isinstance(given, Tensor) else self._prepared(explain(rows))
                yield rows, feature_scores(examples, rows, made)
                bar.update(rows.stop - rows.start)

    def _explained(self, call: Call, rows: slice) -> Tensor:
        """Another library's explainer gets the model in the mode that is scored."""
        assert self.explain_func is not None
        examples, ours = call.examples, is_ours(self.explain_func)
        inputs, targets = _copied(examples, rows, ours), call.targets[rows].copy()
        with ExitStack() as stack:
            if call.classifier is not None and not ours:
                call.classifier.meet(
                    examples.decoded(examples.inputs[:1].clone()), **examples.first_keywords
                )
                stack.enter_context(call.classifier.lent())
            given = {
                "inputs": inputs,
                "targets": None if ours and call.classes is None else targets,
            }
            made = self.explain_func(model=call.model, **given, **self.explain_func_kwargs)
        return check_attributions("explain_func's result", made, examples, len(targets))

    def _prepared(self, attributions: Tensor) -> Tensor:
        if self.normalise:
            normalised = self.normalise_func(as_numpy(attributions))
            attributions = as_tensor("normalise_func's result", normalised)
        return attributions.abs() if self.abs and attributions.dtype.is_signed else attributions


def _classes(y_batch: Any, n_examples: int, classifier: Classifier | None) -> Tensor:
    """Without a model, texts are numbered in their order, as scikit-learn does."""
    if classifier is not None:
        return as_classes("y_batch", y_batch, n_examples, classifier.labels)
    labels = np.unique(np.asarray(y_batch)) if are_texts(y_batch) else None
    return as_classes("y_batch", y_batch, n_examples, labels)


def _copied(examples: Examples, rows: slice, ours: bool) -> Any:
    """Rows for an `explain_func`. Another library's gets a frame only if the model needs one."""
    source = examples.source
    if examples.cells is not None or (ours and is_frame(source)):
        return copy.deepcopy(take_rows(source, rows))
    inputs = as_numpy(examples.inputs[rows])
    return type(source)(inputs) if is_sparse(source) else inputs
