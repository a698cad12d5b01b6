"""From a DataFrame of features and its labels to a Dataset."""

import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from captum_gefa._warn import warn
from captum_gefa.datasets.table_files.names import unique_names
from shapley_bench.datasets.columns import encode, ranked
from shapley_bench.datasets.dataset import Dataset, Split
from shapley_bench.datasets.splits import three_ways

#: Whole numbers with more distinct values than this are taken for a quantity.
_MOST_NUMBERED_CLASSES = 20
_MOST_CLASSES = 10_000
MOST_COLUMNS, MOST_CELLS = 10_000, 200_000_000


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
    if "NA" in names:
        warn(f"'NA' is taken as a class of {labels.name!r}; if it means none, empty those cells")
    check_spellings(names, labels.name)


def check_spellings(categories: Iterable[str], column: object) -> None:
    """Warn of categories that differ only in case, spacing or a full stop."""
    spellings: dict[str, str] = {}
    for name in categories:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        if (other := spellings.setdefault(plain, name)) != name:
            warn(f"{other!r} and {name!r} in {column!r} are taken as two categories")
            return


def _name(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(filter(None, map(_name, value)))
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def check_size(shape: tuple[int, ...], where: object) -> None:
    if shape[1] > MOST_COLUMNS or shape[0] * shape[1] > MOST_CELLS:
        raise ValueError(
            f"{where} has {shape[0]:,} rows and {shape[1]:,} columns; at most {MOST_COLUMNS:,} "
            f"columns and {MOST_CELLS:,} cells are read. Take a sample"
        )
    if not shape[0]:
        raise ValueError(f"{where} has no rows")
