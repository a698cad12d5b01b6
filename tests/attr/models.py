"""Small models, and Shapley values by a plain loop that shares no code with the package."""

import torch
from torch import nn

from tests.reference import exact_shapley


def network(n_features, n_outputs=3, seed=0):
    generator = torch.Generator().manual_seed(seed)
    model = nn.Sequential(nn.Linear(n_features, 16), nn.Tanh(), nn.Linear(16, n_outputs)).eval()
    for weights in model.parameters():
        weights.data = torch.randn(weights.shape, generator=generator) / weights.shape[-1] ** 0.5
    return model


def randn(*shape, seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def truth(model, x, baselines):
    """(examples, *outputs, features), averaged over the rows of `baselines`."""

    def values(row):
        def value(masks):
            return sum(model(torch.where(masks, row, b)).double() for b in baselines)

        return exact_shapley(value, len(row)) / len(baselines)

    return torch.stack([values(row) for row in x])


class Counter:
    """Records the rows of every call, and raises once `fail_at` calls have been answered."""

    def __init__(self, model, fail_at=None):
        self.model, self.fail_at, self.calls = model, fail_at, []

    def __call__(self, x, *rest):
        if len(self.calls) == self.fail_at:
            raise ConnectionError("the service went away")
        self.calls.append(len(x))
        return self.model(x, *rest)

    @property
    def rows(self):
        return sum(self.calls)
