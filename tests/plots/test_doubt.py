"""Colour fades with doubt, and text that is no player is marked."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from captum_gefa import Result, explain_generation, explain_text, plots
from captum_gefa.games.base import Description
from captum_gefa.result.fields import Part
from tests.result.test_display import made
from tests.text_models import classifier, language_model, wordpiece

RED, BLUE = np.array([214, 64, 78]) / 255, np.array([43, 123, 186]) / 255
NOISE, UNKNOWN, FIXED = "paler: may be noise", "no colour: error unknown", "grey: not a player"
WORDS = {"text": "a b c", "spans": [[0, 1, 0], [2, 3, 1], [4, 5, 2]]}
IMAGE = {"image": torch.ones(1, 3, 1, 3), "segments": torch.arange(3).view(1, 1, 3)}
#: What three players are in each picture, and where their middles lie.
PICTURES = {
    "text": (Description(list("abc"), notes=WORDS), [(0.5, 0.15), (2.5, 0.15), (4.5, 0.15)]),
    "image": (Description(list("abc"), data=IMAGE), [(0, 0), (1, 0), (2, 0)]),
    "heat_map": (Description(list("abc")), [(0, 0), (1, 0), (2, 0)]),
}
#: The error of a value of -1, the share of blue that it keeps, and the legend.
CASES = [
    (0, 1, []),
    (0.3, 1, []),
    (np.nan, 1, []),
    (0.5, 4 / 9, [NOISE]),
    (1, 1 / 9, [NOISE]),
    (50, 0, [NOISE]),
    (np.inf, 0, [UNKNOWN]),
]


def three(kind, error):
    """An exact 1, a doubtful -1 and an exact 0."""
    return made([[1, -1, 0]], Part(1, 3, PICTURES[kind][0]), error=torch.tensor([0, error, 0]))


def new_axes():
    return Figure(layout="compressed").add_subplot()


def pixels(ax, points):
    """The rendered colours at these points of the axes."""
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    x, y = ax.transData.transform(points).astype(int).T
    return np.asarray(canvas.buffer_rgba())[-1 - y, x, :3] / 255


def legend(ax):
    bar = ax.child_axes[0] if ax.child_axes else ax.figure.axes[-1]
    return (bar.get_xlabel() or bar.get_ylabel()).splitlines()[1:]


def html_text(result):
    """The notebook's coloured text, as its spans' (text, style) and its legend."""
    page = ElementTree.fromstring(re.sub("<img .*?>", "", result._repr_html_())).find("div")
    spans = [(span.text, span.get("style")) for span in page.iter("span")]
    return spans, [line for words in page.iterfind("small/i") for line in words.text.split("; ")]


def struck(result):
    return [text for text, css in html_text(result)[0] if "line-through" in css]


@pytest.mark.parametrize("kind", PICTURES)
@pytest.mark.parametrize(("error", "share", "words"), CASES)
def test_a_picture_fades_a_value_by_its_own_error(kind, error, share, words):
    ax = three(kind, error).plot(kind, ax=new_axes())
    expected = [RED, share * BLUE + 1 - share, np.ones(3)]
    np.testing.assert_allclose(pixels(ax, PICTURES[kind][1]), expected, atol=0.012)
    assert legend(ax) == words


@pytest.mark.parametrize(("error", "share", "words"), CASES)
def test_the_notebook_fades_alike(error, share, words):
    assert html_text(three("text", error)) == (
        [
            ("a", "background:#d6404edc"),
            ("b", f"background:#2b7bba{round(0xDC * share):02x}"),
            ("c", "background:#2b7bba00"),
        ],
        words,
    )


def test_a_tooltip_keeps_the_value_and_its_error():
    assert 'title="-1.00 ± 0.50">b<' in three("text", 0.5)._repr_html_()


def test_a_heat_map_fades_the_cells_that_it_shows():
    description = Description(
        list("abc"), ["total", "x", "y"], notes={"generation": True, "total": True}
    )
    errors = torch.tensor([[np.inf] * 3, [np.inf, 0, 1], [np.inf, 1, 0]])
    result = made([[[0, 2, 2], [0, 1, 1], [0, 1, 1]]], Part(1, 3, description), error=errors)
    ax, pale = result.plot(top=2, ax=new_axes()), RED / 9 + 8 / 9
    drawn = pixels(ax, [(0, 0), (1, 0), (0, 1), (1, 1)])
    np.testing.assert_allclose(drawn, [RED, pale, pale, RED], atol=0.012)
    assert legend(ax) == [NOISE]


@pytest.mark.parametrize("noisy", [(0, 0), (9, 9)])
def test_an_extreme_pixel_hides_no_doubt(noisy):
    values, errors = np.ones((30, 30)), np.zeros((30, 30))
    values[0, 0] = 1000
    errors[noisy] = values[noisy]
    ax = plots.overlay(np.ones((30, 30)), values, std_error=errors, ax=new_axes())
    np.testing.assert_allclose(pixels(ax, [noisy])[0], RED / 9 + 8 / 9, atol=0.012)
    assert legend(ax) == [NOISE]


def test_a_caption_has_its_own_scale_and_legend():
    description = Description(data=IMAGE, notes={"text": "a", "spans": [[0, 1, 3]]})
    result = made([[9, 9, 9, 1]], Part(1, 4, description), error=torch.tensor([9, 9, 9, 0]))
    assert html_text(result) == ([("a", "background:#d6404edc")], [])


def test_fixed_and_unread_text_differ_from_a_player_of_no_value():
    text, spans = "a b c d", [(0, 1, 0)]
    ax = plots.coloured_text(text, spans, [0], unread=[(4, 7)], ax=new_axes())
    zero, gap, fixed, unread = pixels(ax, [(x + 0.5, 0.15) for x in (0, 1, 2, 5)])
    assert zero.min() == gap.min() == 1
    assert fixed.max() == fixed.min() == unread.max() < 0.9
    assert pixels(ax, [(5.5, y) for y in np.linspace(0.4, 0.6, 20)]).min() < 0.7  # the stroke
    assert [label.get_color() == "black" for label in ax.texts] == [True, False, False, False]
    assert legend(ax) == [FIXED, "struck out: the model never read 3 of 7 characters"]


def test_a_template_is_grey_and_stays_text():
    model, tokenizer = language_model()
    prompt, fields = "<b>$x$ {doc} who is it?", {"doc": "paris"}
    result = explain_generation(model, prompt, tokenizer, fields=fields, max_new_tokens=1)
    spans, words = html_text(result)
    assert [text for text, css in spans if "color:" in css] == ["<b>$x$", "who is it?"]
    assert words == legend(result.plot("text", ax=new_axes())) == [FIXED]


@pytest.mark.parametrize(
    ("text", "arguments", "side", "unread"),
    [
        ("the film was not good <b> $x$ ", {}, "right", ["good <b> $x$"]),
        ("the film was not good", {}, "left", ["the"]),
        ("the film was not", {}, "right", []),
        ("the film was [SEP]", {}, "right", []),
        ("a very good films", {}, "right", ["s"]),
        ("the film was not good", {"players": "sentences"}, "right", ["good"]),
        ("the film was not good", {"players": [(0, 3), (17, 21)]}, "right", ["good"]),
        ("a very good film", {"text_pair": "it is dull"}, "right", ["good film", "is dull"]),
    ],
)
def test_what_truncation_cut_is_struck_out(text, arguments, side, unread):
    tokenizer = wordpiece(limit=6)
    tokenizer.truncation_side = side
    result = explain_text(classifier()[0], text, tokenizer, truncation=True, **arguments)
    assert struck(result) == unread
    said = [line for line in legend(result.plot(ax=new_axes())) if "never read" in line]
    assert [int(line.split()[6]) for line in said] == [len("".join(unread))] * bool(unread)


def test_a_file_keeps_the_cut_and_one_without_it_claims_none(tmp_path):
    text = "the film was not good"
    explain_text(classifier()[0], text, wordpiece(limit=6), truncation=True).save(tmp_path / "a")
    result = Result.load(tmp_path / "a")
    assert struck(result) == ["good"]
    part = result._parts[0]
    notes = {name: part.description.notes[name] for name in ("text", "spans")}
    older = replace(result, _parts=(replace(part, description=Description(notes=notes)),))
    assert (struck(older), html_text(older)[1]) == ([], [FIXED])
