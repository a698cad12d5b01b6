"""What the metrics share as Quantus metrics: the call, the attributions and the aggregation.

Quantus's own call refuses all-negative or tied attributions, values per group and functions as
models, and casts token ids to floats. So it is replaced whole, as its MPRT does.
"""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from captum_gefa._bar import progress_bar
from captum_gefa._extras import require
from captum_gefa.engine.options import whole_number
from captum_gefa.models.containers import column_names, in_order, is_sparse, restorer, settled
from quantus_metrics.arrays import as_classes, as_numpy, as_tensor, chunks
from quantus_metrics.classifier import Classifier
from quantus_metrics.examples import Examples, Removal
from quantus_metrics.explaining import explain_func as own_explain_func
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


@dataclass(frozen=True)
class Call:
    """The checked arguments of one call."""

    model: Any
    classifier: Classifier | None
    examples: Examples
    classes: Tensor
    attributions: Tensor | None
    softmax: bool | None
    batch_size: int | None
    #: As the user gave it.
    x_batch: Any = None

    @cached_property
    def targets(self) -> np.ndarray:
        """The classes, as the model names them."""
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
        self.perturb_baseline = perturb_baseline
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
        """Score the attributions, with the arguments of any Quantus metric.

        Parameters
        ----------
        model : torch module, scikit-learn classifier, image pipeline or function of a tensor
            It runs in evaluation mode, and is left as it was.
        x_batch, y_batch : array, Tensor, DataFrame or sparse matrix
            The examples, as the model takes them, and a class for each.
        a_batch : array or Tensor, optional
            Shaped like `x_batch`, with or without its channels, or (examples, features).
        explain_func, explain_func_kwargs : optional
            Make the attributions, batch by batch, if `a_batch` is None.
        channel_first : bool, optional
            By default, the channels are on the shorter of the second and the last axis.
        model_predict_kwargs : dict, optional
            Keywords for the model. An array with a row per example goes with its example.
        softmax : bool, optional
            True: the model returns logits, unless it ends in a Softmax layer or a sigmoid.
            False: it returns probabilities. By default, rows that add up to 1 or come from a
            sigmoid are probabilities, and others are logits.
        device : str, optional
            Where inputs go. By default, to the model's weights.
        batch_size : int, optional
            The most examples that are explained, and the most rows that the model gets, at once.
            By default 64 examples, and as many rows as suit the device.
        s_batch, custom_batch
            `quantus.evaluate` hands these to every metric; they mean nothing here.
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
        columns = column_names(x_batch := settled(x_batch))
        removal = self._removal(columns)
        examples = Examples(x_batch, removal, classifier, channel_first, model_predict_kwargs)
        labels = None if classifier is None else classifier.labels
        classes = as_classes("y_batch", y_batch, len(examples), labels)
        if a_batch is not None:
            a_batch = in_order(a_batch, columns)
            a_batch = check_attributions("a_batch", a_batch, examples, len(examples))
            a_batch = self._prepared(a_batch)
        softmax = None if softmax is None else bool(softmax)
        scores = self._score(
            Call(model, classifier, examples, classes, a_batch, softmax, batch_size, x_batch)
        )
        self.evaluation_scores = [self.aggregate_func(scores)] if self.return_aggregate else scores
        self.all_evaluation_scores.extend(self.evaluation_scores)
        return self.evaluation_scores

    @property
    def get_params(self) -> dict[str, Any]:
        """The settings, without the results."""
        results = ("curves", "report", "all_reports", "_controls")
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

    def _removal(self, columns: list[Any] | None = None) -> Removal:
        by_column = (self.perturb_baseline, self.feature_mask, self.frozen)
        baseline, feature_mask, frozen = (in_order(own, columns) for own in by_column)
        return Removal(baseline, feature_mask, frozen, self.pad_id, self.special_ids)

    def _batches(
        self, call: Call, explain: Callable[[slice], Tensor]
    ) -> Iterator[tuple[slice, Tensor]]:
        """Rows and their features' scores, under the progress bar."""
        examples = call.examples
        with progress_bar(self.display_progressbar, total=len(examples), unit="example") as bar:
            for rows in chunks(len(examples), call.batch_size or _EXAMPLES_AT_ONCE):
                given = call.attributions
                attributions = self._prepared(explain(rows)) if given is None else given[rows]
                yield rows, feature_scores(examples, rows, attributions)
                bar.update(rows.stop - rows.start)

    def _explained(self, call: Call, rows: slice) -> Tensor:
        """Another library's explainer gets arrays, and the model in the mode that is scored."""
        assert self.explain_func is not None
        ours = getattr(self.explain_func, "func", self.explain_func) is own_explain_func
        inputs, targets = as_numpy(call.examples.inputs[rows]), call.targets[rows].copy()
        if (ours or is_sparse(call.x_batch)) and (restore := restorer(call.x_batch)):
            inputs = restore(inputs)
        with ExitStack() as stack:
            if call.classifier is not None and not ours:
                call.classifier.meet(call.examples.inputs[:1], **call.examples.first_keywords)
                stack.enter_context(call.classifier.lent())
            made = self.explain_func(
                model=call.model, inputs=inputs, targets=targets, **self.explain_func_kwargs
            )
        return check_attributions("explain_func's result", made, call.examples, len(targets))

    def _prepared(self, attributions: Tensor) -> Tensor:
        if self.normalise:
            normalised = self.normalise_func(as_numpy(attributions))
            attributions = as_tensor("normalise_func's result", normalised)
        return attributions.abs() if self.abs and attributions.dtype.is_signed else attributions
