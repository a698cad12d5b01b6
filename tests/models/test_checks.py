"""Models that break an assumption: noise, batches that mix, and closures over the batch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from captum_gefa import GEFA, Result, deletion_ranking, explain_text, shapley_values
from tests.attr.models import Counter, network, randn, truth
from tests.reference import exact_shapley, relative_error

LINEAR = {"control_variate": "linear"}


def noisy_sum(masks):
    return masks.sum(1) + torch.randn(len(masks))


def inside(result, expected):
    return (result.values - expected).abs() < 1.96 * result.std_error


@pytest.mark.parametrize("n_samples", [None, 70, 256, 1000])
def test_noise_is_noticed_and_the_error_bars_hold_it(n_samples):
    results = [shapley_values(noisy_sum, 6, n_samples, seed, **LINEAR) for seed in range(30)]
    assert not any(result.exact for result in results)
    assert torch.cat([inside(result, 1) for result in results]).double().mean() >= 0.9


@pytest.mark.parametrize("n_players", [1, 2, 3, 6])
def test_random_labels_are_noticed(n_players):
    def label(masks):
        return torch.bernoulli((2 * masks.sum(1) - n_players).sigmoid())

    assert sum(bool(shapley_values(label, n_players, **LINEAR).exact) for _ in range(30)) <= 2


def test_noise_is_noticed_by_the_other_calls():
    def noisy(rows):
        return rows.sum(1) + 0.1 * torch.randn(len(rows))

    results = [
        GEFA(noisy).explain(randn(2, 3)),
        GEFA(noisy).explain(randn(2, 3), background=randn(4, 3, seed=2), n_samples=100),
        explain_text(lambda texts: torch.randn(len(texts)), ["not good", "a dull film"]),
        deletion_ranking(noisy_sum, 3),
    ]
    assert not any(result.exact.any() for result in results)
    assert not any((result[0].std_error == 0).any() for result in results)


def test_a_saved_result_remembers_the_noise(tmp_path):
    shapley_values(noisy_sum, 4, 40, 0, **LINEAR).save(tmp_path / "first")
    result = shapley_values(noisy_sum, 4, 400, resume=Result.load(tmp_path / "first"), **LINEAR)
    assert not result.exact
    assert 390 <= result.n_queries <= 400


def test_noise_that_the_first_run_had_no_room_to_see_is_found_on_resuming():
    first = shapley_values(noisy_sum, 4, 10, 0, **LINEAR)
    result = shapley_values(noisy_sum, 4, 400, resume=first, **LINEAR)
    assert not result.exact
    assert 390 <= result.n_queries <= 400


@given(st.integers(1, 8), st.integers(2, 300), st.sampled_from([1, 3, "auto"]))
def test_checks_stay_inside_the_budget(n_players, budget, batch_size):
    counter = Counter(noisy_sum)
    result = shapley_values(counter, n_players, budget, 0, batch_size=batch_size, **LINEAR)
    assert counter.rows == result.n_queries <= budget


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_rounding_is_not_noise(dtype):
    model, x = network(6).to(dtype), randn(3, 6).to(dtype)
    assert GEFA(model).explain(x, perturbations_per_eval="auto").exact.all()


def test_training_mode_gives_the_values_of_evaluation_mode():
    model, x = nn.Sequential(nn.Dropout(), network(8)), randn(1, 8)
    result = GEFA(model).explain(x, n_samples=256)
    assert model[0].training
    assert not model[1].training
    assert result.exact.all()
    assert_close(result.values, truth(model[1], x, torch.zeros(1, 8)), atol=1e-6, rtol=0)


def test_stochastic_keeps_dropout_on_and_statistics_unchanged():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout())
    result = GEFA(lambda rows: model(rows).sum(1)).explain(randn(3, 4), stochastic=True)
    assert result.std_error.min() > 0.01
    assert model[0].training
    assert not model[0].running_mean.any()


def test_a_model_that_mixes_its_rows_gets_them_one_by_one():
    weights = randn(4)

    def centred(masks):
        scores = masks.float() @ weights
        return scores.square() + scores.mean()

    with pytest.warns(UserWarning, match="other rows of its batch"):
        result = shapley_values(centred, 4)
    alone = exact_shapley(lambda masks: torch.cat([*map(centred, masks[:, None])]), 4)
    assert_close(result.values[0], alone, atol=1e-6, rtol=0)


@pytest.mark.parametrize("copies", [1, "auto"])
@pytest.mark.parametrize("tiled", [False, True])
def test_a_closure_over_a_row_for_each_example_with_precision(copies, tiled):
    weights, x = randn(4, 12, seed=2) * torch.tensor([[0.05], [1], [0.1], [0.5]]), randn(4, 12)

    def forward(rows):
        own = weights[torch.arange(len(rows)) % 4] if tiled else weights
        return (rows * own).sum(1).tanh()

    result = GEFA(forward).explain(x, precision=0.02, perturbations_per_eval=copies, seed=0)
    for values, row, own in zip(result.values, x, weights, strict=True):
        expected = truth(lambda z, own=own: (z @ own).tanh(), row[None], torch.zeros(1, 12))
        assert relative_error(values, expected[0]) < 0.01


@pytest.mark.parametrize("n_references", [3, 5])
@pytest.mark.parametrize("n_samples", [None, 200])
def test_a_closure_over_a_label_for_each_example_with_a_background(n_references, n_samples):
    model, x, labels = network(4), randn(3, 4), torch.tensor([2, 0, 1])
    background = randn(n_references, 4, seed=2)

    def forward(rows):
        return model(rows)[torch.arange(len(rows)), labels[: len(rows)]]

    result = GEFA(forward).explain(x, background=background, n_samples=n_samples, seed=0)
    expected = truth(model, x, background)[range(3), labels]
    assert relative_error(result.values, expected) < (1e-9 if result.exact.all() else 0.01)
    assert_close(
        result.base_value, model(background).mean(0)[labels].detach().to(result.base_value)
    )


@pytest.mark.parametrize(
    ("inputs", "advice"),
    [
        ("a text", "explain_text"),
        ([np.ones((1, 2)), np.ones((1, 3))], "torch.as_tensor"),
        ([torch.ones(1, 2), torch.ones(1, 3)], r"tuple\(inputs\)"),
    ],
)
def test_inputs_of_another_call_name_it(inputs, advice):
    with pytest.raises(TypeError, match=advice):
        GEFA(Counter(None, fail_at=0)).attribute(inputs)


def test_a_module_that_only_some_coalitions_reach_is_found():
    usual, fallback = network(6), nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(), network(6, seed=1))

    def cascade(rows):
        return fallback(rows) if rows.count_nonzero(1).eq(5).any() else usual(rows)

    x = randn(1, 6)
    result = GEFA(cascade).explain(x)
    assert fallback.training
    assert not fallback[0].running_mean.any()
    fallback.eval()
    expected = exact_shapley(lambda z: torch.cat([cascade(x * mask) for mask in z]).double(), 6)
    assert_close(result.values[0], expected, atol=1e-6, rtol=0)


def test_noise_that_shows_only_between_the_end_points():
    def sure(rows):
        return (12 * rows.sum(1) - 30 + torch.randn(len(rows))).sigmoid()

    assert not any(GEFA(sure).explain(torch.ones(1, 5), **LINEAR).exact for _ in range(5))


def test_a_large_output_does_not_hide_a_small_ones_noise():
    def heads(masks):
        return 1e5 * masks.sum(1), 0.01 * torch.rand(len(masks))

    assert not shapley_values(heads, 4, **LINEAR).exact


@pytest.mark.parametrize("seed", range(4))
def test_mixing_that_the_end_points_hide(seed):
    x, weights = torch.arange(1.0, 5), randn(4)

    def scaled(masks):
        return masks * x / ((masks * x).max() + 1e-6) @ weights

    with pytest.warns(UserWarning, match="other rows of its batch"):
        result = shapley_values(scaled, 4, seed=seed)
    alone = exact_shapley(lambda masks: torch.cat([*map(scaled, masks[:, None])]), 4)
    assert_close(result.values[0], alone, atol=1e-6, rtol=0)


@pytest.mark.parametrize("stochastic", [None, True])
@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("inside", [False, True])
def test_a_function_that_sets_the_mode_itself(inside, outside, stochastic):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), network(4)).train(outside)

    def predict(rows):
        was = model.training
        scores = model.train(inside)(rows)
        model.train(was)
        return scores

    result = GEFA(predict).explain(randn(2, 4), stochastic=stochastic, **LINEAR)
    assert {layer.training for layer in model.modules()} == {outside}
    assert not model[0].running_mean.any()
    assert (result.std_error.max() > 1e-3) == inside or stochastic
