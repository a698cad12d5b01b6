"""GEEX against closed forms."""

import pytest
import torch
from captum.attr import IntegratedGradients, NoiseTunnel, ShapleyValueSampling
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from captum_gefa import GEEX
from tests.attr.models import Counter, network, randn
from tests.reference import relative_error

FAST = {"perturbations_per_eval": "auto", "seed": 0}
W, X, BASELINE = randn(4, seed=2), randn(3, 4), randn(1, 4, seed=3)


@pytest.mark.parametrize("sigma", [0.01, 0.3, 1.0])
def test_a_linear_model_at_any_sigma(sigma):
    values = GEEX(lambda x: x @ W + 100).attribute(X, BASELINE, sigma=sigma, **FAST)
    assert relative_error(values, W * (X - BASELINE)) < 0.005


def test_it_integrates_the_smoothed_model_over_the_whole_path():
    """Smoothing turns x^3 into x^3 + 3 sigma^2 x."""
    x = torch.tensor([[1.0, -2.0]])
    values = GEEX(lambda x: x.pow(3).sum(1)).attribute(x, n_samples=40_000, sigma=0.7, **FAST)
    assert_close(values, x**3 + 3 * 0.7**2 * x, atol=0.15, rtol=0.03)


def test_a_small_sigma_gives_integrated_gradients():
    net, target = network(4), [0, 2, 1]
    values = GEEX(net).attribute(X, BASELINE, target, sigma=0.02, **FAST)
    want = IntegratedGradients(net).attribute(X, BASELINE, target)
    assert relative_error(values, want) < 0.01


def test_queries_are_mirrored_about_evenly_spread_points():
    seen = []
    GEEX(lambda x: seen.append(x) or x.sum(1)).attribute(torch.ones(1, 500), n_samples=8, seed=0)
    plus, minus = torch.cat(seen).view(4, 2, 500).unbind(1)
    assert_close((plus + minus) / 2, (torch.tensor([1, 3, 5, 7]) / 8)[:, None].expand(4, 500))
    assert ((plus - minus) / 2).std() == pytest.approx(0.3, rel=0.05)


@given(st.integers(2, 60), st.integers(1, 9) | st.just("auto"))
def test_the_cap_is_hard_and_a_seed_holds_at_any_batch_size(budget, copies):
    counter, state = Counter(lambda x: x.sin() @ W), torch.get_rng_state()
    values = GEEX(counter).attribute(X, n_samples=budget, perturbations_per_eval=copies, seed=1)
    assert budget - 3 <= counter.rows / 3 <= budget
    assert copies == "auto" or max(counter.calls) <= 3 * copies
    assert_close(values, GEEX(counter).attribute(X, n_samples=budget, seed=1), atol=1e-4, rtol=0)
    assert torch.equal(torch.get_rng_state(), state)


def test_tuples_groups_arguments_and_outputs_are_shaped_as_the_peers():
    def forward(a, b, scale):
        return torch.stack([a @ W, a.sum(1) + b.sum((1, 2))], 1) * scale

    inputs, masks = (X, randn(3, 2, 1, seed=4)), (torch.tensor([0, 0, 1, 2]), torch.tensor(2))
    call = (inputs, (BASELINE, 0.5), None, torch.tensor([[1.0], [2.0], [-1.0]]), masks)
    want = ShapleyValueSampling(forward).attribute(*call, n_samples=1)
    got = GEEX(forward).attribute(*call, n_samples=20_000, **FAST)
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert relative_error(ours, theirs) < 0.005


def test_one_number_for_the_batch():
    counter = Counter(lambda x: (x @ W).sum().item())
    values = GEEX(counter).attribute(X, n_samples=3000, seed=0)
    assert counter.calls == [3] * 2998  # a pair is set aside for the check of batches
    assert values.shape == (1, 4)
    assert relative_error(values, (W * X).sum(0)) < 0.05


def test_blurred_noise_keeps_its_variance_up_to_the_edges():
    seen = []
    method = GEEX(lambda x: seen.append(x) or x.sum((1, 2, 3)))
    method.attribute(torch.zeros(1, 1, 5, 6), n_samples=4000, noise_blur=0.7, **FAST)
    noise = torch.cat(seen)[::2, 0]
    assert_close(noise.std(0), torch.full((5, 6), 0.3), atol=0.02, rtol=0)
    assert (noise[:, 1:] * noise[:, :-1]).mean() / 0.3**2 == pytest.approx(0.58, abs=0.04)


def test_noise_tunnel():
    tunnel = NoiseTunnel(GEEX(lambda x: x @ W))
    assert relative_error(tunnel.attribute(X, nt_samples=2, stdevs=1e-4, **FAST), W * X) < 0.005


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": X.long()}, "inputs must be floating point"),
        ({"baselines": float("nan")}, "baselines must be finite"),
        ({"n_samples": 1}, "n_samples must be at least 2"),
        ({"n_samples": 10**12}, "n_samples must be at most"),
        ({"sigma": 0}, "sigma must be positive"),
        ({"sigma": "1"}, "sigma must be a number"),
        ({"seed": -1}, "seed"),
        ({"noise_blur": 0.7}, "noise_blur needs an input"),
        ({"inputs": randn(1, 4, 4), "noise_blur": 1e9}, "noise_blur must be at most"),
    ],
)
def test_bad_arguments_fail_before_the_first_call(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GEEX(Counter(None, fail_at=0)).attribute(**{"inputs": X, **arguments})


def test_a_nan_names_the_example():
    x = torch.tensor([[9.0], [-9.0]])
    with pytest.raises(ValueError, match="NaN for example 1"):
        GEEX(torch.log).attribute(x, x / 2)
