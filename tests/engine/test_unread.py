"""A player that the model never reads gets exactly 0, and one that it does read does not."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier

from captum_gefa import GEFA, Result, shapley_values
from tests.engine.games import Counted, network, randn
from tests.reference import exact_shapley


def explainer(*arguments):
    return pytest.importorskip("shap_adapters").GEFAExplainer(*arguments, seed=0, silent=True)


def test_an_unread_column_against_a_background():
    table = randn(120, 20).numpy()
    values = explainer(lambda rows: np.tanh(rows[:, :19].sum(1)), table[:100])(table[100:]).values
    assert not values[:, 19].any()
    assert values[:, :19].all()


def test_columns_that_a_tree_model_is_not_given():
    table, labels = load_breast_cancer(return_X_y=True)
    model = HistGradientBoostingClassifier(max_iter=20).fit(table[:, :12], labels)
    table = np.column_stack([table[:, :13], table[:, 13] > np.median(table[:, 13])])
    explain = explainer(lambda rows: model.predict_proba(rows[:, :12])[:, 1], table[:40])
    explanation = explain(table[100:110])
    assert not explanation.values[:, 12:].any()
    chances = model.predict_proba(table[100:110, :12])[:, 1]
    np.testing.assert_allclose(explanation.values.sum(1) + explanation.base_values, chances)


@pytest.mark.parametrize("n_examples", [1, 100])
@pytest.mark.parametrize(("n_read", "n_players"), [(18, 20), (20, 60)])
def test_with_one_baseline_in_float32(n_read, n_players, n_examples):
    weights = randn(n_read).float() / n_read**0.5
    values = GEFA(lambda x: (x[:, :n_read] @ weights).tanh()).attribute(
        randn(n_examples, n_players).float(), seed=0, perturbations_per_eval="auto"
    )
    assert (values[:, n_read:] == 0).double().mean() >= 0.98
    assert (values[:, :n_read] != 0).double().mean() >= 0.998


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_weak_player_is_not_taken_for_unread(offset):
    value = network(19)
    result = shapley_values(lambda z: offset + value(z[:, :19]) + 1e-4 * z[:, 19], 20, seed=0)
    assert result.values.all()


def test_a_player_that_seldom_matters_stays_within_its_error():
    strong = network(10)

    def value(z):
        return strong(z[:, :10]) + 0.3 * (z[:, 10:].all(1) & ~z[:, 0])

    truth = exact_shapley(value, 14)[10:]
    runs = [shapley_values(value, 14, seed=seed) for seed in range(8)]
    missed = torch.cat([(run.values[0, 10:] - truth) / run.std_error[0, 10:] for run in runs])
    assert (missed.abs() < 1.96).double().mean() >= 0.9


def test_exact_values_hold_no_rounding():
    assert not shapley_values(lambda z: network(4)(z[:, :4]), 6, 64).values[0, 4:].any()


def test_an_unbiased_control_asks_for_no_probes():
    result = shapley_values(lambda z: network(18)(z[:, :18]), 20, 400, 0, control_variate="linear")
    assert result.values.all()
    assert result.n_queries == 400


def test_an_interruption_among_the_probes_changes_nothing(tmp_path):
    def value(z):
        return network(16)(z[:, :16])

    whole = shapley_values(value, 20, 400, 0, batch_size=4)
    for n_answered in range(360, int(whole.n_queries) - 4, 9):
        counted = Counted(value, fail_after=n_answered)
        with pytest.raises(KeyboardInterrupt) as caught:
            shapley_values(counted, 20, 400, 0, batch_size=4)
        caught.value.partial_result.save(tmp_path / "partial.gefa")
        result = shapley_values(counted, 20, 400, resume=Result.load(tmp_path / "partial.gefa"))
        assert len(counted) - result.n_resume_queries == result.n_queries == whole.n_queries
        torch.testing.assert_close(result.values, whole.values)
    assert not whole.values[0, 16:].any()


@pytest.mark.parametrize("n_examples", [1, 40])
def test_players_who_matter_only_in_small_coalitions_keep_their_values(n_examples):
    needs = torch.arange(1.0, 51).double().expand(n_examples, -1)
    truth, method = (1 / needs[0].flip(0)).cumsum(0), GEFA(lambda x: x.amax(1))
    for seed in range(6 if n_examples == 1 else 1):
        values = method.attribute(needs, seed=seed, perturbations_per_eval="auto")
        assert ((values == 0).double() @ truth).mean() < 0.02 * truth.sum()
