"""From attributions to the order in which features go."""

import math
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.seeds import derive
from captum_gefa.models.containers import column_names, in_order
from quantus_metrics.arrays import as_tensor, rows_of
from quantus_metrics.examples import Examples


def check_attributions(name: str, value: Any, examples: Examples, n_rows: int) -> Tensor:
    """One value per feature, (rows, features), or per element, broadcastable to the rows."""
    value = in_order(in_order(value, examples.group_names), column_names(examples.source))
    given = as_tensor(name, value)
    full, by_feature = (n_rows, *examples.inputs.shape[1:]), (n_rows, examples.n_features)
    if given.shape == full or (examples.group_names and given.shape == by_feature):
        return given
    axis = examples.channel_axis
    if axis is not None:
        plane = (*full[:axis], 1, *full[axis + 1 :])
        # quantus.evaluate may have put the channel axis elsewhere.
        sides = [[n for n in shape[1:] if n != 1] for shape in (given.shape, plane)]
        if given.shape[:1] == plane[:1] and sides[0] == sides[1]:
            return given.reshape(plane)
    if given.shape == by_feature:
        return given
    raise ValueError(
        f"{name} has shape {tuple(given.shape)}; it must be shaped like the inputs, {full}, with "
        f"or without their channels, or hold one value per feature, {by_feature}"
    )


def feature_scores(examples: Examples, rows: slice, attributions: Tensor) -> Tensor:
    """(rows, features) float64, and -inf where an example lacks the feature.

    A feature scores the sum over its elements. But Captum repeats a group's value on each
    element, so an example whose every group holds one value has that value count once.
    """
    features = rows_of(examples.features, rows)
    per_feature = attributions.ndim == 2 and attributions.shape[1:] != examples.inputs.shape[1:]
    scores = []
    for row, values in enumerate(attributions):
        owners = features[row % len(features)]
        if per_feature:
            values = torch.nn.functional.pad(values, (1, 0))[owners + 1]
        scores.append(_totals(owners, values.double(), examples.n_features, rows.start + row))
    return torch.stack(scores)


def random_scores(examples: Examples, rows: slice) -> Tensor:
    """Scores that leave the whole order to chance."""
    return feature_scores(examples, rows, torch.zeros(()).expand(examples.inputs[rows].shape))


def rank(scores: Tensor, seed: int, first: int) -> Tensor:
    """(rows, features) int32: each feature's place, from 0 for the highest score.

    Ties fall at random, by the seed and the example's number, counted from `first`.
    """
    ranks = torch.empty(scores.shape, dtype=torch.int32)
    places = torch.arange(scores.shape[1], dtype=torch.int32)
    for row, values in enumerate(scores):
        generator = torch.Generator().manual_seed(derive(seed, "ties", first + row))
        shuffled = torch.randperm(len(values), generator=generator)
        ranks[row, shuffled[values[shuffled].argsort(descending=True, stable=True)]] = places
    return ranks


def count_features(scores: Tensor) -> Tensor:
    """(rows,): how many features each example has."""
    return (scores > -math.inf).sum(1)


def share_of(sizes: Tensor, share: float | Tensor) -> Tensor:
    """The nearest whole numbers of features."""
    return (sizes.double() * share + 0.5 + 1e-9).floor().long()


def _totals(owners: Tensor, values: Tensor, n_features: int, example: int) -> Tensor:
    owners, values = (t.reshape(-1) for t in torch.broadcast_tensors(owners + 1, values))
    values = values.masked_fill(owners == 0, 0)
    if not values.isfinite().all():
        raise ValueError(f"the attributions of example {example} hold NaN or infinity")
    one = values.new_full((n_features + 1,), -math.inf).index_put_((owners,), values)
    lacking = one[1:].isinf()
    if lacking.all():
        raise ValueError(f"example {example} has no feature to remove: all is padding or frozen")
    if torch.equal(one[owners], values):
        return one[1:]
    return torch.zeros_like(one).index_add_(0, owners, values)[1:].masked_fill(lacking, -math.inf)
