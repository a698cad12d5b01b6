import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from captum_gefa import plots
from captum_gefa.plots.texts import text_html

ODD = ["$x$", "<b>", r"$\oops{$", "_hidden", "a&b"]


@pytest.fixture
def ax():
    return Figure(layout="compressed").add_subplot()


def drawn_texts(ax):
    """What an SVG viewer would show. Mathtext would lose its dollar signs, or fail."""
    file = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    nodes = ElementTree.fromstring(file.getvalue()).iter("{http://www.w3.org/2000/svg}text")
    return {"".join(node.itertext()) for node in nodes}


@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: plots.bars(range(5), names=ODD, label=ODD[2], ax=ax),
        lambda ax: plots.heat_map(np.eye(5), ODD, "abcde", label=ODD[2], ax=ax),
        lambda ax: plots.heat_map(np.eye(5), "abcde", ODD, ax=ax),
        lambda ax: plots.error_curves({name: ([1, 2], [2, 1]) for name in ODD}, ax=ax),
        lambda ax: plots.coloured_text(" ".join(ODD), [(0, 3, 0)], [1.0], label=ODD[2], ax=ax),
    ],
)
def test_names_stay_text(draw, ax):
    assert set(ODD) <= drawn_texts(draw(ax))


def test_bars_show_the_strongest_with_95_percent_intervals(ax):
    values = torch.tensor([0.1, -3.0, 2.0, 0.2], requires_grad=True)
    plots.bars(values, [1, 0.5, 0.25, 1], list("abcd"), top=2, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == [-3, 2]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "c"]
    ends = [line[:, 0] for line in ax.collections[0].get_segments()]
    np.testing.assert_allclose(ends, [[-3.98, -2.02], [1.51, 2.49]])
    assert "2 more players sum to 0.3" in ax.get_xlabel()


def test_an_infinite_error_leaves_the_axis_finite(ax):
    plots.bars([1.0, 2.0], [np.inf, 0.1], ax=ax)
    assert "unknown" in ax.get_xlabel()
    assert 2 < ax.get_xlim()[1] < 3


def test_a_large_heat_map_keeps_the_strongest_in_order(ax):
    values = np.zeros((2, 1000))
    values[0, 900], values[1, 7] = 5, -1
    plots.heat_map(values, ["x", "y"], [f"w{i}" for i in range(1000)], top=2, ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["w7", "w900"]
    assert ax.images[0].get_array().tolist() == [[0, 5], [-1, 0]]
    assert ax.images[0].get_clim() == (-5, 5)


@pytest.mark.parametrize(
    "image",
    [np.ones((5, 6)), np.ones((5, 6, 4), np.uint8), torch.ones(3, 5, 6), Image.new("P", (6, 5))],
)
def test_the_overlay_is_red_for_and_blue_against(image, ax):
    values = np.zeros((5, 6))
    values[0, 0], values[4, 5] = 1, -1
    colours = plots.overlay(image, values, ax=ax).images[0].get_array()
    assert (colours[0, 0].argmax(), colours[4, 5].argmax()) == (0, 2)
    assert np.ptp(colours[2, 2]) < 1e-6


def test_one_extreme_pixel_does_not_blank_the_overlay(ax):
    values = np.ones((30, 30))
    values[0, 0] = 1000
    red, _, blue = plots.overlay(np.ones((30, 30)), values, ax=ax).images[0].get_array()[9, 9]
    assert red > blue + 0.3


def test_text_is_red_for_and_blue_against(ax):
    plots.coloured_text("good  bad", [(0, 4, 0), (6, 9, 1)], [1, -1], ax=ax)
    boxes = ax.collections[0]
    assert boxes.get_facecolor()[:, :3].argmax(1).tolist() == [0, 2]
    assert [path.get_extents().intervalx.tolist() for path in boxes.get_paths()] == [[0, 4], [6, 9]]


@pytest.mark.parametrize("width", [4.1, 4.3, 4.5, 6.4])
def test_a_long_word_stays_in_its_box(width):
    canvas = FigureCanvasAgg(Figure((width, 2)))
    ax = plots.coloured_text("w" * 24, [(0, 24, 0)], [1], ax=canvas.figure.add_subplot())
    canvas.draw()
    assert 21 < ax.texts[0].get_window_extent().transformed(ax.transData.inverted()).x1 < 24.3


def test_a_long_text_says_what_is_left_out(ax):
    plots.coloured_text("line\n" * 10_000, [], [], ax=ax)
    assert "more characters" in ax.texts[-1].get_text()


def test_error_curves_mark_exact_answers(ax):
    plots.error_curves({"a": ([100, 10, 1000], [0.1, 1, 0])}, ax=ax)
    curve, exact = ax.lines
    np.testing.assert_array_equal(curve.get_xydata(), [[10, 1], [100, 0.1], [1000, np.nan]])
    assert exact.get_xdata().tolist() == [1000]
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: plots.bars([], [], [], ax=ax),
        lambda ax: plots.heat_map(np.zeros((2, 0)), "ab", [], ax=ax),
        lambda ax: plots.coloured_text("", [], [], ax=ax),
        lambda ax: plots.overlay(np.zeros((1, 1)), np.zeros((1, 1)), ax=ax),
    ],
)
def test_nothing_to_show_still_draws(draw, ax):
    assert "Shapley value" in drawn_texts(draw(ax))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.bars([[1.0], [2.0]]), "values must have 1 axes"),
        (lambda: plots.bars([np.nan]), "values must be finite"),
        (lambda: plots.bars([1.0], names="ab"), "names must have 1"),
        (lambda: plots.overlay(np.ones((5, 5)), np.ones((6, 6))), "image must have"),
        (lambda: plots.coloured_text("ab", [(0, 3, 0)], [1]), "spans"),
        (lambda: plots.coloured_text("ab", [], [], unread=[(1, 3)]), "unread"),
        (lambda: plots.heat_map(np.eye(2), "ab", "ab", std_error=[[1, 1]]), "std_error must have"),
        (lambda: plots.overlay(np.eye(2), np.eye(2), std_error=-np.eye(2)), "not be negative"),
        (lambda: plots.error_curves({"a": ([0], [1])}), "queries must be positive"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


@given(st.text("<>&\"'$b/ é😀\n", max_size=30), st.integers(0, 30))
def test_html_reads_back_as_the_text(text, cut):
    cut = min(cut, len(text))
    parser, tags, pieces = HTMLParser(), set(), []
    parser.handle_data, parser.handle_starttag = pieces.append, lambda tag, _: tags.add(tag)
    parser.feed(text_html(text, [(0, cut, 0), (cut, len(text), 1)], [1, -1]))
    assert "".join(pieces) == text
    assert tags <= {"div", "span"}


def tick_labels(labels):
    return [label.get_text() for label in labels]


def test_names_follow_their_values_in_a_sorted_frame(ax):
    frame = pd.DataFrame({"name": list("abc"), "value": [1.0, 3.0, 2.0]}).sort_values("value")
    plots.bars(frame["value"], names=frame["name"], ax=ax)
    assert tick_labels(ax.get_yticklabels()) == list("bca")
    plots.bars(frame.set_index("name")["value"].rename(str.upper), ax=ax)
    assert tick_labels(ax.get_yticklabels()) == list("BCA")
    plots.heat_map(np.eye(3), frame["name"], frame["name"], ax=ax)
    assert tick_labels(ax.get_yticklabels()) == tick_labels(ax.get_xticklabels()) == list("acb")


def test_bars_take_captums_batch_of_one(ax):
    plots.bars(torch.tensor([[1.0, -2.0]]), torch.ones(1, 2), ax=ax)
    assert [bar.get_width() for bar in ax.patches] == [-2, 1]


@pytest.mark.parametrize(("weights", "total"), [([1, 1, 1], 1), ([1, 2, -6], -3), ([2], 2)])
def test_an_overlay_takes_captums_channels(weights, total):
    image, values = torch.arange(90.0).view(3, 5, 6), torch.arange(30.0).view(5, 6)
    channels = torch.tensor(weights).view(1, -1, 1, 1) * values
    ours = plots.overlay(image[None], channels, ax=Figure().add_subplot())
    plain = plots.overlay(image, total * values, ax=Figure().add_subplot())
    np.testing.assert_array_equal(ours.images[0].get_array(), plain.images[0].get_array())
    assert ours.figure.axes[1].get_ylim() == plain.figure.axes[1].get_ylim()


def test_an_overlay_names_what_it_cannot_draw():
    with pytest.raises(TypeError, match="image must be an array of numbers, not 'cat"):
        plots.overlay("cat.png", np.eye(5))
    with pytest.raises(ValueError, match="values must be one image's"):
        plots.overlay(np.eye(5), np.ones((2, 3, 5, 5)))
