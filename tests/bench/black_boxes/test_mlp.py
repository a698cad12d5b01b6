import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from shapley_bench.black_boxes import mlp
from shapley_bench.black_boxes.training import Trainer
from shapley_bench.datasets import load


@pytest.mark.parametrize("regression", [False, True])
def test_steps_are_those_of_autograd_and_torchs_adam(regression):
    draws = np.random.default_rng(0)
    trainer = Trainer([5, 8, 8, 1 if regression else 3], draws)
    layers = [[torch.tensor(own, requires_grad=True) for own in pair] for pair in trainer.layers]
    adam = torch.optim.Adam([own for pair in layers for own in pair])
    for rows in [32] * 30 + [7]:
        x = draws.normal(size=(rows, 5)).astype(np.float32)
        y = x[:, :1] ** 2 if regression else draws.integers(0, 3, rows)
        masks = [trainer._dropout(rows, 8) for _ in range(2)]
        trainer.step(x, y, masks)
        hidden = torch.tensor(x)
        for (weight, bias), mask in zip(layers, masks, strict=False):
            hidden = (hidden @ weight + bias).relu() * torch.tensor(mask)
        loss = functional.mse_loss if regression else functional.cross_entropy
        adam.zero_grad()
        loss(hidden @ layers[2][0] + layers[2][1], torch.tensor(y)).backward()
        adam.step()
    wanted = torch.cat([own.detach().flatten() for pair in layers for own in pair])
    np.testing.assert_allclose(trainer.weights, wanted, atol=2e-6)


def test_an_epoch_shows_every_row_once_with_half_the_units(monkeypatch):
    trainer, seen = Trainer([1, 64, 64, 2], np.random.default_rng(0)), []
    monkeypatch.setattr(trainer, "step", lambda *batch: seen.append(batch))
    trainer.epoch(np.arange(5000.0)[:, None], np.arange(5000))
    assert [len(y) for _, y, _ in seen] == [32] * 156 + [8]
    assert all((x[:, 0] == y).all() for x, y, _ in seen)
    assert sorted(np.concatenate([y for _, y, _ in seen])) == list(range(5000))
    masks = np.concatenate([mask for *_, own in seen for mask in own])
    assert set(np.unique(masks)) == {0, 2}
    assert masks.mean() == pytest.approx(1, abs=0.01)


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
