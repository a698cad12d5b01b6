"""Few queries, rare events and heavy tails, with default arguments."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LassoCV

from captum_gefa import GEFA, shapley_values
from tests.engine.games import conjunctions, coverage, network, randn
from tests.reference import exact_shapley, relative_error


def five_strong(n_players, seed):
    strong, weights = randn(n_players, seed=seed).argsort()[:5], torch.zeros(n_players).double()
    weights[strong] = torch.tensor([4, 3, 2, 1.5, 1]).double()
    truth = weights.index_add(0, strong[:2], torch.ones(2).double())
    return lambda z: z.double() @ weights + 2 * z[:, strong[:2]].all(1), truth


def covered(value, truth, n_seeds, **options):
    runs = [shapley_values(value, truth.shape[-1], seed=s, **options) for s in range(n_seeds)]
    values, errors = (torch.cat([getattr(r, n) for r in runs]) for n in ("values", "std_error"))
    return coverage(values, errors, truth), runs


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("n_players", "budget"), [(100, 32), (500, 64), (5000, 128)])
def test_a_few_strong_players_are_found_as_by_a_lasso(n_players, budget):
    ours, lasso = [], []
    for seed in range(6 if n_players < 1000 else 1):
        value, truth = five_strong(n_players, seed)
        ours.append(relative_error(shapley_values(value, n_players, budget, seed).values[0], truth))
        masks = randn(budget, n_players, seed=seed + 99) > 0
        slopes = LassoCV().fit(masks.numpy(), value(masks).numpy()).coef_
        lasso.append(relative_error(torch.from_numpy(slopes), truth))
    assert np.mean(ours) <= min(np.mean(lasso), 0.05)


@settings(max_examples=25)
@given(st.integers(2, 120), st.integers(0, 1000), st.sampled_from([1, 40]))
def test_no_budget_is_much_worse_than_zeros(budget, seed, n_copies):
    value, truth = conjunctions(60, 40, seed)
    result = GEFA(lambda x: value(x > 0)).explain(
        torch.ones(n_copies, 60), n_samples=budget, seed=seed, perturbations_per_eval="auto"
    )
    assert relative_error(result.values, truth.expand(n_copies, -1)) <= 1.1


def test_error_falls_smoothly_through_a_pair_per_player():
    value, truth = conjunctions(60, 40)
    errors = [
        np.mean(
            [relative_error(shapley_values(value, 60, n, s).values[0], truth) for s in range(4)]
        )
        for n in (70, 100, 124, 150, 200)
    ]
    assert all(0.25 < later / earlier < 1.15 for earlier, later in pairwise(errors))


@pytest.mark.parametrize("limit", [256, 512])
def test_one_more_player_changes_the_error_little(limit):
    value, truth = conjunctions(limit, limit // 2)
    errors = [
        relative_error(
            shapley_values(lambda z: value(z[:, :limit]), p, 3 * limit, 0).values[0, :limit], truth
        )
        for p in (limit, limit + 1)
    ]
    assert 0.6 < errors[0] / errors[1] < 1.6


@pytest.mark.parametrize(("n_players", "budget"), [(10, 24), (100, 130), (4097, 10_000)])
def test_an_additive_game_is_exact(n_players, budget):
    weights = randn(n_players) * (torch.arange(n_players) % 3 > 0)
    result = shapley_values(lambda z: z.double() @ weights, n_players, budget, 0)
    assert relative_error(result.values[0], weights) < 1e-12
    assert torch.equal(result.values[0] == 0, weights == 0)


def test_an_additive_game_that_its_size_almost_explains_is_exact():
    weights = 1 + randn(10) / 10
    result = shapley_values(lambda z: z.double() @ weights, 10, 24, 0)
    assert relative_error(result.values[0], weights) < 1e-12


@pytest.mark.parametrize("options", [{}, {"n_samples": 56}, {"precision": 0.05}])
@pytest.mark.parametrize("game", range(3))
def test_a_poisson_models_intervals_cover(game, options):
    def value(z):
        return (z.double() @ randn(14, seed=game)).exp()

    assert covered(value, exact_shapley(value, 14), 4, **options)[0] >= 0.9


def seldom_largest(z):
    scores = z.double() @ randn(14, 4, seed=3) - torch.tensor([1.5, 0, 0, 0])
    return torch.nn.functional.one_hot(scores.argmax(1), 4).double()


@pytest.mark.parametrize(
    "value",
    [lambda z: z[:, :4].all(1) & ~z[:, 4:8].any(1), lambda z: z[:, :12].all(1), seldom_largest],
)
def test_rare_events_are_covered(value):
    truth = exact_shapley(lambda z: value(z).double(), 14)
    rare = truth[0] if truth.ndim > 1 else truth
    assert rare.any()
    _, runs = covered(value, truth, 8)
    values, errors = (
        torch.stack([getattr(r, n).reshape(-1, 14)[0] for r in runs])
        for n in ("values", "std_error")
    )
    assert coverage(values, errors, rare) >= 0.9


def test_an_event_that_was_hardly_seen_never_converges():
    def value(z):
        return z[:, :4].all(1) & ~z[:, 4:8].any(1)

    runs = [shapley_values(value, 14, 300, seed, precision=0.05) for seed in range(6)]
    assert not any(run.converged for run in runs)
    assert all(run.values.any() or run.std_error.isinf().all() for run in runs)


class TestBackground:
    @staticmethod
    def linear(rows, background, **options):
        weights = randn(rows.shape[1], seed=5)
        result = GEFA(lambda x: x @ weights).explain(
            rows, background=background, seed=0, perturbations_per_eval="auto", **options
        )
        return result, (rows - background.mean(0)) * weights

    @pytest.mark.parametrize("n_samples", [None, 2000])
    def test_flags_that_are_seldom_set(self, n_samples):
        rows, background = (randn(20, 30) > 1.3).double(), (randn(5000, 30, seed=1) > 2.33).double()
        result, truth = self.linear(rows, background, n_samples=n_samples)
        assert coverage(result.values, result.std_error, truth) >= 0.9

    def test_sparse_columns_cost_what_they_would_row_by_row(self):
        table = randn(52, 1000) * (randn(52, 1000, seed=1) > 2)
        result, truth = self.linear(table[:2], table[2:], n_samples=50 * 200)
        assert relative_error(result.values, truth) < 1e-12

    def test_a_precision_is_as_good_as_a_fixed_budget_of_its_size(self):
        rows, method = randn(140, 10), GEFA(network(10, link=torch.sigmoid))
        options = {"background": rows[:100], "perturbations_per_eval": "auto", "seed": 0}
        truth = method.explain(rows[100:], n_samples=110_000, **options).values
        stopped = method.explain(rows[100:], precision=0.05, **options)
        size = int(stopped.n_queries.double().mean())
        fixed = method.explain(rows[100:], n_samples=size, **options)
        errors = [
            (own.values - truth).square().sum(1) / truth.square().sum(1) for own in (stopped, fixed)
        ]
        assert errors[0].mean() < 1.3 * errors[1].mean()


@pytest.mark.parametrize("link", [lambda x: (x > 0).double(), torch.sigmoid])
@pytest.mark.parametrize("budget", [14, 24])
def test_a_player_who_matches_a_vote_by_chance_is_not_believed(link, budget):
    for seed in range(10):
        result = shapley_values(lambda z: link(z.sum(1) - 25.0), 50, budget, seed)
        assert relative_error(result.values[0], torch.full((50,), 0.02).double()) <= 1.1
