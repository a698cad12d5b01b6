"""Performance against time, training included."""

from collections.abc import Callable

import numpy as np

from shapley_bench.report._labels import LETTER, around
from shapley_bench.report._style import (
    MARGIN,
    WIDTH,
    NothingToPlotError,
    Spec,
    axis,
    figure,
    looks,
    remark,
    rule,
)
from shapley_bench.report._text import columns, count, duration, label, number, short
from shapley_bench.report._verdict import cost
from shapley_bench.report._view import View, score, with_interval
from shapley_bench.report.records import Cell

_HEIGHT, _TICKS = 540, [0, 0.5, 1]
# Good explainers crowd under P = 1, so their labels get room above it.
_LOW, _HIGH = np.array([-0.1, -0.1]), np.array([1.1, 1.15])


def quadrant(view: View, log: bool, narrow: bool = False) -> Spec:
    cells = [cell for cell in view.cells if cell.ranked and score(cell, "l2")]
    if not cells:
        raise NothingToPlotError("No ranked explainer has an L2 error at this budget.")
    n = view.data.n_inputs
    times = [cell.total_time(n) for cell in cells]
    errors = [c.scores["l2"].mean for c in view.data.cells if c.ranked and score(c, "l2")]
    x, x_ticks = _min_max(times, log, 1e-9)
    y, y_ticks = _min_max(errors, log, view.rounding or 1e-12)
    points = np.stack([x(times), 1 - y([cell.scores["l2"].mean for cell in cells])], 1)
    title = f"{'Log time' if log else 'Time'} for {count(n, 'input')}, with training"
    across = axis(title, range=[_LOW[0], _HIGH[0]], tickvals=_TICKS)
    across["ticktext"] = [f"{tick}<br>{duration(x_ticks[i])}" for i, tick in enumerate(_TICKS)]
    up = axis("P, from log L2" if log else "P, from L2", range=[_LOW[1], _HIGH[1]], tickvals=_TICKS)
    up["ticktext"] = [f"{tick}<br>L2 {number(y_ticks[~i], 2)}" for i, tick in enumerate(_TICKS)]
    corner = {"xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
    return figure(
        _points(view, cells, points, narrow),
        _HEIGHT + 12,
        across,
        up,
        margin=MARGIN | {"b": MARGIN["b"] + 12},
        shapes=[rule(x=(0.5, 0.5)), rule(y=(0.5, 0.5))],
        annotations=[remark("quick and accurate", 0, 1, **corner)],
    )


def _min_max(values: list[float], log: bool, floor: float) -> tuple[Callable, list[float]]:
    """What scales the values from 0 to 1, or to 0 if all are equal; and those at the ticks."""
    position = (lambda own: np.log(np.maximum(own, floor))) if log else np.asarray
    low, span = position(min(values)), np.ptp(position(values))
    ticks = low + span * np.array(_TICKS)
    return lambda own: (position(own) - low) / (span or 1), list(np.exp(ticks) if log else ticks)


def _points(view: View, cells: list[Cell], points: np.ndarray, narrow: bool) -> list[Spec]:
    names = [short(cell.explainer, 20 if narrow else 26) for cell in cells]
    size = (260 if narrow else WIDTH, _HEIGHT - MARGIN["t"] - MARGIN["b"])
    ends, known, traces = _label_ends(points, names, size), looks(view.results), []
    for cell, (x, y), name, (end, side) in zip(cells, points.tolist(), names, ends, strict=True):
        look = known[cell.explainer]
        lines = [f"L2 {with_interval('l2', cell.scores['l2'])}", cost(cell)]
        hover = "<br>".join([f"<b>{label(cell.explainer)}</b>", *map(label, lines)])
        traces.append(look.tag([x, end[0]], [y, end[1]], name, side))
        traces.append(look.line(size=12, x=[x], y=[y], hovertext=[hover], mode="markers"))
    return traces


def _label_ends(
    points: np.ndarray, names: list[str], size: tuple[int, int]
) -> list[tuple[list[float], str]]:
    """Where each label's text starts or ends, and which way it runs from there."""
    pixels = size / (_HIGH - _LOW)
    letters = [columns(name) for name in names]
    centres = around((points - _LOW) * pixels, letters, size) / pixels + _LOW
    ends = []
    for point, (x, y), n in zip(points, centres.tolist(), letters, strict=True):
        way = 1 if x >= point[0] else -1
        start = x - way * n * LETTER / 2 / float(pixels[0])
        ends.append(([start, y], "right" if way > 0 else "left"))
    return ends
