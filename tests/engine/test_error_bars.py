import pytest
import torch

from captum_gefa import shapley_values
from captum_gefa.engine.options import Options
from captum_gefa.models.assumptions import REGROUPING
from captum_gefa.solve import solve
from tests.engine.games import Rows, conjunctions, coverage, network, randn
from tests.reference import exact_shapley


def assert_honest(results, truth, widest=1.5):
    values, errors = (torch.cat([getattr(r, n) for r in results]) for n in ("values", "std_error"))
    assert coverage(values, errors, truth) >= 0.9
    assert errors.square().mean() <= widest**2 * (values - truth).square().mean()


@pytest.mark.parametrize("control", ["linear", "learned"])
@pytest.mark.parametrize("budget", [48, 192])
def test_intervals_cover_and_are_not_too_wide(budget, control):
    value = network(12, outputs=4, link=lambda x: x.softmax(1))
    results = [shapley_values(value, 12, budget, s, control_variate=control) for s in range(12)]
    assert_honest(results, exact_shapley(value, 12))


def test_more_players_than_queries():
    value, truth = conjunctions(2000, 200)
    for control, widest in (("size", 1.5), ("auto", 3)):
        runs = [shapley_values(value, 2000, 400, s, control_variate=control) for s in range(2)]
        assert_honest(runs, truth, widest)


@pytest.mark.parametrize("budget", [2, 3, 4, 7])
def test_too_few_queries_give_infinite_errors(budget):
    assert shapley_values(network(10), 10, budget, 0).std_error.isinf().all()


def test_a_sample_that_shows_nothing_is_no_proof():
    result = shapley_values(lambda z: torch.zeros(len(z)), 20, 100, 0, precision=0.1)
    assert (result.std_error > 0).all()
    assert not result.converged.any()


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("budget", [120, 500, 1500])
def test_errors_include_the_noise_of_drawing_from_a_pool(budget, aligned):
    game, twin = (Rows(30, 7, 50, aligned=aligned) for _ in range(2))
    result, other = solve(game, Options(budget, 0)), solve(twin, Options(budget, 1))
    assert_honest([result, other], game.truth().repeat(2, 1), widest=1.7)
    torch.testing.assert_close(result.values.sum(-1), result.output - result.base_value)
    torch.testing.assert_close(result.base_value, (game.model(game.pool) @ game.weights).expand(30))
    assert torch.equal(result.n_queries, game.spent())
    assert result.n_queries.max() <= budget
    assert result.n_background_queries == 50


@pytest.mark.parametrize("aligned", [False, True])
def test_a_pool_is_enumerated_when_that_fits(aligned):
    game = Rows(4, 5, 9, outputs=2, ties=True, aligned=aligned)
    result = solve(game, Options(1 + 9 * 30, 0))
    torch.testing.assert_close(result.values, game.truth())
    assert result.exact.all()


@pytest.mark.parametrize("aligned", [False, True])
def test_a_player_at_its_baseline_gets_exactly_zero(aligned):
    game = Rows(40, 10, 1, ties=True, aligned=aligned)
    result = solve(game, Options(60, 0))
    idle = game.rows == game.pool
    assert idle.any()
    assert not result.values[idle].any()
    assert not result.std_error[idle].any()
    assert coverage(result.values, result.std_error, game.truth()) >= 0.9
    torch.testing.assert_close(result.values.sum(-1), result.output - result.base_value)


@pytest.mark.parametrize(("n_players", "n_references"), [(1, 1), (3, 1), (10, 1), (4, 6)])
def test_errors_include_a_stochastic_models_noise(n_players, n_references):
    game = Rows(100, n_players, n_references, stochastic=True, noise=1.0)
    result = solve(game, Options(400, 0))
    assert_honest([result], game.truth(), widest=1.7)
    assert not result.exact.any()
    assert result.n_queries.max() <= 400


def test_the_learned_control_on_a_stochastic_model():
    generator, weights = torch.Generator().manual_seed(0), randn(6)

    def value(z):
        return z.double() @ weights + torch.randn(len(z), generator=generator)

    assert_honest([shapley_values(value, 6, 200, s, stochastic=True) for s in range(30)], weights)


class TestPrecision:
    @pytest.mark.parametrize("aligned", [False, True])
    def test_each_example_stops_on_its_own_and_keeps_its_coverage(self, aligned):
        game = Rows(200, 12, 1, aligned=aligned)
        if aligned:
            game.assumptions.offer(REGROUPING)
        result = solve(game, Options(700, 0, precision=0.015))
        share = result.std_error.amax(1) / result.values.abs().amax(1)
        assert torch.equal(result.converged, share < 0.015)
        assert 0 < result.converged.sum() < 200
        assert 660 <= result.n_queries[~result.converged].min() <= result.n_queries.max() <= 700
        assert len(result.n_queries.unique()) > 3
        assert torch.equal(result.n_queries, game.spent())
        assert_honest([result], game.truth())

    def test_learned_runs_keep_their_coverage(self):
        value = network(14, link=torch.sigmoid)
        results = [shapley_values(value, 14, seed=s, precision=0.05) for s in range(12)]
        assert all(result.converged for result in results)
        assert_honest(results, exact_shapley(value, 14))

    def test_the_bar_shows_the_way(self, capsys):
        shapley_values(network(12), 12, seed=0, precision=0.05, show_progress=True)
        assert "to precision 0.05 (1/1 there): 100%" in capsys.readouterr().err
        shapley_values(network(12), 12, 100, seed=0, show_progress=True)
        assert "100/100" in capsys.readouterr().err


def test_a_logistic_models_small_error_gets_small_bars():
    weights = randn(14)

    def value(z):
        return torch.sigmoid(z.double() @ weights)

    results = [shapley_values(value, 14, 56, seed) for seed in range(10)]
    assert max(result.std_error.max() for result in results) < 1e-3
    values, errors = (torch.cat([getattr(r, n) for r in results]) for n in ("values", "std_error"))
    assert coverage(values, errors, exact_shapley(value, 14)) >= 0.9
