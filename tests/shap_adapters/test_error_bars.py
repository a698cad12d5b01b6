import copy
import pickle

import numpy as np
import pytest
import shap
from numpy.testing import assert_allclose

from shap_adapters import GEFAExplainer
from tests.shap_adapters.helpers import probabilities, sentiment, table, tangled

FIELDS = ("error_std", "lower_bounds", "upper_bounds")
X = table(9, 12)


def explained(model=tangled, rows=X[3:], **options):
    return GEFAExplainer(model, X[:3], seed=0)(rows, max_evals=30, error_bounds=True, **options)


@pytest.fixture(scope="module")
def e():
    explanation = explained()
    assert explanation.error_std.max() > 0
    return explanation


def assert_errors(explanation, errors):
    assert np.shape(explanation.error_std) == np.shape(explanation.values)
    assert_allclose(explanation.error_std, errors)
    assert_allclose(explanation.lower_bounds, explanation.values - 1.96 * errors, atol=1e-12)
    assert_allclose(explanation.upper_bounds, explanation.values + 1.96 * errors, atol=1e-12)


@pytest.mark.parametrize(
    "move",
    [
        lambda e: e[1],
        lambda e: e[1, 2],
        lambda e: e[:, "Feature 3"],
        lambda e: e[[4, 0], 2:5],
        lambda e: e[:, e.abs.mean(0).argsort.flip[:3]],
        lambda e: e.flip,
        lambda e: e[2].flip[:4],
        lambda e: e.sample(3),
        lambda e: e.hstack(e[:, :2]),
        lambda e: e.cohorts(list("ababab")).cohorts["b"],
        copy.copy,
        copy.deepcopy,
        lambda e: pickle.loads(pickle.dumps(e)),
    ],
)
def test_errors_move_with_their_values(e, move):
    error_of = dict(zip(e.values.flat, e.error_std.flat, strict=True))
    moved = move(e)
    errors = np.vectorize(error_of.get)(moved.values)
    assert_errors(moved, errors)
    assert_errors(moved * -2, 2 * errors)


@pytest.mark.parametrize(
    ("operation", "scale"),
    [
        (lambda e: e + 3, 1),
        (lambda e: 3 + e - 1, 1),
        (lambda e: -2 * e, 2),
        (lambda e: e / -4, 0.25),
    ],
)
def test_arithmetic_with_numbers(e, operation, scale):
    errors = e.error_std.copy()
    assert_errors(operation(e), scale * errors)
    assert_errors(operation(e)[2], (scale * errors)[2])
    assert_errors(e, errors)


def test_arithmetic_with_an_array(e):
    assert_errors(e[0] * X[0] - X[1], np.abs(X[0]) * e.error_std[0])


def test_abs_keeps_errors_and_bounds_the_magnitude(e):
    inside = np.abs(np.linspace(e.lower_bounds, e.upper_bounds, 2001))
    assert_allclose(e.abs.error_std, e.error_std)
    assert_allclose(e.abs.upper_bounds, inside.max(0))
    assert_allclose(e.abs.lower_bounds, inside.min(0), atol=2e-3 * e.error_std.max())


@pytest.mark.parametrize(
    "operation",
    [
        lambda e: e.abs.mean(0),
        lambda e: e.mean(1)[1:3],
        lambda e: e.sum(),
        lambda e: e.sum(1, grouping={"Feature 0": "a", "Feature 1": "a"}),
        lambda e: e.max(0) * 2,
        lambda e: e.min(1).abs.flip,
        lambda e: e.percentile(50, 0),
        lambda e: e.argsort,
        lambda e: e - e,
        lambda e: e * e[::-1],
        lambda e: e.hstack(shap.Explanation(e.values, e.base_values, error_std=e.values)),
        lambda e: e.hstack(e).mean(0),
        lambda e: e.cohorts(list("ababab")).abs.mean(0).cohorts["a"],
        lambda e: pickle.loads(pickle.dumps(e))[1:].mean(0),
    ],
)
def test_errors_that_cannot_be_known_are_none(e, operation):
    result = operation(e)
    assert [getattr(result, name) for name in FIELDS] == [None] * 3
    assert e.error_std.shape == e.values.shape


def test_rows_with_their_own_outputs():
    e = explained(probabilities, table(12, 12, 1), outputs=shap.Explanation.argsort.flip[:2])
    assert_errors((e * 2)[3, :, 1], 2 * e.error_std[3, :, 1])
    assert e.abs.mean(0).error_std is None
    shap.plots.force(e[0, :, 0])


def test_texts_of_unequal_length():
    texts = ["a good film but not a bad one", "not good but not bad"]
    explainer = GEFAExplainer(sentiment, shap.maskers.Text(r"\W+"), seed=0, outputs=0)
    e = explainer(texts, max_evals=14, error_bounds=True)
    for row in range(2):
        assert_errors((e * -2)[row], 2 * e.error_std[row])
        assert_allclose(e.abs[row].upper_bounds, np.abs(e.values[row]) + 1.96 * e.error_std[row])
    assert e.abs.mean(0).error_std is None
    second = e[np.array([False, True])]
    assert len(second) == 1
    assert_errors(second[0], e.error_std[1])
