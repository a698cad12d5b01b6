"""KEAR and ROAR, as Quantus metrics."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor, nn

from captum_gefa._help import documented
from captum_gefa.engine.options import whole_number
from captum_gefa.models.estimators import owner_of
from captum_gefa.storage.files import PathLike, Tree
from captum_gefa.storage.fingerprints import architecture, digest, inventory, steady, weights_digest
from captum_gefa.storage.migrations.store_v1 import train_name
from captum_gefa.storage.store import Store, named
from quantus_metrics.arrays import as_shares, check_parameters
from quantus_metrics.classifier import Classifier
from quantus_metrics.explanations import Explained
from quantus_metrics.metric import KEYWORDS, PARAMETERS, Call, RemovalMetric, enums, quantus
from quantus_metrics.plots import plot_report
from quantus_metrics.predictions import masked_scores, predicted_classes
from quantus_metrics.ranking import feature_scores
from quantus_metrics.report import Report
from quantus_metrics.retraining import Retraining, Train, split
from quantus_metrics.training import Refit, Trainer

KIND, VERSION = "captum-gefa retraining", 2


def _evaluated_method(key: Any) -> Any:
    """This entry of `xai_methods`, if the metric is being called by `quantus.evaluate`.

    That explains the labels before it calls a metric, and nothing in the call tells its
    attributions from an array of the user's.
    """
    frame, code = inspect.currentframe(), inspect.unwrap(quantus.evaluate).__code__
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return None if frame is None else frame.f_locals["xai_methods"].get(key)


def _code_of(train: Train) -> list[Any]:
    """What its results depend on, with its settings first. Weights that are drawn anew do not."""
    if not isinstance(train, Trainer) or train.pretrained:
        return [train]
    layers = [(type(layer), layer.extra_repr()) for layer in train.network.modules()]
    return [vars(train) | {"network": architecture(train.network)}, type(train), layers]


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
            check_parameters("train", train, "x", "y", "seed")
        as_shares("keep", keep)
        self.train, self.keep, self.held_out, self.folder = train, keep, held_out, folder
        self.repeats = whole_number("repeats", repeats, minimum=1)
        self.report: Report | None = None
        self.all_reports: list[Report] = []
        #: By job: the inventory of `train`, and the accuracies of its random control.
        self._controls: dict[str, tuple[Tree, dict[tuple[float, int], float]]] = {}

    def evaluate_batch(self, *args: Any, **kwargs: Any) -> list[float]:
        """Raise a TypeError: retraining takes all rows at once, so call the metric itself.

        Parameters
        ----------
        *args, **kwargs
            Quantus's, which are not read.
        """
        raise TypeError(f"{self.name} retrains on all rows at once; call the metric itself")

    def _score(self, call: Call) -> list[float]:
        assert call.classes is not None
        keep, tested = as_shares("keep", self.keep), split(self.held_out, call.classes, self.seed)
        train = self._train(call.model)
        explained = None if call.classifier is None else call.classifier.model
        retraining = Retraining(
            call.examples, call.targets, tested, train, self.seed, explained, call.batch_size
        )
        job, code = retraining.job(), [*_code_of(train), call.examples.keywords]
        store = retraining.store = Store(KIND, VERSION, self.folder)
        former = store.claim(job).get("train")
        if former is not None and former == train_name(code[0]):
            retraining.confirmed = [True, True] if type(train) is Trainer else []
        now = inventory(code)
        before, retraining.controls = self._controls.get(digest(job), (now, {}))
        if steady(before, now) != before:
            before, retraining.controls = now, {}
        with store.of_code(code) as retraining.name:
            batches = self._without_labels(call, retraining)
            self.report = retraining.run(
                batches, keep, self.repeats, self._keeps_top, self.display_progressbar
            )
        self._controls[digest(job)] = steady(before, inventory(code)), retraining.controls
        self.all_reports.append(self.report)
        return self.report.mean.tolist()

    def _without_labels(self, call: Call, retraining: Retraining) -> Iterator[tuple[slice, Tensor]]:
        """Scores for the predicted classes: masks that were made for the labels betray them."""
        assert call.classes is not None
        given, store = call.attributions, retraining.store
        classes = labels = call.classes
        method = _evaluated_method(self.explain_func_kwargs.get("method"))
        by_class = isinstance(given, Explained) and given.classes is not None
        if given is None or by_class or callable(method) or isinstance(method, dict):
            classes, store = self._predicted(call, retraining)
            call = replace(call, classes=classes)
        if isinstance(method, dict):  # the metric is told its key in place of its "method"
            self.explain_func_kwargs = dict(method)

        def explain(rows: slice) -> Tensor:
            def make() -> Tree:
                made = self._explained(call, rows)
                feature_scores(call.examples, rows, made)  # so that no NaN is saved
                return {"value": made}

            key = (name, rows.start, classes[rows])
            return store.fetch(named("attributions", key), make)["value"]

        with store.of_code([self.explain_func, self.explain_func_kwargs]) as name:
            if isinstance(given, Tensor) and not labels.equal(classes):
                call = replace(call, attributions=self._prepared(explain(slice(0, len(labels)))))
            yield from self._batches(call, explain)

    def _predicted(self, call: Call, retraining: Retraining) -> tuple[Tensor, Store]:
        """The classes that the model predicts, and its subfolder.

        For want of a model it is a trained explainer's, or else one trained on all features.
        """
        model, store = call.model, retraining.store
        if model is None:
            keywords = getattr(self.explain_func, "keywords", {}) | self.explain_func_kwargs
            model = getattr(keywords.get("explainer"), "forward_func", None)
        if model is None:
            name = named("predictions", retraining.name)
            saved = store.fetch(name, lambda: {"value": retraining.unedited_predictions()})
            return saved["value"], store
        asked = (call.classifier or Classifier(model), call.examples)
        classes = predicted_classes(*asked, call.softmax, call.batch_size)
        if store.root is not None:
            answers = masked_scores(*asked, call.batch_size)
            store = store.of_model("model", digest(weights_digest(model), classes), answers)
        return classes, store

    def _train(self, model: Any) -> Train:
        if self.train is None and hasattr(owner_of(model), "get_params"):
            return Refit(owner_of(model))
        train = Trainer(model) if self.train is None else self.train
        start = train.network if isinstance(train, Trainer) and train.pretrained else None
        if start is not None and weights_digest(start) == weights_digest(model):
            raise ValueError(
                "train would start from the explained model's weights, which know the unedited "
                "data; give Trainer a generic pretrained network, or leave out pretrained=True"
            )
        return train

    def _plot(self, ax: Any = None) -> Any:
        if self.report is None:
            raise ValueError("there is nothing to plot yet; call the metric first")
        return plot_report(self.report, self.name, ax)


@documented(PARAMETERS, keywords=KEYWORDS)
class KEAR(_RetrainingMetric):
    """Keep and retrain: the accuracy that the top features alone allow. Higher is better.

    Every example keeps the features with its highest signed attributions. New models are trained on
    the edited rows and tested on edited rows that were held out. The scores are the mean accuracy
    for each kept share; `report` has their spread, the random control and what the masks alone
    reveal.

    From Cai, Ardoin and Wunder, "GEFA: A General Feature Attribution Framework Using Proxy Gradient
    Estimation" (ICML 2025). `x_batch` is the whole data set, and `y_batch` its labels.
    `explain_func` is asked about the model's own predictions, and never sees the labels.

    Parameters
    ----------
    train : callable, optional
        `train(x, y, seed)` gets an array, or a frame if the model needs one, and returns a new
        model: a torch module, a function, or an object with `predict`. By default it is
        `Trainer(model)`, from fresh weights, or fits a clone of a scikit-learn model.
    keep : float or sequence of float, default 0.1
        The share of each example's features that is left, rounded to at least one feature.
    repeats : int, default 5
        Models trained per share, and as many again for the random control.
    held_out : float or array of bool, default 0.2
        The share of every class to test on, or True on each such row.
    folder : path, optional
        Keeps `explain_func`'s attributions and finished repeats, so that the same call goes on
        where it stopped. It serves any models, methods, shares and `train`, and is refused for
        other data, split, features, baseline or seed. By default nothing is written.
    background : table of rows, `shap.kmeans` summary or `Independent` masker, optional
        In place of `perturb_baseline`: each repeat draws one of these rows for each example.
    seed : int, default 0
        Fixes the split, ties, the random control and the seeds that `train` gets.

    Attributes
    ----------
    report : Report
        Of the last call, to print: `mean`, `std`, `random_mean` and `random_std` for each share in
        `keep`, from `accuracies` and `random_accuracies`, (shares, repeats). `masks_alone` is the
        accuracy from which features are kept, without their values: a score at that level says
        nothing about the values.
    all_reports : list of Report
        One per call; under `quantus.evaluate`, one per method.

    Examples
    --------
    >>> from sklearn import datasets, linear_model
    >>> from quantus_metrics import KEAR, explain_func
    >>> x, y = datasets.make_classification(50, n_features=4, random_state=0)
    >>> model = linear_model.LogisticRegression().fit(x, y)
    >>> len(KEAR(keep=[0.25, 0.5], repeats=1)(model, x, y, explain_func=explain_func))
    2
    """

    name = "KEAR"
    score_direction = enums.ScoreDirection.HIGHER
    _keeps_top = True


@documented(KEAR, keywords=KEYWORDS)
class ROAR(_RetrainingMetric):
    """Remove and retrain: the accuracy that is left without the top features. Lower is better.

    It removes all but the share `keep`, by signed attribution, or by magnitude with `abs=True`. New
    models are trained on the edited rows, and the scores are their mean accuracy on edited rows
    that were held out. The signed form leaves the most negative features, which can be enough to
    learn from, so prefer `KEAR`.

    From Hooker, Erhan, Kindermans and Kim, "A Benchmark for Interpretability Methods in Deep Neural
    Networks". `x_batch` is the whole data set, and `y_batch` its labels. `explain_func` is asked
    about the model's own predictions, and never sees the labels.
    """

    name = "ROAR"
    score_direction = enums.ScoreDirection.LOWER
    _keeps_top = False
