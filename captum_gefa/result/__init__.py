"""Shapley values with their errors, names, file format and display."""

from captum_gefa.result.fields import by_game, description_of, with_description
from captum_gefa.result.result import Result, result_of

__all__ = ["Result", "by_game", "description_of", "result_of", "with_description"]
