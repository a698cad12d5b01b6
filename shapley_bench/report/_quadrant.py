"""Performance against time, training included."""

import numpy as np

from shapley_bench.report._labels import LETTER, around
from shapley_bench.report._style import (
    MARGIN,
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
from shapley_bench.results import Cell

_HEIGHT = 540
# Good explainers crowd under P = 1, so their labels get room above it.
_LOW, _HIGH = np.array([-0.1, -0.1]), np.array([1.1, 1.25])


def quadrant(view: View, narrow: bool = False, log_time: bool = True) -> Spec:
    cells = [cell for cell in view.cells if cell.ranked and score(cell, "l2")]
    if not cells:
        raise NothingToPlotError("No ranked explainer has an L2 error at this budget.")
    n, known = view.data.n_inputs, looks(view.results)
    times = np.array([max(cell.total_time(n), 1e-9) for cell in cells])
    spent = _scaled(np.log(times) if log_time else times)
    points = np.stack([spent, [_performance(view, cell) for cell in cells]], -1)
    names = [short(cell.explainer, 16 if narrow else 26) for cell in cells]
    size = (250 if narrow else 620, _HEIGHT - MARGIN["t"] - MARGIN["b"])
    traces = []
    for cell, (x, y), name, (end, side) in zip(
        cells, points.tolist(), names, _label_ends(points, names, size), strict=True
    ):
        look = known[cell.explainer]
        lines = [f"P {number(y)}, L2 {with_interval('l2', cell.scores['l2'])}", cost(cell)]
        hover = "<br>".join([f"<b>{label(cell.explainer)}</b>", *map(label, lines)])
        traces.append(look.tag([x, end[0]], [y, end[1]], name, side))
        traces.append(look.line(size=12, x=[x], y=[y], hovertext=[hover], mode="markers"))
    middle = np.sqrt(times.min() * times.max()) if log_time else (times.min() + times.max()) / 2
    marked = {0: times.min(), 0.5: middle, 1: times.max()}
    texts = [f"{share}<br>{duration(time)}" for share, time in marked.items()]
    title = f"Scaled {'log ' * log_time}time for {count(n, 'input')}, with training"
    across = axis(title, range=[_LOW[0], _HIGH[0]], tickvals=[*marked], ticktext=texts)
    up = axis("P, from L2", range=[_LOW[1], _HIGH[1]], tickvals=[0, 0.25, 0.5, 0.75, 1])
    corner = {"xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
    return figure(
        traces,
        _HEIGHT + 12,
        across,
        up,
        margin=MARGIN | {"b": MARGIN["b"] + 12},
        shapes=[rule(x=(0.5, 0.5)), rule(y=(0.5, 0.5))],
        annotations=[remark("quick and accurate", 0, 1, **corner)],
    )


def _performance(view: View, cell: Cell) -> float:
    """The run's own P; if it was not asked for, the same over the dataset's ranked cells."""
    if found := score(cell, "p"):
        return found.mean
    errors = [c.scores["l2"].mean for c in view.data.cells if c.ranked and score(c, "l2")]
    return 1 - float(_scaled(np.array([cell.scores["l2"].mean, *errors]))[0])


def _scaled(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1.0)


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
