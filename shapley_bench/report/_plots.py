"""The report's plots as plotly figures."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING

from captum_gefa._extras import require
from captum_gefa._help import documented
from shapley_bench.report import _curves, _lines, _quadrant, _values
from shapley_bench.report._style import TRUTH, NothingToPlotError, Spec
from shapley_bench.report._view import View, choose
from shapley_bench.report.records import Outcome

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_SHOWN = """
results : Results
    From `Benchmark.run` or `Results.load`.
dataset : str or int, optional
    Its name or position; by default the first.
budget : int, optional
    Queries per player; by default the largest that does not cover every coalition.
explainers : list of str, optional
    By default all that finished. The ground truth is always drawn.
"""


@documented(_SHOWN)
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
    """Plot each explainer's values beside the ground truth, from the first seed's run.

    Parameters
    ----------
    sample : int, optional
        The position of one input. By default the mean over all, in which errors cancel.
    magnitude : bool
        Drop the signs, before any mean.
    top : int
        How many players to show: those of the largest magnitude in the ground truth.

    Returns
    -------
    plotly.graph_objects.Figure

    Raises
    ------
    ValueError
        If there are no values, or for a mean over texts, whose players differ.
    """
    view = choose(results, dataset, budget)
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(f"top must be a whole number of at least 1, not {top!r}")
    if sample is not None:
        _check_sample(sample, view.data.n_inputs)
    return _figure(_values.bar(view, _layers(view, explainers), sample, magnitude, top))


@documented(_SHOWN)
def image_maps(
    results: Outcome,
    dataset: str | int | None = None,
    *,
    budget: int | None = None,
    sample: int = 0,
    explainers: Sequence[str] | None = None,
) -> "Figure":
    """Plot an image, then each explainer's map over a grey copy, on its own scale about zero.

    Parameters
    ----------
    sample : int
        The position of the image. The results keep the first 12.

    Returns
    -------
    plotly.graph_objects.Figure

    Raises
    ------
    ValueError
        If the dataset has no images.
    """
    view = choose(results, dataset, budget)
    if not _values.n_pictures(view.data):
        raise NothingToPlotError(f"dataset: {view.data.name!r} has no images.")
    _check_sample(sample, _values.n_pictures(view.data))
    return _figure(_values.image_maps(view, _layers(view, explainers), sample))


@documented(_SHOWN)
def auc_curves(
    results: Outcome, dataset: str | int | None = None, *, budget: int | None = None
) -> "Figure":
    """Plot what the model says as the top players are kept or removed, a panel for each curve.

    Returns
    -------
    plotly.graph_objects.Figure

    Raises
    ------
    ValueError
        If none of the metrics "naopc", "inclusion_auc" and "exclusion_auc" was measured.
    """
    return _figure(_curves.auc_curves(choose(results, dataset, budget)))


@documented(_SHOWN)
def quadrant(
    results: Outcome,
    dataset: str | int | None = None,
    *,
    budget: int | None = None,
    log: bool = True,
) -> "Figure":
    """Plot each ranked explainer's L2 error against its time for all inputs, training included.

    The lower left quadrant is quick and accurate.

    Parameters
    ----------
    log : bool
        Logarithmic axes, on which one poor or slow explainer does not crowd the rest.

    Returns
    -------
    plotly.graph_objects.Figure

    Raises
    ------
    ValueError
        If no ranked explainer has an L2 error.
    """
    return _figure(_quadrant.quadrant(choose(results, dataset, budget), log))


@documented(_SHOWN)
def time_against_samples(
    results: Outcome, dataset: str | int | None = None, *, budget: int | None = None
) -> "Figure":
    """Plot the time to train and explain against the number of inputs, projected to 100,000.

    A trained explainer pays off where its line crosses another.

    Returns
    -------
    plotly.graph_objects.Figure

    Raises
    ------
    ValueError
        If no explainer finished.
    """
    return _figure(_lines.time_against_samples(choose(results, dataset, budget)))


@documented(_SHOWN)
def time_against_features(results: Outcome, *, budget: int | None = None) -> "Figure":
    """Plot the time per input on each dataset, in order of the number of players.

    Parameters
    ----------
    budget : int, optional
        Queries per player; by default the largest.

    Returns
    -------
    plotly.graph_objects.Figure

    Raises
    ------
    ValueError
        If no explainer finished.
    """
    view = choose(results, None, budget)
    reached = [c.budget for data in results.datasets for c in data.cells if c.status == "ok"]
    top = max(filter(None, reached), default=view.budget)
    return _figure(_lines.time_against_features(View(results, 0, budget or top)))


@documented(_SHOWN)
def error_against_queries(
    results: Outcome, dataset: str | int | None = None, *, metric: str | None = None
) -> "Figure":
    """Plot a metric against the queries per input, at every budget and with 95% intervals.

    Hollow points are not ranked.

    Parameters
    ----------
    metric : str, optional
        A metric of the run, such as "kendall"; by default "l2", or else the first.

    Returns
    -------
    plotly.graph_objects.Figure

    Raises
    ------
    ValueError
        If no explainer finished.
    """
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
    """With room for the title, and for the whole legend."""
    layout = plot["layout"]
    margin = layout["margin"] | {"t": layout["margin"]["t"] + 60}
    entries = len({trace["legendgroup"] for trace in plot["data"]})
    height = max(layout["height"], 120 + 20 * entries) + 60
    own = {"template": "none", "width": 1050, "height": height, "margin": margin}
    return require("plotly.graph_objects", "bench").Figure(
        plot["data"], layout | own | {"showlegend": True}
    )
