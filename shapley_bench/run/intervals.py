"""Means over inputs and seeds, with 95% intervals."""

import math
from typing import NamedTuple

import numpy as np

from captum_gefa._extras import require
from shapley_bench.report.records import Cell, Score

_RANGES = {
    **dict.fromkeys(("l1", "l2", "time", "queries", "train_time", "train_queries"), (0, math.inf)),
    **dict.fromkeys(("inclusion_auc", "exclusion_auc", "inclusion", "exclusion"), (0, 1)),
    "kendall": (-1, 1),
    "naopc": (-math.inf, 1),
    "deletion": (0, math.inf),
}


def score(samples: np.ndarray) -> Score:
    """The mean of (seeds, inputs) samples. NaN is left out, unless there is nothing else.

    The interval allows for other inputs and for other seeds, as two crossed random effects, with
    Satterthwaite's degrees of freedom.
    """
    known = np.ma.masked_invalid(samples)
    if not known.count():
        return Score(math.nan)
    mean = float(known.mean())
    effects = _effects(known)
    if not effects:
        return Score(mean)
    total = sum(own.added for own in effects)
    if not total:
        return Score(mean, mean, mean)
    freedom = 1 / sum((own.observed / total) ** 2 / own.freedom for own in effects if own.added)
    margin = float(require("scipy.special", "bench").stdtrit(max(freedom, 1), 0.975) * total**0.5)
    return Score(mean, mean - margin, mean + margin)


def bounded(metric: str, samples: np.ndarray) -> Score:
    """`score`, with an interval among the metric's possible values."""
    mean, *ends = score(samples)
    return Score(mean, *np.clip(ends, *_RANGES.get(metric, (-math.inf, math.inf))).tolist())


def put_score(cell: Cell, metric: str, samples: np.ndarray) -> None:
    if not np.isnan(samples).all():
        cell.scores[metric] = bounded(metric, samples)


class _Effect(NamedTuple):
    """The mean's variance as one side's means show it, and what of that the side itself adds."""

    observed: float
    added: float
    freedom: int


def _effects(known: np.ma.MaskedArray) -> list[_Effect]:
    of_inputs, of_seeds = known.mean(0), known.mean(1)
    effects = []
    for side in (side for side in (of_inputs, of_seeds) if side.count() > 1):
        variance = float(side.var(ddof=1)) / side.count()
        effects.append(_Effect(variance, variance, side.count() - 1))
    if len(effects) == 2:
        # Noise that is peculiar to one input and one seed is in both; it must count once.
        inputs, seeds = effects
        rest = known - of_inputs - of_seeds[:, None] + known.mean()
        noise = float((rest**2).sum()) / (inputs.freedom * seeds.freedom) / known.count()
        effects[1] = seeds._replace(added=max(seeds.observed - noise, 0))
    return effects
