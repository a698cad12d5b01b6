"""nAOPC, and inclusion and exclusion AUC, as Quantus metrics."""

import copy
from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar

from captum_gefa._help import documented
from captum_gefa.engine.options import whole_number
from quantus_metrics.arrays import as_shares
from quantus_metrics.classifier import Classifier
from quantus_metrics.curves import SHARES, Curve, Ranked, aopc, area, naopc
from quantus_metrics.metric import KEYWORDS, PARAMETERS, Call, RemovalMetric, enums
from quantus_metrics.plots import plot_curves


class _CurveMetric(RemovalMetric):
    _axes: ClassVar[tuple[str, str]]

    def __init__(self, perturb_baseline: Any, **options: Any) -> None:
        super().__init__(perturb_baseline, **options)
        self.curves: list[Curve] = []

    def evaluate_batch(
        self, model: Any, x_batch: Any, y_batch: Any, a_batch: Any, **kwargs: Any
    ) -> list[float]:
        """Return one score per example, without `abs`, `normalise` or aggregation; keep nothing.

        This is Quantus's hook. To score attributions, call the metric itself.

        Parameters
        ----------
        model : torch module, estimator, function or Quantus's wrapper of one
            The model that is judged.
        x_batch, y_batch, a_batch : array or Tensor
            The examples, a class for each, and their attributions.
        **kwargs
            The other keywords of a call of the metric, such as `softmax` and `device`.
        """
        plain = copy.copy(self)
        plain.abs = plain.normalise = plain.return_aggregate = False
        plain.all_evaluation_scores = []
        if hasattr(model, "get_model"):  # Quantus's wrapper
            names = ("softmax", "device", "channel_first", "model_predict_kwargs")
            kwargs = {name: getattr(model, name) for name in names} | kwargs
            model = model.get_model()
        return plain(model, x_batch, y_batch, a_batch, **kwargs)

    @abstractmethod
    def _curves(self, ranked: Ranked, call: Call) -> list[Curve]: ...

    @abstractmethod
    def _summary(self, curve: Curve) -> float: ...

    def _score(self, call: Call) -> list[float]:
        if call.classifier is None:
            raise TypeError(f"{self.name} needs a model")
        judging = (call.classifier, self.seed, call.batch_size or "auto")
        curves = []
        for rows, scores in self._batches(call, partial(self._explained, call)):
            curves += self._curves(Ranked(call.examples, rows, scores, *judging), call)
        self.curves = curves
        return [self._summary(curve) for curve in curves]

    def _plot(self, ax: Any = None) -> Any:
        if not self.curves:
            raise ValueError("there is nothing to plot yet; call the metric first")
        return plot_curves(self.curves, self._labels(), ax)

    def _labels(self) -> tuple[str, str]:
        return self._axes


@documented(PARAMETERS, keywords=KEYWORDS)
class NAOPC(_CurveMetric):
    """The normalised area over the perturbation curve. Higher is better.

    Features go from the highest signed attribution down. The score is the mean, over the features,
    of `1 - f(x_k) / f(x)`, where f is the probability of the class in `y_batch` and `x_k` has k
    features removed. Random order is the floor, and the score can be negative.

    A regressor's score is the mean of `f(x) - f(x_k)`, on the scale of its output.

    From Cai, Ardoin and Wunder, "GEFA: A General Feature Attribution Framework Using Proxy Gradient
    Estimation" (ICML 2025), which scores the predicted classes.

    Parameters
    ----------
    features_in_step : int, default 1
        Features removed between queries; raise it for images. A last, shorter step is weighted by
        its size.
    regression : bool, optional
        Score the model's one output, and not a class. By default, if the model is known for a
        regressor, or `y_batch` is None or cannot be its classes.

    Attributes
    ----------
    curves : list of (shares, values)
        Per example of the last call, the probability against the share of features removed, from
        intact to empty. A regressor's holds its output.
    scale : {"relative", "output"}
        Of the last call's scores: shares of a probability, or a regressor's output.

    Examples
    --------
    >>> import torch
    >>> from quantus_metrics import NAOPC, explain_func
    >>> model, x = torch.nn.Linear(5, 3), torch.randn(4, 5)
    >>> len(NAOPC()(model, x, model(x).argmax(1), explain_func=explain_func))
    4
    """

    name = "nAOPC"
    score_direction = enums.ScoreDirection.HIGHER
    _axes = ("share of features removed", "probability of the class")

    def __init__(
        self,
        features_in_step: int = 1,
        perturb_baseline: Any = 0.0,
        *,
        regression: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(perturb_baseline, **options)
        self.features_in_step = whole_number("features_in_step", features_in_step, minimum=1)
        if regression not in (None, True, False):
            raise TypeError(f"regression must be True, False or None, not {regression!r}")
        self.regression, self.scale = regression, "relative"

    def _regresses(
        self, classifier: Classifier, y_batch: Any, softmax: bool | None, n_outputs: int | None
    ) -> bool:
        if self.regression is not None:
            return self.regression
        return softmax is None and classifier.regresses(y_batch, n_outputs)

    def _curves(self, ranked: Ranked, call: Call) -> list[Curve]:
        classes = None if call.classes is None else call.classes[ranked.rows]
        self.scale = "output" if classes is None else "relative"
        return ranked.deletion_curves(classes, self.features_in_step, call.softmax)

    def _summary(self, curve: Curve) -> float:
        return aopc(curve) if self.scale == "output" else naopc(curve)

    def _labels(self) -> tuple[str, str]:
        return (self._axes[0], "the model's output") if self.scale == "output" else self._axes


class _AgreementAUC(_CurveMetric):
    _keeps: ClassVar[bool]

    def __init__(
        self,
        shares: Any = SHARES,
        perturb_baseline: Any = 0.0,
        *,
        evaluator: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(perturb_baseline, **options)
        self.shares = tuple(sorted(set(as_shares("shares", shares))))
        if len(self.shares) < 2:
            raise ValueError(f"shares must hold at least two different shares, not {shares!r}")
        if evaluator is not None and not callable(evaluator):
            raise TypeError(f"evaluator must be callable, not {type(evaluator).__name__}")
        if evaluator is not None and self._removal().absence:
            raise ValueError(f"an evaluator needs a value in place of {perturb_baseline!r}")
        self.evaluator = evaluator

    def _curves(self, ranked: Ranked, call: Call) -> list[Curve]:
        judge = None if self.evaluator is None else Classifier(self.evaluator)
        return ranked.agreement_curves(self.shares, self._keeps, call.softmax, judge)

    def _summary(self, curve: Curve) -> float:
        return area(curve)


@documented(PARAMETERS, keywords=KEYWORDS)
class InclusionAUC(_AgreementAUC):
    """How long the prediction holds with only the top features kept. Higher is better.

    An example's curve is 1 at the shares where the top class is still the one predicted for the
    intact example. The score is its area, divided by the span of the shares; the mean score is the
    area under the mean curve. `y_batch` only tells `explain_func` what to explain.

    From Napolitano and Cagliero, "BONES: a Benchmark fOr Neural Estimation of Shapley values".

    Parameters
    ----------
    shares : sequence of float
        At least two shares of the features, from 0 to 1, each rounded to whole features. By default
        1, 5, 10, 15, 25, 50, 75, 85, 90, 95 and 99%.
    evaluator : callable, optional
        Judges the masked examples, as `evaluator(inputs, present)`, where `present` is a bool
        tensor that broadcasts to `inputs`. By default the model does.

    Attributes
    ----------
    curves : list of (shares, values)
        Per example of the last call, 1 or 0 at each share.

    Examples
    --------
    >>> import torch
    >>> from quantus_metrics import InclusionAUC, explain_func
    >>> model, x = torch.nn.Linear(5, 3), torch.randn(4, 5)
    >>> len(InclusionAUC()(model, x, model(x).argmax(1), explain_func=explain_func))
    4
    """

    name = "Inclusion AUC"
    score_direction = enums.ScoreDirection.HIGHER
    _axes = ("share of features kept", "agreement with the first prediction")
    _keeps = True


@documented(InclusionAUC, keywords=KEYWORDS)
class ExclusionAUC(_AgreementAUC):
    """How long the prediction holds with the top features removed. Lower is better.

    An example's curve is 1 at the shares where the top class is still the one predicted for the
    intact example, and the score is its area, divided by the span of the shares. `y_batch` only
    tells `explain_func` what to explain.

    From Napolitano and Cagliero, "BONES: a Benchmark fOr Neural Estimation of Shapley values".
    """

    name = "Exclusion AUC"
    score_direction = enums.ScoreDirection.LOWER
    _axes = ("share of features removed", "agreement with the first prediction")
    _keeps = False
