from dataclasses import replace

import pytest
import torch
from matplotlib.figure import Figure

from captum_gefa import Result, shapley_values
from captum_gefa.games.base import Description
from captum_gefa.result.fields import Part


def made(values, *parts, error=0.1, **fields):
    values = torch.as_tensor(values, dtype=torch.float64)
    no = torch.zeros(len(values), dtype=torch.bool)
    parts = parts or (Part(len(values), values.shape[-1]),)
    ends = 0 * values.sum(-1), values.sum(-1)
    return Result(values, 0 * values + error, *ends, no + 50, no, no, parts, **fields)


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture
def padded():
    long, short = Description(list("abc"), ["no", "yes"]), Description(["d"], ["no", "yes"])
    values = [[[1, 2, 3], [4, 5, 6]], [[7, 0, 0], [8, 0, 0]]]
    return made(values, Part(1, 3, long), Part(1, 1, short))


@pytest.fixture
def answer():
    notes = {"text": "a b", "spans": [[0, 1, 0], [2, 3, 1]], "generation": True, "total": True}
    description = Description(["a", "b"], ["total", "x", "y"], notes=notes)
    return made([[[-4, -6], [-1, -2], [-3, -4]]], Part(1, 2, description))


def test_queries_outside_the_budget_are_told_apart():
    assert "1,050 queries (1,000 outside the budget)" in repr(
        made([[1]], n_background_queries=1000)
    )


def test_a_result_prints_as_a_table():
    weights = torch.tensor([2.0, -0.5])
    result = shapley_values(
        lambda masks: masks.float() @ weights + 1, 2, player_names=["年齢", "b"]
    )
    assert repr(result).splitlines() == [
        "Result: Shapley value ± standard error; 1 example, 10 queries",
        "",
        "Example 0: 2 players, 10 queries, exact",
        "  player          output",
        "  年齢            +2.000",
        "  b              -0.5000",
        "  (base value)     1.000",
        "  (output)         2.500",
    ]


@pytest.mark.parametrize(
    ("error", "cell"),
    [
        (0.0123, "+1.235 ± 0.012"),
        (40.0, "+1 ± 40"),
        (4321.0, "+0 ± 4300"),
        (1e-12, "± 1e-12"),
        (torch.inf, "± unknown"),
    ],
)
def test_values_are_rounded_to_their_error(error, cell):
    assert cell in repr(made([[1.23456]], error=error))


def test_a_huge_result_shows_its_strongest_part(ax):
    values = torch.zeros(5, 10, 100_000)
    values[0, 7, 54_321] = 9
    result = made(values)
    for shown in (repr(result), result._repr_html_()):
        assert len(shown) < 10_000
        assert all(words in shown for words in ("54321", "output 7", "2 more examples"))
    assert result.plot(ax=ax).get_yticklabels()[0].get_text() == "54321"


def test_padding_is_neither_printed_nor_in_the_frame(padded):
    assert "+0.00" not in repr(padded)
    frame = padded.to_dataframe()
    assert list(frame) == [
        "example",
        "output",
        "output_name",
        "player",
        "name",
        "value",
        "std_error",
    ]
    assert frame["value"].tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    assert frame.iloc[-1].tolist() == [1, 1, "yes", 0, "d", 8, 0.1]
    assert frame.iloc[2].tolist() == [0, 0, "no", 2, "c", 3, 0.1]


def test_a_result_without_players_displays(ax):
    result = made(torch.zeros(1, 0))
    assert "0 players" in repr(result)
    assert "0 players" in result._repr_html_()
    assert result.to_dataframe().shape == (0, 5)
    assert not result.plot(ax=ax).patches


def test_a_ranking_is_never_called_shapley_values(ax):
    result = made([[1.0]], kind="ranking")
    for shown in (repr(result), result._repr_html_(), result.plot(ax=ax).get_xlabel()):
        assert "not a Shapley value" in shown


def test_predicted_values_claim_no_error(ax):
    result = made([[1.0]], error=torch.nan, kind="predicted")
    assert "±" not in repr(result)
    assert result.plot(ax=ax).get_xlabel() == "predicted Shapley value"
    assert len(ax.lines) == 1  # the line at zero


def test_users_text_stays_text(ax):
    text = "<b>$x$</b>"
    notes = {"text": text, "spans": [[0, 10, 0]]}
    result = made([[1.0]], Part(1, 1, Description([text], [text], notes=notes)))
    page = replace(result, kind=text)._repr_html_()
    assert text not in page
    assert page.count("&lt;b&gt;$x$&lt;/b&gt;") == 4
    assert page.startswith('<div class="tex2jax_ignore mathjax_ignore"')
    assert not result.plot(ax=ax).title.get_parse_math()


@pytest.mark.parametrize(("output", "width"), [(None, 8), ("no", 7), (0, 7), (-1, 8)])
def test_plot_picks_the_example_and_output(padded, output, width, ax):
    padded.plot(example=1, output=output, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == [width]


def test_an_answer_is_a_heat_map_without_its_total(answer, ax):
    assert answer.plot(ax=ax).images[0].get_array().tolist() == [[-1, -2], [-3, -4]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("prompt", "answer")
    assert answer.plot("text", ax=Figure().add_subplot()).get_title().startswith("total")
    assert "<img" in answer._repr_html_()


@pytest.mark.parametrize(
    ("name", "value"), [("tabby", 1), ("Tabby Cat", 1), ("cup", 2), ("Cup", 3)]
)
def test_an_output_goes_by_the_names_that_a_target_does(name, value, ax):
    description = Description(["a"], ["tabby, tabby cat", "cup", "Cup"])
    made([[[1], [2], [3]]], Part(1, 1, description)).plot(output=name, ax=ax)
    assert ax.patches[0].get_width() == value


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "pie"}, "kind must be one of"),
        ({"kind": "image"}, "holds no image"),
        ({"output": "z"}, "0 outputs are named 'z'"),
        ({"output": 3}, "3 outputs"),
        ({"kind": "heat_map", "output": 0}, "every output"),
        ({"kind": "text", "top": 3}, "every player"),
    ],
)
def test_bad_plot_arguments_are_named(answer, arguments, message):
    with pytest.raises(ValueError, match=message):
        answer.plot(**arguments)


def test_the_title_shows_a_small_change_in_a_large_output():
    result = shapley_values(lambda masks: 1000 + masks.double().sum(1) / 4, 2)
    assert result.plot(ax=Figure().add_subplot()).get_title() == "output: 1000 → 1000.5"
