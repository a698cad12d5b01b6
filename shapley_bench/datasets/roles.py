"""Which column is the target, and which are not features."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from captum_gefa._warn import warn
from captum_gefa.datasets.table_files.names import folded

_TARGETS = ("target", "label", "labels", "class", "outcome", "y")
_ID = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid)|id[ _.-].*|index|idx|#|no\.?|nr\.?|row[ _.]?(names?|number)?"
    r"|unnamed: \d+)|.*[a-z](Id|ID)"
)
#: With fewer rows, text that never repeats may still be categories.
_ENOUGH = 20


@dataclass(frozen=True)
class Roles:
    """What the user says about the columns. None means to find out."""

    target: str | int | None = None
    drop: Sequence[str | int] | None = None
    task: str | None = None

    def kept(self, columns: Sequence[Any], where: str) -> list[int]:
        lone = isinstance(self.drop, str | int)
        wanted: Any = [self.drop] if lone else [] if self.drop is None else self.drop
        dropped = {position(columns, own, "drop", where) for own in wanted}
        return [i for i in range(len(columns)) if i not in dropped]

    def target_position(self, columns: Sequence[Any], among: list[int], where: str) -> int:
        if self.target is not None:
            return position(columns, self.target, "target", where)
        usual = [i for i in among if folded(columns[i]) in _TARGETS]
        if len(usual) > 1:
            names = [columns[i] for i in usual]
            raise ValueError(f"{where}: any of {names} may be the target; say which with target=")
        if not usual and len(among) > 1:
            last = columns[among[-1]]
            warn(f"{where}: the last column, {last!r}, is the target; choose another with target=")
        if not among:
            raise ValueError(f"{where} has no column left for a target")
        return (usual or among)[-1]


def position(columns: Sequence[Any], wanted: Any, option: str, where: object) -> int:
    """The column or sheet of exactly this name, else of nearly this name, else at this position."""
    found = [i for i, name in enumerate(columns) if name == wanted]
    if not found and isinstance(wanted, str):
        found = [i for i, name in enumerate(columns) if folded(name) == folded(wanted)]
    if len(found) > 1:
        raise ValueError(f"{option}: {where} has {wanted!r} at the positions {found}; give one")
    if found:
        return found[0]
    if re.fullmatch(r"-?[0-9]+", str(wanted)) and -len(columns) <= int(wanted) < len(columns):
        return int(wanted) % len(columns)
    listed = ", ".join(map(repr, columns[:40])) + (", ..." if len(columns) > 40 else "")
    raise ValueError(f"{option}: {where} has no {wanted!r}, only {listed}")


def is_id(column: pd.Series, first: bool) -> bool:
    """Whether a column only tells the rows apart: by its name, or by counting them."""
    named = _ID.fullmatch(str(column.name)) is not None
    if column.dtype.kind in "iuf" and (values := column.dropna().to_numpy(float)).size:
        if (values != np.round(values)).any():
            return False
        counts = first and np.array_equal(values, (values[0] == 1) + np.arange(len(column)))
        return bool(counts) or (named and column.nunique() > 0.9 * len(column))
    return named and is_text(column) and column.nunique() > 0.9 * len(column)


def is_text(column: pd.Series) -> bool:
    return types.infer_dtype(column) == "string"


def is_unique_text(column: pd.Series) -> bool:
    """Names, addresses and the like: categories that each occur once."""
    return is_text(column) and _ENOUGH <= column.nunique() == column.count()


def is_prose(column: pd.Series) -> bool:
    if not is_text(column) or 2 * column.nunique() < len(column):
        return False
    return bool(column.head(1000).str.count(r"\S+").median() >= 3)
