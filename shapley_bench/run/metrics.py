"""Scores of one input's values."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from quantus_metrics.distances import kendall_tau, l1_distance, l2_distance
from shapley_bench.report.records import Column
from shapley_bench.setup.game import Game
from shapley_bench.setup.plugins import name_of

COLUMNS = {
    column.name: column
    for column in (
        Column("l1", "L1", False),
        Column("l2", "L2", False),
        Column("kendall", "Kendall", True),
        Column("p", "P", True),
        Column("time", "Time", False),
        Column("queries", "Queries", False),
        Column("naopc", "nAOPC", True),
        Column("inclusion_auc", "Inclusion AUC", True),
        Column("exclusion_auc", "Exclusion AUC", False),
    )
}
#: The curve that each of these is the area of.
CURVES = {"naopc": "deletion", "inclusion_auc": "inclusion", "exclusion_auc": "exclusion"}
#: These describe the game, and not an explainer.
OF_THE_GAME = ("residuals", "intervals")
RESERVED = (*COLUMNS, *OF_THE_GAME, "train_time", "train_queries")


class Metric:
    """A score of your own, for `Benchmark`'s `metrics`. A subclass writes `score`.

    Attributes
    ----------
    name : str
        The column's heading. By default, the name of the class.
    higher_is_better : bool
        False by default.
    """

    name: str = ""
    higher_is_better: bool = False

    def score(self, values: np.ndarray, truth: np.ndarray, game: Game) -> float:
        """Return one input's score as a float, or NaN where it has none.

        Parameters
        ----------
        values, truth : ndarray
            (players,): the explainer's values and the ground truth.
        game : callable
            From (n, players) masks to the model's n outputs. Its queries are charged to nobody.
        """
        raise NotImplementedError(f"{type(self).__name__} must write score")


class FunctionMetric(Metric):
    """A plain `function(values, truth)`, which may also have a parameter called `game`."""

    def __init__(self, function: Callable[..., Any], name: str = "") -> None:
        self.function, self.name = function, name or name_of(function)
        self.higher_is_better = bool(getattr(function, "higher_is_better", False))
        self._wants_game = "game" in inspect.signature(function).parameters

    def score(self, values: np.ndarray, truth: np.ndarray, game: Game) -> float:
        return self.function(values, truth, **({"game": game} if self._wants_game else {}))


def _kendall(values: np.ndarray, truth: np.ndarray) -> float:
    """Constant values have no order. Rounding is not allowed to break the truth's ties."""
    values, truth = (np.round(own / (np.abs(own).max() or 1), 6) for own in (values, truth))
    return kendall_tau(values, truth) if np.ptp(values) and np.ptp(truth) else math.nan


DISTANCES = {
    "l1": FunctionMetric(l1_distance, "l1"),
    "l2": FunctionMetric(l2_distance, "l2"),
    "kendall": FunctionMetric(_kendall, "kendall"),
}
