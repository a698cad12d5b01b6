"""Means over inputs and seeds, with 95% intervals."""

import numpy as np

from captum_gefa._extras import require
from shapley_bench.results import Score


def student_95(freedom: float) -> float:
    """The standard errors in a 95% margin, at these degrees of freedom."""
    return float(require("scipy.special", "bench").stdtrit(freedom, 0.975))


def score(samples: np.ndarray) -> Score | None:
    """The mean of (seeds, inputs) samples. NaN is left out; None if there is nothing else.

    The interval allows for other inputs and for other seeds, as two crossed random effects, with
    Satterthwaite's degrees of freedom.
    """
    known = np.ma.masked_invalid(samples)
    if not known.count():
        return None
    mean = float(known.mean())
    parts = _variances(known)
    if not parts:
        return Score(mean)
    total = sum(variance for variance, _ in parts)
    if not total:
        return Score(mean, mean, mean)
    freedom = 1 / sum((variance / total) ** 2 / own for variance, own in parts)
    margin = float(student_95(freedom) * total**0.5)
    return Score(mean, mean - margin, mean + margin)


def clipped(own: Score, low: float, high: float) -> Score:
    """An interval that stays among the values that are possible."""
    return Score(own.mean, *np.clip([own.low, own.high], low, high).tolist())


def _variances(known: np.ma.MaskedArray) -> list[tuple[float, int]]:
    """What the inputs and the seeds add to the mean's variance, with their degrees of freedom."""
    of_inputs, of_seeds = known.mean(0), known.mean(1)
    sides = [side for side in (of_inputs, of_seeds) if side.count() > 1]
    parts = [(float(side.var(ddof=1)) / side.count(), side.count() - 1) for side in sides]
    if len(parts) == 2:
        # Noise that is peculiar to one input and one seed is in both; it must count once.
        rest = known - of_inputs - of_seeds[:, None] + known.mean()
        noise = float((rest**2).sum()) / (parts[0][1] * parts[1][1]) / known.count()
        parts[1] = (max(parts[1][0] - noise, 0), parts[1][1])
    return parts
