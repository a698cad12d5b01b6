"""SAGE values, against enumeration through the sage-importance package's own imputer and losses."""

import numpy as np
import pandas as pd
import pytest
import sage
import shap
import torch
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from shap_adapters import loss_importance
from tests.reference import exact_shapley
from tests.shap_adapters.helpers import table

ROWS = table(150, 6)
LABELS = (ROWS[:, 0] * ROWS[:, 1] + ROWS[:, 2] + table(150, 1, seed=3)[:, 0] / 2 > 0).astype(int)


class Model:
    def __init__(self, fail_at=np.inf, scale=2):
        self.n_rows, self.fail_at, self.scale = 0, fail_at, scale

    def __call__(self, x):
        if self.n_rows > self.fail_at:
            raise ConnectionError
        self.n_rows += len(x)
        yes = 1 / (1 + np.exp(-self.scale * (x[:, 0] * x[:, 1] + x[:, 2] + x[:, 3] / 4)))
        return np.stack([1 - yes, yes], 1)


def absolute(predictions, labels):
    return abs(predictions[:, 1] - labels) ** 1.5


def wrong(predictions, labels):
    return predictions.argmax(1) != labels


def truth(background, loss, groups=None):
    groups = groups or [[k] for k in range(6)]
    imputer = sage.GroupedMarginalImputer(Model(), background, groups)

    def value(masks):
        return [
            -loss(imputer(ROWS, np.tile(mask, (150, 1))), LABELS).mean() for mask in masks.numpy()
        ]

    return exact_shapley(value, len(groups))


ENTROPY = sage.utils.get_loss("cross entropy", "none")


@pytest.mark.parametrize(
    ("n_background", "loss", "plain"),
    [
        (1, "cross_entropy", ENTROPY),
        (30, "cross entropy", ENTROPY),
        (600, absolute, absolute),
        (24, "zero_one", wrong),
    ],
)
def test_values_match_enumeration(n_background, loss, plain):
    background, model = table(n_background, 6, seed=1), Model()
    found = loss_importance(model, ROWS, LABELS, background, loss, seed=0, precision=0.03)
    expected = truth(background, plain)
    assert found.n_queries == model.n_rows
    assert found.std_error.max() <= 0.03 * found.values.abs().max()
    assert ((found.values - expected).abs() <= 3 * found.std_error + 1e-6).all()
    assert found.values.sum() == pytest.approx(float(expected.sum()), abs=1e-6)


def test_groups_and_a_weighted_background():
    summary = shap.kmeans(ROWS[:12], 12)
    summary.weights = np.arange(1, 13) / 78
    groups = {"pair": [0, 1], "rest": [3, 4, 5]}
    found = loss_importance(Model(), ROWS, LABELS, summary, "cross_entropy", groups=groups, seed=0)
    expected = truth(summary.data.repeat(np.arange(1, 13), 0), ENTROPY, [[0, 1], [2], [3, 4, 5]])
    assert found.player_names == ["pair", "Feature 2", "rest"]
    assert ((found.values - expected).abs() <= 3 * found.std_error).all()


def test_a_third_of_the_packages_rows_reach_its_error():
    background, theirs = table(64, 6, seed=1), Model()
    estimator = sage.PermutationEstimator(sage.MarginalImputer(theirs, background), random_state=0)
    peer = estimator(ROWS, LABELS, n_permutations=512, bar=False)
    ours, options = Model(), {"max_rows": theirs.n_rows // 3, "precision": 1e-4, "seed": 0}
    found = loss_importance(ours, ROWS, LABELS, background, "cross_entropy", **options)
    assert 0.7 * options["max_rows"] < ours.n_rows <= options["max_rows"]
    assert (found.values - truth(background, ENTROPY)).square().sum() < np.square(peer.std).sum()


def test_a_pipeline_on_a_frame_needs_only_its_rows_and_labels():
    frame = pd.DataFrame(
        {"size": ROWS[:, 0], "town": np.where(ROWS[:, 2] > 0, "$a$", "b"), "noise": ROWS[:, 5]}
    )
    labels = np.where(frame["town"] == "b", "no", "yes")
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression()).fit(frame, labels)
    found = loss_importance(model, frame, pd.Series(labels), seed=0, precision=0.05)
    assert found.plot(ax=Figure().add_subplot()).get_yticklabels()[0].get_text() == "town"
    assert "cross-entropy" in repr(found)


def test_a_linear_regression_has_its_closed_form():
    """Under the squared error each feature gets the mean of its term times (2 y - prediction)."""
    weights = np.array([2, -1, 0.5, 0, 0, 0])
    centred = ROWS - ROWS.mean(0)
    y = centred @ weights
    found = loss_importance(LinearRegression().fit(ROWS, y), ROWS, y, seed=0)
    expected = torch.from_numpy((centred * weights * y[:, None]).mean(0))
    assert ((found.values - expected).abs() <= 3 * found.std_error).all()


def test_scores_give_an_error_rate_and_a_lone_output_needs_no_reshaping():
    model = RidgeClassifier().fit(ROWS, LABELS)
    found = loss_importance(model, ROWS, LABELS, ROWS[:1], "zero_one", seed=0)
    gain = model.score(ROWS, LABELS) - (model.predict(ROWS[:1]) == LABELS).mean()
    assert found.values.sum() == pytest.approx(gain)
    found = loss_importance(lambda x: x[:, :1], ROWS, ROWS[:, 0], ROWS[:1], lambda p, y: abs(p - y))
    assert found.values.sum() == pytest.approx(abs(ROWS[:, 0] - ROWS[0, 0]).mean())


def test_a_failure_loses_nothing_and_another_model_is_refused(tmp_path):
    arguments = ROWS, LABELS, ROWS[:32], "cross_entropy"
    options = {"checkpoint": tmp_path / "run.gefa", "batch_size": 512}
    whole = loss_importance(Model(), *arguments, seed=0)
    with pytest.raises(ConnectionError):
        loss_importance(Model(fail_at=0.6 * whole.n_queries), *arguments, seed=0, **options)
    with pytest.raises(ValueError, match="has changed"):
        loss_importance(Model(scale=3), *arguments, **options)
    rest = loss_importance(Model(), *arguments, **options)
    assert rest.n_queries < 0.75 * whole.n_queries
    assert ((rest.values - whole.values).abs() < 4 * whole.std_error).all()
    assert loss_importance(Model(), *arguments, **options).n_queries < 300


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": LABELS[1:]}, "a label for each of X's 150 rows"),
        ({"y": np.where(LABELS, np.nan, 0)}, "y is missing in row"),
        ({"y": LABELS - 1}, "number the classes from 0"),
        ({"loss": None}, "loss must be given"),
        ({"loss": "hinge"}, "loss must be one of"),
        ({"max_rows": 100}, "max_rows must be at least"),
        ({"precision": 0}, "precision"),
        ({"background": table(3, 5)}, "shape|columns"),
    ],
)
def test_bad_input_is_named_before_any_model_call(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        loss_importance(pytest.fail, **{"X": ROWS, "y": LABELS, "loss": "cross_entropy"} | changes)


@pytest.mark.parametrize(
    ("model", "loss", "message"),
    [
        (lambda x: x[:, :2], "cross_entropy", "probabilities, not logits"),
        (Model(), lambda p, y: 0.0, "a number for each of"),
        (Model(), lambda p, y: np.where(y, np.nan, 0), "loss is NaN"),
        (Model(), "mse", "the model gives 2"),
    ],
)
def test_a_loss_that_does_not_fit_the_model_is_named(model, loss, message):
    with pytest.raises(ValueError, match=message):
        loss_importance(model, ROWS, LABELS, loss=loss)
