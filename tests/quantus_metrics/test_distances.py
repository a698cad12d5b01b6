"""Distances to a ground truth, and the score P."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import kendalltau

from quantus_metrics import kendall_tau, l1_distance, l2_distance, performance_score


def test_by_hand():
    found, truth = torch.tensor([[3, -4, 0], [1, 2, 3]]), [[0, 0, 0], [1, 3, 2]]
    assert l1_distance(found, truth).tolist() == [7, 2]
    assert l2_distance(found, truth) == pytest.approx([5, 2**0.5])
    assert kendall_tau(found[1], truth[1]) == pytest.approx(1 / 3)


def test_every_row_of_a_map_counts():
    found = np.zeros((2, 14, 14))
    found[1, -1, -2:] = 3, 4
    assert l1_distance(found, 0 * found).tolist() == [0, 7]
    assert l2_distance(found, 0 * found).tolist() == [0, 5]


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(-4, 4)), min_size=2, max_size=60))
def test_tau_b_with_ties_matches_scipy(pairs):
    one, other = np.array(pairs).T
    assume(np.ptp(one) and np.ptp(other))
    assert kendall_tau(one, other) == pytest.approx(kendalltau(one, other).statistic)


def test_tau_of_all_pixels():
    one, noise = np.random.default_rng(0).normal(size=(2, 1, 224, 224))
    want = kendalltau(one.ravel(), (one + noise).ravel()).statistic
    assert kendall_tau(one, one + noise) == pytest.approx([want])


def test_a_constant_vector_has_no_order():
    with pytest.warns(UserWarning, match="example 1 has constant"):
        taus = kendall_tau([[1, 2], [5, 5]], [[1, 2], [1, 2]])
    np.testing.assert_array_equal(taus, [1, np.nan])


def test_performance():
    assert performance_score({"a": 1, "b": 2, "c": 5}) == {"a": 1, "b": 0.75, "c": 0}
    assert performance_score([0.3, 0.3]).tolist() == [1, 1]
    with pytest.raises(ValueError, match="distances"):
        performance_score([])


@pytest.mark.parametrize("distance", [l1_distance, l2_distance, kendall_tau])
def test_bad_input(distance):
    with pytest.raises(ValueError, match=r"shape \(2, 3\), and ground_truth \(3,\)"):
        distance(np.ones((2, 3)), np.ones(3))
    with pytest.raises(ValueError, match=r"ground_truth\[1\] holds NaN"):
        distance(np.ones((2, 2)), [[1, 2], [3, np.nan]])
