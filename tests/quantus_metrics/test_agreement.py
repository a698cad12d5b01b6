"""Inclusion and exclusion AUC."""

import numpy as np
import pytest
import torch

pytest.importorskip("quantus")

from quantus_metrics import ExclusionAUC, InclusionAUC
from tests.quantus_metrics.helpers import additive_probability, mlp, normal, recorded

PERCENTS = np.array([1, 5, 10, 15, 25, 50, 75, 85, 90, 95, 99])


def test_by_hand():
    model, shares = additive_probability([0.3, 0.25, 0.2, 0.15]), [0, 0.25, 0.5, 0.75, 1]
    given = (model, np.ones((1, 4)), [0], [[4, 3, 2, 1]])  # the prediction counts, not y_batch
    inclusion, exclusion = InclusionAUC(shares), ExclusionAUC(shares)
    assert inclusion(*given) == [0.625]
    assert inclusion.curves[0].values.tolist() == [0, 0, 1, 1, 1]
    assert exclusion(*given) == [0.375]
    assert exclusion.curves[0].values.tolist() == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("kind", [InclusionAUC, ExclusionAUC])
def test_patches_match_a_loop(kind):
    model, x, a = mlp(3 * 20 * 20, 5), normal(6, 3, 20, 20), normal(6, 100, seed=1)
    patches = np.arange(20)[:, None] // 2 * 10 + np.arange(20) // 2
    want = []
    for image, scores in zip(x, a, strict=True):
        tops = [np.isin(patches, np.argsort(-scores)[:count]) for count in PERCENTS]
        images = [image] + [image * (top if kind is InclusionAUC else ~top) for top in tops]
        classes = model(torch.tensor(np.stack(images))).argmax(1)
        want.append(torch.trapezoid(1.0 * (classes[1:] == classes[0]), torch.tensor(PERCENTS)) / 98)
    want = torch.stack(want).tolist()
    assert kind(feature_mask=patches)(model, x, [0] * 6, a, batch_size=4) == pytest.approx(want)
    assert np.ptp(want) > 0.1


def test_shares_that_round_alike_are_asked_once():
    model = mlp(3)
    calls = recorded(model)
    ExclusionAUC()(model, normal(2, 3), [0, 0], normal(2, 3))
    assert sum(map(len, calls)) == 2 * 4


def test_an_evaluator_is_shown_the_mask():
    def evaluator(x, present):
        assert present.shape[1:] == (1, 2, 4)
        assert torch.equal(x, torch.where(present, 1.0, 7.0).expand_as(x))
        return torch.stack([present.sum((1, 2, 3)), torch.full((len(x),), 5)], 1).float()

    def model(x):
        return torch.tensor([2.0, 0.0]).expand(len(x), 2)

    metric = InclusionAUC([0.25, 0.5, 0.75, 1], 7, evaluator=evaluator)
    metric(model, np.ones((2, 3, 2, 4), np.float32), [0, 0], normal(2, 2, 4), channel_first=True)
    assert [curve.values.tolist() for curve in metric.curves] == [[0, 0, 1, 1]] * 2


@pytest.mark.parametrize("shares", [[0.5], [10, 50], [], "half", [0.1, float("nan")]])
def test_bad_shares(shares):
    with pytest.raises(ValueError, match="shares must"):
        InclusionAUC(shares)


def test_nan_names_the_example():
    x = np.array([[1.0, 2, 3], [1, np.nan, 3]])
    with pytest.raises(ValueError, match="NaN for example 1"):
        InclusionAUC()(mlp(3), x, [0, 0], normal(2, 3))
