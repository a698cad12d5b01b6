import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from captum_gefa import shapley_values
from captum_gefa.engine.designs.pairs import stratified
from captum_gefa.engine.options import Options
from captum_gefa.engine.runs.sampling import SamplingRun
from captum_gefa.solve import solve
from tests.engine.games import Counted, Rows, conjunctions, network, randn, table, z_scores
from tests.reference import exact_shapley, relative_error

CONTROLS = ["none", "size", "linear", "learned"]


def mean_error(value, truth, budget, seeds=6, **options):
    runs = [shapley_values(value, len(truth), budget, seed, **options) for seed in range(seeds)]
    return np.mean([relative_error(run.values[0], truth) for run in runs])


@given(st.integers(1, 14), st.integers(2, 300), st.sampled_from(CONTROLS), st.integers(0, 2**70))
def test_every_run_is_complete_and_within_its_budget(n_players, budget, control, seed):
    value = Counted(network(n_players, outputs=2))
    result = shapley_values(value, n_players, budget, seed, control_variate=control)
    assert min(budget, 2**n_players) - 1 <= len(value) == result.n_queries.item() <= budget
    repeated = len(value) - len(value.masks.unique(dim=0))  # by the check
    spare = budget - 2**n_players
    assert repeated == 2 * (budget >= 32) if spare < 0 else repeated <= min(spare, 18)
    assert result.exact.item() == (budget >= 2**n_players)
    torch.testing.assert_close(result.values.sum(-1), result.output - result.base_value)


@given(st.integers(1, 9), st.integers(0, 1000))
def test_enumeration_is_exact(n_players, seed):
    result = shapley_values(table(n_players, seed), n_players, 10**12)
    torch.testing.assert_close(result.values[0], exact_shapley(table(n_players, seed), n_players))
    assert not result.std_error.any()
    assert result.converged.all()


@pytest.mark.parametrize("control", ["linear", "auto"])
@pytest.mark.parametrize("n_players", [5, 6, 7, 8, 11, 30, 100, 600])
def test_pairwise_games_are_exact_at_four_queries_per_player(n_players, control):
    linear, pairs = randn(n_players), randn(n_players, n_players, seed=1).triu(1)

    def value(z):
        return z.double() @ linear + (z.double() @ pairs * z).sum(1)

    truth = linear + (pairs.sum(0) + pairs.sum(1)) / 2
    seeds = 30 if n_players < 12 else 1
    assert mean_error(value, truth, 4 * n_players, seeds, control_variate=control) < 1e-12


@pytest.mark.parametrize(
    ("n_players", "budget", "control"),
    [(12, 4, "size"), (12, 10, "none"), (40, 30, "size"), (12, 28, "linear"), (300, 200, "linear")],
)
def test_few_queries_leave_no_bias(n_players, budget, control):
    value, truth = conjunctions(n_players, 12)
    runs = [
        shapley_values(value, n_players, budget, s, control_variate=control) for s in range(300)
    ]
    values = torch.cat([run.values for run in runs])
    centred = truth - truth.mean()
    assert z_scores(values @ centred, truth @ centred) < 4
    assert z_scores(values, truth).square().mean() < 2


def test_the_learned_control_has_little_bias():
    value = network(10, link=torch.sigmoid)
    errors = torch.cat([shapley_values(value, 10, 60, s).values for s in range(100)])
    errors -= exact_shapley(value, 10)
    bias = errors.mean(0).square().sum() - errors.var(0).sum() / 100
    assert bias < 0.05 * errors.square().sum(1).mean()


@pytest.mark.parametrize("link", [torch.sigmoid, torch.exp, lambda x: x])
def test_each_control_beats_the_cheaper_one(link):
    value = network(12, link=link)
    truth = exact_shapley(value, 12)
    size, linear, learned = (mean_error(value, truth, 300, control_variate=c) for c in CONTROLS[1:])
    assert learned < linear / 2
    assert linear < size


@pytest.mark.parametrize("budget", [600, 3000, 6000])
def test_a_saturating_game_of_many_players(budget):
    """A sigmoid of 12 players' score, among 24, so that the control is valued by sampling."""
    weights = randn(12) + 1

    def value(z):
        return torch.sigmoid(z[:, :12].double() @ weights - 4)

    truth = torch.cat([exact_shapley(value, 12), torch.zeros(12)])
    learned = mean_error(value, truth, budget, 2)
    assert learned < mean_error(value, truth, budget, 2, control_variate="linear") / 4


def test_learning_does_little_harm_on_noise():
    value = table(12)
    truth = exact_shapley(value, 12)
    for budget in (48, 192):
        size = mean_error(value, truth, budget, 12, control_variate="size")
        assert mean_error(value, truth, budget, 12) < 1.3 * size


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e9, 1e30])
def test_the_learned_control_does_not_depend_on_units(scale):
    value = network(12)
    plain = shapley_values(value, 12, 200, 0)
    scaled = shapley_values(lambda z: value(z) * scale, 12, 200, 0)
    assert relative_error(scaled.values / scale, plain.values) < 1e-4
    assert relative_error(scaled.std_error / scale, plain.std_error) < 0.05


def test_a_large_offset_costs_no_accuracy():
    weights = randn(20)
    result = shapley_values(lambda z: 1e9 + z.double() @ weights, 20, 200, 0)
    assert (result.values[0] - weights).abs().max() < 1e-5


def test_half_precision_outputs_are_summed_in_float64():
    weights = torch.arange(20.0)
    result = shapley_values(lambda z: (z.float() @ weights).bfloat16(), 20, 5000, 0)
    assert result.values.dtype == torch.float64
    assert (result.values[0] - weights).abs().max() < 1e-6


@pytest.mark.parametrize("control", CONTROLS)
def test_outputs_share_queries_but_not_their_estimates(control, monkeypatch):
    monkeypatch.setattr(SamplingRun, "design", staticmethod(stratified))
    value = network(10, outputs=6)
    together = shapley_values(lambda z: value(z).view(-1, 2, 3), 10, 80, 0, control_variate=control)
    alone = shapley_values(lambda z: value(z)[:, 4].numpy(), 10, 80, 0, control_variate=control)
    assert together.values.shape == (1, 2, 3, 10)
    torch.testing.assert_close(together.values[:, 1, 1], alone.values, atol=1e-5, rtol=0)


def test_a_constant_output_beside_others_gets_zeros():
    value = network(10)
    result = shapley_values(lambda z: torch.stack([value(z), 0 * value(z) + 1], 1), 10, 80, 0)
    assert not result.values[0, 1].any()
    assert result.std_error.isfinite().all()


def test_a_seed_fixes_the_values_and_leaves_global_generators_alone():
    state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (shapley_values(network(20), 20, 200, 3, batch_size=n) for n in (7, 1000))
    torch.testing.assert_close(first.values, second.values, atol=1e-6, rtol=0)
    assert torch.equal(state, torch.get_rng_state())
    assert (numpy_state == np.random.get_state()[1]).all()  # noqa: NPY002


def test_a_models_rounding_barely_moves_the_values():
    value = network(20, link=torch.sigmoid)
    exact = shapley_values(value, 20, 400, 0)
    rounded = shapley_values(lambda z: value(z).float(), 20, 400, 0)
    torch.testing.assert_close(exact.values, rounded.values, atol=2e-6, rtol=0)


def test_without_a_seed_torch_manual_seed_decides():
    with torch.random.fork_rng(devices=[]):
        seeds = [shapley_values(network(3), 3).seed for _ in range(2)]
        torch.manual_seed(1)
        seeds.append(shapley_values(network(3), 3).seed)
        torch.manual_seed(1)
        assert shapley_values(network(3), 3).seed == seeds[2]
    assert len(set(seeds)) == 3


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_learning_works_in_any_mode(mode):
    expected = shapley_values(network(20), 20, 100, 0)
    with mode():
        first = shapley_values(network(20), 20, 60, 0)
        assert torch.equal(shapley_values(network(20), 20, 100, 0).values, expected.values)
    plain = shapley_values(network(20), 20, 60, 0)
    resumed, expected = (shapley_values(network(20), 20, 100, resume=r) for r in (first, plain))
    torch.testing.assert_close(resumed.values, expected.values, atol=1e-5, rtol=0)


@pytest.mark.parametrize("budget", [10, 40])
def test_a_good_prior_helps_and_a_bad_one_costs_little(budget):
    def error(noise):
        game = Rows(60, 10, 1)
        truth = game.truth()
        if noise is not None:
            guess = (truth + noise * randn(*truth.shape, seed=9))[:, None]
            game.prior = guess, torch.full_like(guess, 0.1**2)
        result = solve(game, Options(budget, 0))
        torch.testing.assert_close(result.values.sum(-1), result.output - result.base_value)
        return relative_error(result.values, truth)

    assert error(0.1) < error(None) / 2
    assert budget < 40 or error(1.0) < 1.5 * error(None)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"n_samples": 1}, ValueError, "n_samples=1 .* minimum is 2"),
        ({"n_samples": 0}, ValueError, "minimum is 2"),
        ({"n_samples": 10.5}, TypeError, "n_samples"),
        ({"n_samples": 10**10}, ValueError, "n_samples .* limit"),
        ({"n_players": 0}, ValueError, "n_players"),
        ({"n_players": 10**12}, ValueError, "players .* limit"),
        ({"seed": -1}, ValueError, "seed"),
        ({"control_variate": "gp"}, ValueError, "control_variate"),
        ({"sampling": "paired"}, ValueError, "sampling"),
        ({"sampling": "bernoulli", "control_variate": "linear"}, ValueError, "control_variate"),
        ({"precision": 5}, ValueError, "precision .* such as 0.05"),
        ({"precision": 0}, ValueError, "precision"),
        ({"precision": float("nan")}, ValueError, "precision"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"player_names": ["a"]}, ValueError, "player_names"),
        ({"resume": "a.gefa"}, TypeError, "resume"),
    ],
)
def test_bad_arguments_fail_before_any_query(arguments, error, words):
    value = Counted(network(50))
    with pytest.raises(error, match=words):
        shapley_values(value, **{"n_players": 50, **arguments})
    assert not len(value)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (lambda z: torch.where(z.sum(1) == 3, torch.nan, 1.0), "NaN for example 0"),
        (lambda z: z.sum(1).log(), "infinite value for example 0"),
        (lambda z: z.sum(), "one row of outputs for each"),
        (lambda z: z.sum(1)[:1], "one row of outputs for each"),
        (lambda z: torch.ones(len(z), len(z)), "changed shape"),
    ],
)
def test_bad_outputs_are_errors(value, words):
    with pytest.raises(ValueError, match=words):
        shapley_values(value, 10, 100, 0)


def test_batches_halve_when_memory_runs_out():
    def value(z):
        if len(z) > 20:
            raise torch.cuda.OutOfMemoryError
        return network(10)(z)

    expected = shapley_values(network(10), 10, 200, 0)
    result = shapley_values(value, 10, 200, 0)
    torch.testing.assert_close(result.values, expected.values, atol=1e-6, rtol=0)
    assert result.n_queries.item() == 200


def test_a_game_may_scribble_on_its_masks():
    def value(z):
        outputs = network(10)(z)
        z.zero_()
        return outputs

    assert torch.equal(*(shapley_values(v, 10, 80, 0).values for v in (value, network(10))))


@pytest.mark.gpu
@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("n_players", [12, 60])
def test_a_gpu_agrees_with_the_cpu(n_players, control):
    value = network(n_players, link=torch.sigmoid)
    options = {"control_variate": control, "seed": 0}
    half = shapley_values(lambda z: value(z.cpu()), n_players, 200, device="cuda", **options)
    gpu = shapley_values(
        lambda z: value(z.cpu()), n_players, 400, device="cuda", resume=half, **options
    )
    half = shapley_values(value, n_players, 200, **options)
    cpu = shapley_values(value, n_players, 400, resume=half, **options)
    assert gpu.values.is_cuda
    torch.testing.assert_close(gpu.values.cpu(), cpu.values, atol=1e-4, rtol=0)
