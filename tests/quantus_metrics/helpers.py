"""Small models, and the metrics written again as plain loops."""

import numpy as np
import torch
from torch import nn


def seeded(build, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return build().eval()


def mlp(n_inputs, n_classes=3, seed=0):
    def build():
        layers = [nn.Flatten(), nn.Linear(n_inputs, 16), nn.Tanh(), nn.Linear(16, n_classes)]
        return nn.Sequential(*layers)

    return seeded(build, seed)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def linear_logit(weights):
    """Two classes, with the logits 0 and `x @ weights`."""
    model = nn.Linear(len(weights), 2, bias=False).eval()
    model.weight.data = torch.tensor(np.stack([0 * weights, weights]), dtype=torch.float32)
    return model


def additive_probability(weights):
    """Class 1 has the probability `x @ weights`."""

    def model(x):
        p = x.double() @ torch.tensor(weights, dtype=torch.float64)
        return torch.stack([1 - p, p], 1)

    return model


class Bag(nn.Module):
    """A classifier of ids that knows positions and takes no attention mask."""

    def __init__(self, padding_idx=0):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 6, padding_idx), nn.Linear(6, 2)

    def forward(self, ids):
        return self.from_vectors(self.embedding(ids))

    def from_vectors(self, vectors):
        weights = 1 + 0.1 * torch.arange(vectors.shape[1])[:, None]
        return self.head((vectors * weights).sum(1).tanh())


def recorded(model):
    """The list of the inputs that a module gets from now on."""
    calls = []
    model.register_forward_pre_hook(lambda _, args: calls.append(args[0].clone()))
    return calls


@torch.no_grad()
def probability(model, row, label):
    return model(torch.as_tensor(np.array(row))[None]).softmax(1)[0, label].item()


def looped_naopc(value, scores, step=1):
    """`value(gone)` is the probability with that list of features removed."""
    order = sorted(range(len(scores)), key=lambda feature: -scores[feature])
    total = 0.0
    for start in range(0, len(order), step):
        size = len(order[start : start + step])
        total += size * (1 - value(order[: start + step]) / value([]))
    return total / len(order)


def looped_batch(model, x, y, scores, groups, baseline=0.0, step=1):
    """`groups` gives each element of one example its feature."""
    baseline = np.broadcast_to(baseline, x.shape).astype(x.dtype)

    def value_of(i):
        return lambda gone: probability(
            model, np.where(np.isin(groups, gone), baseline[i], x[i]), y[i]
        )

    return [looped_naopc(value_of(i), scores[i], step) for i in range(len(x))]


def planted(n_rows=400, n_features=20, seed=0):
    """The first two columns decide the label. Gives x, y, the true model and its attributions."""
    x = normal(n_rows, n_features, seed=seed)
    weights = np.zeros(n_features)
    weights[:2] = 3
    y = (x @ weights > 0).astype(int)
    return x, y, linear_logit(weights), x * weights * (2 * y[:, None] - 1)


def logistic(x, y, seed):
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression().fit(x.reshape(len(x), -1), y)


class Spy:
    """Trains a logistic regression, and notes what it sees."""

    def __init__(self):
        self.trained, self.tested = [], []

    def __call__(self, x, y, seed):
        self.trained.append((x.copy(), y.copy(), seed))
        self.model = logistic(x, y, seed)
        x[:] = 0
        return self

    def predict(self, x):
        self.tested.append(x)
        return self.model.predict(x)
