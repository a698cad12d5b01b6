"""BONES's black box for tables."""

import itertools
import math
from collections.abc import Generator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from captum_gefa.engine.options import whole_number
from captum_gefa.training import Loop
from shapley_bench.datasets import Dataset

WIDTH, BATCH, RATE = 64, 32, 1e-3
#: Rows whose dropout masks are drawn together.
_BLOCK = 128 * BATCH


def mlp(dataset: Dataset, *, seed: int = 0, epochs: int = 50) -> nn.Sequential:
    """Train two ReLU layers of 64 on a table: dropout 0.5, Adam at 0.001, batches of 32.

    Parameters
    ----------
    dataset : Dataset
        A table from `shapley_bench.datasets.load`. Only its training split is used.
    seed : int, default 0
        Sets the first weights, the batches and the dropout.
    epochs : int, default 50
        Passes over the training split.

    Returns
    -------
    torch.nn.Sequential
        Frozen Linear and ReLU layers from raw `x` to (rows, classes) logits, or to (rows, 1)
        predictions for regression. The standardisation is part of the first layer.

    Examples
    --------
    >>> from shapley_bench import black_boxes, datasets
    >>> monks = datasets.load("monks")
    >>> black_boxes.mlp(monks, epochs=1)(monks.test.x).shape
    torch.Size([130, 2])
    """
    if not isinstance(dataset, Dataset) or dataset.kind != "table":
        raise TypeError(f"dataset must be a table from datasets.load, not {dataset!r:.80}")
    random = np.random.default_rng(whole_number("seed", seed, 0))
    epochs = whole_number("epochs", epochs, 1)
    x, mean, factor = _standardised(dataset.train.x.numpy())
    y, classes = dataset.train.y.numpy(), dataset.class_names
    if classes is None:
        y, y_mean, y_factor = _standardised(y[:, None])
    n_outputs = 1 if classes is None else len(classes)
    with torch.inference_mode(False):
        trained = _trained(torch.tensor(x), torch.tensor(y), n_outputs, epochs, random)
    layers = [[own.detach().double().numpy() for own in layer.parameters()] for layer in trained]
    weight, bias = layers[0]
    layers[0] = [weight * factor, bias - weight @ (factor * mean)]
    if classes is None:
        (weight, bias), spread = layers[-1], 1 / y_factor[0] if y_factor[0] else 0
        layers[-1] = [weight * spread, bias * spread + y_mean]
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


def _trained(
    x: Tensor, y: Tensor, n_outputs: int, epochs: int, random: np.random.Generator
) -> nn.ModuleList:
    """The linear layers, from Glorot's uniform weights."""
    layers = nn.ModuleList()
    for shape in itertools.pairwise([x.shape[1], WIDTH, WIDTH, n_outputs]):
        weight = torch.tensor(random.uniform(-1, 1, shape).T * math.sqrt(6 / sum(shape))).float()
        layers.append(linear(weight, weight.new_zeros(shape[1])))
    criterion = functional.mse_loss if y.is_floating_point() else functional.cross_entropy

    def batches(_: int) -> Generator[tuple[Tensor, ...], None, None]:
        for rows in torch.tensor(random.permutation(len(x))).split(_BLOCK):
            masks = 2 * torch.tensor(random.integers(0, 2, (2, len(rows), WIDTH), bool)).float()
            yield from zip(*(own.split(BATCH) for own in (x[rows], y[rows], *masks)), strict=True)

    def loss(batch: tuple[Tensor, ...], _: torch.Generator) -> Tensor:
        hidden, labels, *masks = batch
        for layer, mask in zip(layers, masks, strict=False):
            hidden = layer(hidden).relu() * mask
        return criterion(layers[-1](hidden), labels)

    Loop(layers, batches, loss, lambda _: RATE, epochs=epochs, seed=0).run()
    return layers


def _standardised(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(values - mean) * factor, the mean and the factor, which is 0 for a constant column."""
    mean, spread = values.mean(0, dtype=float), values.std(0, dtype=float)
    varies = (values.min(0) < values.max(0)) & (spread > 1e-30)
    factor = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    return ((values - mean) * factor).astype(np.float32), mean, factor
