"""What the model says as the top players are kept or removed."""

from shapley_bench.report._style import (
    MARGIN,
    Look,
    NothingToPlotError,
    Spec,
    axis,
    figure,
    looks,
    remark,
    title,
)
from shapley_bench.report._text import label, number
from shapley_bench.report._view import View
from shapley_bench.report.records import Curve

_PANELS = {
    "inclusion": ("Inclusion: higher is better", "Top players kept (%)", "Same top class"),
    "exclusion": ("Exclusion: lower is better", "Top players removed (%)", "Same top class"),
    "deletion": ("Deletion: lower is better", "Top players removed (%)", "Relative probability"),
}


def auc_curves(view: View, narrow: bool = False) -> Spec:
    kinds = [kind for kind in _PANELS if any(kind in cell.curves for cell in view.finished)]
    if not kinds:
        raise NothingToPlotError("No inclusion, exclusion or deletion curve was measured here.")
    known, traces = looks(view.results), []
    for cell in view.finished:
        own = [kind for kind in kinds if kind in cell.curves]
        for kind in own:
            n = _suffix(kinds.index(kind))
            where = {"xaxis": f"x{n}", "yaxis": f"y{n}", "showlegend": kind == own[0]}
            traces.append(_trace(known[cell.explainer], cell.curves[kind]) | where)
    plot = figure(traces, 320 * len(kinds) if narrow else 400, {}, {}, annotations=[])
    plot["layout"]["margin"] = MARGIN | {"t": 56}
    plot["layout"]["title"] = title("Keeping and removing the top players", view)
    for place, kind in enumerate(kinds):
        n, (heading, across, up) = _suffix(place), _PANELS[kind]
        turn, gap = (len(kinds) - 1 - place, 0.3) if narrow else (place, 0.24)
        span = [(turn + end) / (len(kinds) - gap) for end in (0, 1 - gap)]
        span[1] = min(span[1], 1.0)
        x, y = ([0, 1], span) if narrow else (span, [0, 1])
        plot["layout"][f"xaxis{n}"] = axis(across, domain=x, anchor=f"y{n}", range=[-2, 102])
        plot["layout"][f"yaxis{n}"] = axis(up, domain=y, anchor=f"x{n}", rangemode="tozero")
        above = {"xref": f"x{n} domain", "yref": f"y{n} domain", "yanchor": "bottom"}
        plot["layout"]["annotations"].append(remark(heading, 0.5, 1, font={"size": 13}, **above))
    return plot


def _trace(look: Look, curve: Curve) -> Spec:
    points = zip(curve.shares, curve.mean, curve.low, curve.high, strict=True)
    hover = [
        f"<b>{label(look.name)}</b><br>{number(mean)} at {label(f'{share:.0%}')}"
        + (f" ({number(low)} to {number(high)})" if low < high else "")
        for share, mean, low, high in points
    ]
    trace = look.line(x=(100 * curve.shares).tolist(), y=curve.mean.tolist())
    trace["line"]["width"] = 1.5
    trace["marker"] |= {"size": 7, "maxdisplayed": 6, "line": {"width": 0}}
    trace["cliponaxis"] = False
    return trace | {"hovertext": hover}


def _suffix(place: int) -> str:
    return str(place + 1) if place else ""
