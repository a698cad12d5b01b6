"""Adam on a small ReLU network with dropout.

A step on 32 rows is all overhead in torch, so the gradients are written out in NumPy.
"""

import itertools
import math

import numpy as np

BATCH, RATE, BETAS, EPSILON = 32, 1e-3, (0.9, 0.999), 1e-8
#: Rows whose dropout masks are drawn together.
_BLOCK = 128 * BATCH


class Trainer:
    """Minimises cross-entropy for integer labels, and squared error for (rows, 1) floats."""

    def __init__(self, widths: list[int], random: np.random.Generator) -> None:
        self.widths, self.random, self.steps = widths, random, 0
        size = sum((before + 1) * after for before, after in itertools.pairwise(widths))
        state = np.zeros((5, size), np.float32)
        self.weights, self.gradient, self.first, self.second, self.scratch = state
        self.layers, self.slopes = self._views(self.weights), self._views(self.gradient)
        for weight, _ in self.layers:
            weight[:] = random.uniform(-1, 1, weight.shape) * math.sqrt(6 / sum(weight.shape))

    def _views(self, flat: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        views = []
        for before, after in itertools.pairwise(self.widths):
            weight, bias, flat = np.split(flat, [before * after, (before + 1) * after])
            views.append((weight.reshape(before, after), bias))
        return views

    def epoch(self, x: np.ndarray, y: np.ndarray) -> None:
        order = self.random.permutation(len(x))
        for block in np.split(order, range(_BLOCK, len(x), _BLOCK)):
            inputs, labels = x[block], y[block]
            masks = [self._dropout(len(block), width) for width in self.widths[1:-1]]
            for start in range(0, len(block), BATCH):
                rows = slice(start, start + BATCH)
                self.step(inputs[rows], labels[rows], [mask[rows] for mask in masks])
            # A dead unit's moments would decay into denormal numbers, which are very slow.
            self.first[np.abs(self.first) < 1e-20] = 0
            self.second[self.second < 1e-30] = 0

    def _dropout(self, rows: int, width: int) -> np.ndarray:
        return self.random.integers(0, 2, (rows, width), dtype=bool) * np.float32(2)

    def step(self, x: np.ndarray, y: np.ndarray, masks: list[np.ndarray]) -> None:
        """One update. `masks` multiply the hidden layers."""
        inputs, gates = [x], []
        for (weight, bias), mask in zip(self.layers, masks, strict=False):
            before = inputs[-1] @ weight + bias
            gates.append((before > 0) * mask)
            inputs.append(before * gates[-1])
        slope = _loss_slope(inputs[-1] @ self.layers[-1][0] + self.layers[-1][1], y)
        for i in reversed(range(len(self.layers))):
            np.matmul(inputs[i].T, slope, out=self.slopes[i][0])
            np.add.reduce(slope, 0, out=self.slopes[i][1])
            if i:
                slope = (slope @ self.layers[i][0].T) * gates[i - 1]
        self._adam()

    def _adam(self) -> None:
        """The moments are kept without their factors 1 - beta, which go into the rate."""
        self.steps += 1
        self.first *= BETAS[0]
        self.first += self.gradient
        self.second *= BETAS[1]
        self.second += np.square(self.gradient, out=self.scratch)
        first, second = ((1 - beta) / (1 - beta**self.steps) for beta in BETAS)
        change = np.sqrt(self.second, out=self.scratch)
        change += EPSILON / math.sqrt(second)
        np.divide(self.first, change, out=change)
        change *= RATE * first / math.sqrt(second)
        self.weights -= change


def _loss_slope(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    if y.ndim == 2:
        return (outputs - y) * (2 / len(y))
    slope = np.exp(outputs - outputs.max(1, keepdims=True))
    slope /= slope.sum(1, keepdims=True)
    slope[np.arange(len(y)), y] -= 1
    return slope / len(y)
