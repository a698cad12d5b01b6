"""Interaction values and main effects, beside SHAP's own."""

import numpy as np
import pandas as pd
import pytest
import shap
from matplotlib import pyplot
from numpy.testing import assert_allclose
from shap.utils import MaskedModel
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from shap_adapters import GEFAExplainer, to_explanation
from tests.shap_adapters.helpers import probabilities, sentiment, table, tangled


def grid(n_columns):
    """Every row of 0s and 1s: over it, a tree's own covers are the background's."""
    return (np.arange(2**n_columns)[:, None] >> np.arange(n_columns)) % 2.0


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_they_are_tree_explainers(kind):
    rows = grid(5)
    labels = (rows[:, 0] * rows[:, 1] + (rows[:, 2] != rows[:, 3]) * rows[:, 4]).astype(int)
    forest = kind(3, bootstrap=False, max_depth=3, max_features=2, random_state=0).fit(rows, labels)
    theirs, ours = shap.TreeExplainer(forest), GEFAExplainer(forest, rows)
    some = rows[[7, 19, 30]]
    assert_allclose(
        ours.shap_interaction_values(some), theirs.shap_interaction_values(some), atol=1e-9
    )
    assert_allclose(
        ours.shap_interaction_values(some[0]), theirs.shap_interaction_values(some[0]), atol=1e-9
    )
    called, expected = ours(some, interactions=True), theirs(some, interactions=True)
    assert_allclose(called.values, expected.values, atol=1e-9)
    assert_allclose(called.base_values, expected.base_values, atol=1e-9)


def test_they_are_exact_explainers_where_no_three_features_act_together():
    """It gives the Shapley-Taylor index, which shares larger terms in another way."""

    def model(x):
        return np.sin(x[:, 0] * x[:, 1]) + np.maximum(x[:, 1], x[:, 2]) * 2 + x[:, 3] ** 2

    rows, background = table(2, 5), table(9, 5, seed=1)
    theirs = shap.ExactExplainer(model, background)(rows, interactions=2)
    assert_allclose(
        GEFAExplainer(model, background)(rows, interactions=2).values, theirs.values, atol=1e-9
    )


@pytest.mark.parametrize("link", [shap.links.identity, shap.links.logit])
def test_main_effects_are_shaps_own(link):
    def model(x):
        return probabilities(x)[:, 0]

    rows, background = table(2, 6), table(9, 6, seed=1)
    games = [
        MaskedModel(model, shap.maskers.Independent(background), link, True, row) for row in rows
    ]
    for game in games:
        game(np.array([game.delta_mask_noop_value]), zero_index=0)  # SHAP linearises its link.
    ours = GEFAExplainer(model, background, link)(rows, main_effects=True)
    assert_allclose(ours.main_effects, [game.main_effects() for game in games], atol=1e-6)


def test_main_effects_are_counted_and_capped():
    sent, rows, background = [], table(2, 12), table(20, 12, seed=1)
    explainer = GEFAExplainer(lambda x: sent.append(len(x)) or probabilities(x), background)
    options = {"main_effects": True, "max_rows": 900}
    cost, explained = explainer(rows, dry_run=True, **options), explainer(rows, **options)
    assert 2 * 12 * 20 < sum(sent) <= cost.model_rows <= 2 * 900 + 20
    alone = np.where(np.arange(12) == 5, rows[1], background)
    assert_allclose(
        explained.main_effects[1, 5], probabilities(alone).mean(0) - explained.base_values[1]
    )
    with pytest.raises(ValueError, match="max_rows must be at least 242 with main_effects"):
        explainer(rows, main_effects=True, max_rows=100)


def test_sampled_ones_add_up_hold_their_bars_and_stand_alone():
    rows, background = table(3, 11), table(12, 11, seed=1)
    explainer = GEFAExplainer(tangled, background, seed=0)
    truth = explainer(rows, max_evals=2100, interactions=True)
    sampled = explainer(rows, max_evals=200, interactions=True)
    assert not truth.error_std.any()
    assert_allclose(sampled.values.sum(2), explainer(rows, max_evals=200).values, atol=1e-12)
    assert (abs(sampled.values - truth.values) <= 1.96 * sampled.error_std + 1e-9).mean() >= 0.9
    assert_allclose(to_explanation(explainer.result, interactions=True).values, sampled.values)
    assert_allclose(
        explainer(rows[2:], max_evals=200, interactions=True).values, sampled.values[2:], atol=1e-6
    )


def test_shaps_plots_take_them():
    frame = pd.DataFrame(table(30, 5), columns=list("abcde"))
    explainer = GEFAExplainer(lambda x: (x.a * x.b + x.c).to_numpy(), frame[:8])
    values, explained = (
        explainer.shap_interaction_values(frame),
        explainer(frame, interactions=True),
    )
    for given in (values, explained):
        shap.summary_plot(given, frame, show=False, rng=np.random.default_rng(0))
        assert {"a", "b"} <= {ax.get_title() for ax in pyplot.gcf().axes}
        pyplot.close("all")
    shap.dependence_plot(("a", "b"), values, frame, show=False)
    drawn = pyplot.gcf().axes[0].collections[0].get_offsets()
    assert_allclose(sorted(drawn[:, 1]), sorted(2 * values[:, 0, 1]))
    assert_allclose(explained[:, "a"].values, values[:, 0], atol=1e-12)
    assert explainer(frame.iloc[0], interactions=True).values.shape == (5, 5)


def test_groups_and_texts_pair_their_players():
    rows, background = table(2, 6), table(4, 6, seed=1)
    for groups in ({"first": [0, 1, 2]}, np.array([0, 0, 0, 1, 2, 3])):
        explained = GEFAExplainer(tangled, background, groups=groups)(rows, interactions=True)
        assert explained.values.shape == (2, 4, 4)
        assert_allclose(explained.values.sum((1, 2)) + explained.base_values, tangled(rows))
    texts = GEFAExplainer(sentiment, shap.maskers.Text(r"\W"))(
        ["not good", "a bad film"], interactions=True
    )
    assert [own.shape[:2] for own in texts.values] == [(2, 2), (3, 3)]
    with pytest.raises(ValueError, match="at most 512 features"):
        GEFAExplainer(pytest.fail, table(1, 600)).shap_interaction_values(table(1, 600))
