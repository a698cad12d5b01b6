"""Intervals for an accuracy that is uncertain twice: by the training, and by the test images."""

import math

import numpy as np

from shapley_bench.intervals import student_95
from shapley_bench.paper.intervals import Interval


def crossed_interval(scores: np.ndarray) -> Interval:
    """The mean of (repeats, images), with a 95% margin for new repeats and new images.

    Repeats and images are crossed random effects. The degrees of freedom are Satterthwaite's.
    """
    scores = np.asarray(scores, dtype=float)
    (n_repeats, n_images), mean = scores.shape, float(scores.mean())
    if min(n_repeats, n_images) < 2:
        return Interval(mean, math.inf)
    by_repeat, by_image = scores.mean(1, keepdims=True), scores.mean(0, keepdims=True)
    repeats, images = n_images * by_repeat.var(ddof=1), n_repeats * by_image.var(ddof=1)
    rest = np.square(scores - by_repeat - by_image + mean).sum() / (n_repeats - 1) / (n_images - 1)
    total = images + max(repeats - rest, 0)
    if total == 0:
        return Interval(mean, 0.0)
    spread = images**2 / (n_images - 1) + (repeats > rest) * repeats**2 / (n_repeats - 1)
    quantile = student_95(max(total**2 / spread, 1))
    return Interval(mean, float(quantile * math.sqrt(total / scores.size)))
