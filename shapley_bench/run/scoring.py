"""From each cell's values to its scores and curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from captum_gefa.storage.store import Store
from quantus_metrics.curves import Curve as OneCurve
from quantus_metrics.curves import area, naopc
from shapley_bench.report.records import Cell, Curve, Truth
from shapley_bench.run.curves import Curves
from shapley_bench.run.intervals import bounded, put_score
from shapley_bench.run.metrics import CURVES, Metric
from shapley_bench.run.progress import Progress
from shapley_bench.run.runner import FAILURES, explained
from shapley_bench.setup.task import Task

#: Deletion curves of many or of unequal steps are averaged at this many shares.
_POINTS = 21


@dataclass(frozen=True)
class Scorer:
    """Fills in the scores of a dataset's finished cells."""

    task: Task
    cells: list[Cell]
    progress: Progress
    notes: list[str]

    def metric(self, name: str, metric: Metric, truth: Truth) -> None:
        """A metric that fails leaves a note, and no score for that cell."""
        games = [self.task.game(row) for row in range(len(self.task))]
        failures = []
        for cell in self.progress.over(self.cells, name):
            assert cell.values is not None
            samples = np.empty(cell.values.shape[:2])
            try:
                for seed, row in np.ndindex(samples.shape):
                    pair = (cell.values[seed, row], truth.values[row])
                    values, true = (own[: games[row].n_players].copy() for own in pair)
                    samples[seed, row] = float(metric.score(values, true, games[row]))
                if np.isinf(samples).any():
                    raise ValueError("it returned infinity")
            except FAILURES as error:
                failures.append(f"on {cell.label} with {explained(error)}")
            else:
                put_score(cell, name, samples)
        if failures:
            times = f"{len(failures)} of {len(self.cells)} times"
            self.notes.append(f"The metric {name} failed {times}, first {failures[0]}")

    def curves(self, names: Sequence[str], seeds: Sequence[int], store: Store) -> None:
        if self.task.scale == "value":
            self.notes.append("nAOPC and the AUCs need a class, and this is a regression.")
            return
        found: dict[tuple[int, str], list[list[OneCurve]]] = {}
        for row in self.progress.over(range(len(self.task)), "curves"):
            curves = Curves(self.task, row, store)
            for (at, cell), name in product(enumerate(self.cells), names):
                assert cell.values is not None
                orders = zip(cell.values[:, row, : curves.game.n_players], seeds, strict=True)
                drawn = [curves.curve(CURVES[name], values, seed) for values, seed in orders]
                found.setdefault((at, name), []).append(drawn)
            curves.save()
        for (at, name), rows in found.items():
            under = naopc if name == "naopc" else area
            put_score(self.cells[at], name, np.array([list(map(under, own)) for own in rows]).T)
            self.cells[at].curves[CURVES[name]] = _mean_curve(CURVES[name], rows)


def _mean_curve(kind: str, rows: list[list[OneCurve]]) -> Curve:
    shares = rows[0][0].shares
    if len(shares) > 2 * _POINTS or any(len(own[0].shares) != len(shares) for own in rows):
        shares = np.linspace(0, 1, _POINTS)
    heights = np.array([[np.interp(shares, *curve) for curve in own] for own in rows])
    return Curve(shares, *np.array([bounded(kind, own) for own in heights.T]).T)
