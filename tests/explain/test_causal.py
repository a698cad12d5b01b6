from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from captum_gefa import Result, asymmetric_shapley_values, causal_shapley_values
from tests.reference import exact_shapley


class Network:
    """A game with two outputs and interactions of every order, which counts its queries."""

    def __init__(self, n_players, fail_after=None):
        generator = torch.Generator().manual_seed(0)
        self.weights = torch.randn(n_players, 2, generator=generator).double()
        self.rows, self.fail_after = 0, fail_after

    def __call__(self, masks):
        if self.fail_after is not None and self.rows >= self.fail_after:
            raise ConnectionError
        self.rows += len(masks)
        return (masks.double() @ self.weights).tanh()


def over_allowed_orders(value, ranks):
    """The definition: mean marginal contributions over the orders that respect the ranks."""
    gains = []
    for order in permutations(range(len(ranks))):
        if [ranks[i] for i in order] == sorted(ranks):
            position = torch.tensor(order).argsort()
            prefixes = position < torch.arange(len(ranks) + 1)[:, None]
            gains.append(value(prefixes).diff(dim=0)[position].T)
    return torch.stack(gains).mean(0)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=5))
def test_asymmetric_values_match_enumeration_of_orders(ranks):
    order = [[i for i, rank in enumerate(ranks) if rank == own] for own in sorted(set(ranks))]
    value = Network(len(ranks))
    result = asymmetric_shapley_values(value, len(ranks), order, 1000, stochastic=False)
    assert value.rows == result.n_queries == 1 + sum(2 ** len(group) - 1 for group in order)
    assert (result.kind, bool(result.exact)) == ("asymmetric", True)
    torch.testing.assert_close(result.values[0], over_allowed_orders(value, ranks))


def test_a_cause_takes_the_credit_that_it_shares_with_its_effect():
    result = asymmetric_shapley_values(
        lambda masks: masks.any(1), 2, ["rain", "wet"], player_names=["wet", "rain"]
    )
    assert result.values.tolist() == [[0, 1]]


ORDER = [range(8), 8, range(9, 18)]


def test_sampled_groups_are_within_their_errors():
    value = Network(18)
    first = exact_shapley(lambda m: value(torch.nn.functional.pad(m, (0, 10))), 8)
    last = exact_shapley(lambda m: value(torch.nn.functional.pad(m, (9, 0), value=True)), 9)
    result = asymmetric_shapley_values(value, 18, ORDER, 300, seed=0)
    sampled = torch.arange(18) != 8
    gaps = (result.values[0, :, sampled] - torch.cat([first, last], 1)).abs()
    assert (gaps < 5 * result.std_error[0, :, sampled]).all()
    assert gaps.max() < 0.15 * first.abs().max()
    assert not result.exact
    assert not result.std_error[..., 8].any()


@given(st.integers(4, 80), st.integers(0, 30))
def test_every_budget_is_a_cap_and_can_be_raised(budget, more):
    value, result = Network(18), None
    for total in (budget, budget + more):
        result = asymmetric_shapley_values(value, 18, ORDER, total, 0, resume=result)
        value.rows -= result.n_resume_queries
        assert total - 4 <= value.rows == result.n_queries <= total
        torch.testing.assert_close(result.values.sum(-1), result.output - result.base_value)


@pytest.mark.parametrize("fail_after", [1, 40, 150])
def test_an_interrupted_run_resumes_from_a_file(fail_after, tmp_path):
    value, settings = Network(18, fail_after), {"n_samples": 200, "seed": 0, "batch_size": 7}
    with pytest.raises(ConnectionError) as failure:
        asymmetric_shapley_values(value, 18, ORDER, **settings)
    failure.value.partial_result.save(tmp_path / "partial")
    partial, value.fail_after = Result.load(tmp_path / "partial"), None
    resumed = asymmetric_shapley_values(value, 18, ORDER, resume=partial, **settings)
    whole = asymmetric_shapley_values(Network(18), 18, ORDER, **settings)
    assert value.rows - resumed.n_resume_queries == resumed.n_queries == whole.n_queries
    torch.testing.assert_close(resumed.values, whole.values)
    with pytest.raises(ValueError, match="different order"):
        asymmetric_shapley_values(value, 18, ORDER[::-1], resume=partial)


def test_asymmetric_values_stop_at_a_precision():
    result = asymmetric_shapley_values(
        Network(40), 40, [range(20), range(20, 40)], precision=0.1, seed=0
    )
    assert result.converged
    assert result.n_queries < 10_000


def test_a_noisy_game_gets_error_bars_even_for_groups_of_one():
    generator = torch.Generator().manual_seed(0)

    def value(masks):
        return masks.sum(1) + torch.randn(len(masks), generator=generator)

    result = asymmetric_shapley_values(value, 3, [0, [1, 2]], 900, 0, stochastic=True)
    assert result.n_queries <= 900
    assert ((result.values - 1).abs() < 4 * result.std_error).all()
    assert (result.std_error < 0.2).all()


@pytest.mark.parametrize(
    ("order", "budget", "message"),
    [
        ([[0], [1]], 9, r"lacks \[2\]"),
        ([[0, 1], [1, 2]], 9, "twice"),
        ([[0, 1, 2], []], 9, "group 1 is empty"),
        ([0, 1, 3], 9, "no player 3"),
        ([0, 1, "age"], 9, "player_names"),
        ({0, 1, 2}, 9, "must be a list"),
        ([0, 1, 2], 3, "minimum is 4"),
    ],
)
def test_a_bad_order_is_refused_before_any_query(order, budget, message):
    with pytest.raises((ValueError, TypeError), match=message):
        asymmetric_shapley_values(pytest.fail, 3, order, budget)


# A linear structural model: each feature is EDGES @ features + its own standard normal noise.
EDGES = np.array([[0, 0, 0, 0], [0.8, 0, 0, 0], [-0.5, 1.2, 0, 0], [0, 0, 0.7, 0]])
WEIGHTS = np.array([0.0, 1.0, 2.0, -1.0])
X = np.array([1.5, -1.0, 2.0, 0.5])


def propagate(x, fixed, noise):
    rows = 0 * noise
    for i, parents in enumerate(EDGES):
        rows[:, i] = np.where(fixed[:, i], x[i], rows @ parents + noise[:, i])
    return rows


def sampler(x, fixed, generator):
    return propagate(x, fixed, generator.standard_normal(fixed.shape))


def linear(rows):
    return rows @ WEIGHTS


def interventional_mean(masks):
    """Cut the edges into the fixed features, and solve the equations."""
    cut = np.eye(4) - EDGES * ~masks.numpy()[:, :, None]
    return np.linalg.solve(cut, (X * masks.numpy())[..., None])[..., 0] @ WEIGHTS


def test_causal_values_match_a_linear_structural_model():
    truth = exact_shapley(interventional_mean, 4)
    result = causal_shapley_values(linear, X, sampler, 20_000, seed=0)
    assert (result.kind, bool(result.exact)) == ("causal", False)
    assert ((result.values[0] - truth).abs() < 4 * result.std_error[0]).all()
    assert (result.std_error < 0.06).all()
    assert result.values[0, 0] > 0.5  # the model ignores it, but it moves the others


def test_causal_intervals_include_the_samplers_noise():
    truth = exact_shapley(interventional_mean, 4)
    results = [causal_shapley_values(linear, X, sampler, 400, seed) for seed in range(40)]
    covered = [(r.values - truth).abs() < 1.96 * r.std_error for r in results]
    assert torch.cat(covered).double().mean() >= 0.88


def test_a_seed_fixes_the_draws_and_resuming_repeats_none():
    seen = []

    def model(rows):
        seen.extend(rows[rows[:, 0] != X[0], 0])
        assert len(rows) <= 16
        return linear(rows)

    first = causal_shapley_values(model, X, sampler, 200, 0, batch_size=16)
    torch.testing.assert_close(
        causal_shapley_values(linear, X, sampler, 200, 0).values, first.values
    )
    more = causal_shapley_values(model, X, sampler, 400, resume=first, batch_size=16)
    assert len(set(seen)) == len(seen) > 150
    assert 390 < more.n_queries <= 400


def test_a_module_gets_tensors():
    model = torch.nn.Linear(2, 3)

    def zeros(x, fixed, generator):
        assert isinstance(generator, torch.Generator)
        return x * fixed

    result = causal_shapley_values(model, [2, 3], zeros, 64, target=1)
    expected = model.weight[1].detach() * torch.tensor([2, 3])
    torch.testing.assert_close(result.values[0].float(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [(lambda x, fixed, _: x, "one row for each"), (lambda x, fixed, _: 0.0 * fixed, "was fixed")],
)
def test_a_wrong_sampler_is_caught_before_the_model(wrong, message):
    with pytest.raises(ValueError, match=message):
        causal_shapley_values(pytest.fail, X, wrong)


def test_a_row_of_a_frame_names_the_players():
    frame = pd.DataFrame({"schooling": [1.0], "income": [3.0]})
    for row in (frame, frame.iloc[0]):
        result = causal_shapley_values(lambda r: r[:, 1], row, lambda x, fixed, _: x * fixed, 20)
        assert result.player_names == [["schooling", "income"]]
