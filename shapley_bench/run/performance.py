"""The metric P: the L2 error on a scale from 0 to 1."""

import numpy as np

from shapley_bench.report._view import rounding
from shapley_bench.report.records import DatasetResults, Score


def put_performance(data: DatasetResults) -> None:
    """P is 1 at the least L2 of any budget, 0 at that of all-zero values, and logarithmic between.

    BONES puts 0 at the greatest L2, so that one wild method leaves every other close to 1.
    """
    for cell in data.cells:
        cell.scores.pop("p", None)
    cells = [cell for cell in data.cells if cell.ranked and "l2" in cell.scores]
    if not cells or data.truth is None or not data.truth.values.any():
        return
    size = np.linalg.norm(data.truth.values, axis=1).mean()
    errors = np.array([cell.scores["l2"] for cell in cells])
    gains = np.log(size / errors.clip(rounding(data), None))
    shares = (gains / max(gains[:, 0].max(), 1e-12)).clip(0, 1)
    for cell, (mean, high, low) in zip(cells, shares.tolist(), strict=True):
        cell.scores["p"] = Score(mean, low, high)
