"""What the reader is told when a method cannot do justice to a user's model."""

import numpy as np
import pytest
import torch
from torch import nn

from captum_gefa.training import seeded
from shapley_bench import datasets, explainers
from shapley_bench.setup.tasks import make_task


class Functional(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.first, self.last = layers[0], layers[2]

    def forward(self, rows):
        return self.last(torch.relu(self.first(rows))).squeeze(1)


def data(holes=False):
    x = np.random.default_rng(0).normal(size=(100, 4))
    y = (x[:, 0] > 0).astype(int)
    if holes:
        x[::2, 1] = np.nan
    return datasets.load((x, y))


def layers():
    with seeded(0):
        return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))


@pytest.mark.filterwarnings("ignore:unrecognized nn.Module")
@pytest.mark.parametrize("options", [{}, {"background": 3, "scale": "probability"}])
def test_deep_explainer_says_when_its_values_do_not_add_up(options):
    caveat = explainers.DeepExplainer().caveat
    assert "do not add up" in caveat(make_task(data(), Functional(layers()), **options))
    assert "do not add up" not in caveat(make_task(data(), layers(), **options))


def test_dasp_names_the_users_own_module():
    reason = explainers.DASP().cannot_play
    assert "a Functional" in reason(make_task(data(), Functional(layers())))
    assert "last Flatten" in reason(make_task(data(), layers().append(nn.Flatten(0))))


def test_geex_has_no_path_to_a_missing_number():
    def model(rows):
        return np.nan_to_num(rows, nan=5).sum(1)

    reason = explainers.GEEX().cannot_play
    assert "missing values" in reason(make_task(data(holes=True), model))
    assert reason(make_task(data(), model)) is None
    assert reason(make_task(data(holes=True), layers())) is None  # it is given the median
