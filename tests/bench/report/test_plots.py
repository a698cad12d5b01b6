import itertools

import numpy as np
import pytest

from shapley_bench import report
from shapley_bench.report.records import Score
from tests.bench.report import made

LINES = (report.error_against_queries, report.time_against_samples, report.time_against_features)
PLOTS = (report.bar, report.image_maps, report.auc_curves, report.quadrant, *LINES)


@pytest.fixture
def results():
    return made.usual()


def series(figure):
    return {trace.name: trace for trace in figure.data}


@pytest.mark.parametrize(("sample", "magnitude"), list(itertools.product([None, 2], [False, True])))
def test_bars_are_the_strongest_players_values(results, sample, magnitude):
    def expected(values):
        values = abs(values) if magnitude else values
        return values.mean(0) if sample is None else values[sample]

    figure = report.bar(results, "wide", budget=16, sample=sample, magnitude=magnitude, top=4)
    truth = expected(results["wide"].truth.values)
    order = sorted(range(30), key=lambda i: -abs(truth[i]))[:4]
    bars = series(figure)
    assert list(bars) == ["Ground truth", "Slow", "Good", "Close", "Learned", "Gradient", "Random"]
    assert list(figure.layout.yaxis.ticktext) == [f"feature {i}" for i in order]
    assert bars["Ground truth"].x == pytest.approx(truth[order])
    own = results["wide"].cell("Slow", 16).values[0]
    assert bars["Slow"].x == pytest.approx(expected(own)[order])


def test_texts_have_bars_for_one_input_only(results):
    results["small"].player_names = [["a", "film"], *results["small"].player_names[1:]]
    figure = report.bar(results, "small", sample=0, explainers=["good"])
    assert sorted(figure.layout.yaxis.ticktext) == ["a", "film"]
    assert list(series(figure)) == ["Ground truth", "Good"]
    with pytest.raises(ValueError, match="give sample"):
        report.bar(results, "small")


def test_maps_are_on_the_grid_and_symmetric_about_zero(results):
    figure = report.image_maps(results, "pictures", budget=4, sample=1)
    values = results["pictures"].cell("Good", 4).values[0, 1]
    drawn = series(figure)["Good"]
    assert np.array(drawn.z) == pytest.approx(values.reshape(3, 4))
    assert -drawn.zmin == drawn.zmax == abs(values).max()
    assert len(figure.layout.images) == len(figure.data) + 1


def test_curves_are_in_percent(results):
    first, second = [trace for trace in report.auc_curves(results).data if trace.name == "Good"]
    curves = results[0].cell("Good").curves
    assert first.x[-1] == 100
    assert first.y == pytest.approx(curves["inclusion"].mean)
    assert second.y == pytest.approx(curves["exclusion"].mean)


def test_the_quadrant_counts_training_and_leaves_out_what_is_not_ranked(results):
    for log in (False, True):
        figure = report.quadrant(results, "wide", budget=4, log=log)
        points = series(figure)
        assert list(points) == ["Good", "Close", "Slow", "Learned", "Gradient"]
        assert points["Learned"].x + points["Learned"].y == pytest.approx((30 + 6e-5, 0.5))
        assert [figure.layout[axis].type == "log" for axis in ("xaxis", "yaxis")] == [log, log]


@pytest.mark.parametrize("plot", PLOTS)
def test_a_figure_names_its_dataset_and_budget(results, plot):
    del results.datasets[:2]
    layout = plot(results).layout
    assert "64 queries per player" in layout.title.text
    assert "pictures" in layout.title.text + str(layout.xaxis.ticktext)


def test_time_against_samples_starts_at_the_training(results):
    line = series(report.time_against_samples(results))["Learned"]
    assert line.y == pytest.approx([30 + 1e-5 * n for n in line.x])


def test_time_against_features_orders_the_datasets(results):
    results["pictures"].cell("Good", 64).scores["time"] = Score(5.0)
    figure = report.time_against_features(results)
    assert figure.layout.xaxis.ticktext == ("small<br>(6)", "pictures<br>(12)", "wide<br>(30)")
    assert series(figure)["Good"].y == pytest.approx([0.064, 5.0, 0.064])


def test_zeros_stay_in_view_on_logarithmic_axes(results):
    figure = report.error_against_queries(results, "small")
    good, layout = series(figure)["Good"], figure.layout
    assert (good.x, good.y[0]) == ((24, 96, 384), 0.2)
    hollow = [t.name for t in figure.data if t.marker.symbol[0].endswith("-open")]
    assert hollow == ["Greedy", "Random"]
    for axis, zero in ((layout.yaxis, good.y[1]), (layout.xaxis, series(figure)["Learned"].x[0])):
        assert axis.type == "log"
        assert zero > 0
        assert axis.ticktext[axis.tickvals.index(zero)] == "0"


def test_the_truths_own_error_is_drawn_only_where_it_matters(results):
    results["wide"].cell("Random").scores["kendall"] = made.about(-0.1)
    assert not report.error_against_queries(results, metric="kendall").layout.shapes
    assert report.error_against_queries(results).layout.shapes[0].y0 == 0.01
    results["wide"].truth.error = 1e-4
    assert not report.error_against_queries(results).layout.shapes


def test_a_wild_explainer_does_not_turn_small_errors_into_zeros(results):
    results["wide"].cell("Gradient").scores["l2"] = Score(1e9)
    assert series(report.error_against_queries(results))["Good"].y == (0.2, 0.05, 0.0125)


def test_every_error_and_time_may_be_zero(results):
    for cell in results[0].cells:
        cell.scores |= dict.fromkeys({"l2", "time", "train_time"} & {*cell.scores}, Score(0.0))
    for plot in (report.quadrant, *LINES):
        assert all(np.isfinite([*trace.x, *trace.y]).all() for trace in plot(results).data)


def test_an_explainer_keeps_a_look_of_its_own():
    results = made.large(2, inputs=2)
    del results[1].cells[:6]
    first, second = (series(report.quadrant(results, i)) for i in (0, 1))
    assert len({(t.marker.color, t.marker.symbol) for t in first.values()}) == 16
    assert all(trace.marker == first[name].marker for name, trace in second.items())
    bars = series(report.bar(results, 1))
    assert all(bars[name].marker.color == trace.marker.color for name, trace in second.items())


@pytest.mark.parametrize("plot", PLOTS)
def test_no_markup_from_a_name_reaches_plotly(plot):
    text = str(plot(made.awkward()).to_dict())
    assert "&lt;" in text
    for markup in ("<script", "<img", "<b>bold", "%{x} ", "$", "<extra>x"):
        assert markup not in text


@pytest.mark.parametrize("plot", PLOTS)
def test_a_plot_that_does_not_apply_says_why(plot):
    with pytest.raises(ValueError, match=r"No .*\.|no images"):
        plot(made.all_failed())


@pytest.mark.parametrize(
    "bad",
    [
        {"dataset": "nope"},
        {"dataset": 3},
        {"budget": 5},
        {"sample": 6},
        {"sample": 0.5},
        {"top": 0},
        {"explainers": ["Deep"]},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(results, bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must be"):
        report.bar(results, **bad)


def test_other_bad_arguments(results):
    with pytest.raises(ValueError, match=r"metric must be one of \['l1'"):
        report.error_against_queries(results, metric="l3")
    with pytest.raises(TypeError, match="results must be"):
        report.table("shapley-bench.json")
