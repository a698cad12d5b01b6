"""BONES's black box for tables."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from captum_gefa.engine.options import whole_number
from shapley_bench.black_boxes.training import Trainer
from shapley_bench.datasets import Dataset

WIDTH = 64


def mlp(dataset: Dataset, *, seed: int = 0, epochs: int = 50) -> nn.Sequential:
    """Train two ReLU layers of 64 on a table: dropout 0.5, Adam at 0.001, batches of 32.

    Parameters
    ----------
    dataset : Dataset
        Only its training split is used.
    seed : int
        Sets the first weights, the batches and the dropout.
    epochs : int
        Passes over the training split.

    Returns
    -------
    torch.nn.Sequential
        Frozen Linear and ReLU layers from raw `x` to logits, or to (rows, 1) predictions for
        regression. The standardisation is part of the first layer.
    """
    if not isinstance(dataset, Dataset) or dataset.kind != "table":
        raise TypeError(f"dataset must be a table from datasets.load, not {dataset!r:.80}")
    random = np.random.default_rng(whole_number("seed", seed, 0))
    epochs = whole_number("epochs", epochs, 1)
    x, mean, factor = _standardised(dataset.train.x.numpy())
    y, classes = dataset.train.y.numpy(), dataset.class_names
    if classes is None:
        y, y_mean, y_factor = _standardised(y[:, None])
    trainer = Trainer([x.shape[1], WIDTH, WIDTH, 1 if classes is None else len(classes)], random)
    for _ in range(epochs):
        trainer.epoch(x, y)
    layers = [(weight.T.astype(float), bias.astype(float)) for weight, bias in trainer.layers]
    weight, bias = layers[0]
    layers[0] = weight * factor, bias - weight @ (factor * mean)
    if classes is None:
        (weight, bias), spread = layers[-1], 1 / y_factor[0] if y_factor[0] else 0
        layers[-1] = weight * spread, bias * spread + y_mean
    return stacked([[torch.tensor(own, dtype=torch.float32) for own in pair] for pair in layers])


def stacked(layers: Sequence[Sequence[Tensor]]) -> nn.Sequential:
    """Linear layers of these weights and biases, with ReLUs between them."""
    pairs = ((linear(weight, bias), nn.ReLU()) for weight, bias in layers)
    return nn.Sequential(*list(itertools.chain(*pairs))[:-1]).eval().requires_grad_(False)


def linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """A layer that draws no random numbers as it is made."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict({"weight": weight.contiguous(), "bias": bias}, assign=True)
    return layer


def _standardised(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(values - mean) * factor, the mean and the factor, which is 0 for a constant column."""
    mean, spread = values.mean(0, dtype=float), values.std(0, dtype=float)
    varies = (values.min(0) < values.max(0)) & (spread > 1e-30)
    factor = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    return ((values - mean) * factor).astype(np.float32), mean, factor
