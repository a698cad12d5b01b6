"""Mean absolute values over many examples, and the pictures of pairs."""

import numpy as np
import pandas as pd
import pytest
import shapiq
import torch
import transformers
from matplotlib import pyplot
from matplotlib.figure import Figure
from torch.testing import assert_close

from captum_gefa import GEFA, Result, explain_text, shapley_values
from tests.engine.games import network, randn
from tests.reference import exact_pairs

WEIGHTS = torch.tensor([2.0, -1, 0.5, 0.2, *[0] * 8], dtype=torch.float64)


def linear(rows):
    return rows @ WEIGHTS


def axes():
    return Figure().add_subplot()


@pytest.mark.parametrize("control", ["auto", "linear"])
def test_noise_does_not_raise_it_nor_shrinkage_lower_it(control, tmp_path):
    rows, generator = randn(500, 12), torch.Generator().manual_seed(0)

    def noisy(x):
        return linear(x) + 0.7 * torch.randn(len(x), generator=generator, dtype=x.dtype)

    options = {"n_samples": 160, "seed": 0, "perturbations_per_eval": 80, "stochastic": True}
    GEFA(noisy).explain(rows, control_variate=control, **options).save(tmp_path / "rows.gefa")
    result, truth = Result.load(tmp_path / "rows.gefa"), (rows * WEIGHTS).abs().mean(0)
    found, naive = result.importance(), result.values.abs().mean(0)
    assert found.values[4:].mean() < naive[4:].mean() / 3
    assert (found.values - truth).norm() < (naive - truth).norm() / 2
    assert ((found.values - truth).abs() < 1.96 * found.std_error).all()
    assert found.values[0] == pytest.approx(float(truth[0]), rel=0.02)


def test_of_exact_values_it_is_the_plain_mean_with_its_standard_error():
    rows = randn(300, 12)
    labels = pd.Series(["old", "young", None] * 100, index=range(300, 0, -1))
    result = GEFA(lambda x: torch.stack([linear(x), 2 * linear(x)], 1)).explain(rows, seed=0)
    sizes = (rows * WEIGHTS).abs()
    assert_close(result.importance().values, torch.stack([sizes.mean(0), 2 * sizes.mean(0)]))
    assert_close(result.importance().std_error[0], sizes.std(0) / 300**0.5, rtol=0.01, atol=1e-6)
    by_age = result.importance(labels)
    assert by_age.cohorts == ["missing", "old", "young"]
    assert_close(by_age.values[2, 0], sizes[1::3].mean(0))
    line = by_age.to_dataframe().query("cohort == 'old' and output == 'output 1' and name == '1'")
    assert line["value"].item() == pytest.approx(2 * sizes[::3, 1].mean())
    ax = by_age.plot(output=0, top=3, ax=axes())
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(
        by_age.values[:, 0, :3].flatten().tolist()
    )
    assert [text.get_text() for text in ax.get_legend().get_texts()] == by_age.cohorts
    assert result[0].importance().std_error.isinf().all()
    with pytest.raises(ValueError, match="cohorts must hold 300 labels"):
        result.importance(["a", "b"])


def test_words_go_by_their_name():
    def score(texts):
        return [2.0 * text.count("good") - text.count("bad") for text in texts]

    found = explain_text(score, ["good bad", "so bad so good", "good"]).importance()
    assert dict(zip(found.player_names, found.values.tolist(), strict=True)) == pytest.approx(
        {"good": 2, "bad": 1, "so": 0}
    )
    assert found.plot(ax=axes()).get_yticklabels()[0].get_text() == "good"
    assert repr(found).splitlines()[2].split()[0] == "good"


@pytest.mark.parametrize("index", ["k-SII", "SII"])
def test_shapiq_gets_what_its_own_exact_computer_gives(index):
    value = network(5, link=lambda x: x + 1)
    ours = shapley_values(value, 5, 32, interactions=True).to_shapiq(index=index)
    game = shapiq.ExactComputer(game=lambda masks: value(torch.tensor(masks)).numpy(), n_players=5)
    for term, score in game(index, order=2).dict_values.items():
        assert not term or ours[term] == pytest.approx(score)
    assert ours.baseline_value == pytest.approx(float(value(torch.zeros(1, 5))))
    for plot in (ours.plot_network, ours.plot_force, ours.plot_upset, ours.plot_waterfall):
        assert plot(show=False) is not None
    pyplot.close("all")
    assert shapley_values(value, 5).to_shapiq().index == "SV"


def test_pictures_of_pairs_show_the_matrix_and_keep_names_as_text():
    value, names = network(5), ["$x^$", "b", "<i>", "d", "e"]
    result, truth = (
        shapley_values(value, 5, 32, player_names=names, interactions=True),
        exact_pairs(value, 5),
    )
    assert np.allclose(result.plot("interactions", ax=axes()).images[0].get_array(), truth)
    bars = result.plot(player="b", ax=axes()).patches
    assert sorted(bar.get_width() for bar in bars) == pytest.approx(sorted(truth[1].tolist()))
    ax = result.plot("arcs", top=3, ax=axes())
    ax.figure.draw_without_rendering()
    assert len(ax.lines) == 3
    assert "<i>" not in result._repr_html_()
    with pytest.raises(ValueError, match="player: 0 players are named 'z'"):
        result.plot(player="z")


def test_not_and_bad_are_distilberts_strongest_pair(pretrained):
    name = pretrained("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    model, text = transformers.pipeline("text-classification", name), "The food was not bad at all"
    result = explain_text(model, text, interactions=True, seed=0)
    ax = result.plot("arcs", top=1, ax=axes())
    assert sorted(ax.lines[0].get_xdata()[[0, -1]]) == pytest.approx(
        [text.index("not") + 1.5, text.index("bad") + 1.5]
    )
