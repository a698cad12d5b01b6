"""One dataset at one budget. Every table, verdict and plot takes its order from here."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from numbers import Integral

import numpy as np

from shapley_bench.report._performance import performance, rounding
from shapley_bench.report._text import count, duration, number, short, time_unit
from shapley_bench.report.records import Cell, Column, DatasetResults, Outcome, Score

_COSTS = (
    Column("time", "Time", False),
    Column("queries", "Queries", False),
    Column("train_time", "Training time", False),
    Column("train_queries", "Training queries", False),
)
_TIMES = ("time", "train_time")
_TRAINING = {"train_time", "train_queries"}
COSTS = tuple(column.name for column in _COSTS)
DISTANCES = ("l1", "l2")
#: An L2 under this many times the truth's own error is inflated by more than about 5%.
RESOLVED = 3
MARKS = {
    "exact": "Its values equal the ground truth, but for rounding.",
    "over budget": "It makes more queries than this budget allows. Not ranked.",
    "reference": "The others are compared with it. Not ranked.",
    "baseline": "It shows what a score is worth without a real explanation. Not ranked.",
    "rough truth": "The ground truth's own error is over a third of its L2, and inflates it.",
    "caveat": "It does not reach the Shapley values, however large the budget.",
}
STATUSES = {"cannot play": "does not apply", "failed": "failed"}


@dataclass(frozen=True)
class View:
    results: Outcome
    index: int
    budget: int

    @property
    def data(self) -> DatasetResults:
        return self.results.datasets[self.index]

    @property
    def cells(self) -> list[Cell]:
        return [cell for cell in self.data.cells if cell.budget in (self.budget, None)]

    @property
    def finished(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.status == "ok"]

    @property
    def budgets(self) -> list["View"]:
        """This dataset at each budget."""
        return [View(self.results, self.index, budget) for budget in self.results.budgets]

    @property
    def columns(self) -> list[Column]:
        """The metrics that have a score on this dataset, then the costs; training's if any."""
        used = {"time", *(name for cell in self.data.cells for name in cell.scores)}
        if not any(map(trains, self.data.cells)):
            used -= _TRAINING
        return [column for column in all_columns(self.results) if column.name in used]

    @property
    def metrics(self) -> list[Column]:
        """The columns to rank by."""
        return [c for c in self.columns if c.name not in _TRAINING]

    def metric(self, name: str | None = None) -> Column:
        """By default L2, or the first metric there is."""
        known = {column.name: column for column in self.metrics}
        if name is None:
            return known.get("l2", self.metrics[0])
        if name not in known:
            raise ValueError(f"metric must be one of {list(known)}, not {name!r}")
        return known[name]

    def is_exact(self, cell: Cell) -> bool:
        return id(cell) in self._exact

    def is_ranked(self, cell: Cell) -> bool:
        return cell.ranked and not self._over_budget(cell)

    def measured(self, cell: Cell, metric: str) -> Score | None:
        """P is worked out here, since a run of version 1 holds it on another scale."""
        return self._p.get(id(cell)) if metric == "p" else cell.scores.get(metric)

    def score(self, cell: Cell, metric: str) -> Score | None:
        """None if there is none. The distances of exact values are 0."""
        found = self.measured(cell, metric)
        if found is None or not math.isfinite(found.mean):
            return None
        return Score(0.0, 0.0, 0.0) if metric in DISTANCES and self.is_exact(cell) else found

    def best_first(self, cells: list[Cell], metric: Column) -> list[Cell]:
        return sorted(cells, key=lambda cell: self._badness(cell, metric))

    def ties(self, metric: Column) -> list[list[Cell]]:
        """The ranked cells, best first, in groups whose scores read the same."""
        ranked = [c for c in self.cells if self.is_ranked(c) and self.score(c, metric.name)]
        groups = groupby(
            self.best_first(ranked, metric), lambda c: shown(metric.name, self._badness(c, metric))
        )
        return [list(group) for _, group in groups]

    def standings(self, metric: Column) -> list[tuple[int | None, Cell]]:
        """Every cell with its rank, which a tie shares. Those without one come last."""
        rows: list[tuple[int | None, Cell]] = []
        for tie in self.ties(metric):
            rows += [(len(rows) + 1, cell) for cell in tie]
        ranked = {id(cell) for _, cell in rows}
        rest = self.best_first([cell for cell in self.cells if id(cell) not in ranked], metric)
        return rows + [(None, cell) for cell in sorted(rest, key=lambda c: c.status != "ok")]

    def marks(self, cell: Cell) -> list[str]:
        if cell.status != "ok":
            return []
        truth, l2 = self.data.truth, self.score(cell, "l2")
        flags = {
            "exact": self.is_exact(cell),
            "over budget": self._over_budget(cell),
            "reference": cell.reference,
            "baseline": cell.baseline,
            "rough truth": truth and l2 and 0 < l2.mean < RESOLVED * truth.error,
            "caveat": cell.caveat and not cell.baseline,
        }
        return [mark for mark in MARKS if flags[mark]]

    def facts(self) -> dict[str, str]:
        """What was explained, and what the errors are measured against."""
        data, classes = self.data, Counter(self.data.classes)
        common = [f"{short(name, 40)} ({count(n, 'input')})" for name, n in classes.most_common(4)]
        if len(classes) > 4:
            common.append(f"{len(classes) - 4} more")
        sizes = (data.n_inputs, "held-out input"), (data.n_players, "player")
        runs = [count(*size) for size in (*sizes, (len(self.results.seeds), "seed"))]
        output = f"the {data.scale.replace('_', ' ')} of the predicted class: {', '.join(common)}"
        facts = {"Run": ", ".join(runs), "Model": data.model, "Masking": data.game}
        facts["Explained"] = "the model's output" if data.scale == "value" else output
        facts |= {"Ground truth": _truth(data), "Data": data.credit}
        return {name: fact for name, fact in facts.items() if fact}

    @cached_property
    def _p(self) -> dict[int, Score]:
        return performance(self.data)

    @cached_property
    def _exact(self) -> dict[int, Cell]:
        truth, limit = self.data.truth, rounding(self.data)
        if truth is None or truth.kind == "agreement":
            return {}
        gaps = ((c, c.values - truth.values) for c in self.data.cells if c.values is not None)
        return {id(c): c for c, gap in gaps if np.linalg.norm(gap, axis=-1).mean() <= limit}

    def _over_budget(self, cell: Cell) -> bool:
        """A method that takes no budget is held to this one all the same."""
        allowed = self.budget * self.data.n_players * self.data.rows_per_query
        return cell.overspent or (cell.budget is None and cell.scores["queries"].mean > allowed)

    def _badness(self, cell: Cell, metric: Column) -> float:
        """Exact values differ by rounding only, so they all count as the best of them."""
        if not self.score(cell, metric.name):
            return math.inf
        alike = self._exact.values() if self.is_exact(cell) and metric.name not in COSTS else [cell]
        sign = -1 if metric.higher_is_better else 1
        return min(sign * found.mean for c in alike if (found := self.score(c, metric.name)))


def choose(results: Outcome, dataset: str | int | None, budget: int | None) -> View:
    """By default the first dataset, at the largest budget that leaves something to estimate."""
    if not isinstance(results, Outcome):
        raise TypeError(f"results must be what Benchmark.run returns, not {type(results).__name__}")
    names = [data.name for data in results.datasets]
    index = names.index(dataset) if dataset in names else 0 if dataset is None else dataset
    if not isinstance(index, Integral) or not -len(names) <= int(index) < len(names):
        raise ValueError(f"dataset must be one of {names} or its position, not {dataset!r}")
    if budget is None:
        sampled = [c.budget for c in results.datasets[index].cells if c.ranked and not c.enumerable]
        budget = max(filter(None, sampled), default=results.budgets[0])
    if budget not in results.budgets:
        raise ValueError(f"budget must be one of {results.budgets}, not {budget!r}")
    return View(results, int(index), budget)


def all_columns(results: Outcome) -> list[Column]:
    asked = {column.name: column for column in results.columns}
    qualities = [column for column in results.columns if column.name not in COSTS]
    return [*qualities, *(asked.get(column.name, column) for column in _COSTS)]


def trains(cell: Cell) -> bool:
    """Under a millisecond is the clock around a `fit` that does nothing."""
    if cell.status != "ok":
        return False
    return cell.scores["train_time"].mean >= 1e-3 or cell.scores["train_queries"].mean > 0


def per_player(budget: int) -> str:
    return f"{count(budget, 'query', 'queries')} per player"


def shown(metric: str, value: float | None) -> str:
    return duration(value) if metric in _TIMES else number(value)


def interval(metric: str, found: Score | None, tight: bool = False) -> str:
    """Empty if it is unknown or too narrow to show. Times are in the unit of their mean."""
    if found is None or not found.low < found.high:
        return ""
    size, unit = time_unit(found.mean) if metric in _TIMES else (1, "")
    low, high = number(found.low / size), number(found.high / size)
    to = "\N{EN DASH}" if tight and "-" not in low + high else " to "
    return f"{low}{to}{high} {unit}".rstrip() if low != high else ""


def with_interval(metric: str, found: Score) -> str:
    ends = interval(metric, found)
    return shown(metric, found.mean) + (f" ({ends})" if ends else "")


def _truth(data: DatasetResults) -> str:
    truth = data.truth
    if truth is None:
        return "None, so there are no errors to show."
    error = number(truth.error) if math.isfinite(truth.error) else "unknown"
    agreement = "The distances measure agreement with it, not accuracy."
    remarks = {
        "exact": "",
        "agreement": "" if "agreement" in truth.description else agreement,
        "unconverged": f"Not converged. Its own L2 error: {error}.",
    }
    remark = remarks.get(truth.kind, f"Its own L2 error: {error}.")
    return f"{truth.description[:1].upper()}{truth.description[1:].rstrip('.')}. {remark}".strip()
