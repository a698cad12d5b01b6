"""Error against time, training included."""

from shapley_bench.report._style import (
    NothingToPlotError,
    Scale,
    Spec,
    figure,
    hover,
    looks,
    remark,
    rule,
    title,
)
from shapley_bench.report._text import count
from shapley_bench.report._verdict import cost
from shapley_bench.report._view import View, with_interval
from shapley_bench.report.records import Column


def quadrant(view: View, log: bool) -> Spec:
    """The legend lists the points from the least error to the greatest."""
    cells = [cell for tie in view.ties(Column("l2", "L2", False)) for cell in tie]
    errors = [found for cell in cells if (found := view.score(cell, "l2"))]
    if not cells:
        raise NothingToPlotError("No ranked explainer has an L2 error at this budget.")
    n, known = view.data.n_inputs, looks(view.results)
    x, y = Scale((cell.total_time(n) for cell in cells), log), Scale((e.mean for e in errors), log)
    traces = []
    for cell, error in zip(cells, errors, strict=True):
        text = hover(cell.explainer, f"L2 {with_interval('l2', error)}", cost(cell))
        point = {"x": [x.clip(cell.total_time(n))], "y": [y.clip(error.mean)], "hovertext": [text]}
        traces.append(known[cell.explainer].line(size=13, mode="markers") | point)
    corner = {"xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
    return figure(
        traces,
        460,
        x.axis(f"Seconds for {count(n, 'input')}, with training"),
        y.axis("L2 (lower is better)"),
        title=title("Error against time", view),
        shapes=[rule(x0=0.5, x1=0.5), rule(y0=0.5, y1=0.5)],
        annotations=[remark("quick and accurate", 0, 0, **corner)],
    )
