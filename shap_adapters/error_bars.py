"""An Explanation whose standard errors and bounds follow its values, or else become None."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import shap
from slicer import Obj

from captum_gefa.games.base import Description
from shap_adapters.text_columns import as_codes, cohort_names, has_text

_FIELDS = ("error_std", "lower_bounds", "upper_bounds")


# SHAP's plots know an Explanation by the end of its class's name.
class Explanation(shap.Explanation):
    """SHAP's operations assign new values and leave the old errors beside them.

    Here that drops the errors, and each operation that can work out new ones puts them back. A sum
    or a mean cannot: its error depends on how the errors of its terms are correlated.
    """

    #: The groups and outputs of the game that was explained, for the metrics to score.
    game: Description | None = None

    @property
    def values(self) -> Any:
        return self._s.values

    @values.setter
    def values(self, values: Any) -> None:
        self._s.values = values
        self._set_errors(None, None, None)

    @property
    def data(self) -> Any:
        """The violin plot takes only numbers, and has no other way to be given them."""
        for_violin = sys._getframe(1).f_globals.get("__name__") == "shap.plots._violin"
        return as_codes(self._s.data) if for_violin and has_text(self._s.data) else self._s.data

    @data.setter
    def data(self, data: Any) -> None:
        self._s.data = data

    def cohorts(self, cohorts: Any) -> Any:
        if isinstance(cohorts, int) and has_text(self.data):
            cohorts = cohort_names(self.data, self.feature_names, self.values, cohorts)
        return super().cohorts(cohorts)

    @property
    def abs(self) -> "Explanation":
        errors, low, high = self._errors()
        if low is not None:
            low, high = (
                _by_row(lambda low, high: np.maximum(np.maximum(low, -high), 0), low, high),
                _by_row(lambda low, high: np.maximum(-low, high), low, high),
            )
        return super().abs._set_errors(errors, low, high)

    @property
    def flip(self) -> "Explanation":
        flipped = (None if own is None else np.flip(own) for own in self._errors())
        return super().flip._set_errors(*flipped)

    def hstack(self, other: shap.Explanation) -> "Explanation":
        stacked = _adopted(super().hstack(other), Explanation)
        # Another explainer's error_std is no standard error.
        others = other._errors() if isinstance(other, Explanation) else (None,) * len(_FIELDS)
        pairs = zip(self._errors(), others, strict=True)
        return stacked._set_errors(
            *(None if a is None or b is None else np.hstack([a, b]) for a, b in pairs)
        )

    def __copy__(self) -> "Explanation":
        twin = _adopted(super().__copy__(), type(self))
        twin.game = self.game
        return twin

    def __getitem__(self, item: Any) -> "Explanation":
        if isinstance(item, np.ndarray) and item.dtype == bool and item.shape == (len(self),):
            item = np.flatnonzero(item).tolist()  # of ragged rows, SHAP would take rows 0 and 1
        part = super().__getitem__(item)
        # SHAP builds a new one, with all the old errors, for a name that differs by row.
        if not isinstance(part, Explanation):
            return _adopted(part, Explanation)._set_errors(None, None, None)
        return part

    def _apply_binary_operator(
        self, other: Any, binary_op: Callable[[Any, Any], Any], op_name: str
    ) -> "Explanation":
        result = super()._apply_binary_operator(other, binary_op, op_name)
        errors, low, high = self._errors()
        if isinstance(other, shap.Explanation) or errors is None:
            return result
        if binary_op in (operator.mul, operator.truediv):
            errors = np.abs(binary_op(errors, other))
        if low is not None:
            ends = binary_op(low, other), binary_op(high, other)
            low, high = _by_row(np.minimum, *ends), _by_row(np.maximum, *ends)
        if np.shape(errors) != np.shape(result.values):  # the numbers had more axes
            errors = np.broadcast_to(errors, np.shape(result.values))
        return result._set_errors(errors, low, high)

    def _errors(self) -> tuple[Any, ...]:
        """Copies. Rows of unequal length are an array of arrays, as in `values`."""
        return tuple(_as_array(getattr(self, name)) for name in _FIELDS)

    def _set_errors(self, *fields: Any) -> "Explanation":
        axes = self._s._objects["values"].dim
        for name, field in zip(_FIELDS, fields, strict=True):
            setattr(self._s, name, Obj(field, [] if field is None else axes))
        return self


def _adopted(explanation: Any, kind: type[Explanation]) -> Explanation:
    explanation.__class__ = kind
    return explanation


def _as_array(field: Any) -> Any:
    if isinstance(field, list) and len(set(map(np.shape, field))) > 1:
        return np.fromiter(map(_as_array, field), object, len(field))
    return None if field is None else np.array(field)[()]


def _by_row(function: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    """An elementwise function, also of rows of unequal length."""
    if np.asarray(first).dtype != object:
        return function(first, second)
    rows = (_by_row(function, *pair) for pair in zip(first, second, strict=True))
    return np.fromiter(rows, object, len(first))
