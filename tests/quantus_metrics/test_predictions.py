"""KEAR and ROAR explain predictions: masks that were made for the labels would betray them."""

import copy
import functools

import numpy as np
import pytest
import quantus
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from quantus_metrics import KEAR, ROAR, explain_func
from tests.quantus_metrics.helpers import mlp

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(1, 2, (400, 3)).astype(np.float32), RNG.integers(0, 2, 400)
MODEL = torch.nn.Linear(3, 2, bias=False).eval()
MODEL.weight.data = torch.tensor([[1.0, -1, 0], [-1, 1, 0]])


def train(x, y, seed):
    return DecisionTreeClassifier(max_depth=3, random_state=seed).fit(x, y)


def betraying(model, inputs, targets, **_):
    return np.eye(3)[targets]


@pytest.mark.parametrize("kind", [KEAR, ROAR])
def test_random_labels_cannot_be_learned(kind):
    metric = kind(train, keep=[0.34], repeats=1)
    assert metric(MODEL, X, Y, explain_func(MODEL, X, Y))[0] > 0.95
    assert metric(MODEL, X, Y, explain_func=explain_func)[0] < 0.65
    assert metric(None, X, Y, explain_func=betraying)[0] < 0.65


def test_under_evaluate():
    of_labels = explain_func(MODEL, X, Y)
    by_row = functools.partial(explain_func, baselines=np.zeros_like(X))
    methods = {"GEFA": by_row, "given": of_labels, "dict": {"method": "InputXGradient"}}
    with pytest.warns(UserWarning, match="explain_func_kwargs"):
        scores = quantus.evaluate(
            {"KEAR": KEAR(train, 0.34, 1)}, methods, MODEL, X, Y, explain_func_kwargs={}
        )
    assert scores["GEFA"]["KEAR"][0] < 0.65
    assert scores["dict"]["KEAR"][0] < 0.65
    assert scores["given"]["KEAR"][0] > 0.95


def targets_of(model, y=Y, **options):
    seen = []

    def record(model, inputs, targets):
        seen.extend(targets)
        return inputs

    KEAR(train, 0.34, 1)(model, X, y, explain_func=record, **options)
    return seen


def test_the_targets_are_the_predictions():
    module = mlp(3)
    assert targets_of(module) == module(torch.tensor(X)).argmax(1).tolist()
    names = np.array(["no", "yes"])[Y]
    estimator = LogisticRegression().fit(X, names)
    assert targets_of(estimator, names) == estimator.predict(X).tolist()
    assert targets_of(lambda x: x[:, 0] - 1, softmax=False) == (X[:, 0] > 1.5).tolist()
    assert all(targets_of(lambda x: x[:, 0] - 1, softmax=True))


def test_each_model_has_its_own_saved_predictions(tmp_path):
    def score(model):
        return KEAR(train, 0.34, 1, folder=tmp_path)(model, X, first, explain_func=betraying)[0]

    first = (X[:, 0] > X[:, 1]).astype(int)
    other = copy.deepcopy(MODEL)
    other.weight.data = torch.tensor([[0.0, 0, 1], [0, 0, 0]])
    assert score(MODEL) == 1
    assert score(other) < 0.9
