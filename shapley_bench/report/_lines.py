"""Plots with a line for each explainer: error against queries, and the two of time."""

import math
from dataclasses import dataclass, field

import numpy as np

from shapley_bench.report._labels import LETTER, stacked
from shapley_bench.report._style import (
    MARGIN,
    WIDTH,
    Look,
    NothingToPlotError,
    Scale,
    Spec,
    axis,
    faded,
    figure,
    looks,
    remark,
    rule,
)
from shapley_bench.report._text import columns, count, duration, label, number, short
from shapley_bench.report._verdict import cost
from shapley_bench.report._view import COSTS, View, score, shown, with_interval
from shapley_bench.report.records import Column, Score

_HEIGHT = 520


@dataclass
class _Series:
    look: Look
    x: list[float] = field(default_factory=list)
    y: list[float] = field(default_factory=list)
    hover: list[str] = field(default_factory=list)

    def add(self, x: float, y: float, *lines: str) -> None:
        self.x.append(x)
        self.y.append(y)
        name = f"<b>{label(self.look.name)}</b>"
        self.hover.append("<br>".join([name, *map(label, filter(None, lines))]))

    def trace(self, x: Scale, y: Scale, **rest: object) -> Spec:
        points = {"x": [*map(x.clip, self.x)], "y": [*map(y.clip, self.y)]}
        return self.look.line() | points | {"hovertext": self.hover} | rest


def error_against_queries(view: View, metric: Column, narrow: bool = False) -> Spec:
    cells = [cell for cell in view.data.cells if cell.status == "ok" and score(cell, metric.name)]
    if not cells:
        raise NothingToPlotError("No explainer finished on this dataset.")
    truth = view.data.truth
    noise = [truth.error] if truth and truth.error > 0 and metric.name == "l2" else []
    distance = metric.name in ("l1", "l2")
    scores = [cell.scores[metric.name] for cell in cells]
    heights = [s.mean for s in scores] + [s.high for s in scores] + noise
    # Methods of a pass or two would leave the budgets a corner of the axis.
    spent = [cell.scores["queries"].mean for cell in cells if cell.budget]
    x = Scale((cell.scores["queries"].mean for cell in cells), True, min(spent, default=0) / 4)
    log = distance or metric.name in COSTS
    y = Scale(heights if log else heights + [s.low for s in scores], log, view.rounding * distance)
    traces, lines = [], []
    for name, look in looks(view.results).items():
        if not (own := [cell for cell in cells if cell.explainer == name]):
            continue
        own.sort(key=lambda cell: cell.budget or 0)
        lines.append(line := _Series(look))
        for cell in own:
            found, marks = cell.scores[metric.name], ", ".join(view.marks(cell))
            result = f"{metric.label} {with_interval(metric.name, found)}"
            line.add(cell.scores["queries"].mean, found.mean, result, cost(cell), marks)
        marker = look.line(hollow=[not cell.ranked for cell in own])["marker"]
        bars = _error_bars([cell.scores[metric.name] for cell in own], y, faded(look.colour, 0.5))
        traces.append(line.trace(x, y, marker=marker, error_y=bars))
    across = x.axis("Queries per input", room=_room(lines, narrow))
    better = "higher" if metric.higher_is_better else "lower"
    up = y.axis(f"{short(metric.label, 30)} ({better} is better)", lambda v: shown(metric.name, v))
    plot = figure(traces + _tags(lines, x, y, narrow), _HEIGHT, across, up)
    for level in map(y.clip, noise):
        where = {"xref": "paper", "xanchor": "left", "yanchor": "bottom"}
        text = remark("The ground truth's own error", 0.01, math.log10(level), **where)
        plot["layout"] |= {
            "shapes": [rule((x.at(0), x.at(1)), (level, level))],
            "annotations": [text],
        }
    return plot


def time_against_samples(view: View, narrow: bool = False) -> Spec:
    if not view.finished:
        raise NothingToPlotError("No explainer finished on this dataset at this budget.")
    measured, known = view.data.n_inputs, looks(view.results)
    sizes = sorted({*np.geomspace(1, 1e5, 21).round().astype(int).tolist(), measured})
    lines = [_Series(known[cell.explainer]) for cell in view.finished]
    for line, cell in zip(lines, view.finished, strict=True):
        for n in sizes:
            total = cell.total_time(n)
            line.add(n, total, f"{duration(total)} for {count(n, 'input')}", cost(cell))
    x, y = Scale(sizes, True), Scale((time for line in lines for time in line.y), True)
    traces = [line.trace(x, y) for line in lines]
    for trace in traces:
        trace["marker"]["size"] = [9 * (n in (measured, sizes[-1])) for n in sizes]
    across = x.axis("Inputs explained", room=_room(lines, narrow))
    up = y.axis("Training and explaining", _seconds)
    text = remark("measured", math.log10(measured), 1, yref="paper", yanchor="bottom")
    extras = {"shapes": [rule(x=(measured, measured))], "annotations": [text]}
    return figure(traces + _tags(lines, x, y, narrow), _HEIGHT, across, up, **extras)


def time_against_features(view: View, narrow: bool = False) -> Spec:
    views = [View(view.results, i, view.budget) for i in range(len(view.results.datasets))]
    views.sort(key=lambda own: own.data.n_players)
    series = {name: _Series(look) for name, look in looks(view.results).items()}
    for place, own in enumerate(views):
        for cell in own.finished:
            where = f"{short(own.data.name, 50)}, {count(own.data.n_players, 'player')}"
            series[cell.explainer].add(place, cell.scores["time"].mean, where, cost(cell))
    if not (lines := [line for line in series.values() if line.x]):
        raise NothingToPlotError("No explainer finished at this budget.")
    x = Scale([-0.2, len(views) - 0.8], False)
    y = Scale((time for line in lines for time in line.y), True)
    letters = max((36 if narrow else 70) // len(views), 6)
    names = [f"{number(v.data.n_players)}<br>{label(v.data.name, letters)}" for v in views]
    ticks = {"tickvals": list(range(len(views))), "ticktext": names, "tickangle": 0}
    ends = x.axis("", room=_room(lines, narrow))["range"]
    across = axis("Datasets by number of players", range=ends, **ticks)
    traces = [line.trace(x, y) for line in lines] + _tags(lines, x, y, narrow)
    up = y.axis("Time per input", _seconds)
    return figure(traces, _HEIGHT + 12, across, up, margin=MARGIN | {"b": MARGIN["b"] + 12})


def _error_bars(scores: list[Score], y: Scale, colour: str) -> Spec:
    """An interval that reaches zero ends at the foot of a logarithmic axis."""
    foot = y.at(0) if y.log else -math.inf
    known = [s.low < s.high and y.clip(s.mean) == s.mean for s in scores]
    above = [s.high - s.mean if k else 0 for s, k in zip(scores, known, strict=True)]
    below = [s.mean - max(s.low, foot) if k else 0 for s, k in zip(scores, known, strict=True)]
    return {"array": above, "arrayminus": below, "color": colour, "thickness": 1, "width": 0}


def _tags(lines: list[_Series], x: Scale, y: Scale, narrow: bool) -> list[Spec]:
    """Each line's name, to the right of the data. A narrow plot has only its legend."""
    if narrow:
        return []
    top = _HEIGHT - MARGIN["t"] - MARGIN["b"]
    heights = stacked([top * y.share(line.y[-1]) for line in lines], top)
    return [
        line.look.tag(
            [x.clip(line.x[-1]), x.at(0.98), x.at(1.03)],
            [y.clip(line.y[-1]), y.clip(line.y[-1]), y.at(height / top)],
            short(line.look.name, 26),
            "right",
        )
        for line, height in zip(lines, heights, strict=True)
    ]


def _room(lines: list[_Series], narrow: bool) -> float:
    """The width of a plot with its labels, over that of its lines."""
    longest = max(columns(short(line.look.name, 26)) for line in lines)
    return 1.0 if narrow else WIDTH / (WIDTH - 30 - LETTER * longest)


def _seconds(tick: float) -> str:
    """Round numbers of seconds would not be round in minutes."""
    return duration(tick) if tick < 1 else f"{number(tick)} s"
