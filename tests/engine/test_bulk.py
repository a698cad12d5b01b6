"""Many examples or outputs in one call: which control they get, and how good it is."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from captum_gefa import GEFA
from tests.reference import exact_shapley

PLAYERS = 14


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Classifier(nn.Module):
    """Sure of most rows. `hidden` sets its cost."""

    def __init__(self, hidden=32, classes=2):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(PLAYERS, hidden), nn.Tanh(), nn.Linear(hidden, classes)
        )

    def forward(self, rows):
        return (15 * self.layers(rows)).softmax(1)


def truths(model, rows, target=1):
    with torch.no_grad():
        games = (lambda masks, row=row: model(row * masks)[:, target] for row in rows)
        return torch.stack([exact_shapley(game, PLAYERS) for game in games])


def errors(values, truth):
    return (values[: len(truth)] - truth).square().sum(1) / truth.square().sum(1)


def test_the_cheap_control_knows_about_saturation():
    model, rows = Classifier(), randn(64, PLAYERS)
    truth = truths(model, rows)
    cheap, linear = (
        GEFA(model).explain(rows, target=1, seed=0, control_variate=name)
        for name in ("auto", "linear")
    )
    assert cheap.control_variate == "logit"
    assert errors(cheap.values, truth).mean() < errors(linear.values, truth).mean() / 2
    assert ((cheap.values - truth).abs() <= 1.96 * cheap.std_error).double().mean() >= 0.9


@settings(max_examples=8)
@given(st.floats(0.2, 3), st.sampled_from([60, 150, 600]), st.integers(0, 99))
def test_its_error_bars_hold_its_own_approximation(scale, budget, seed):
    """A logistic regression leaves no residual."""
    model = nn.Sequential(nn.Linear(PLAYERS, 1), nn.Sigmoid())
    model[0].weight.data = scale * randn(1, PLAYERS, seed=seed)
    rows = randn(16, PLAYERS, seed=seed + 1)
    result = GEFA(model).explain(rows, target=0, n_samples=budget, seed=seed)
    misses = (result.values - truths(model, rows, 0)).abs()
    assert (misses <= 1.96 * result.std_error + 1e-6).double().mean() >= 0.85
    torch.testing.assert_close(result.values.sum(1), result.output - result.base_value)


def test_its_error_bars_hold_over_a_background():
    model = nn.Sequential(nn.Linear(PLAYERS, 1), nn.Sigmoid())
    model[0].weight.data = randn(1, PLAYERS)
    rows, background = randn(12, PLAYERS, seed=1), randn(60, PLAYERS, seed=2)
    options = {"target": 0, "background": background, "seed": 0}
    truth = GEFA(model).explain(rows, n_samples=60 * 2**PLAYERS, **options)
    result = GEFA(model).explain(rows, n_samples=60 * 100, **options)
    assert truth.exact.all()
    assert ((result.values - truth.values).abs() <= 1.96 * result.std_error).double().mean() >= 0.9


@pytest.mark.parametrize("form", ["module", "products", "arrays"])
def test_twice_the_rows_are_no_cliff(form):
    model, rows = Classifier().requires_grad_(False), randn(64, PLAYERS)
    first, first_bias, last, last_bias = model.parameters()

    def products(x):
        return (15 * ((x @ first.T + first_bias).tanh() @ last.T + last_bias)).softmax(1)

    def arrays(x):
        hidden = np.tanh(x.numpy() @ first.numpy().T + first_bias.numpy())
        return (15 * (torch.from_numpy(hidden @ last.numpy().T) + last_bias)).softmax(1)

    method = GEFA({"module": model, "products": products, "arrays": arrays}[form])
    truth = truths(model, rows[:32])
    few, more = (method.explain(rows[:n], target=1, seed=0) for n in (32, 64))
    assert errors(more.values, truth).mean() < 2 * errors(few.values, truth).mean()
    assert more.control_variate == ("learned" if form == "arrays" else "logit")


def test_a_large_model_is_learned_in_bulk():
    wide = nn.Sequential(nn.Linear(PLAYERS, 1500), nn.Tanh(), nn.Linear(1500, 1500), nn.Tanh())
    model, rows = nn.Sequential(wide, nn.Linear(1500, 1)), randn(70, PLAYERS)
    auto, learned = (
        GEFA(lambda x: model(x)).explain(rows, n_samples=50, seed=0, control_variate=name)
        for name in ("auto", "learned")
    )
    torch.testing.assert_close(auto.values, learned.values)


def test_of_many_outputs_those_that_matter_are_learned():
    model, row = Classifier(classes=200), randn(1, PLAYERS)
    top = int(model(row).argmax())
    every, linear = (
        GEFA(model).explain(row, n_samples=500, seed=0, control_variate=name).values[:, top]
        for name in ("auto", "linear")
    )
    truth = truths(model, row, top)
    assert errors(every, truth) < errors(linear, truth) / 2
