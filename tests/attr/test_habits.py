"""Ways in which people write the same call, and what they are told when it goes wrong."""

from functools import partial

import numpy as np
import pytest
import torch
from captum.attr import ShapleyValues
from torch.testing import assert_close

from captum_gefa import GEEX, GEFA
from tests.attr.models import Counter, network, randn, truth

pytestmark = pytest.mark.filterwarnings("error")

MODEL, X = network(4), randn(3, 4)
SCALES = torch.tensor([1.0, -2.0, 5.0])


def scaled(x, scales):
    return MODEL(x)[:, 0] * scales.repeat(len(x) // 3)


class Scaled:
    def __init__(self, scales):
        self.scales = scales

    def __call__(self, x):
        return scaled(x, self.scales)


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: scaled(x, SCALES),
        lambda x, scales=SCALES: scaled(x, scales),
        partial(scaled, scales=SCALES),
        Scaled(SCALES),
        Scaled(SCALES).__call__,
    ],
)
def test_a_closure_over_the_batch_stays_aligned_with_a_background(forward):
    pool = randn(6, 4, seed=2)
    result = GEFA(forward).explain(X, background=pool, n_samples=200, perturbations_per_eval=4)
    assert_close(result.attributions, (truth(MODEL, X, pool)[:, 0] * SCALES[:, None]).float())
    assert result.n_background_queries == 18


def test_weights_as_many_as_the_examples_do_not_multiply_the_backgrounds_cost():
    layer = MODEL[2]  # three outputs, for three examples
    result = GEFA(layer).explain(randn(3, 16), background=randn(6, 16), n_samples=64)
    assert result.n_background_queries == 6


@pytest.mark.parametrize("target", [1, (1,), torch.tensor([1]), (slice(1, 2),)])
def test_a_target_may_pick_the_one_number_for_the_whole_batch(target):
    def pooled(x):
        return MODEL(x).mean(0, keepdim=True).softmax(1)

    counter = Counter(pooled)
    got = GEFA(counter).attribute(X, target=target)
    assert_close(got, ShapleyValues(pooled).attribute(X, target=target))
    assert counter.calls == [3] * (16 + 6)
    picked = GEEX(lambda x: pooled(x)[0, 1]).attribute(X, n_samples=10, seed=0)
    got = GEEX(pooled).attribute(X, target=target, n_samples=10, seed=0)
    assert_close(got.flatten(), picked.flatten())


def test_baselines_may_be_arrays_or_none_for_one_input():
    def forward(a, b):
        return MODEL(torch.cat([a, b], 1))

    baselines = (None, np.array([0.5, 2.0]))
    got = GEFA(forward).attribute((X[:, :2], X[:, 2:]), baselines)
    want = truth(MODEL, X, torch.tensor([[0, 0, 0.5, 2.0]])).float()
    assert_close(torch.cat(got, -1), want)
    assert_close(GEFA(MODEL).attribute(X, np.array([0, 0, 0.5, 2.0])), want)
    with pytest.raises(TypeError, match=r"baselines must be a tensor, not list.*give a tuple"):
        GEFA(forward).attribute((X[:, :2], X[:, 2:]), [0, 1])


@pytest.mark.parametrize(
    ("name", "short", "full"),
    [
        ("baselines", None, torch.zeros(3, 4)),
        ("baselines", X[0] + 1, (X[0] + 1).repeat(3, 1)),
        ("baselines", torch.nan, torch.full((3, 4), torch.nan)),
        ("feature_mask", None, torch.arange(4).repeat(3, 1)),
        ("frozen", None, torch.zeros(3, 4, dtype=torch.bool)),
    ],
)
def test_resuming_takes_another_spelling_of_an_argument_but_not_another_value(name, short, full):
    counter = Counter(lambda x: MODEL(x.nan_to_num()))
    first = GEFA(counter).explain(X, **{name: short})
    again = GEFA(counter).explain(X, resume=first, **{name: full})
    assert_close(again.values, first.values)
    assert counter.rows == 3 * (16 + 6) + again.n_resume_queries
    changed = full.clone()
    changed[2, 3] = 1
    with pytest.raises(ValueError, match=f"different {name}"):
        GEFA(counter).explain(X, resume=first, **{name: changed})


@pytest.mark.parametrize(
    ("forward", "args", "note"),
    [
        (torch.matmul, randn(4, 2), r"additional_forward_args\[0\].*\(4, 2\) to \(8, 2\)"),
        (lambda x: x[:, 0] * SCALES, None, "held 6 rows, not the batch's 3"),
    ],
)
def test_the_models_own_error_says_how_the_batch_was_reshaped(forward, args, note):
    with pytest.raises(RuntimeError, match=note):
        GEFA(forward).attribute(X, additional_forward_args=args, perturbations_per_eval=2)
