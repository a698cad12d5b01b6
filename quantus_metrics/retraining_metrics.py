"""KEAR and ROAR, as Quantus metrics."""

import inspect
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor, nn

from captum_gefa.engine.options import whole_number
from captum_gefa.storage.files import PathLike
from captum_gefa.storage.fingerprints import describe, digest, weights
from captum_gefa.storage.store import Store
from quantus_metrics.arrays import as_shares
from quantus_metrics.classifier import Classifier
from quantus_metrics.metric import Call, RemovalMetric, enums, quantus
from quantus_metrics.plots import plot_report
from quantus_metrics.predictions import explained_by, predicted_classes
from quantus_metrics.report import Report
from quantus_metrics.retraining import Retraining, Train, split
from quantus_metrics.training import Trainer


def _check_arguments(train: Train) -> None:
    """Now, and not after all attributions have been paid for."""
    with suppress(ValueError):  # it has no signature to read
        try:
            inspect.signature(train, follow_wrapped=False).bind("x", "y", "seed")
        except TypeError as error:
            raise TypeError(f"train is called as train(x, y, seed): {error}") from None


def _evaluated_method(key: Any) -> Any:
    """This entry of `xai_methods`, if the metric is being called by `quantus.evaluate`.

    That explains the labels before it calls a metric, and nothing in the call tells its
    attributions from an array of the user's.
    """
    frame, code = inspect.currentframe(), inspect.unwrap(quantus.evaluate).__code__
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return None if frame is None else frame.f_locals["xai_methods"].get(key)


class _RetrainingMetric(RemovalMetric):
    _keeps_top: ClassVar[bool]

    def __init__(
        self,
        train: Train | None = None,
        keep: Any = 0.1,
        repeats: int = 5,
        perturb_baseline: Any = 0.0,
        *,
        held_out: Any = 0.2,
        folder: PathLike | None = None,
        **options: Any,
    ) -> None:
        super().__init__(perturb_baseline, **options)
        if isinstance(train, nn.Module) or not (train is None or callable(train)):
            raise TypeError(
                f"train must be a function train(x, y, seed), not a {type(train).__name__}; for "
                "a torch network, pass Trainer(network)"
            )
        if train is not None:
            _check_arguments(train)
        as_shares("keep", keep)
        self.train, self.keep, self.held_out, self.folder = train, keep, held_out, folder
        self.repeats = whole_number("repeats", repeats, minimum=1)
        self.report: Report | None = None
        self.all_reports: list[Report] = []
        self._controls: dict[str, dict[tuple[float, int], float]] = {}

    def evaluate_batch(self, *args: Any, **kwargs: Any) -> list[float]:
        raise TypeError(f"{self.name} retrains on all rows at once; call the metric itself")

    def _score(self, call: Call) -> list[float]:
        keep, tested = as_shares("keep", self.keep), split(self.held_out, call.classes, self.seed)
        train = self._train(call.model)
        explained = None if call.classifier is None else call.classifier.model
        retraining = Retraining(
            call.examples, call.targets, tested, train, self.seed, explained, call.batch_size
        )
        job = retraining.job()
        retraining.store = Store(self.folder, job)
        # Two functions may have one description, so the function itself is part of this key.
        retraining.controls = self._controls.setdefault(digest(job, id(self.train)), {})
        batches = self._batches(self._without_labels(call, retraining), retraining.store)
        self.report = retraining.run(
            batches, keep, self.repeats, self._keeps_top, self.display_progressbar
        )
        self.all_reports.append(self.report)
        return self.report.mean.tolist()

    def _without_labels(self, call: Call, retraining: Retraining) -> Call:
        """The call for the predicted classes: masks that were made for the labels betray them."""
        if call.attributions is None:
            return replace(call, classes=self._predicted(call, retraining))
        method = _evaluated_method(self.explain_func_kwargs.get("method"))
        if not (callable(method) or isinstance(method, dict)):
            return call
        predicted = self._predicted(call, retraining)
        if predicted.equal(call.classes):
            return call
        if isinstance(method, dict):  # the metric is told its key in place of its "method"
            self.explain_func_kwargs = dict(method)
        call, store = replace(call, classes=predicted), retraining.store
        made = self._explained(call, slice(0, len(predicted)), store, self._maker(call, store))
        return replace(call, attributions=self._prepared(made))

    def _predicted(self, call: Call, retraining: Retraining) -> Tensor:
        """By the model, or a trained explainer's, or else one that is trained on all features."""
        model = call.model
        if model is None:
            model = explained_by(self.explain_func, self.explain_func_kwargs)

        def key() -> str:
            return digest(describe(model, code=True), call.softmax)

        def predict() -> Tensor:
            if model is None:
                return retraining.unedited_predictions()
            classifier = call.classifier or Classifier(model)
            return predicted_classes(classifier, call.examples, call.softmax, call.batch_size)

        return retraining.store.fetch("predictions", key, predict)

    def _train(self, model: Any) -> Train:
        if self.train is None:
            return Trainer(model)
        start = (
            self.train.network
            if isinstance(self.train, Trainer) and self.train.pretrained
            else None
        )
        if start is not None and isinstance(model, nn.Module) and weights(start) == weights(model):
            raise ValueError(
                "train would start from the explained model's weights, which know the unedited "
                "data; give Trainer a generic pretrained network, or leave out pretrained=True"
            )
        return self.train

    def _plot(self, ax: Any = None) -> Any:
        if self.report is None:
            raise ValueError("there is nothing to plot yet; call the metric first")
        return plot_report(self.report, self.name, ax)


class KEAR(_RetrainingMetric):
    """Keep and retrain: the accuracy that the top features alone allow. Higher is better.

    Every example keeps the features with its highest signed attributions. New models are trained
    on the edited rows and tested on edited rows that were held out. The scores are the mean
    accuracy for each kept share; `report` has their spread and the random control.

    From Cai, Ardoin and Wunder, "GEFA: A General Feature Attribution Framework Using Proxy
    Gradient Estimation" (ICML 2025). `x_batch` is the whole data set, and `y_batch` its labels.
    `explain_func` is asked about the model's own predictions, and never sees the labels.

    Parameters
    ----------
    train : callable, optional
        `train(x, y, seed)` gets arrays and returns a new model: a torch module, a function of a
        tensor, or an object with `predict`. By default `Trainer(model)`, from fresh weights.
    keep : float or sequence of float, default 0.1
        The share of each example's features that is left, rounded to at least one feature.
    repeats : int, default 5
        Models trained per share, and as many again for the random control.
    held_out : float or array of bool, default 0.2
        The share of every class to test on, or True on each such row.
    folder : path, optional
        Keeps `explain_func`'s attributions and finished repeats, so that the same call goes on
        where it stopped. It serves any methods, shares and repeats of one data set and `train`.
    seed : int, default 0
        Fixes the split, ties, the random control and the seeds that `train` gets.

    Notes
    -----
    The other parameters are those of `NAOPC`.

    Attributes
    ----------
    report : Report
        Of the last call: `mean`, `std`, `random_mean` and `random_std` for each share in `keep`,
        from `accuracies` and `random_accuracies`, (shares, repeats).
    all_reports : list of Report
        One per call; under `quantus.evaluate`, one per method.
    """

    name = "KEAR"
    score_direction = enums.ScoreDirection.HIGHER
    _keeps_top = True


class ROAR(_RetrainingMetric):
    """Remove and retrain: the accuracy that is left without the top features. Lower is better.

    It removes all but the share `keep`, by signed attribution, or by magnitude with `abs=True`.
    The signed form leaves the most negative features, which can be enough to learn from.

    From Hooker, Erhan, Kindermans and Kim, "A Benchmark for Interpretability Methods in Deep
    Neural Networks". The parameters and attributes are those of `KEAR`.
    """

    name = "ROAR"
    score_direction = enums.ScoreDirection.LOWER
    _keeps_top = False
