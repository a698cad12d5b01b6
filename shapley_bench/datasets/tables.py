"""From a DataFrame of features and its labels to a Dataset."""

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from captum_gefa._warn import warn
from shapley_bench.datasets.columns import encode, ranked
from shapley_bench.datasets.dataset import Dataset, Split
from shapley_bench.datasets.splits import three_ways

#: Whole numbers with more distinct values than this are taken for a quantity.
_MOST_NUMBERED_CLASSES = 20
_MOST_CLASSES = 10_000


def from_frame(
    name: str, features: pd.DataFrame, labels: pd.Series, seed: int, task: str | None = None
) -> Dataset:
    """Encode and split a table."""
    x, columns = encode(features)
    y, class_names = encoded_labels(labels, task)
    splits = three_ways(Split(torch.from_numpy(x), y), seed)
    names = unique_names([_name(label) for label in features.columns])
    return Dataset(name, "table", *splits, names, class_names, _columns=columns)


def encoded_labels(labels: pd.Series, task: str | None) -> tuple[Tensor, list[str] | None]:
    """Class indices and the sorted classes' names, or numbers and None."""
    numeric = types.is_numeric_dtype(labels.dtype) and not types.is_bool_dtype(labels.dtype)
    if task == "regression" and not numeric:
        raise ValueError(f"task is regression, but the target {labels.name!r} is not all numbers")
    if numeric:
        values = labels.to_numpy(float)
        if not (np.abs(values) < 1e37).all():
            raise ValueError(f"the target {labels.name!r} holds an infinite or huge number")
        most = min(_MOST_NUMBERED_CLASSES, max(len(labels) // 2, 2))
        quantity = (values % 1).any() or labels.nunique() > most
        if task == "regression" or (task is None and quantity):
            return torch.tensor(values, dtype=torch.float32), None
    ranks, distinct = ranked(labels)
    names = [_name(value) for value in distinct]
    _check_classes(names, labels)
    return torch.tensor(ranks, dtype=torch.int64), names


def _check_classes(names: list[str], labels: pd.Series) -> None:
    if not 2 <= len(names) <= _MOST_CLASSES or len(names) == len(labels) > _MOST_NUMBERED_CLASSES:
        raise ValueError(
            f"the target {labels.name!r} has {len(names):,} distinct values in {len(labels):,} "
            f"rows, such as {names[:3]}. Classes must number 2 to {_MOST_CLASSES:,} and recur; "
            "choose another column with target="
        )
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(name.strip().casefold(), name)) != name:
            warn(f"the target's {other!r} and {name!r} are taken as two classes")
            return


def _name(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(filter(None, map(_name, value)))
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def unique_names(names: list[str]) -> list[str]:
    """Number repeated names as pandas does: a, a.1, a.2."""
    taken, repeats, result = set(names), dict.fromkeys(names, -1), []
    for name in names:
        repeats[name] += 1
        while repeats[name] and f"{name}.{repeats[name]}" in taken:
            repeats[name] += 1
        result.append(f"{name}.{repeats[name]}" if repeats[name] else name)
        taken.add(result[-1])
    return result
