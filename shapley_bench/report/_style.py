"""What the plots share: each explainer's look, axes and layout. A plot is plotly's JSON."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from shapley_bench.report._text import label, number
from shapley_bench.report._view import View, per_player
from shapley_bench.report.records import Outcome

Spec = dict[str, Any]

# Paul Tol's "muted" scheme, made for colour-blind readers. Nine colours and eight symbols give
# 72 explainers a pair of their own.
_COLOURS = "#332288 #CC6677 #117733 #88CCEE #882255 #44AA99 #999933 #AA4499 #DDCC77"
_SYMBOLS = "circle square diamond triangle-up triangle-down cross x star"
INK, FAINT, GRID = "#1c2127", "#8a929c", "#e9ecef"
_TOP = {"y": 1, "yanchor": "top", "pad": {"t": 24}}
MARGIN = {"l": 48, "r": 16, "t": 32, "b": 48}


class NothingToPlotError(ValueError):
    """These results hold nothing for this plot."""


@dataclass(frozen=True)
class Look:
    """An explainer's appearance, the same in every plot of one benchmark."""

    position: int
    name: str
    colour: str
    symbol: str
    dash: str
    hatch: str

    def trace(self, kind: str = "scatter", **rest: Any) -> Spec:
        group = str(self.position)
        return {"type": kind, "name": label(self.name, 40), "legendgroup": group, **rest}

    def line(self, hollow: list[bool] | None = None, size: int = 9, **rest: Any) -> Spec:
        symbol = [self.symbol + "-open" * h for h in hollow] if hollow else self.symbol
        marker = {"color": self.colour, "symbol": symbol, "size": size}
        line = {"color": self.colour, "dash": self.dash, "width": 2}
        edge = {"line": {"color": INK, "width": [0.5 + h for h in hollow] if hollow else 0.5}}
        style: Spec = {"mode": "lines+markers", "marker": marker | edge, "line": line}
        return self.trace(**style | {"hovertemplate": "%{hovertext}<extra></extra>"} | rest)


TRUTH = Look(-1, "Ground truth", INK, "square", "solid", "")


def looks(results: Outcome) -> dict[str, Look]:
    names = dict.fromkeys(cell.explainer for data in results.datasets for cell in data.cells)
    colours, symbols = _COLOURS.split(), _SYMBOLS.split()
    turns = (("solid", ""), ("dash", "/"), ("dot", "."))
    return {
        name: Look(i, name, colours[i % 9], symbols[i % 8], *turns[i // 9 % 3])
        for i, name in enumerate(names)
    }


def figure(traces: list[Spec], height: int, x: Spec, y: Spec, **layout: Any) -> Spec:
    base = {
        "height": height,
        "margin": MARGIN,
        "font": {"family": "system-ui, Segoe UI, Helvetica, Arial, sans-serif", "color": INK},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "align": "left", "font": {"color": INK}},
        "xaxis": x,
        "yaxis": y,
        "legend": {"tracegroupgap": 0},
    }
    return {"data": traces, "layout": base | layout}


def title(heading: str, view: View | None, detail: str = "") -> Spec:
    """What a picture needs to stand alone: by default the view's dataset and budget."""
    where = f"{label(view.data.name)}, {detail or per_player(view.budget)}" if view else detail
    return {"text": f"{label(heading)}<br><sup>{where}</sup>", "x": 0.01, **_TOP}


def hover(name: str, *lines: str) -> str:
    return "<br>".join([f"<b>{label(name)}</b>", *map(label, filter(None, lines))])


def faded(colour: str, alpha: float) -> str:
    return "rgba({},{},{},{})".format(*bytes.fromhex(colour[1:]), alpha)


def axis(title: str, **rest: Any) -> Spec:
    style = {"gridcolor": GRID, "zeroline": False, "showline": True, "linecolor": FAINT}
    room = {"ticklabelstandoff": 4, "automargin": True}
    return {"title": {"text": label(title), "standoff": 10}} | room | style | rest


def rule(**ends: Any) -> Spec:
    """A dashed line. It spans the plot, and its ends are shares of that, unless told otherwise."""
    whole = {"xref": "paper", "yref": "paper", "x0": 0, "x1": 1, "y0": 0, "y1": 1}
    return {"type": "line", "line": {"color": FAINT, "width": 1, "dash": "dash"}} | whole | ends


def remark(text: str, x: float, y: float, **rest: Any) -> Spec:
    font = {"color": "#5b6470", "size": 11}
    return {"text": label(text), "x": x, "y": y, "showarrow": False, "font": font, **rest}


class Scale:
    """An axis that plotly fits to what is shown. On a logarithmic one, zeros share a line."""

    def __init__(self, values: Iterable[float], log: bool, zero: float = 0.0) -> None:
        """Values up to `zero` count as zeros."""
        values = list(values)
        self.log, self.zero = log, zero
        self.small = [value for value in values if log and value <= zero]
        self.large = [value for value in values if value > zero] or [1.0]
        self.floor = min(self.large) / 5

    def clip(self, value: float) -> float:
        return self.floor if self.log and value <= self.zero else value

    def axis(self, title: str) -> Spec:
        """The line of zeros needs ticks of our own, of which it is the first."""
        style: Spec = {"tickformat": ",~g"}
        if not self.log:
            return axis(title, **style)
        if self.small:
            most = max(self.small)
            ticks = {self.floor: f"≤ {number(most)}" if most else "0"}
            ticks |= {tick: number(tick) for tick in self._ticks()}
            style |= {"tickvals": [*ticks], "ticktext": [*ticks.values()]}
        return axis(title, type="log", nticks=5, **style)

    def _ticks(self) -> list[float]:
        low, high = math.log10(2.5 * self.floor), math.log10(max(self.large))
        steps = (1,) if high - low > 2.2 else (1, 3)
        powers = range(math.floor(low), math.ceil(high) + 1, 1 + int((high - low) // 14))
        ticks = [step * 10.0**power for power in powers for step in steps]
        return [tick for tick in ticks if math.log10(tick) > low]
