"""What people bring from their existing suites, and the mistakes that they make."""

import functools

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import IntegratedGradients
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

pytest.importorskip("quantus")

import quantus

from quantus_metrics import KEAR, NAOPC, explain_func
from tests.quantus_metrics.helpers import (
    logistic,
    looped_batch,
    looped_naopc,
    mlp,
    normal,
    planted,
    recorded,
)

close = functools.partial(pytest.approx, abs=1e-5)


@pytest.mark.filterwarnings("ignore:Input Tensor 0", "ignore:Passed explain_func_kwargs")
def test_gefa_may_follow_a_method_that_is_given_as_a_dict():
    model, x, y = mlp(4), normal(2, 1, 2, 2), np.array([0, 1])
    ours = {"GEFA": explain_func}
    theirs = {"IG": {"method": "IntegratedGradients", "n_steps": 3, "reduce_axes": (1,)}}
    with pytest.warns(UserWarning, match="GEFA leaves out .* n_steps, reduce_axes"):
        got = quantus.evaluate({"n": NAOPC()}, theirs | ours, model, x, y, explain_func_kwargs={})
    assert got["GEFA"]["n"] == close(NAOPC()(model, x, y, explain_func(model, x, y)))
    with pytest.raises(TypeError, match="nsamples"):
        explain_func(model, x, y, method="GEFA", nsamples=5)
    got = explain_func(model, x, y, method="IG", explainer=IntegratedGradients, n_steps=2)
    want = IntegratedGradients(model).attribute(torch.tensor(x), target=[0, 1], n_steps=2)
    assert got == close(want.detach().numpy())


@pytest.mark.parametrize("labels", [[1, 2, 3], [-1, 0, 1], ["a", "b", "c"]])
def test_a_scikit_learn_classifier_takes_its_own_labels(labels):
    x = normal(60, 3)
    y, labels = x.argmax(1), np.array(labels)
    plain, named = logistic(x, y, 0), logistic(x, labels[y], 0)
    a = explain_func(plain, x, y)
    assert explain_func(named, x, labels[y]) == close(a)
    assert explain_func(named, x[:1], labels[y[0]]) == close(a[:1])
    for model in (named, named.predict_proba):
        got = NAOPC()(model, x, labels[y], explain_func=explain_func)
        assert got == close(NAOPC()(plain, x, y, a))
    metric = KEAR(logistic, 0.4, 1)
    assert metric(named, x, labels[y], a) == metric(plain, x, y, a)
    with pytest.raises(ValueError, match="y_batch holds 7, but the model's classes_"):
        NAOPC()(named, x, 0 * y + 7, a)


def test_a_pipeline_that_picks_columns_by_name():
    x, y, _, a = planted(30, 3)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2] > 0})
    picker = make_column_transformer(("passthrough", ["c", "a"]))
    model = make_pipeline(picker, LogisticRegression()).fit(frame, y)

    def value(gone):
        row = frame[:1].assign(**{frame.columns[column]: 0 for column in gone})
        return model.predict_proba(row)[0, y[0]]

    assert NAOPC()(model, frame, y, a)[0] == close(looped_naopc(value, a[0]))
    values = explain_func(model, frame[:1], y[:1])[0]
    assert [values[1], values.sum()] == close([0, value([]) - value([0, 1, 2])])
    for call in (functools.partial(NAOPC(), a_batch=a), explain_func):
        with pytest.raises(ValueError, match="columns that the model was fitted on"):
            call(model, frame[["b", "a", "c"]], y)


class WithSoftmax(nn.Module):
    def __init__(self, body, used):
        super().__init__()
        self.body, self.softmax, self.used = body, nn.Softmax(1), used

    def forward(self, x):
        return self.softmax(self.body(x)) if self.used else self.body(x)


@pytest.mark.parametrize("used", [True, False])
def test_a_last_softmax_layer_is_not_applied_twice(used):
    body, x, y, a = mlp(4), normal(2, 4), [0, 2], normal(2, 4, seed=1)
    model = WithSoftmax(body, used).eval()
    want = looped_batch(body, x, y, a, np.arange(4))
    assert NAOPC()(model, x, y, a, softmax=True) == close(want)
    assert explain_func(model, x, y, softmax=True) == close(explain_func(body, x, y, softmax=True))


def test_a_softmax_of_probabilities_gets_a_warning():
    x = normal(2, 4)
    with pytest.warns(UserWarning, match="already add up to 1"):
        NAOPC()(lambda x: x.softmax(1), x, [0, 1], x, softmax=True)


@pytest.mark.parametrize(("shape", "axis"), [((3, 3, 3), 0), ((3, 4, 5), 0), ((4, 5, 3), 2)])
def test_one_value_per_channel_is_a_colour(shape, axis):
    model, x, y, colour = mlp(np.prod(shape)), normal(2, *shape), [0, 1], [0.1, 0.5, 0.9]
    image = np.broadcast_to(np.moveaxis(np.reshape(colour, (3, 1, 1)), 0, axis), x.shape)
    assert NAOPC(4, colour)(model, x, y, x) == close(NAOPC(4, image)(model, x, y, x))
    halves = np.arange(np.prod(shape)).reshape(1, *shape) % 2
    explain = functools.partial(explain_func, model, x, y, feature_mask=halves)
    assert explain(baselines=colour) == close(explain(baselines=image))


def test_a_train_of_other_arguments_is_refused_at_once():
    with pytest.raises(TypeError, match=r"train must take \(x, y, seed\)"):
        KEAR(lambda x, y: None)


def test_an_estimator_that_train_fits_in_place_is_put_back():
    x, y, _, a = planted(60, 4)
    model = make_pipeline(LogisticRegression()).fit(x, y)
    before = model.predict_proba(x)
    with pytest.raises(ValueError, match="put back"):
        KEAR(lambda x, y, seed: model.fit(x, y))(model, x, y, a)
    assert (model.predict_proba(x) == before).all()


def test_what_is_no_token_id_is_named_before_any_model_call():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=600, intermediate_size=4, **sizes)
    model, ids = transformers.BertForSequenceClassification(config).eval(), np.array([[5, 6, 0]])
    calls = recorded(model)
    for metric, x, message in [
        (NAOPC(1, 600), ids, "perturb_baseline holds the token id 600"),
        (NAOPC(1, "remove"), ids * 100, "x_batch holds the token id 600"),
        (NAOPC(), {"input_ids": ids}, "input_ids alone"),
        (NAOPC(), ["a text"], "list of strings; encode"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            metric(model, x, [0], ids)
    assert not calls
