"""nAOPC against sums by hand and plain loops."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from torch import nn

pytest.importorskip("quantus")

from captum_gefa import GEFA
from quantus_metrics import NAOPC, curves
from tests.quantus_metrics.helpers import (
    additive_probability,
    logistic,
    looped_batch,
    mlp,
    normal,
    recorded,
)

MODEL, ONES = additive_probability([0.4, 0.2, 0.1, 0.1]), np.ones((1, 4))


def close(expected):
    return pytest.approx(expected, abs=2e-6)


def test_by_hand():
    metric = NAOPC()
    # 0.8, then 0.4, 0.2, 0.1 and 0.
    assert metric(MODEL, ONES, [1], [[4, 3, 2, 1]]) == close([(0.5 + 0.75 + 0.875 + 1) / 4])
    assert metric.curves[0].values == close([0.8, 0.4, 0.2, 0.1, 0])
    assert metric.curves[0].shares == close([0, 0.25, 0.5, 0.75, 1])


def test_a_shorter_last_step_weighs_less():
    assert NAOPC(3)(MODEL, ONES, [1], [[4, 3, 2, 1]]) == close([(3 * 0.875 + 1) / 4])
    assert NAOPC(99)(MODEL, ONES, [1], [[4, 3, 2, 1]]) == close([1])


def test_it_scores_the_class_given_and_can_be_negative():
    # 0.2, then 0.6, 0.8, 0.9 and 1.
    assert NAOPC()(MODEL, ONES, [0], [[4, 3, 2, 1]]) == close([-(2 + 3 + 3.5 + 4) / 4])


def test_signed_values_rank_as_given():
    best = NAOPC()(MODEL, ONES, [1], [[4, 3, 2, 1]])
    assert NAOPC()(MODEL, ONES, [1], [[-1, -2, -3, -4]]) == best
    assert NAOPC(normalise=True)(MODEL, ONES, [1], [[-1, -2, -3, -4]]) == best
    assert NAOPC(abs=True)(MODEL, ONES, [1], [[-4, 3, -2, 1]]) == best


def test_ties_fall_at_random():
    x, y = np.ones((600, 4)), np.ones(600, int)
    scores = NAOPC()(MODEL, x, y, 0 * x)
    assert np.mean(scores) == pytest.approx(0.625, abs=0.015)  # raster order gives 0.78
    assert NAOPC()(MODEL, x, y, 0 * x, batch_size=7) == close(scores)
    assert NAOPC(seed=1)(MODEL, x, y, 0 * x) != scores


@given(st.integers(1, 9), st.integers(1, 10), st.integers(1, 7), st.integers(0, 99))
def test_tables_match_a_loop(width, step, batch_size, seed):
    model, x, a = mlp(width), normal(3, width, seed=seed), normal(3, width, seed=seed + 1)
    want = looped_batch(model, x, [0, 1, 2], a, np.arange(width), 0.5, step)
    assert NAOPC(step, 0.5)(model, x, [0, 1, 2], a, batch_size=batch_size) == close(want)


def test_a_table_of_32_by_11():
    model, x, a, y = mlp(11), normal(32, 11), normal(32, 11, seed=1), np.arange(32) % 3
    want = looped_batch(model, x, y, a, np.arange(11))
    for kind in (np.float64, torch.tensor, np.asfortranarray, np.ndarray.tolist):
        assert NAOPC()(model, kind(x), y, kind(a)) == close(want)
    assert NAOPC()(model, x[::-1], y[::-1], a[::-1]) == close(want[::-1])


def test_a_table_of_integers_reaches_a_float_model():
    model, x, a = mlp(4), np.arange(8).reshape(2, 4), normal(2, 4)
    assert NAOPC()(model, x, [0, 1], a) == close(NAOPC()(model, 1.0 * x, [0, 1], a))


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 5, 6), 1), ((5, 6, 3), 3), ((2, 9), 1), ((9, 2), 2), ((1, 4, 4), 1)]
)
def test_channels_go_together(shape, axis):
    model, x, a = mlp(np.prod(shape)), normal(2, *shape), normal(2, *shape, seed=1)
    summed = a.sum(axis, keepdims=True)
    groups = np.arange(summed[0].size).reshape(summed[0].shape)
    want = looped_batch(model, x, [0, 2], summed.reshape(2, -1), groups, step=4)
    for form in (a, summed, summed.squeeze(axis)):
        assert NAOPC(4)(model, x, [0, 2], form) == close(want)


def test_a_square_series_needs_its_channel_axis():
    model, x, a = mlp(16), normal(2, 4, 4), normal(2, 4, 4, seed=1)
    with pytest.raises(ValueError, match="channel_first"):
        NAOPC()(model, x, [0, 1], a)
    want = looped_batch(model, x, [0, 1], a.sum(2), np.arange(4)[:, None])
    assert NAOPC()(model, x, [0, 1], a, channel_first=False) == close(want)


def test_groups_count_once():
    model, x, groups = mlp(6), normal(2, 6), np.array([0, 0, 0, 0, 1, 2])
    values = np.array([[1.0, 2, 3], [1, 3, 2]])  # summed, the large group would lead
    want = looped_batch(model, x, [0, 1], values, groups)
    metric = NAOPC(feature_mask=5 * groups + 2)
    assert metric(model, x, [0, 1], values[:, groups]) == close(want)
    assert metric(model, x, [0, 1], values) == close(want)
    assert len(metric.curves[0].values) == 4


def test_values_per_element_are_summed_over_a_group():
    model, x, groups = mlp(6), normal(1, 6), np.array([0, 0, 0, 0, 1, 2])
    want = looped_batch(model, x, [0], [[4.5, 2, 3]], groups)
    assert NAOPC(feature_mask=groups)(model, x, [0], [[1, 1, 1, 1.5, 2, 3]]) == close(want)


def test_each_image_may_have_its_own_segments():
    model, x = mlp(48), normal(3, 3, 4, 4)
    segments = np.stack([np.arange(16).reshape(4, 4) % n for n in (2, 5, 3)])
    mask = torch.tensor(segments)[:, None]
    result = GEFA(model).explain(torch.tensor(x), target=1, feature_mask=mask, seed=0)
    want = [
        looped_batch(model, x[i : i + 1], [1], result.values[i : i + 1, :n], segments[i])[0]
        for i, n in enumerate((2, 5, 3))
    ]
    for form in (result.attributions, result.values):
        assert NAOPC(feature_mask=segments)(model, x, [1] * 3, form, batch_size=2) == close(want)


def test_frozen_elements_stay_and_do_not_count():
    metric = NAOPC(frozen=np.array([True, False, False, False]))
    assert metric(MODEL, ONES, [1], [[9, 3, 2, 1]]) == close([(0.25 + 0.375 + 0.5) / 3])


X = normal(2, 3, 20, 24)


@pytest.mark.parametrize(
    ("baseline", "plain"),
    [
        ("blur", gaussian_filter(X, (0, 0, 5, 5), mode="mirror", truncate=3)),
        ("mean", X.mean((1, 2, 3), keepdims=True)),
        ("black", X.min((1, 2, 3), keepdims=True)),
        ("white", X.max((1, 2, 3), keepdims=True)),
        (X[::-1], X[::-1]),
        (X[0], X[0]),
    ],
)
def test_baselines(baseline, plain):
    model, a = mlp(X[0].size), normal(2, 20, 24, seed=1)
    want = looped_batch(
        model, X, [0, 1], a.reshape(2, -1), np.arange(480).reshape(20, 24), plain, 99
    )
    assert NAOPC(99, baseline)(model, X, [0, 1], a, batch_size=1) == close(want)


def test_a_series_is_blurred_along_time():
    model, x, a = mlp(60), normal(1, 30, 2), normal(1, 30, seed=1)
    plain = gaussian_filter(x, (0, 5, 0), mode="mirror", truncate=3)
    want = looped_batch(model, x, [0], a, np.arange(30)[:, None], plain, 7)
    assert NAOPC(7, "blur")(model, x, [0], a) == close(want)


def test_one_large_image_goes_in_batched_steps(monkeypatch):
    monkeypatch.setattr(curves, "_MASK_ELEMENTS", 2**20)
    model, x, a = mlp(3 * 224 * 224), normal(1, 3, 224, 224), normal(1, 224, 224, seed=1)
    a = a.ravel().argsort().reshape(a.shape)  # no ties
    groups = np.arange(224 * 224).reshape(224, 224)
    want = looped_batch(model, x, [1], a.reshape(1, -1), groups, step=2000)
    calls = recorded(model)
    assert NAOPC(2000)(model, x, [1], a, batch_size=8) == close(want)
    assert [len(call) for call in calls] == [8, 8, 8, 3]


def test_logits_and_probabilities_give_one_score():
    model, x, a, y = mlp(5), normal(4, 5), normal(4, 5, seed=1), [0, 1, 2, 0]
    want = looped_batch(model, x, y, a, np.arange(5))
    layered = nn.Sequential(model, nn.Softmax(1))
    for softmax in (None, True, False):
        assert NAOPC()(layered, x, y, a, softmax=softmax) == close(want)
    assert NAOPC()(lambda x: model(x).softmax(1), x, y, a) == close(want)
    assert NAOPC()(lambda x: model(x).log_softmax(1), x, y, a) == close(want)


def test_one_output_stands_for_class_one():
    model, x, a = mlp(5, 1), normal(2, 5), normal(2, 5, seed=1)
    want = NAOPC()(lambda x: nn.functional.pad(model(x), (1, 0)), x, [0, 1], a)
    assert NAOPC()(model, x, [0, 1], a, softmax=True) == close(want)
    assert NAOPC()(nn.Sequential(model, nn.Sigmoid()), x, [0, 1], a) == close(want)
    with pytest.raises(ValueError, match="one output"):
        NAOPC()(model, x, [0, 1], a)


def test_a_scikit_learn_classifier():
    x, y = normal(30, 4), np.arange(30) % 2
    model = logistic(x, y, 0)
    want = NAOPC()(lambda rows: torch.tensor(model.predict_proba(rows.numpy())), x, y, x)
    assert NAOPC()(model, x, y, x) == close(want)


def test_keywords_follow_their_examples():
    model, x, a, shift = mlp(4), normal(5, 4), normal(5, 4, seed=1), normal(5, 4, seed=2)
    given = {"model_predict_kwargs": {"shift": shift, "scale": 2}, "batch_size": 3}
    got = NAOPC()(lambda x, shift, scale: model(scale * x + shift), x, [0] * 5, a, **given)
    assert got == close(looped_batch(model, 2 * x + shift, [0] * 5, a, np.arange(4), shift))


def test_outputs_that_cannot_be_scored():
    x, y = np.ones((70, 4)), np.ones(70, int)
    with pytest.raises(ValueError, match="no probabilities; pass softmax=True"):
        NAOPC()(lambda x: 3 * x, x, y, x, softmax=False)
    x[66] = 0
    with pytest.raises(ValueError, match="example 66 a probability of zero"):
        NAOPC()(MODEL, x, y, x)
    with pytest.raises(ValueError, match="example 0 a probability of zero"):
        NAOPC()(lambda x: 200 * x[:, :2] * torch.tensor([1, 0]), x, y, x)
    x[66] = np.nan
    for softmax in (None, False):
        with pytest.raises(ValueError, match="NaN for example 66"):
            NAOPC()(MODEL, x, y, np.ones((70, 4)), softmax=softmax)
    with pytest.raises(ValueError, match="holds class 2, but the model has 2"):
        NAOPC()(MODEL, ONES, [2], ONES)


@pytest.mark.parametrize(
    ("settings", "call", "message"),
    [
        ({"features_in_step": 0}, {}, "features_in_step"),
        ({"perturb_baseline": "grey"}, {}, "perturb_baseline must be one of"),
        ({"perturb_baseline": None}, {}, "perturb_baseline"),
        ({"perturb_baseline": "blur"}, {}, "needs images or series"),
        ({"perturb_baseline": "remove"}, {}, "integer token ids"),
        ({"perturb_baseline": np.ones((3, 4))}, {}, r"perturb_baseline has shape \(3, 4\)"),
        ({"feature_mask": [0, 1]}, {}, "feature_mask has shape"),
        ({"frozen": np.ones(4, bool)}, {}, "no feature to remove"),
        ({"typo": 1}, {}, "typo"),
        ({}, {"typo": 1}, "typo"),
        ({}, {"a_batch": None}, "a_batch, or an explain_func"),
        ({}, {"a_batch": np.ones((2, 3))}, "a_batch has shape"),
        ({}, {"a_batch": [[1, 2, 3, 4], [1, np.nan, 3, 4]]}, "example 1 hold NaN"),
        ({}, {"y_batch": [0]}, "y_batch must hold one class for each"),
        ({}, {"y_batch": [0.5, 1]}, "class numbers"),
        ({}, {"y_batch": [-1, 1]}, "class numbers"),
        ({}, {"x_batch": np.ones(4)}, "x_batch must be"),
        ({}, {"x_batch": ["good", "bad"]}, "x_batch must be"),
        ({}, {"batch_size": 0}, "batch_size"),
        ({}, {"device": "cuda"}, "weights are on cpu"),
        ({}, {"model": None}, "needs a model"),
    ],
)
def test_bad_input_fails_before_any_model_call(settings, call, message):
    model = mlp(4)
    calls = recorded(model)
    given = {"model": model, "x_batch": normal(2, 4), "y_batch": [0, 1], "a_batch": normal(2, 4)}
    with pytest.raises((TypeError, ValueError), match=message):
        NAOPC(**settings)(**given | call)
    assert not calls


def test_nothing_of_the_users_changes():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Linear(4, 2))
    x, a, state = normal(3, 4), normal(3, 4), torch.get_rng_state()
    scores = NAOPC(abs=True)(model, x, [0, 1, 0], a)
    assert all(layer.training for layer in model.modules())
    assert scores == pytest.approx(
        looped_batch(model.eval(), x, [0, 1, 0], abs(a), np.arange(4)), abs=1e-5
    )
    assert (x == normal(3, 4)).all()
    assert (a == x).all()
    assert not model[0].running_mean.any()
    assert torch.equal(state, torch.get_rng_state())
