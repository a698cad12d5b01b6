"""A table with columns of text, for the parts of SHAP that take only numbers."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor


def has_text(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 2


def as_codes(data: np.ndarray) -> np.ndarray:
    """Each text becomes its place in its column's alphabetical order."""
    columns = (
        pd.factorize(own, sort=True)[0] if isinstance(own[0], str) else own for own in data.T
    )
    return np.stack([own.astype(float) for own in columns], 1)


def cohort_names(data: np.ndarray, names: Any, values: np.ndarray, most: int) -> np.ndarray:
    """For each row, the conditions of its leaf in a small tree that separates the values."""
    columns: list[tuple[np.ndarray, str, str | None]] = []
    for name, own in zip(names, data.T, strict=True):
        if isinstance(own[0], str):
            common = pd.Series(own).value_counts().index[:32]
            columns += [(own == text, name, text) for text in common]
        else:
            columns.append((own, name, None))
    table = np.stack([own.astype(float) for own, _, _ in columns], 1)
    model = DecisionTreeRegressor(max_leaf_nodes=most, random_state=0)
    tree, conditions = model.fit(table, values.reshape(len(table), -1)).tree_, {0: list[str]()}
    for node in np.flatnonzero(tree.feature >= 0).tolist():  # parents come first
        (_, name, text), limit = columns[tree.feature[node]], tree.threshold[node]
        sides = (f"<= {limit:g}", f"> {limit:g}") if text is None else (f"!= {text}", f"= {text}")
        for child, side in zip((tree.children_left, tree.children_right), sides, strict=True):
            conditions[child[node]] = [*conditions[node], f"{name} {side}"]
    return np.array([" & ".join(conditions[leaf]) for leaf in model.apply(table)])
