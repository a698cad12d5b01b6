"""Seeded splits that keep the classes' shares."""

import math

import numpy as np

from shapley_bench.datasets.dataset import Split

#: The fewest examples that leave some for each split.
FEWEST = 5


def shuffled(whole: Split, seed: int) -> Split:
    """A random order in which every stretch holds the classes in their overall shares."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(whole))
    if whole.y.is_floating_point():
        return whole.take(order)
    labels = whole.y.numpy()
    order = order[np.argsort(labels[order], kind="stable")]
    labels, counts = labels[order], np.bincount(labels)
    rank = np.arange(len(order)) - (counts.cumsum() - counts)[labels]
    return whole.take(order[np.argsort((rank + random.random(len(order))) / counts[labels])])


def cut(whole: Split, n_last: int) -> tuple[Split, Split]:
    """All but the last `n_last` examples, and those."""
    first, last = np.split(np.arange(len(whole)), [len(whole) - n_last])
    return whole.take(first), whole.take(last)


def hold_out(whole: Split) -> tuple[Split, Split]:
    """Four fifths and one fifth."""
    return cut(whole, math.ceil(len(whole) / 5))


def halves(whole: Split) -> tuple[Split, Split]:
    """The first half takes the odd example."""
    return cut(whole, len(whole) // 2)


def three_ways(whole: Split, seed: int) -> tuple[Split, Split, Split]:
    """Hold out 20% for the test, and 20% of the rest for validation."""
    if len(whole) < FEWEST:
        raise ValueError(f"data has {len(whole)} labelled examples; splitting needs {FEWEST}")
    rest, test = hold_out(shuffled(whole, seed))
    return *hold_out(rest), test
