"""Means over inputs and seeds, with 95% intervals."""

import numpy as np

from captum_gefa._extras import require
from shapley_bench.results import Score


def score(samples: np.ndarray) -> Score | None:
    """The mean of (seeds, inputs) samples. NaN is left out; None if there is nothing else.

    The interval allows for other inputs and for other seeds: the variance of the inputs' means is
    added to that of the seeds' means, with Welch's degrees of freedom. Noise that is peculiar to
    one input and one seed is in both, so the interval errs on the wide side.
    """
    known = np.ma.masked_invalid(samples)
    if not known.count():
        return None
    mean = float(known.mean())
    sides = [means for axis in (0, 1) if len(means := known.mean(axis).compressed()) > 1]
    if not sides:
        return Score(mean)
    variances = np.array([means.var(ddof=1) / len(means) for means in sides])
    if not variances.any():
        return Score(mean, mean, mean)
    shares = variances / variances.sum()
    freedom = 1 / sum(s**2 / (len(means) - 1) for s, means in zip(shares, sides, strict=True))
    quantile = require("scipy.special", "bench").stdtrit(freedom, 0.975)
    margin = float(quantile * np.sqrt(variances.sum()))
    return Score(mean, mean - margin, mean + margin)


def clipped(own: Score, low: float, high: float) -> Score:
    """An interval that stays among the values that are possible."""
    return Score(own.mean, *np.clip([own.low, own.high], low, high).tolist())
