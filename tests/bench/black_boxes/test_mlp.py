import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from shapley_bench import black_boxes
from shapley_bench.black_boxes import mlp
from shapley_bench.datasets import load


def test_it_is_the_model_that_gradients_written_out_in_numpy_gave():
    """Release 0.1.0 trained it so, and the benchmark's published figures rest on it."""
    saved = black_boxes.load(Path(__file__).parent / "monks_v1.safetensors")
    dataset = load("monks")
    with torch.inference_mode():
        model = mlp(dataset, epochs=5)
    torch.testing.assert_close(model(dataset.test.x), saved(dataset.test.x), atol=1e-3, rtol=0)


def test_it_is_plain_seeded_and_leaves_the_global_generators_alone():
    def states():
        legacy = np.random.get_state()  # noqa: NPY002
        return torch.get_rng_state().tolist(), legacy[1].tolist(), legacy[2], random.getstate()

    dataset, before = load("monks"), states()
    first, same, other = (mlp(dataset, seed=seed, epochs=2) for seed in (1, 1, 2))
    assert states() == before
    assert list(map(type, first)) == [nn.Linear, nn.ReLU, nn.Linear, nn.ReLU, nn.Linear]
    assert not first.training
    x = dataset.test.x
    assert torch.equal(first(x), same(x))
    assert not torch.equal(first(x), other(x))


def test_it_learns_real_data_in_raw_units():
    dataset = load("breast_cancer")
    assert (mlp(dataset)(dataset.test.x).argmax(1) == dataset.test.y).float().mean() > 0.93


def test_units_do_not_matter_and_a_constant_column_counts_for_nothing():
    x = np.random.default_rng(0).normal(size=(400, 3)) * [1, 1, 0]
    y = 500 + 30 * x[:, 0] - 20 * x[:, 1]
    plain, scaled = load((x, y)), load((x * [1000, 0.001, 1] + [5000, 0.01, 0.3], y))
    model = mlp(scaled, epochs=20)
    predicted = model(scaled.test.x)[:, 0]
    torch.testing.assert_close(predicted, mlp(plain, epochs=20)(plain.test.x)[:, 0], rtol=0, atol=1)
    assert (predicted - scaled.test.y).square().mean() < 0.05 * scaled.test.y.var()
    assert not model[0].weight[:, 2].any()


def test_bad_arguments():
    with pytest.raises(TypeError, match="dataset must be a table"):
        mlp("monks")
    with pytest.raises(ValueError, match="epochs"):
        mlp(load("monks"), epochs=0)
