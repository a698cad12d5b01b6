"""Shapley residuals and interval Shapley values against their definitions."""

from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shap_adapters.classical import interval_shapley_values, shapley_residuals
from tests.reference import exact_shapley


def random_game(p, seed, *outputs):
    table = np.random.default_rng(seed).normal(size=(2**p, *outputs))
    return table, lambda masks: table[masks.numpy() @ 2 ** np.arange(p)]


@given(st.integers(1, 6), st.integers(0, 99))
def test_residuals_are_the_misfit_of_least_squares_on_the_cube(p, seed):
    table, value = random_game(p, seed, 2)
    edges = [(s, i) for s in range(2**p) for i in range(p) if not s >> i & 1]
    gradient = np.zeros((len(edges), 2**p))
    for row, (s, i) in enumerate(edges):
        gradient[row, s | 1 << i], gradient[row, s] = 1, -1
    found = shapley_residuals(value, p)
    for player in range(p):
        own = (gradient @ table) * np.array([[i == player] for _, i in edges])
        fitted = np.linalg.lstsq(gradient[:, 1:], own, rcond=None)[0]
        norm = np.linalg.norm(own - gradient[:, 1:] @ fitted, axis=0)
        np.testing.assert_allclose(found.values[0, :, player], fitted[-1], atol=1e-10)
        np.testing.assert_allclose(found.norm[0, :, player], norm, atol=1e-10)
        share = norm / np.linalg.norm(own, axis=0)
        np.testing.assert_allclose(found.share[0, :, player], share, atol=1e-10)
    torch.testing.assert_close(found.values[0], exact_shapley(value, p))


def test_only_players_that_interact_have_a_residual():
    def value(masks):
        z = masks.double()
        return 0.3 * z[:, 0] + 0.7 * z[:, 1] * z[:, 2] + 0.1

    found = shapley_residuals(value, 15)
    assert found.values.shape == (1, 15)
    np.testing.assert_allclose(found.share[0], [0, 0.5, 0.5] + [0] * 12, atol=1e-9)


@given(st.integers(1, 4), st.integers(0, 99), st.integers(1, 4))
def test_intervals_are_the_mean_over_orders(p, seed, members):
    table, value = random_game(p, seed, members, 2)
    low, high = table.min(1), table.max(1)
    orders, sums = list(permutations(range(p))), np.zeros((4, 2, p))
    for order in orders:
        s = 0
        for i in order:
            t = s | 1 << i
            sums[..., i] += [low[t] - high[s], high[t] - low[s], low[t] - low[s], high[t] - high[s]]
            s = t
    sums /= len(orders)
    wide, ends, shared = (
        interval_shapley_values(value, p, method=method)
        for method in ("subtraction", "ends", "shared")
    )
    found = torch.cat([wide.lower, wide.upper, ends.lower, ends.upper])
    np.testing.assert_allclose(found, sums, atol=1e-12)
    middle = exact_shapley(lambda masks: (value(masks).min(1) + value(masks).max(1)) / 2, p)
    for own in (wide, ends, shared):
        torch.testing.assert_close(own.centre[0], middle)
    start = (low[0] + high[0]) / 2
    np.testing.assert_allclose(shared.lower[0].sum(1), low[-1] - start, atol=1e-12)
    np.testing.assert_allclose(shared.upper[0].sum(1), high[-1] - start, atol=1e-12)
    assert (shared.lower <= shared.upper).all()


def test_a_width_is_shared_by_size_or_else_equally():
    def around(weights):
        centre = torch.tensor(weights).double()
        return lambda masks: (masks.double() @ centre)[:, None] + torch.tensor([-4, 4])

    for weights, radii in (([1, -3], [1, 3]), ([0, 0], [2, 2])):
        found = interval_shapley_values(around(weights), 2, method="shared")
        assert (found.upper - found.centre).tolist() == [radii]


def test_bad_arguments():
    with pytest.raises(ValueError, match="one column for each member"):
        interval_shapley_values(lambda masks: masks.sum(1), 3)
    with pytest.raises(ValueError, match="method must be one of"):
        interval_shapley_values(pytest.fail, 3, method="median")
    with pytest.raises(ValueError, match="limit of 24"):
        shapley_residuals(pytest.fail, 25)
    with pytest.raises(ValueError, match="return fewer outputs"):
        shapley_residuals(lambda masks: torch.zeros(len(masks), 100), 24)
