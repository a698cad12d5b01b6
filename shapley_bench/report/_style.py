"""What the plots share: each explainer's look, axes and layout. A plot is plotly's JSON."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from shapley_bench.report._text import label, number
from shapley_bench.report.records import Outcome

Spec = dict[str, Any]

# Paul Tol's "muted" scheme, made for colour-blind readers. Nine colours and eight symbols give
# 72 explainers a pair of their own.
_COLOURS = "#332288 #CC6677 #117733 #88CCEE #882255 #44AA99 #999933 #AA4499 #DDCC77"
_SYMBOLS = "circle square diamond triangle-up triangle-down cross x star"
INK, FAINT, GRID = "#1c2127", "#8a929c", "#e9ecef"
MARGIN = {"l": 84, "r": 12, "t": 28, "b": 52}
#: The least width of a wide plot within its margins, in pixels: labels are placed for this.
WIDTH = 700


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

    def tag(self, x: list[float], y: list[float], text: str, side: str) -> Spec:
        """A label at the last point, with a thread from the first. It hides with its explainer."""
        return self.trace(
            x=x,
            y=y,
            text=[""] * (len(x) - 1) + [label(text)],
            mode="lines+text",
            textposition=f"middle {side}",
            line={"color": self.colour, "width": 1, "dash": "1px,2px"},
            hoverinfo="skip",
            showlegend=False,
            cliponaxis=False,
        )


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
    }
    return {"data": traces, "layout": base | layout}


def faded(colour: str, alpha: float) -> str:
    return "rgba({},{},{},{})".format(*bytes.fromhex(colour[1:]), alpha)


def axis(title: str, **rest: Any) -> Spec:
    style = {"gridcolor": GRID, "zeroline": False, "showline": True, "linecolor": FAINT}
    return {"title": {"text": label(title), "standoff": 8}, "ticklabelstandoff": 4} | style | rest


def rule(x: tuple[float, float] | None = None, y: tuple[float, float] | None = None) -> Spec:
    """A dashed line. It spans the plot along the axis that is not given."""
    (x0, x1), (y0, y1) = x or (0, 1), y or (0, 1)
    refs = {"xref": "x" if x else "paper", "yref": "y" if y else "paper"}
    line = {"color": FAINT, "width": 1, "dash": "dash"}
    return {"type": "line", "x0": x0, "x1": x1, "y0": y0, "y1": y1, "line": line, **refs}


def remark(text: str, x: float, y: float, **rest: Any) -> Spec:
    font = {"color": "#5b6470", "size": 11}
    return {"text": label(text), "x": x, "y": y, "showarrow": False, "font": font, **rest}


class Scale:
    """An axis that fits some values. On a logarithmic one, those up to `zero` share a line."""

    def __init__(self, values: Iterable[float], log: bool, zero: float = 0.0) -> None:
        finite = [value for value in values if math.isfinite(value)]
        self.log, self.zero = log, zero
        self.small = [value for value in finite if log and value <= zero]
        least = min((value for value in finite if value > zero), default=1.0)
        self.floor = least / 4 if self.small else None
        ends = [self._position(value) for value in finite or [1.0]]
        pad = 0.05 * (max(ends) - min(ends)) or 0.5
        self.low, self.high = min(ends) - pad, max(ends) + pad

    def clip(self, value: float) -> float:
        return self.floor if self.floor is not None and value <= self.zero else value

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        return (self._position(value) - self.low) / (self.high - self.low)

    def at(self, share: float) -> float:
        position = self.low + share * (self.high - self.low)
        return 10**position if self.log else position

    def axis(self, title: str, say: Callable[[float], str] = number, room: float = 1.0) -> Spec:
        """`room` above 1 leaves space past the last value."""
        ends = [self.low, self.low + room * (self.high - self.low)]
        if not self.log:
            return axis(title, range=ends)
        ticks = {tick: say(tick) for tick in self._ticks()}
        if self.floor is not None:
            ticks = {tick: text for tick, text in ticks.items() if tick > 2.5 * self.floor}
            ticks[self.floor] = f"≤ {say(max(self.small))}" if max(self.small) > 0 else "0"
        return axis(title, type="log", range=ends, tickvals=[*ticks], ticktext=[*ticks.values()])

    def _position(self, value: float) -> float:
        return math.log10(self.clip(value)) if self.log else value

    def _ticks(self) -> list[float]:
        span = self.high - self.low
        steps = (1,) if span > 2.5 else (1, 2, 5) if span > 0.9 else ()
        powers = range(math.floor(self.low), math.ceil(self.high) + 1, 1 + int(span // 10))
        ticks = [step * 10.0**power for power in powers for step in steps]
        ticks = ticks or [float(f"{self.at(share):.3g}") for share in (0.1, 0.5, 0.9)]
        return [tick for tick in ticks if self.low <= math.log10(tick) <= self.high]
