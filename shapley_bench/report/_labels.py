"""Where to put labels, in pixels, so that they cover neither each other nor the points."""

from collections.abc import Sequence

import numpy as np

from captum_gefa._extras import require

LINE, LETTER, MARKER = 16.0, 6.8, 8.0
_TURNS = np.radians([0, 180, 20, -20, 160, 200, 45, -45, 135, 225, 70, -70, 110, 250, 90, 270])
_REACHES = 10.0 + 8.0 * np.arange(48)


def around(points: np.ndarray, letters: Sequence[int], size: tuple[float, float]) -> np.ndarray:
    """The centre of each point's label: the nearest free place inside a plot of `size`."""
    centres = [*points]
    halves = [np.array([MARKER, MARKER])] * len(points)
    for point, count in zip(points, letters, strict=True):
        half = np.array([count * LETTER / 2 + 2, LINE / 2])
        places = _places(point, half)
        gaps = np.abs(places[:, None] - np.array(centres)) - half - np.array(halves)
        covered = np.clip(-gaps, 0, None).prod(-1).sum(-1)
        outside = np.clip(np.maximum(half - places, places + half - size), 0, None).sum(-1)
        centres.append(places[np.argmin(covered + 1e3 * outside)])
        halves.append(half)
    return np.array(centres[len(points) :]).reshape(-1, 2)


def _places(point: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Candidate centres, nearest first, with the label's near edge facing the point."""
    directions = np.stack([np.cos(_TURNS), np.sin(_TURNS)], -1).round(6)
    edges = np.sign(directions) * half * [1, 0.5]
    return (point + edges + _REACHES[:, None, None] * directions).reshape(-1, 2)


def stacked(heights: Sequence[float], top: float) -> list[float]:
    """Heights between 0 and `top`, a line apart, in the same order and moved little."""
    order = np.argsort(heights, kind="stable")
    spacing = min(LINE, top / len(order)) * np.arange(len(order))
    # Taking the spacing out leaves an isotonic regression.
    fit = require("scipy.optimize", "bench").isotonic_regression(np.array(heights)[order] - spacing)
    return (fit.x.clip(0, top - spacing[-1]) + spacing)[order.argsort()].tolist()
