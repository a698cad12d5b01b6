"""Shapley values with their errors, names, file format and display."""

from captum_gefa.result.result import Part, Result

__all__ = ["Part", "Result"]
