"""Which explainer wins, at what cost, and how sure that is."""

import math
from dataclasses import dataclass

from shapley_bench.report._text import count, duration, number, short
from shapley_bench.report._view import COSTS, DISTANCES, View, shown, trains, with_interval
from shapley_bench.report.records import Cell, Column, Score

#: By these nothing can beat exact values, whatever the intervals say.
_AGAINST_TRUTH = (*DISTANCES, "kendall", "p")


@dataclass
class Pick:
    """One explainer, or several that are tied."""

    title: str
    explainers: list[str]
    score: str
    cost: str
    remark: str
    #: Another's interval overlaps with its own, so its lead may be chance.
    close: bool


def picks(view: View, metric: Column) -> list[Pick]:
    """The best, the next best, and the best of those that take half their time."""
    if not (ties := view.ties(metric)):
        return []
    certain = metric.name in _AGAINST_TRUTH and any(map(view.is_exact, ties[0]))
    found = [_pick(view, metric, "Best", ties[0], [] if certain else ties[1:])]
    found += [_pick(view, metric, "Next best", tie, []) for tie in ties[1:2]]
    if metric.name not in COSTS and (quick := _quicker(view, metric, ties)):
        found.append(_pick(view, metric, "Best in half the time", quick, []))
    return found


def remarks(view: View) -> list[str]:
    """What to know about all picks at this budget."""
    found, most = [], max(map(len, view.data.player_names))
    if 2**most <= view.budget * most:
        found.append(
            f"This budget covers all {number(2**most)} coalitions, so exact values are in reach."
        )
    for why, cells in {
        "Over this budget": [c for c in view.cells if "over budget" in view.marks(c)],
        "Failed": [c for c in view.cells if c.status == "failed"],
    }.items():
        found += [f"{why}, so not ranked: {_names(cells)}."] if cells else []
    return found


def cost(cell: Cell) -> str:
    queries = count(cell.scores["queries"].mean, "query", "queries")
    each = f"{queries} and {duration(cell.scores['time'].mean)} per input"
    training = duration(cell.scores["train_time"].mean)
    return f"{each}, after {training} of training" if trains(cell) else each


def _quicker(view: View, metric: Column, ties: list[list[Cell]]) -> list[Cell]:
    n = view.data.n_inputs
    limit = min((cell.total_time(n) / 2 for tie in ties[:2] for cell in tie), default=0.0)
    for tie in ties[2:]:
        if quick := [c for c in tie if c.total_time(n) <= limit and not _unbeaten(view, c, metric)]:
            return quick
    return []


def _pick(view: View, metric: Column, title: str, tie: list[Cell], rest: list[list[Cell]]) -> Pick:
    """`rest` are those whose intervals to compare with."""
    close = [c for own in rest for c in own if any(_overlap(view, c, t, metric) for t in tie)]
    found = view.score(tie[0], metric.name)
    assert found is not None
    doubts = []
    if close:
        doubts.append(f"The interval overlaps with {_names(close)}, so the lead may be chance.")
    elif rest and math.isnan(found.low) and metric.name != "queries":
        doubts.append("There is no interval, so the lead may be chance.")
    doubts += _doubts(view, tie, metric)
    if tie[1:]:
        title, result, price = f"{title} ({len(tie)} tied)", shown(metric.name, found.mean), ""
        if all(map(view.is_exact, tie)):
            quickest = min(tie, key=lambda cell: cell.total_time(view.data.n_inputs))
            price = f"All are exact. The quickest is {_names([quickest])}: {cost(quickest)}"
    else:
        result, price = with_interval(metric.name, found), cost(tie[0])
    names = [cell.explainer for cell in tie]
    return Pick(title, names, f"{metric.label} {result}", price, " ".join(doubts), bool(close))


def _doubts(view: View, tie: list[Cell], metric: Column) -> list[str]:
    """A pick by cost is also judged by its error."""
    quality = view.metric() if metric.name in COSTS else metric
    doubts, alone = [], not tie[1:]
    if alone and quality != metric and (found := view.score(tie[0], quality.name)):
        doubts.append(f"Its {quality.label} is {shown(quality.name, found.mean)}.")
    if weak := [cell for cell in tie if _unbeaten(view, cell, quality)]:
        who = "" if len(weak) == len(tie) else f": {_names(weak)}"
        baselines = _names(_unbeaten(view, weak[0], quality))
        doubts.append(f"Not clearly better than the baseline {baselines} by {quality.label}{who}.")
    if quality.name in _AGAINST_TRUTH:
        if any("rough truth" in view.marks(cell) for cell in tie):
            doubts.append("The ground truth's own error is of the same size.")
        if view.data.truth and view.data.truth.kind == "agreement":
            doubts.append("This is agreement with another explainer, not accuracy.")
    if alone and tie[0].caveat:
        doubts.append(f"Caveat: {tie[0].caveat.rstrip('.')}.")
    return doubts


def _unbeaten(view: View, cell: Cell, metric: Column) -> list[Cell]:
    """The baselines that score better than this cell, or about as well."""
    if metric.name in COSTS or not view.score(cell, metric.name):
        return []
    return [
        other
        for other in view.finished
        if other.baseline
        and (
            view.best_first([cell, other], metric)[0] is other
            or _overlap(view, cell, other, metric)
        )
    ]


def _overlap(view: View, one: Cell, other: Cell, metric: Column) -> bool:
    a, b = (view.score(cell, metric.name) or Score(math.nan) for cell in (one, other))
    return a.mean == b.mean or (a.low <= b.high and b.low <= a.high)


def _names(cells: list[Cell]) -> str:
    names = ", ".join(short(cell.explainer, 40) for cell in cells[: 4 if len(cells) == 4 else 3])
    return f"{names} and {len(cells) - 3} more" if cells[4:] else names
