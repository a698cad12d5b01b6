from unittest import mock

import numpy as np
import shap


class Counted:
    """A model that notes the size of each batch."""

    def __init__(self, model):
        self.model, self.batches = model, []

    def __call__(self, rows, *rest):
        self.batches.append(len(rows))
        return self.model(rows, *rest)

    @property
    def rows(self):
        return sum(self.batches)


def table(n_rows, n_columns, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns))


def tangled(x):
    """One output, with interactions of every order."""
    x = np.asarray(x, dtype=float).reshape(len(x), -1)
    return np.tanh(x @ np.linspace(-0.5, 1, x.shape[1])) + x[:, 0] * x[:, 1] * (x[:, 2] > 0)


def probabilities(x):
    """Three outputs that sum to 1."""
    x = np.asarray(x, dtype=float).reshape(len(x), -1)
    scores = np.exp(np.stack([tangled(x), x[:, 0], -x[:, 0] * np.tanh(x[:, -1])], 1))
    return scores / scores.sum(1, keepdims=True)


def sentiment(texts):
    """(bad, good) for each text."""
    words = [set(text.split()) for text in texts]
    good = np.array([("good" in w) * (1 - 2 * ("not" in w)) + ("fun" in w) / 2 for w in words])
    return np.stack([-good, good], 1)


def image_masker(fill, shape):
    """Without the partition tree, which GEFA does not read and which takes seconds to compile."""
    with mock.patch.object(shap.maskers.Image, "build_partition_tree"):
        return shap.maskers.Image(fill, shape)
