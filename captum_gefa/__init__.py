"""Shapley values for models that can only be queried."""

from captum_gefa.explain.function import shapley_values
from captum_gefa.result import Result

__all__ = [
    "Result",
    "shapley_values",
]
