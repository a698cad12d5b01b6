"""Means over examples or repeats, with Student's 95% intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapley_bench.intervals import student_95


class Interval(NamedTuple):
    """A mean and its margin, which is infinite for one sample."""

    mean: float
    margin: float

    def text(self, digits: int, sign: str = "") -> str:
        mean = f"{self.mean:{sign}.{digits}f}"
        return f"{mean} ± {self.margin:.{digits}f}" if math.isfinite(self.margin) else mean

    def bounds(self) -> dict[str, float | None]:
        if not math.isfinite(self.margin):
            return {"mean": self.mean, "low": None, "high": None}
        return {"mean": self.mean, "low": self.mean - self.margin, "high": self.mean + self.margin}


def interval(samples: Sequence[float] | np.ndarray) -> Interval:
    values = np.asarray(samples, dtype=float)
    if len(values) < 2:
        return Interval(float(values.mean()), math.inf)
    quantile = student_95(len(values) - 1)
    return Interval(float(values.mean()), float(quantile * values.std(ddof=1) / len(values) ** 0.5))
