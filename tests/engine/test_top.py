"""A certain top k."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from captum_gefa import GEFA, explain_text, shapley_values
from captum_gefa.engine.estimators.top import leading
from tests.engine.games import network, randn
from tests.reference import exact_shapley


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.integers(1, 200), st.integers(0, 99), st.sampled_from(["magnitude", "positive", "negative"])
)
def test_leaders_are_those_of_a_plain_sort_and_noise_takes_certainty_away(p, seed, by):
    values, k = randn(3, p, seed=seed), seed % p + 1
    key = {"magnitude": lambda x: -abs(x), "positive": lambda x: -x, "negative": lambda x: x}[by]
    players, certain = leading(values, values * 0, k, by)
    assert players.tolist() == [
        sorted(range(p), key=lambda i: key(row[i]))[:k] for row in values.tolist()
    ]
    assert certain.all()
    for error in (10, torch.inf, torch.nan):
        assert leading(values, values * 0 + error, k, by)[1].tolist() == [k == p] * 3


@pytest.mark.parametrize("correlation", [0, -0.25])
def test_looking_again_and_again_at_a_near_tie_seldom_settles_it_wrongly(correlation):
    """Two of 12 players are all but tied, and the looks are those of a default run."""
    truth = torch.tensor([9.0, 5.001, 5, *[0] * 9], dtype=torch.float64)
    sizes = 1.4 ** torch.arange(14, dtype=torch.float64)[:, None, None]
    draws = randn(14, 4000, 12)
    draws[..., 2] = correlation * draws[..., 1] + (1 - correlation**2) ** 0.5 * draws[..., 2]
    noise = (draws * sizes.diff(dim=0, prepend=sizes[:1] * 0).sqrt()).cumsum(0) / sizes
    players, certain = leading(truth + noise, sizes.rsqrt().expand_as(noise), 2, "positive")
    assert (certain & (players == 2).any(2)).any(0).double().mean() <= 0.05


def test_each_example_stops_when_its_own_set_is_certain():
    model, rows = network(12), randn(40, 12)
    options = {"seed": 0, "n_samples": 2000, "control_variate": "linear"}
    result = GEFA(model).explain(rows, top_k=3, top_by="positive", **options)
    truth = GEFA(model).explain(rows, n_samples=2**12 + 32).values
    top = result.top(3, by="positive")
    right = (top.players.sort().values == truth.topk(3).indices.sort().values).all(1)
    assert torch.equal(top.certain, result.converged)
    assert top.certain.sum() >= 30
    assert right[top.certain].double().mean() >= 0.95
    assert result.n_queries[~top.certain].min() > 1800
    assert result.n_queries.median() < 500


def test_ties_among_exact_values_do_not_run_to_the_cap():
    weights = torch.tensor([3.0, 1, 1, 1, *[0] * 26], dtype=torch.float64)
    for k in (2, 6):
        result = shapley_values(lambda masks: masks.double() @ weights, 30, seed=0, top_k=k)
        assert result.top(k).certain
        assert result.n_queries < 400


def test_outputs_names_and_short_examples():
    value = network(6, outputs=2)
    top = shapley_values(value, 6, 64, player_names=list("abcdef")).top(2)
    assert torch.equal(top.players[0], exact_shapley(value, 6).abs().topk(2).indices)
    assert top.names == [[["abcdef"[i] for i in row] for row in top.players[0]]]
    assert "2 of 2 sets are certain" in repr(top)
    lengths = explain_text(
        lambda texts: [-len(text) for text in texts], ["a bbb cc", "dd"], top_k=2
    )
    assert lengths.top(2, "positive").names == [["a", "cc"], ["dd", None]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_k": 0}, "top_k must be at least 1"),
        ({"top_k": 2.0}, "top_k must be an integer"),
        ({"top_k": 6}, "only 5 players"),
        ({"top_k": 2, "top_by": "size"}, "top_by must be one of"),
        ({"top_by": "positive"}, "needs top_k"),
    ],
)
def test_bad_arguments_are_named_before_any_query(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        shapley_values(pytest.fail, 5, **options)
