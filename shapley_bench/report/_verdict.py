"""Which explainer wins, at what cost, and how sure that is."""

from dataclasses import dataclass

from shapley_bench.report._text import count, duration, short
from shapley_bench.report._view import COSTS, View, score, with_interval
from shapley_bench.report.records import Cell, Column, Score


@dataclass
class Pick:
    """An explainer worth a look, and why."""

    title: str
    explainer: str
    score: str
    cost: str
    remark: str


def picks(view: View, metric: Column) -> list[Pick]:
    """The winner, the runner-up and the best quicker one; before them exact values, if in reach."""
    ranking = view.ranking(metric)
    found = []
    if exact := _exact(view):
        remark = "The budget covers every coalition, so there is no need to estimate."
        found.append(_pick("Enumerate", exact, metric, remark))
    if ranking:
        title = "Best of the rest" if exact else "Best"
        found.append(_pick(title, ranking[0], metric, _doubts(view, ranking, metric)))
    if ranking[1:] and not exact:
        found.append(_pick("Runner-up", ranking[1], metric))
    if not exact and metric.name not in COSTS:
        n = view.data.n_inputs
        limit = min((cell.total_time(n) / 2 for cell in ranking[:2]), default=0.0)
        remark = f"The best in half the time of either for {count(n, 'input')}, with training."
        quick = [cell for cell in ranking[2:] if cell.total_time(n) <= limit]
        found += [_pick("Quicker", cell, metric, remark) for cell in quick[:1]]
    return found


def cost(cell: Cell) -> str:
    queries = count(cell.scores["queries"].mean, "query", "queries")
    each = f"{queries} and {duration(cell.scores['time'].mean)} per input"
    training = cell.scores["train_time"].mean
    # Below this it is the clock around a `fit` that does nothing.
    return f"{each}, after {duration(training)} of training" if training >= 1e-3 else each


def _exact(view: View) -> Cell | None:
    """The quickest cell that enumerates within the budget and has no error to speak of."""
    data = view.data
    most = max(map(len, data.player_names))
    if data.truth is None or data.truth.kind != "exact" or view.budget * most < 2**most:
        return None
    errors = [(c, score(c, "l2") or score(c, "l1")) for c in view.finished if c.enumerable]
    exact = [cell for cell, error in errors if error and error.mean <= view.rounding]
    return min(exact, key=lambda c: (c.budget or 0, c.total_time(data.n_inputs)), default=None)


def _pick(title: str, cell: Cell, metric: Column, remark: str = "") -> Pick:
    found = score(cell, metric.name)
    result = f"{metric.label} {with_interval(metric.name, found)}" if found else ""
    caveat = f"Caveat: {cell.caveat.rstrip('.')}." if cell.caveat else ""
    return Pick(title, cell.explainer, result, cost(cell), f"{remark} {caveat}".strip())


def _doubts(view: View, ranking: list[Cell], metric: Column) -> str:
    best, *others = ranking
    own = best.scores[metric.name]
    close = [short(c.explainer, 40) for c in others if _overlap(own, c.scores[metric.name])]
    doubts = []
    if close:
        more = f" and {len(close) - 3} more" if close[3:] else ""
        doubts.append(f"Its interval overlaps with {', '.join(close[:3])}{more}.")
    if any(cell.enumerable and cell.budget for cell in view.finished):
        doubts.append("Methods that could enumerate at this budget are not ranked.")
    if metric.name in ("l1", "l2", "kendall", "p"):
        if "noise floor" in view.marks(best):
            doubts.append("The ground truth's own error is of the same size.")
        if view.data.truth and view.data.truth.kind == "agreement":
            doubts.append("This is agreement with another explainer, not accuracy.")
    return " ".join(doubts)


def _overlap(first: Score, second: Score) -> bool:
    return first.mean == second.mean or (first.low <= second.high and second.low <= first.high)
