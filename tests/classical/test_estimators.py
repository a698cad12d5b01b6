"""The estimators against the definition and against plain versions of their formulas."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from captum_gefa import Result
from captum_gefa.games.tensor.game import TensorGame
from shap_adapters.classical import (
    exact,
    interval_shapley_values,
    kernel_shap,
    monte_carlo,
    shapley_residuals,
    unbiased_kernel_shap,
)
from tests.learned.helpers import built
from tests.reference import all_masks, exact_shapley, relative_error

SAMPLED = [kernel_shap, unbiased_kernel_shap, monte_carlo]


class Table:
    """A random game that records what it is asked."""

    def __init__(self, p, seed=0, outputs=()):
        generator = torch.Generator().manual_seed(seed)
        self.table = 3 + torch.randn(2**p, *outputs, generator=generator, dtype=torch.float64)
        self.bits, self.calls = 2 ** torch.arange(p), []

    def __call__(self, masks):
        self.calls.append(masks.clone())
        return self.table[(masks * self.bits).sum(1)]

    def inner(self):
        """The masks so far without the end points, their gains, and the total gain."""
        masks, empty = torch.cat(self.calls)[2:], self.table[0]
        return masks.double(), self(masks) - empty, self.table[-1] - empty


def solved(moments, products, total):
    """KernelSHAP's constrained solution, as published."""
    inverse, ones = torch.linalg.inv(moments), torch.ones_like(products)
    shift = (ones @ inverse @ products - total) / (ones @ inverse @ ones)
    return inverse @ (products - shift)


@given(st.integers(1, 7), st.integers(0, 99), st.sampled_from([(), (1,), (2, 3)]))
def test_exact_is_the_definition(p, seed, outputs):
    game = Table(p, seed, outputs)
    result = exact(game, p, batch_size=7, stochastic=False)
    assert len(torch.cat(game.calls).unique(dim=0)) == sum(map(len, game.calls)) == 2**p
    assert max(map(len, game.calls)) <= 7
    assert result.exact.all()
    assert result.n_queries.tolist() == [2**p]
    torch.testing.assert_close(result.values[0], exact_shapley(game, p))
    torch.testing.assert_close(result.output[0], game.table[-1])


def test_the_check_of_an_enumeration_is_counted():
    game = Table(5)
    result = exact(game, 5)
    assert sum(map(len, game.calls)) == result.n_queries.item() == 2**5 + 12
    assert result.exact.all()
    assert torch.equal(result.values, exact(game, 5, stochastic=False).values)


@pytest.mark.parametrize(("method", "p"), [(exact, 6), *((method, 1) for method in SAMPLED)])
def test_a_noisy_game_is_never_exact(method, p):
    rng = np.random.default_rng(0)
    result = method(lambda masks: masks.sum(1).numpy() + rng.normal(size=len(masks)), p)
    assert not (result.exact | result.converged).any()
    assert result.std_error.isinf().all()
    assert method(lambda masks: masks.sum(1), p).exact.all()
    assert not method(lambda masks: masks.sum(1), p, stochastic=True).exact.any()


def test_random_labels_are_not_exact():
    rng = np.random.default_rng(0)
    assert not exact(lambda masks: rng.integers(2, size=len(masks)), 6).exact.any()


def test_the_residuals_of_a_noisy_game_say_so():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="hold its noise"):
        shapley_residuals(lambda masks: rng.normal(size=len(masks)), 3)


@pytest.mark.parametrize("method", SAMPLED)
@pytest.mark.parametrize("budget", range(2, 9))
def test_a_lone_players_check_is_within_the_budget(method, budget):
    game = Table(1)
    result = method(game, 1, budget)
    assert sum(map(len, game.calls)) == result.n_queries.item() == (2 if budget < 6 else 6)


def test_a_network_behind_a_function_runs_in_evaluation_mode_unless_it_is_meant_to_be_random():
    network = built(lambda: nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout()))

    def value(masks):
        return {"logits": network(masks.float())}

    with torch.no_grad():
        truth = exact_shapley(lambda masks: value(masks)["logits"], 4)
    network.train()
    result = exact(value, 4)
    assert result.exact.all()
    torch.testing.assert_close(result.values[0], truth, atol=1e-6, rtol=0)
    fixed, random = (interval_shapley_values(value, 4, stochastic=own) for own in (None, True))
    assert not torch.allclose(fixed.upper, random.upper)
    assert all(layer.training for layer in network.modules())
    assert network[1].num_batches_tracked == 0


def test_a_function_that_mixes_its_rows_is_enumerated_one_by_one():
    with pytest.warns(UserWarning, match="one row at a time"):
        result = exact(lambda masks: 2 * masks.sum(1) - masks.sum(1).double().mean(), 4)
    assert result.exact.all()
    torch.testing.assert_close(result.values, torch.ones(1, 4).double())


def test_exact_in_many_chunks():
    game = Table(15)
    torch.testing.assert_close(exact(game, 15).values[0], exact_shapley(game, 15))


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("budget", [60, 20_000])
def test_kernel_shap_is_the_constrained_regression(paired, budget):
    game = Table(6)
    values = kernel_shap(game, 6, budget, 0, paired=paired).values[0]
    z, gains, total = game.inner()
    torch.testing.assert_close(values, solved(z.T @ z / len(z), z.T @ gains / len(z), total))


def test_kernel_shap_is_exact_on_additive_games_and_adds_up_when_singular():
    weights = torch.arange(1.0, 13).double()
    result = kernel_shap(lambda masks: masks.double() @ weights + 5, 12, 200, 0)
    torch.testing.assert_close(result.values[0], weights)
    few = kernel_shap(lambda masks: masks.double() @ weights, 12, 6, 0).values[0]
    assert few.sum() == pytest.approx(78)
    assert (few - weights).norm() < (weights - weights.mean()).norm()


@pytest.mark.parametrize("p", [2, 3, 7])
def test_the_kernels_true_moments_and_the_collapsed_formula(p):
    masks = all_masks(p)[1:-1]
    z, s, harmonic = masks.double(), masks.sum(1), sum(1 / k for k in range(1, p))
    chances = [p / (2 * harmonic * k * (p - k) * math.comb(p, k)) for k in s.tolist()]
    chances = torch.tensor(chances, dtype=torch.float64)
    moments = z.T @ (chances[:, None] * z)
    expected = torch.full((p, p), 1 / 2 - 1 / (2 * harmonic), dtype=torch.float64)
    torch.testing.assert_close(moments, expected.fill_diagonal_(1 / 2))
    for paired in (True, False):
        game = Table(p)
        values = unbiased_kernel_shap(game, p, 42, 0, paired=paired).values[0]
        drawn, gains, total = game.inner()
        torch.testing.assert_close(values, solved(moments, drawn.T @ gains / len(drawn), total))
    gains = game(masks) - game.table[0]
    mean = total / p + 2 * harmonic * (z - s[:, None] / p).T @ (chances * gains)
    assert relative_error(mean, exact_shapley(game, p)) < 1e-12


def test_monte_carlo_is_a_plain_loop_over_its_orders():
    game = Table(5)
    result = monte_carlo(game, 5, 2 + 4 * 9 + 3, 0)
    z, gains, total = game.inner()
    terms = np.zeros((9, 5))
    for order, (masks, own) in enumerate(zip(z.view(9, 4, 5), gains.view(9, 4), strict=True)):
        before, last = torch.zeros(5), 0
        for mask, gain in zip([*masks, torch.ones(5)], [*own, total], strict=True):
            terms[order, (mask - before).nonzero().item()] = gain - last
            before, last = mask, gain
    np.testing.assert_allclose(result.values[0], terms.mean(0))
    np.testing.assert_allclose(result.std_error[0], terms.std(0, ddof=1) / 3)
    assert monte_carlo(game, 5, 6, 0).std_error.isinf().all()


def test_monte_carlo_splits_a_long_order():
    weights = torch.arange(2000).double()
    result = monte_carlo(lambda masks: masks.double() @ weights, 2000, 4000, 0)
    torch.testing.assert_close(result.values[0], weights)


@pytest.mark.parametrize(
    ("method", "options"),
    [(unbiased_kernel_shap, {}), (unbiased_kernel_shap, {"paired": False}), (monte_carlo, {})],
)
def test_unbiased_with_honest_errors(method, options):
    game, n = Table(6), 500
    results = [method(game, 6, 42, seed, **options) for seed in range(n)]
    values = torch.cat([result.values for result in results])
    errors = torch.cat([result.std_error for result in results])
    assert ((values.mean(0) - exact_shapley(game, 6)).abs() < 3.5 * values.std(0) / n**0.5).all()
    ratios = errors.square().mean(0).sqrt() / values.std(0)
    assert ((ratios - 1).abs() < 0.12).all()


@pytest.mark.parametrize("method", SAMPLED)
def test_converges(method):
    game = Table(6, outputs=(2,))
    assert relative_error(method(game, 6, 200_000, 0).values[0], exact_shapley(game, 6)) < 2e-3


@given(st.sampled_from(SAMPLED), st.integers(1, 9), st.integers(10, 90), st.integers(1, 20))
def test_budget_efficiency_and_seed(method, p, budget, batch_size):
    game, state = Table(p), torch.get_rng_state()
    result = method(game, p, budget, 3, batch_size=batch_size)
    assert sum(map(len, game.calls)) == result.n_queries.item() <= budget
    assert max(map(len, game.calls)) <= batch_size
    torch.testing.assert_close(result.values.sum(1), result.output - result.base_value)
    assert torch.equal(result.values, method(game, p, budget, 3).values)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("method", SAMPLED)
def test_an_unseeded_run_reports_its_seed_and_is_a_whole_result(method, tmp_path):
    game = Table(4)
    result = method(game, 4, player_names=list("abcd"))
    assert torch.equal(result.values, method(game, 4, seed=result.seed).values)
    assert not torch.equal(result.values, method(game, 4).values)
    result.save(tmp_path / "result")
    assert repr(Result.load(tmp_path / "result")) == repr(result)
    assert result.player_names == [list("abcd")]


@pytest.mark.parametrize("method", SAMPLED)
def test_a_value_function_may_overwrite_its_masks(method):
    game = Table(5)

    def careless(masks):
        outputs = game(masks).numpy()
        masks.zero_()
        return outputs

    assert torch.equal(method(careless, 5, 50, 0).values, method(game, 5, 50, 0).values)


def test_a_game_with_examples_and_a_background():
    generator = torch.Generator().manual_seed(0)
    rows, pool = torch.randn(5, 4, generator=generator).double().split([2, 3])

    def model(x):
        return x.prod(1) + x[:, 0].sin()

    def marginal(x):
        return lambda masks: sum(model(torch.where(masks, x, row)) for row in pool) / 3

    game = TensorGame(model, rows, background=pool, aligned=False)
    truth = torch.stack([exact_shapley(marginal(x), 4) for x in rows])
    torch.testing.assert_close(exact(game).values, truth)
    result = kernel_shap(game, n_samples=30_001, seed=0)
    assert result.n_queries.tolist() == [30_000, 30_000]
    assert relative_error(result.values, truth) < 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda game: exact(game, 28), "limit of 27"),
        (lambda game: exact(game), "n_players must be an integer"),
        (lambda game: exact(game, 0), "n_players must be at least 1"),
        (lambda game: kernel_shap(game, 10_000), "limit of 8,192"),
        (lambda game: kernel_shap(game, 5, 3), "minimum is 4"),
        (lambda game: kernel_shap(game, 5, 2**30), "n_samples must be at most"),
        (lambda game: kernel_shap(game, 5, 10.0), "n_samples must be an integer"),
        (lambda game: kernel_shap(game, 5, seed=-1), "seed must be at least 0"),
        (lambda game: unbiased_kernel_shap(game, 5, paired="no"), "paired must be"),
        (lambda game: monte_carlo(game, 5, 5), "minimum is 6"),
    ],
)
def test_bad_arguments_cost_no_query(call, message):
    game = Table(5)
    with pytest.raises((TypeError, ValueError), match=message):
        call(game)
    assert not game.calls


@pytest.mark.parametrize("method", [exact, *SAMPLED])
def test_nan_names_the_example(method):
    with pytest.raises(ValueError, match="NaN for example 0"):
        method(lambda masks: masks.sum(1) / masks.sum(1), 3)


@pytest.mark.gpu
@pytest.mark.parametrize("method", [exact, *SAMPLED, shapley_residuals])
def test_a_gpu_agrees_with_the_cpu(method):
    def value(masks):
        return masks.double().cumsum(1).sin()

    options = {"seed": 0} if method in SAMPLED else {}
    values = method(value, 5, device="cuda", **options).values
    assert values.is_cuda
    torch.testing.assert_close(values.cpu(), method(value, 5, **options).values)


def test_works_without_shap():
    code = (
        "import sys; sys.modules['shap'] = None\n"
        "from shap_adapters.classical import exact\n"
        "assert exact(lambda masks: masks.sum(1), 2).values.tolist() == [[1, 1]]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
