"""Rows of (time, variable): names and groups along either axis."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

pytest.importorskip("shap")

import shap

from captum_gefa import Result
from captum_gefa.datasets import explain_dataset, read_dataset
from captum_gefa.games.table.players import find_players
from shap_adapters import GEFAExplainer, to_explanation

RNG = np.random.default_rng(0)
X, POOL, W = RNG.normal(size=(4, 5, 3)), RNG.normal(size=(2, 5, 3)), RNG.normal(size=(5, 3))
TRUTH = (X - POOL.mean(0)) * W
DAYS, SIGNS, S = ["mon", "tue", "wed", "thu", "fri"], ["pulse", "pressure", "heat"], np.s_
HEART = {"heart": S[:, :2], "heat": S[:, 2]}
HALVES = {"early": S[:2], "late": S[2:]}
CASES = [
    (None, SIGNS, {name: S[:, i] for i, name in enumerate(SIGNS)}),
    (None, DAYS, {name: S[i] for i, name in enumerate(DAYS)}),
    ({"heart": ["pulse", "pressure"]}, SIGNS, HEART),
    ({"heart": [0, 1]}, SIGNS, HEART),
    ({"heart": [0, 1], "heat": [2]}, None, HEART),
    ({"heart": S[:, ["pulse", "pressure"]]}, (DAYS, SIGNS), HEART),
    ({"early": DAYS[:2], "late": DAYS[2:]}, (DAYS, SIGNS), HALVES),
    ({"early": range(2), "late": range(2, 5)}, SIGNS, HALVES),
    (HALVES, None, HALVES),
    ({"rest": S[:, 1:]}, None, {"Feature 0": S[:, 0], "rest": S[:, 1:]}),
    (
        {"a": S[:4, :], "b": S[4, 1:]},
        (DAYS, SIGNS),
        {"a": S[:4], "fri, pulse": S[4, 0], "b": S[4, 1:]},
    ),
]


def model(rows):
    return (np.asarray(rows) * W).sum((1, 2))


def over(cells, parts, reduce=np.sum):
    return np.array([[reduce(row[part]) for part in parts.values()] for row in cells])


@pytest.mark.parametrize("masker", ["table", "function"])
@pytest.mark.parametrize(("groups", "names", "parts"), CASES)
def test_one_value_for_each_group(groups, names, parts, masker):
    pool = POOL if masker == "table" else lambda mask, x: np.where(mask.reshape(5, 3), x, POOL)
    explanation = GEFAExplainer(model, pool, groups=groups, feature_names=names)(X)
    assert list(explanation.feature_names) == list(parts)
    assert_allclose(explanation.values, over(TRUTH, parts), atol=1e-9)
    assert_allclose(explanation.data, over(X, parts, np.mean))


def test_it_is_drawn_saved_and_run_on_a_dataset(tmp_path):
    explainer = GEFAExplainer(model, POOL, groups={"heart": SIGNS[:2]}, feature_names=SIGNS)
    shap.plots.beeswarm(explainer(X), show=False)
    explainer.result.save(tmp_path / "result")
    loaded = to_explanation(Result.load(tmp_path / "result"), X)
    assert_allclose(loaded[:, "heart"].values, over(TRUTH, HEART)[:, 0])
    explain_dataset(explainer, X, tmp_path / "all")
    frame = read_dataset(tmp_path / "all").to_dataframe()
    assert_allclose(frame[frame.name == "heart"].value, over(TRUTH, HEART)[:, 0], atol=1e-5)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=6), st.integers(1, 6), st.booleans())
def test_groups_of_names_along_any_axis(labels, other, transposed):
    names = [f"n{i}" for i in range(len(labels))]
    groups = {
        k: [name for name, own in zip(names, labels, strict=True) if own == k] for k in labels
    }
    order = slice(None, None, -1 if transposed else 1)
    players = find_players(groups, (len(labels), other)[order], (names, None)[order])
    found = np.array(players.group_names, int)[players.of_element].reshape(players.shapes[0])
    assert ((found if transposed else found.T) == labels).all()


@pytest.mark.parametrize(
    ("groups", "names", "width", "message"),
    [
        (None, SIGNS[:2], 5, "feature_names must have one name"),
        (None, (SIGNS, DAYS), 5, "feature_names must have one name"),
        (None, SIGNS, 3, r"fits both axes.*\(None, names\)"),
        ({"a": [0, 1]}, None, 5, "either axis"),
        ({"a": ["pulse", "puls"]}, SIGNS, 5, "has 'puls'"),
        ({"a": S[:2], "b": S[:, 0]}, None, 5, "shares a column"),
        ({"a": S[9:]}, None, 5, "has no columns"),
    ],
)
def test_bad_names_fail_before_any_model_call(groups, names, width, message):
    explainer = GEFAExplainer(pytest.fail, POOL[:, :width], groups=groups, feature_names=names)
    with pytest.raises(ValueError, match=message):
        explainer(X[:, :width])
