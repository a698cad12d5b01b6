"""Any ordinary model gives its own values, and is left as it was."""

import copy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from torch import nn

from shap_adapters import FastSHAP, ViTShapley
from tests.learned import helpers
from tests.learned.helpers import (
    BRIEF,
    QUIET,
    SHORT,
    Counted,
    baseline_values,
    built,
    normal,
    tiny_vit,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning", BRIEF)
ROWS, WEIGHTS = normal(40, 4), normal(4, 2, seed=1)
GAMES = {
    "baseline": {"baselines": 0},
    "marginal": {"background": ROWS[-3:]},
    "linked": {"background": ROWS[-3:], "link": "softmax"},
}


class Service:
    def __init__(self, network):
        self.network = network

    def predict(self, rows):
        return self.network(rows)


HOLDERS = {
    "module": lambda network: network,
    "function": lambda network: lambda rows: network(rows),
    "method": lambda network: Service(network).predict,
}


def in_training():
    return built(lambda: nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout())).train()


def assert_as_new(network):
    assert all(layer.training for layer in network.modules())
    torch.testing.assert_close(network.state_dict(), in_training().state_dict(), atol=0, rtol=0)


def fitted(model, rows=ROWS, **game):
    return helpers.fitted(model, rows, **game)


def noisy(seed=0):
    generator = torch.Generator().manual_seed(seed)
    return lambda x: x @ WEIGHTS + 0.3 * torch.randn(len(x), 2, generator=generator)


@pytest.mark.parametrize("game", [{}, *GAMES.values()], ids=["surrogate", *GAMES])
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_model_in_training_mode_is_explained_in_evaluation_mode(holder, game, tmp_path):
    network, x = in_training(), ROWS[:3]
    model = HOLDERS[holder](network)
    ours, wanted = fitted(model, **game), fitted(in_training().eval(), **game)
    assert ours.history == wanted.history
    ours.save(tmp_path / "file")
    ours = FastSHAP.load(tmp_path / "file", model)
    assert torch.equal(ours.attribute(x), wanted.attribute(x))
    assert ours.validate(x) == wanted.validate(x)
    one, other = (own.check(x, n_samples=96, seed=0) for own in (ours, wanted))
    assert one.reference.exact.all()
    assert (one.error, one.surrogate_error) == (other.error, other.surrogate_error)
    assert_as_new(network)


@pytest.mark.parametrize("holder", ["function", "method"])
@pytest.mark.parametrize("calls", [1, 6])
def test_the_model_is_put_back_after_an_exception(holder, calls):
    network, seen = in_training(), []

    def fail(*_):
        seen.append(network[1].training)
        if len(seen) == calls:
            raise ConnectionError

    network.register_forward_hook(fail)
    with pytest.raises(ConnectionError):
        fitted(HOLDERS[holder](network), baselines=0)
    assert seen == [False] * calls
    assert_as_new(network)


def test_a_copy_of_the_model_trains_as_the_surrogate():
    layers = lambda: [nn.Conv2d(1, 3, 4), nn.BatchNorm2d(3), nn.Flatten()]  # noqa: E731
    model, seen = built(lambda: nn.Sequential(*layers())).train(), set()
    model[1].register_forward_hook(lambda norm, *_: seen.add((norm is model[1], norm.training)))
    explainer = FastSHAP(model, groups=2, surrogate=model)
    explainer.fit(normal(20, 1, 4, 4), surrogate_settings=SHORT, width=2, **SHORT, **QUIET)
    assert seen == {(True, False), (False, True), (False, False)}  # (the user's, training)
    assert model[1].num_batches_tracked == 0
    assert model[1].training


def test_a_vit_in_training_mode():
    vit, images = tiny_vit(drop_rate=0.5, drop_path_rate=0.5).train(), normal(12, 3, 16, 24)
    ours, wanted = (
        ViTShapley(own).fit(images, surrogate_settings=SHORT, **SHORT, **QUIET)
        for own in (vit, copy.deepcopy(vit).eval())
    )
    assert torch.equal(ours.attribute(images), wanted.attribute(images))
    assert all(layer.training for layer in vit.modules())


def test_stochastic_leaves_dropout_on():
    network, modes = in_training(), []
    explainer = fitted(network, baselines=0)
    network[2].register_forward_hook(lambda layer, *_: modes.append(layer.training))
    assert not explainer.explain(ROWS[:2], n_samples=64, stochastic=True).exact.any()
    assert set(modes[1:]) == {True}  # after the probes
    assert explainer.explain(ROWS[:2], n_samples=64).exact.all()
    assert_as_new(network)


@pytest.mark.parametrize(
    ("answer", "columns"),
    [
        (lambda y: {"logits": y, "hidden": y.repeat(1, 3)}, [0, 1]),
        (lambda y: SimpleNamespace(logits=y), [0, 1]),
        (lambda y: (y, y.repeat(1, 3)), [0, 1]),
        (lambda y: (y[:, 0], y[:, 1]), [0, 1]),
        (lambda y: [y[:, 0], y[:, 1]], [0, 1]),
        (lambda y: y.tolist(), [0, 1]),
        (lambda y: y.numpy().squeeze(), [0, 1]),
        (lambda y: y[:, :1], [0]),
        (lambda y: y[:, :1].numpy().squeeze(), 0),
    ],
)
@pytest.mark.parametrize("n_rows", [1, 2])
def test_every_ordinary_answer(answer, columns, n_rows, tmp_path):
    model, x = lambda rows: answer(rows @ WEIGHTS), ROWS[:n_rows]
    fitted(model, baselines=0).save(tmp_path / "file")
    result = FastSHAP.load(tmp_path / "file", model).refine(x, n_samples=32)
    torch.testing.assert_close(result.values.float(), (x[:, None] * WEIGHTS.T)[:, columns])


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, sparse.csr_matrix, torch.tensor])
@pytest.mark.parametrize("method", [None, "predict_proba", "decision_function"])
def test_estimators_and_their_methods(form, method):
    x = ROWS.double().numpy()
    estimator = LogisticRegression().fit(x, x[:, 0] > x[:, 1])
    explainer = fitted(getattr(estimator, method) if method else estimator, form(x), baselines=0)
    scores = getattr(estimator, method or "predict_proba")
    truth = baseline_values(lambda z: torch.tensor(scores(z.numpy())), ROWS[:2].double(), 0)
    torch.testing.assert_close(explainer.refine(form(x[:2]), n_samples=32).values, truth)


def test_an_outlier_detector_is_explained_on_its_score():
    forest = IsolationForest(n_estimators=5, random_state=0).fit(x := ROWS.numpy())
    output = fitted(forest, x, baselines=0).explain(x[:3]).output
    np.testing.assert_allclose(output, forest.decision_function(x[:3]))


@pytest.mark.parametrize("game", GAMES.values(), ids=GAMES)
def test_a_noisy_model_is_never_exact(game):
    model, x = Counted(noisy()), ROWS[:4]
    explainer = fitted(model, **game)
    explainer(x.numpy(), max_evals=64, silent=True)
    results = [explainer.result, explainer.check(x, n_samples=192).reference]
    results += [explainer.explain(x, n_samples=192), explainer.refine(x)]
    model.rows = 0
    results.append(last := explainer.refine(x, n_samples=192))
    assert model.rows == last.n_queries.sum() + last.n_background_queries
    assert last.n_queries.max() <= 192
    for result in results:
        assert not result.exact.any()
        assert (result.std_error > 1e-4).all()
    assert explainer.explain(x, n_samples=192, stochastic=False).exact.all()


def test_the_error_bars_hold_the_noise_of_the_background():
    truth = (ROWS[:2] - ROWS[-3:].mean(0))[:, None] * WEIGHTS.T
    explainer = fitted(noisy(), **GAMES["marginal"])
    options = {"n_samples": 1500, "control_variate": "linear"}
    results = [explainer.refine(ROWS[:2], seed=seed, **options) for seed in range(20)]
    covered = [(own.values - truth).abs() <= 1.96 * own.std_error for own in results]
    assert torch.stack(covered).double().mean() > 0.8


def test_a_model_that_mixes_its_rows_gets_them_one_by_one(tmp_path):
    def model(rows):
        return (2 * rows - rows.mean(0)) @ WEIGHTS

    with pytest.warns(UserWarning, match="one row at a time"):
        fitted(model, baselines=0).save(tmp_path / "file")
    ours = FastSHAP.load(tmp_path / "file", model).attribute(ROWS)
    wanted = fitted(lambda rows: rows @ WEIGHTS, baselines=0).attribute(ROWS)
    torch.testing.assert_close(ours, wanted, atol=1e-4, rtol=0)
