"""Pairwise interactions, against enumeration and closed forms."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from captum_gefa import GEFA, Result, asymmetric_shapley_values, deletion_ranking, shapley_values
from captum_gefa.engine.estimators.interactions import pool
from captum_gefa.engine.queries import log as limits
from tests.engine.games import network, randn, table
from tests.reference import exact_pairs, relative_error


def covered(result, truth):
    misses = (result.interactions - truth).abs()
    pairs = ~torch.eye(truth.shape[-1], dtype=torch.bool)
    return float(
        (misses <= 1.96 * result.interaction_std_error + 1e-12)[..., pairs].double().mean()
    )


def products(n_players, terms):
    """A game of conjunctions, each of which gives its pairs its weight over its size less one."""
    truth = torch.zeros(n_players, n_players, dtype=torch.float64)
    for members, weight in terms.items():
        truth[torch.tensor(members)[:, None], torch.tensor(members)] += weight / (len(members) - 1)

    def value(masks):
        return sum(w * masks[:, list(members)].all(1).double() for members, w in terms.items())

    return value, truth.fill_diagonal_(0)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(2, 7), st.integers(0, 99))
def test_they_are_exact_when_every_coalition_is_asked(n_players, seed):
    value = table(n_players, seed)
    result = shapley_values(value, n_players, 2**n_players, seed, interactions=True)
    assert_close(result.interactions[0], exact_pairs(value, n_players))
    assert not result.interaction_std_error.any()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(1, 9),
    st.integers(2, 70),
    st.sampled_from(["stratified", "bernoulli"]),
    st.booleans(),
)
def test_any_run_has_them_for_the_same_queries(n_players, budget, sampling, stochastic):
    options = {"seed": 0, "sampling": sampling, "stochastic": stochastic}
    value = network(n_players, outputs=2)
    plain = shapley_values(value, n_players, budget, **options)
    result = shapley_values(value, n_players, budget, interactions=True, **options)
    assert plain.interactions is None
    assert torch.equal(result.values, plain.values)
    assert torch.equal(result.n_queries, plain.n_queries)
    assert result.interactions.shape == (1, 2, n_players, n_players)
    assert result.interactions.isfinite().all()
    for own in (result.interactions, result.interaction_std_error):
        assert torch.equal(own, own.mT)
        assert not own.diagonal(dim1=2, dim2=3).any()


GAMES = {
    "network": lambda seed: network(11, seed),
    "saturated": lambda seed: network(11, seed, link=lambda x: (4 * x).sigmoid()),
    "the first to join matters most": lambda seed: (
        lambda masks: (masks * (1 + randn(11, seed=seed).abs() / 4)).amax(1)
    ),
}


@pytest.mark.parametrize("name", GAMES)
def test_sampled_ones_are_close_and_their_bars_hold(name):
    errors, shares = [], []
    for seed in range(4):
        truth = exact_pairs(value := GAMES[name](seed), 11)
        result = shapley_values(value, 11, 300, seed, interactions=True)
        errors.append(relative_error(result.interactions[0], truth))
        shares.append(covered(result, truth))
    assert sum(errors) / 4 < 0.1
    assert sum(shares) / 4 >= 0.9


def test_a_link_is_followed_among_players_too_many_to_enumerate():
    inner = network(8, link=lambda x: (4 * x).sigmoid())
    truth = torch.zeros(24, 24, dtype=torch.float64)
    truth[::3, ::3] = exact_pairs(inner, 8)
    result = shapley_values(lambda masks: inner(masks[:, ::3]), 24, 600, 0, interactions=True)
    assert relative_error(result.interactions[0], truth) < 0.03
    assert covered(result, truth) >= 0.9


def test_an_additive_game_has_none_and_a_pair_without_values_is_found():
    weights = randn(12)
    result = shapley_values(lambda masks: masks.double() @ weights, 12, seed=0, interactions=True)
    assert result.interactions.abs().max() < 1e-6
    result = shapley_values(lambda m: (m[:, 3] ^ m[:, 7]).double(), 12, seed=0, interactions=True)
    assert result.interactions[0, 3, 7] == pytest.approx(-2, abs=0.02)


def test_a_saved_result_gets_them_without_its_model(tmp_path):
    value, path = network(10), tmp_path / "saved.gefa"
    shapley_values(value, 10, 150, 0).save(path)
    direct = shapley_values(value, 10, 150, 0, interactions=True, checkpoint=tmp_path / "run.gefa")
    assert shapley_values(value, 10, 200, resume=direct).interactions is not None
    resumed = shapley_values(value, 10, 150, resume=Result.load(path), interactions=True)
    assert torch.equal(resumed.n_queries, direct.n_queries)
    for other in (
        resumed,
        Result.load(path, interactions=True),
        Result.load(tmp_path / "run.gefa"),
    ):
        assert_close(other.interactions, direct.interactions)
        assert_close(other.interaction_std_error, direct.interaction_std_error)


def against_pool(model, rows, pool):
    def game(row):
        return lambda masks: model(row.where(masks[:, None], pool)).mean(1)

    return torch.stack([exact_pairs(game(row), rows.shape[1]) for row in rows])


def tangle(x):
    return (x[..., :4].sum(-1) * x[..., 4]).tanh() + x[..., 0] * x[..., -1]


@pytest.mark.parametrize("kept", [2**24, 600], ids=["kept", "summed"])
@pytest.mark.parametrize(
    ("budget", "n_rows", "error"), [(2600, 10, 1e-20), (1000, 10, 0.1), (900, 90, 0.3)]
)
def test_over_a_background_and_past_the_logs_size(monkeypatch, kept, budget, n_rows, error):
    monkeypatch.setattr(limits, "MAX_NUMBERS", kept)
    rows, background = randn(3, 8) + 1, randn(n_rows, 8, seed=1)
    background[::2, 1] = rows[0, 1]
    options = {"background": background, "n_samples": budget, "seed": 0, "stochastic": False}
    result = GEFA(tangle).explain(rows, interactions=True, **options)
    truth = against_pool(tangle, rows, background)
    assert relative_error(result.interactions, truth) < error
    assert covered(result, truth) >= 0.9
    assert torch.equal(result[[2, 0]].interactions, result.interactions[[2, 0]])


@pytest.mark.parametrize(
    ("budget", "error"), [(1024, 1e-20), (900, 0.1)], ids=["windows", "stages"]
)
def test_one_game_past_the_logs_size(monkeypatch, budget, error):
    monkeypatch.setattr(limits, "MAX_NUMBERS", 300)
    truth = exact_pairs(value := network(10, link=lambda x: x + 3), 10)
    first = shapley_values(value, 10, 100, 0, stochastic=False, interactions=True)
    result = shapley_values(value, 10, budget, stochastic=False, resume=first, interactions=True)
    assert relative_error(result.interactions[0], truth) < error
    with pytest.raises(ValueError, match="kept only sums"):
        shapley_values(value, 10, budget, 0, stochastic=False).with_interactions()


def test_above_the_limit_the_strongest_pairs_are_kept(tmp_path):
    value, truth = products(600, {(3, 590): 2.0, (17, 250, 400): -1.5, (5, 6): 1.0})
    result = shapley_values(value, 600, 500, 0, interactions=True)
    assert result.interactions.is_sparse
    assert result.interactions.values().numel() <= pool.LEADING**2
    assert relative_error(result.interactions[0].to_dense(), truth) < 0.1
    result.save(tmp_path / "wide.gefa")
    assert (
        Result.load(tmp_path / "wide.gefa")[0].interactions[0, 590, 3]
        == result.interactions[0, 3, 590]
    )
    assert "3 & 590" in repr(result)


def test_above_the_limit_a_pair_without_values_is_kept_too():
    def value(masks):
        return 2 * (masks[:, 0] ^ masks[:, 1]) + masks[:, 2:].double().mean(1)

    result = shapley_values(value, 520, 600, 0, interactions=True)
    assert result.interactions[0, 0, 1] < -1
    assert (result.interactions[0, 0, 1] + 4).abs() < 2 * result.interaction_std_error[0, 0, 1]


def never(masks):
    raise AssertionError("the model was called")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: shapley_values(never, 4, interactions=2), "interactions must be True or False"),
        (lambda: shapley_values(never, 2**15 + 1, interactions=True), "past the limit"),
        (lambda: GEFA(never).explain(torch.ones(300, 500), interactions=True), "fewer examples"),
        (
            lambda: asymmetric_shapley_values(never, 4, [[0], [1, 2, 3]], interactions=True),
            "groups",
        ),
        (lambda: deletion_ranking(network(4), 4).with_interactions(), "for Shapley values"),
        (lambda: shapley_values(network(4), 4)[[0, 0]].with_interactions(), "lacks the queries"),
        (lambda: shapley_values(network(4), 4).plot("arcs"), "no interactions"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
