"""The report's plots as plotly figures."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING

from captum_gefa._extras import require
from shapley_bench.report import _curves, _lines, _quadrant, _values
from shapley_bench.report._style import TRUTH, NothingToPlotError, Spec
from shapley_bench.report._view import View, choose
from shapley_bench.report.records import Outcome

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def bar(
    results: Outcome,
    dataset: str | int | None = None,
    *,
    budget: int | None = None,
    sample: int | None = None,
    magnitude: bool = False,
    top: int = 10,
    explainers: Sequence[str] | None = None,
) -> "Figure":
    """Bars for the `top` players, one for the ground truth and one for each of `explainers`.

    They show input number `sample`, or by default the mean over the inputs. Signs cancel in a
    mean: `magnitude` drops them first.
    """
    view = choose(results, dataset, budget)
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(f"top must be a whole number of at least 1, not {top!r}")
    if sample is not None:
        _check_sample(sample, view.data.n_inputs)
    return _figure(_values.bar(view.data, _layers(view, explainers), sample, magnitude, top))


def image_maps(
    results: Outcome,
    dataset: str | int | None = None,
    *,
    budget: int | None = None,
    sample: int = 0,
    explainers: Sequence[str] | None = None,
) -> "Figure":
    """An image, then each explainer's map over a grey copy, on its own scale about zero."""
    view = choose(results, dataset, budget)
    if not _values.n_pictures(view.data):
        raise NothingToPlotError(f"dataset: {view.data.name!r} has no images.")
    _check_sample(sample, _values.n_pictures(view.data))
    return _figure(_values.image_maps(view.data, _layers(view, explainers), sample))


def auc_curves(
    results: Outcome, dataset: str | int | None = None, *, budget: int | None = None
) -> "Figure":
    """The inclusion, exclusion and deletion curves that were measured, side by side."""
    return _figure(_curves.auc_curves(choose(results, dataset, budget)))


def quadrant(
    results: Outcome,
    dataset: str | int | None = None,
    *,
    budget: int | None = None,
    log: bool = True,
) -> "Figure":
    """P from L2 against the time to train and explain all inputs, both min-max scaled.

    With `log` the logarithms are scaled, since one poor or slow method would crowd the rest.
    """
    return _figure(_quadrant.quadrant(choose(results, dataset, budget), log))


def time_against_samples(
    results: Outcome, dataset: str | int | None = None, *, budget: int | None = None
) -> "Figure":
    """The time to train and explain, against the number of inputs: where training pays off."""
    return _figure(_lines.time_against_samples(choose(results, dataset, budget)))


def time_against_features(results: Outcome, *, budget: int | None = None) -> "Figure":
    """The time per input on each dataset, by number of players; by default at the top budget."""
    view = choose(results, None, budget)
    reached = [c.budget for data in results.datasets for c in data.cells if c.status == "ok"]
    top = max(filter(None, reached), default=view.budget)
    return _figure(_lines.time_against_features(View(results, 0, budget or top)))


def error_against_queries(
    results: Outcome, dataset: str | int | None = None, *, metric: str | None = None
) -> "Figure":
    """A metric, L2 by default, against the queries counted at the model, over all budgets."""
    view = choose(results, dataset, None)
    return _figure(_lines.error_against_queries(view, view.metric(metric)))


def _check_sample(sample: int, n: int) -> None:
    if not isinstance(sample, Integral) or not 0 <= sample < n:
        raise ValueError(f"sample must be a whole number from 0 to {n - 1}, not {sample!r}")


def _layers(view: View, explainers: Sequence[str] | None) -> _values.Layers:
    layers = _values.layers(view)
    if explainers is None:
        return layers
    wanted = [explainers] if isinstance(explainers, str) else list(explainers)
    known = {cell.explainer.casefold(): cell.explainer for cell in view.finished}
    if not wanted or any(str(name).casefold() not in known for name in wanted):
        raise ValueError(f"explainers must be some of {list(known.values())}, not {wanted}")
    names = {known[name.casefold()] for name in wanted}
    return [(k, v) for k, v in layers if k.position == TRUTH.position or k.name in names]


def _figure(plot: Spec) -> "Figure":
    """Labels are placed for this width; a legend takes its room from it."""
    own = {"template": "none", "width": 1050, "legend": {"tracegroupgap": 0}}
    return require("plotly.graph_objects", "bench").Figure(plot["data"], plot["layout"] | own)
