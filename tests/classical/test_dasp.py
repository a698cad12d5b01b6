"""DASP against enumeration, a plain version, and sampled moments."""

import copy

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch import nn

from captum_gefa.training import seeded
from shap_adapters.classical import dasp, propagation
from shap_adapters.classical.moments import rule_for
from tests.reference import exact_shapley, relative_error

PATCHES = torch.arange(4).view(2, 2).repeat_interleave(4, 0).repeat_interleave(4, 1)


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


def batch_norm(kind, width):
    layer = kind(width).eval()
    with torch.no_grad():
        for tensor in (layer.weight, layer.bias, layer.running_mean):
            tensor.normal_()
        layer.running_var.uniform_(0.5, 2)
    return layer


def mlp(p, width=16):
    layers = nn.Linear(p, width), nn.ReLU(), nn.Dropout(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(width, 3)).double().eval()


def truth(model, x, baseline, players):
    def value(masks):
        return model(torch.where(masks[:, players.expand_as(x)], x, baseline))

    return exact_shapley(value, int(players.max()) + 1)


def plain(model, x, baseline, sizes):
    """The published steps for `mlp`, one player and size at a time."""
    (w, bias), *rest = [
        (layer.weight.detach().numpy(), layer.bias.detach().numpy())
        for layer in model
        if isinstance(layer, nn.Linear)
    ]

    def output(m, v):
        for weight, shift in rest:
            d = np.sqrt(np.maximum(v, 1e-30))
            first = m * norm.cdf(m / d) + d * norm.pdf(m / d)
            second = (m**2 + d**2) * norm.cdf(m / d) + m * d * norm.pdf(m / d)
            m, v = weight @ first + shift, weight**2 @ (second - first**2)
        return m

    p, u, values = len(x), w * (x - baseline), np.zeros((3, len(x)))
    for i in range(p):
        others = np.delete(u, i, 1)
        for k in sizes:
            m, v = bias + w @ baseline + k * others.mean(1), k * others.var(1) * (p - 1 - k)
            values[:, i] += output(m + u[:, i], v / (p - 2)) - output(m, v / (p - 2))
    return values / len(sizes)


@pytest.mark.parametrize(
    ("n_samples", "sizes", "spent"), [(None, range(6), 74), (25, [1, 4], 24), (14, [2.5], 14)]
)
@pytest.mark.parametrize("units", [2**20, 40])
def test_it_is_the_published_method(n_samples, sizes, spent, units, monkeypatch):
    monkeypatch.setattr(propagation, "_UNITS_AT_ONCE", units)
    model, (x, baseline) = mlp(6), torch.randn(2, 1, 6).double()
    result = dasp(model, x, baseline, n_samples=n_samples)
    expected = plain(model, x[0].numpy(), baseline[0].numpy(), sizes)
    np.testing.assert_allclose(result.values[0], expected, atol=1e-8)
    assert result.n_queries.tolist() == [spent]
    ends = torch.cat([result.base_value, result.output])
    assert ends.isnan().all() if spent == 24 else ends.allclose(model(torch.cat([baseline, x])))


@pytest.mark.parametrize("n_samples", [None, 8])
def test_exact_on_a_linear_model_with_groups_baselines_and_targets(n_samples):
    features = nn.Sequential(nn.Conv2d(2, 3, 3), batch_norm(nn.BatchNorm2d, 3), nn.AvgPool2d(2))
    model = nn.Sequential(features, nn.Flatten(), nn.Dropout(), nn.Linear(27, 3)).eval()
    images, baselines = torch.randn(2, 2, 2, 8, 8)
    result = dasp(model, images, baselines, [2, 0], feature_mask=PATCHES, n_samples=n_samples)
    for k, target in enumerate([2, 0]):
        expected = truth(model, images[k], baselines[k], PATCHES)[target]
        torch.testing.assert_close(result.values[k], expected, atol=1e-5, rtol=0)
    assert result.attributions.shape == images.shape


@pytest.mark.parametrize("p", [1, 2])
def test_exact_where_a_size_has_one_coalition(p):
    model, x = mlp(p), torch.randn(1, p).double()
    expected = truth(model, x[0], torch.tensor(0.5), torch.arange(p))
    torch.testing.assert_close(dasp(model, x, 0.5).values[0], expected)


def test_close_on_a_perceptron_and_a_convolutional_network():
    model, x = mlp(10, 64), 2 * torch.randn(1, 10).double()
    expected = truth(model, x[0], torch.tensor(0.0), torch.arange(10))
    assert relative_error(dasp(model, x).values[0], expected) < 0.03
    first = nn.Conv2d(1, 8, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    model, x = nn.Sequential(*first, nn.Flatten(), nn.Linear(128, 4)), torch.randn(1, 1, 8, 8)
    expected = truth(model, x[0], torch.tensor(0.0), PATCHES)
    assert relative_error(dasp(model, x, feature_mask=PATCHES).values[0], expected) < 0.05


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(4, 3), (4,)),
        (lambda: nn.Conv1d(2, 2, 3, padding=1, groups=2), (2, 4)),
        (lambda: nn.Conv2d(2, 3, 2, stride=2), (2, 4, 4)),
        (lambda: batch_norm(nn.BatchNorm1d, 4), (4,)),
        (lambda: batch_norm(nn.BatchNorm2d, 2), (2, 2, 2)),
        (lambda: nn.ReLU(), (6,)),
        (lambda: nn.LeakyReLU(0.3), (6,)),
        (lambda: nn.AvgPool1d(3, 2, 1), (1, 6)),
        (lambda: nn.AvgPool2d((2, 3), 2, 1, True, count_include_pad=False), (1, 5, 4)),
        (lambda: nn.AdaptiveAvgPool2d((2, 3)), (1, 5, 4)),
        (lambda: nn.MaxPool1d(2, dilation=2), (1, 6)),
        (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), (1, 4, 5)),
        (lambda: nn.MaxPool3d(2), (1, 2, 2, 4)),
        (lambda: nn.AdaptiveMaxPool2d((2, 2)), (1, 3, 4)),
    ],
)
def test_each_rule_matches_sampled_moments(make, shape):
    layer, mean, variance = make(), torch.randn(1, *shape) - 1, torch.rand(1, *shape) + 0.5
    with torch.no_grad():
        outputs = layer(mean + variance.sqrt() * torch.randn(100_000, *shape))
        first, second = rule_for(layer)(mean, variance)
    # A maximum of more than two is not Gaussian, as Clark's fold assumes: its variance is low.
    tolerance = 0.25 if "Max" in type(layer).__name__ and len(shape) > 2 else 0.02
    torch.testing.assert_close(first[0], outputs.mean(0), atol=0.02, rtol=0.01)
    torch.testing.assert_close(second[0], outputs.var(0), atol=0.003, rtol=tolerance)
    with torch.no_grad():
        certain = rule_for(layer)(mean, 0 * variance)
        torch.testing.assert_close(certain, (layer(mean), 0 * second))


def test_the_model_is_left_as_it_was():
    model, x = nn.Sequential(nn.BatchNorm1d(5), mlp(5)).float().train(), torch.randn(2, 5)
    before = copy.deepcopy(model)
    values = dasp(model, x).values
    assert model.training
    torch.testing.assert_close(model.state_dict(), before.state_dict(), atol=0, rtol=0)
    assert torch.equal(values, dasp(before.eval(), x).values)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Sequential(nn.ReLU(), nn.GELU()), r"no rule for model\[1\]\[1\], a GELU"),
        (nn.Softmax(1), "it explains logits"),
        (Residual(nn.ReLU()), "a Residual"),
        (nn.BatchNorm1d(3, track_running_stats=False), "needs fixed statistics"),
    ],
)
def test_an_unsupported_layer_is_named(layer, message):
    with pytest.raises(TypeError, match=message):
        dasp(nn.Sequential(nn.Linear(3, 3), layer), torch.ones(1, 3))


def test_bad_arguments():
    x = torch.ones(2, 3)
    with pytest.raises(TypeError, match="a function"):
        dasp(lambda rows: rows, x)
    with pytest.raises(TypeError, match="floating-point"):
        dasp(mlp(3), x.long())
    with pytest.raises(ValueError, match="minimum is 6"):
        dasp(mlp(3), x, n_samples=5)
    with pytest.raises(ValueError, match="group the players"):
        dasp(nn.Flatten(), torch.ones(1, 3, 64, 64))
    x[1, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN for example 1"):
        dasp(mlp(3), x)
