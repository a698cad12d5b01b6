"""Plots with a line for each explainer: error against queries, and the two of time."""

import math
from dataclasses import dataclass, field

import numpy as np

from shapley_bench.report._style import (
    Look,
    NothingToPlotError,
    Scale,
    Spec,
    axis,
    faded,
    figure,
    hover,
    looks,
    remark,
    rule,
    title,
)
from shapley_bench.report._text import count, duration, label, number, short
from shapley_bench.report._verdict import cost
from shapley_bench.report._view import COSTS, DISTANCES, View, per_player, with_interval
from shapley_bench.report.records import Cell, Column, Score

_HEIGHT = 460


@dataclass
class _Series:
    look: Look
    x: list[float] = field(default_factory=list)
    y: list[float] = field(default_factory=list)
    hover: list[str] = field(default_factory=list)

    def add(self, x: float, y: float, *lines: str) -> None:
        self.x.append(x)
        self.y.append(y)
        self.hover.append(hover(self.look.name, *lines))

    def trace(self, x: Scale, y: Scale, **rest: object) -> Spec:
        points = {"x": [*map(x.clip, self.x)], "y": [*map(y.clip, self.y)]}
        return self.look.line() | points | {"hovertext": self.hover} | rest


def error_against_queries(view: View, metric: Column) -> Spec:
    view = view.budgets[-1]  # so that only what exceeds every budget is hollow
    cells = view.best_first(view.data.cells, metric)
    scored = [(cell, found) for cell in cells if (found := view.score(cell, metric.name))]
    if not scored:
        raise NothingToPlotError("No explainer finished on this dataset.")
    # Methods of a pass or two would leave the budgets a corner of the axis.
    spent = [cell.scores["queries"].mean for cell, _ in scored if cell.budget]
    x = Scale((cell.scores["queries"].mean for cell, _ in scored), True, min(spent, default=0) / 4)
    heights = [found.mean for _, found in scored]
    y = Scale(heights, metric.name in (*DISTANCES, *COSTS))
    traces = [
        _by_budget(view, metric, [own for own in scored if own[0].explainer == name], x, y)
        for name in dict.fromkeys(cell.explainer for cell, _ in scored)
    ]
    name, better = short(metric.label, 30), "higher" if metric.higher_is_better else "lower"
    up = y.axis(f"{'Seconds' if metric.name == 'time' else name} ({better} is better)")
    budgets = f"budgets of {', '.join(map(str, view.results.budgets))} queries per player"
    heading = title(f"{name} against queries", view, f"{budgets}; hollow points are not ranked")
    plot = figure(traces, _HEIGHT, x.axis("Queries per input"), up, title=heading)
    noise = view.data.truth.error if view.data.truth and metric.name == "l2" else 0
    if 10 * noise > max(min(heights), 0):  # further down, its line would only squeeze the others
        text = {
            "text": "The ground truth's own error",
            "textposition": "start",
            "yanchor": "bottom",
        }
        line = rule(yref="y", y0=noise, y1=noise, label=text | {"font": {"size": 11}})
        plot["layout"]["shapes"] = [line]
    return plot


def time_against_samples(view: View) -> Spec:
    if not view.finished:
        raise NothingToPlotError("No explainer finished on this dataset at this budget.")
    measured, known = view.data.n_inputs, looks(view.results)
    sizes = sorted({*np.geomspace(1, 1e5, 21).round().astype(int).tolist(), measured})
    cells = sorted(view.finished, key=lambda cell: cell.total_time(sizes[-1]))
    lines = [_Series(known[cell.explainer]) for cell in cells]
    for line, cell in zip(lines, cells, strict=True):
        for n in sizes:
            total = cell.total_time(n)
            line.add(n, total, f"{duration(total)} for {count(n, 'input')}", cost(cell))
    x, y = Scale(sizes, True), Scale((time for line in lines for time in line.y), True)
    traces = [line.trace(x, y) for line in lines]
    for trace in traces:
        trace["marker"]["size"] = [9 * (n in (1, measured, sizes[-1])) for n in sizes]
    text = remark("measured", math.log10(measured), 1, yref="paper", yanchor="bottom")
    return figure(
        traces,
        _HEIGHT,
        x.axis("Inputs explained"),
        y.axis("Seconds, with training"),
        title=title(f"Time against inputs, projected from {count(measured, 'input')}", view),
        shapes=[rule(xref="x", x0=measured, x1=measured)],
        annotations=[text],
    )


def time_against_features(view: View) -> Spec:
    views = [View(view.results, i, view.budget) for i in range(len(view.results.datasets))]
    views.sort(key=lambda own: own.data.n_players)
    series = {name: _Series(look) for name, look in looks(view.results).items()}
    for place, own in enumerate(views):
        for cell in own.finished:
            where = f"{short(own.data.name, 50)}, {count(own.data.n_players, 'player')}"
            series[cell.explainer].add(place, cell.scores["time"].mean, where, cost(cell))
    if not (lines := [line for line in series.values() if line.x]):
        raise NothingToPlotError("No explainer finished at this budget.")
    x, y = Scale([], False), Scale((time for line in lines for time in line.y), True)
    names = [f"{label(v.data.name, 14)}<br>({number(v.data.n_players)})" for v in views]
    ticks = {"tickvals": list(range(len(views))), "ticktext": names}
    return figure(
        [line.trace(x, y) for line in lines],
        _HEIGHT,
        axis("Dataset (players)", range=[-0.5, len(views) - 0.5], **ticks),
        y.axis("Seconds per input"),
        title=title("Time against players", None, per_player(view.budget)),
    )


def _by_budget(
    view: View, metric: Column, scored: list[tuple[Cell, Score]], x: Scale, y: Scale
) -> Spec:
    """One explainer's line."""
    cells, scores = zip(*sorted(scored, key=lambda own: own[0].budget or 0), strict=True)
    line = _Series(looks(view.results)[cells[0].explainer])
    for cell, found in zip(cells, scores, strict=True):
        result = f"{metric.label} {with_interval(metric.name, found)}"
        line.add(
            cell.scores["queries"].mean, found.mean, result, cost(cell), ", ".join(view.marks(cell))
        )
    known = [s if s.low < s.high else Score(0, 0, 0) for s in scores]
    bars: Spec = {
        "array": [s.high - s.mean for s in known],
        "arrayminus": [s.mean - s.low for s in known],
    }
    bars |= {"color": faded(line.look.colour, 0.5), "thickness": 1, "width": 0}
    marker = line.look.line(hollow=[not view.is_ranked(cell) for cell in cells])["marker"]
    return line.trace(x, y, marker=marker, error_y=bars)
