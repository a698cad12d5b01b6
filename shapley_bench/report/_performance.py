"""The metric P: the L2 error on a scale from 0 to 1."""

import numpy as np

from shapley_bench.report.records import DatasetResults, Score


def performance(data: DatasetResults) -> dict[int, Score]:
    """Each ranked cell's P, by the cell's `id`.

    It is 1 at the least L2 of any budget, 0 at that of all-zero values, and logarithmic between.
    BONES puts 0 at the greatest L2, so that one wild method leaves every other close to 1.
    """
    cells = [cell for cell in data.cells if cell.ranked and "l2" in cell.scores]
    if not cells or data.truth is None or not data.truth.values.any():
        return {}
    size = np.linalg.norm(data.truth.values, axis=1).mean()
    errors = np.array([cell.scores["l2"] for cell in cells])
    gains = np.log(size / errors.clip(rounding(data), None))
    shares = (gains / max(gains[:, 0].max(), 1e-12)).clip(0, 1).tolist()
    return {id(c): Score(p, low, high) for c, (p, high, low) in zip(cells, shares, strict=True)}


def rounding(data: DatasetResults) -> float:
    """Distances up to this are the model's rounding, and not an estimator's error."""
    return 1e-5 * float(abs(data.truth.values).max()) if data.truth else 0.0
