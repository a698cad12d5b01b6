"""Which output each row explains."""

from collections.abc import Hashable, Sized
from numbers import Integral
from typing import Any

import numpy as np

from captum_gefa.models.containers import is_series
from captum_gefa.models.estimators import classes_of

PREDICTED, EACH = "predicted", "one for each row"


class Targets:
    """All outputs, one for all rows, each row's predicted class, a field, or a sequence."""

    def __init__(self, target: Any) -> None:
        if getattr(target, "ndim", None) == 0:
            target = target.item()
        self._each: Any = None
        #: The column or key that holds each row's target.
        self.field: str | None = None
        #: None, a position, a class's name or `PREDICTED`, where rows do not bring their own.
        self.shared: Any = None
        if target is None or isinstance(target, str) or _is_position(target):
            self.shared = target
        elif isinstance(target, Sized) and not isinstance(target, tuple | dict | set):
            if len(shape := tuple(getattr(target, "shape", [0]))) != 1:
                raise ValueError(f"target must have one entry per row, not shape {shape}")
            self._each = np.asarray(target) if is_series(target) else target
        else:
            raise TypeError(
                "target must be None, an output's position, 'predicted', 'label', a column's "
                f"name, or a list or array with an entry for each row, not {target!r:.80}"
            )
        self.name = target if isinstance(target, str) else None

    def check_length(self, n_rows: int | None) -> None:
        if self._each is not None and n_rows not in (None, len(self._each)):
            raise ValueError(f"target has {len(self._each):,} entries for {n_rows:,} rows")

    def find_field(self, fields: list[Any], kind: str) -> None:
        """Settle whether a string names a field of the rows, or a class."""
        if self.name == PREDICTED and self.name in fields:
            raise ValueError(
                "target='predicted' is ambiguous, as data has such a column; leave it out of "
                "data, or rename it"
            )
        if self.name in fields and self.name is not None:
            self.field, self.shared = self.name, None
        elif self.name not in (None, PREDICTED) and kind in ("numbers", "table"):
            raise ValueError(f"target {self.name!r} is not 'predicted' or one of {fields!r:.200}")

    def of(self, rows: np.ndarray, labels: list[Any] | None) -> list[Any] | None:
        """Each row's own target as a plain value, if rows have their own."""
        if self._each is None:
            return None if self.field is None else list(map(_plain, labels or ()))
        if not len(rows):
            return []
        if rows[-1] >= len(self._each):
            raise ValueError(f"target has {len(self._each):,} entries, and data has more rows")
        part = self._each[rows[0] : rows[-1] + 1]
        part = part.tolist() if hasattr(part, "tolist") else part
        return [_plain(part[place]) for place in (rows - rows[0]).tolist()]

    def identity(self) -> Any:
        if self._each is not None:
            return EACH
        return int(self.shared) if _is_position(self.shared) else self.field or self.shared


class Labels:
    """The output that a row's target stands for. It is a position unless the data is `labelled`."""

    def __init__(self, function: Any, labelled: bool = True) -> None:
        classes, self._labelled = classes_of(function) if labelled else None, labelled
        self._places: dict[Any, int] | None = None
        if classes is not None and getattr(classes, "ndim", None) == 1:
            self._places = {label: place for place, label in enumerate(classes.tolist())}

    def fault(self, label: Any, n_outputs: int | None = None) -> str | None:
        """Why this cannot be a row's target, if it cannot."""
        if self._places is None:
            # In a dataset, -1 means "no label" or the other class, and never the last output.
            if self._labelled and isinstance(label, int) and label < 0:
                return f"label {label} is negative, and names no output"
        elif not (isinstance(label, Hashable) and label in self._places):
            return f"label {label!r:.80} is not among the model's classes_"
        return target_fault(self.position(label), n_outputs)

    def position(self, label: Any) -> Any:
        return label if self._places is None else self._places[label]


def target_fault(target: object, n_outputs: int | None) -> str | None:
    """Why this is no position of an output, if it is none."""
    if type(target) is not int:
        return f"target must be the position of an output, not {target!r:.80}"
    if not -(n_outputs or 2**62) <= target < (n_outputs or 2**62):
        return f"target {target} does not fit the model's {n_outputs} outputs"
    return None


def _is_position(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _plain(label: Any) -> Any:
    """Whole numbers as int: a column of labels with a gap in it is read as floats."""
    if type(label) is int:
        return label
    label = label.tolist() if hasattr(label, "tolist") else label
    label = label[0] if isinstance(label, list) and len(label) == 1 else label
    whole = isinstance(label, bool) or (isinstance(label, float) and label.is_integer())
    return int(label) if whole else label
