"""Results of version 1 hold no coalitions, and must find them again."""

from pathlib import Path

import numpy as np
import pytest
import torch

from captum_gefa import Result, shapley_values
from captum_gefa.engine.queries import log as limits
from captum_gefa.engine.queries import rechecks
from tests.reference import exact_shapley, relative_error
from tests.result.old_runs import CALLS, Model


def old(name):
    return Result.load(Path(__file__).parent / "runs-v1" / f"{name}.gefa")


@pytest.mark.parametrize("name", CALLS)
def test_a_finished_runs_coalitions_are_found_for_all_its_answers(name, monkeypatch):
    whole, model = old(f"{name}-whole"), Model()
    with monkeypatch.context() as patch:
        patch.setattr(rechecks, "MOST_RECHECKS", 1000)  # so that every answer is asked for again
        CALLS[name](Model(), n_samples=60, resume=whole)
    again = CALLS[name](model, n_samples=60, resume=whole)
    assert (again.n_queries - whole.n_queries).max() <= 4
    assert model.n_rows - again.n_resume_queries == (again.n_queries - whole.n_queries).sum()
    assert 0 < again.n_resume_queries <= 8
    assert again.n_queries.max() <= 60


@pytest.mark.parametrize("name", CALLS)
def test_an_interrupted_run_goes_on_also_after_it_was_saved_anew(name, tmp_path):
    old(name).save(tmp_path / "anew.gefa")
    partial, model = Result.load(tmp_path / "anew.gefa"), Model()
    result = CALLS[name](model, n_samples=60, resume=partial)
    assert model.n_rows - result.n_resume_queries == (result.n_queries - partial.n_queries).sum()
    assert result.n_queries.max() <= 60
    if name not in ("asymmetric", "ranking"):  # which had not yet drawn all their coalitions
        whole = CALLS[name](Model(), n_samples=60, resume=old(f"{name}-whole"))
        torch.testing.assert_close(result.values, whole.values, atol=1e-5, rtol=0)
    more = CALLS[name](Model(), n_samples=600, resume=result)
    assert more.exact.all() == (
        name in ("few", "batch", "background", "asymmetric", "ranking", "strings")
    )


@pytest.mark.parametrize("name", sorted(set(CALLS) - {"random"}))
def test_another_model_is_refused(name):
    with pytest.raises(ValueError, match="has changed"):
        CALLS[name](Model(scale=1.1), n_samples=80, resume=old(name))


@pytest.mark.parametrize("kept", [64, 2**24])
@pytest.mark.parametrize(
    ("name", "n_players", "budget"), [("stages", 12, 200), ("windows", 8, 256)]
)
def test_running_sums_go_on(name, n_players, budget, kept, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NUMBERS", kept)
    whole, truth = old(f"{name}-whole"), exact_shapley(Model(), n_players)
    again = shapley_values(Model(), n_players, budget, stochastic=False, resume=whole)
    torch.testing.assert_close(again.values, whole.values)
    result = shapley_values(Model(), n_players, budget, stochastic=False, resume=old(name))
    assert result.n_queries == whole.n_queries
    assert relative_error(result.values[0], truth) < (1e-20 if whole.exact else 0.05)


def test_a_run_of_the_shap_face_goes_on_within_its_cap():
    """It had `max_rows=900`."""
    random = np.random.default_rng(0)
    background, rows = random.normal(size=(130, 13)), random.normal(size=(3, 13))
    background[:, ::2], rows[:, ::2] = background[:, ::2].round(), rows[:, ::2].round()
    rows[1, 4:] = background[0, 4:]

    def model(z):
        return np.tanh(z[:, :6].sum(1)) + z[:, 6:9].prod(1) + np.abs(z[:, 9:]).max(1)

    explainer = pytest.importorskip("shap_adapters").GEFAExplainer(model, background)
    explainer(rows, max_rows=900, resume=old("table-whole"))
    assert explainer.result.n_queries.max() <= 900
    better, truth = explainer(rows, resume=explainer.result), explainer(rows, max_evals=600)
    assert np.square(better.values - truth.values).sum() < 0.005 * np.square(truth.values).sum()
