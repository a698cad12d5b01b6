"""Means over examples or repeats, as the paper's tables show them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapley_bench.run.intervals import score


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
    """Of one sample per example, or of (repeats, examples)."""
    values = np.asarray(samples, dtype=float)
    if min(values.shape) < 2:
        return Interval(float(values.mean()), math.inf)
    own = score(np.atleast_2d(values))
    return Interval(own.mean, own.high - own.mean)
