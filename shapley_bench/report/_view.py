"""One dataset at one budget: what the table, the verdict and the plots each show."""

import math
from collections import Counter
from dataclasses import dataclass
from numbers import Integral

from shapley_bench.report._text import count, duration, number, short, time_unit
from shapley_bench.report.records import Cell, Column, DatasetResults, Outcome, Score

_COSTS = (
    Column("time", "Time", False),
    Column("queries", "Queries", False),
    Column("train_time", "Training time", False),
    Column("train_queries", "Training queries", False),
)
_TIMES = ("time", "train_time")
COSTS = tuple(column.name for column in _COSTS)
#: What each mark means. All but the last two keep a cell out of the rankings.
MARKS = {
    "enumerable": "Its budget covers every coalition, or it asks about them all. Not ranked.",
    "over budget": "It sent the model more rows than the budget allows. Not ranked.",
    "reference": "The others are compared with it. Not ranked.",
    "noise floor": "Its L2 is within twice the ground truth's own error, so may be overstated.",
    "caveat": "Its values do not tend to this game's Shapley values.",
}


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
    def columns(self) -> list[Column]:
        """The metrics that have a score on this dataset, then the costs."""
        used = {name for cell in self.data.cells for name in cell.scores}
        return [c for c in all_columns(self.results) if c.name in used or c.name == "time"]

    @property
    def metrics(self) -> list[Column]:
        """The columns to rank by."""
        return [column for column in self.columns if not column.name.startswith("train_")]

    def metric(self, name: str | None = None) -> Column:
        """By default L2, or the first metric there is."""
        known = {column.name: column for column in self.metrics}
        if name is None:
            return known.get("l2", self.metrics[0])
        if name not in known:
            raise ValueError(f"metric must be one of {list(known)}, not {name!r}")
        return known[name]

    def ranking(self, metric: Column) -> list[Cell]:
        return best_first([c for c in self.cells if c.ranked and score(c, metric.name)], metric)

    def marks(self, cell: Cell) -> list[str]:
        truth, l2 = self.data.truth, score(cell, "l2")
        noisy = truth and l2 and cell.ranked and truth.error > 0 and l2.mean < 2 * truth.error
        flags = (cell.enumerable, cell.overspent, cell.reference, noisy, cell.caveat)
        marks = [mark for mark, flag in zip(MARKS, flags, strict=True) if flag]
        return marks if cell.status == "ok" else []

    @property
    def rounding(self) -> float:
        """Distances up to this are the model's rounding, and not an estimator's error."""
        return 1e-5 * float(abs(self.data.truth.values).max()) if self.data.truth else 0.0

    def facts(self) -> dict[str, str]:
        """What was explained, and what the errors are measured against."""
        data, classes = self.data, Counter(self.data.classes)
        shown = [f"{short(name, 40)} ({count(n, 'input')})" for name, n in classes.most_common(4)]
        if len(classes) > 4:
            shown.append(f"{len(classes) - 4} more")
        sizes = (data.n_inputs, "held-out input"), (data.n_players, "player")
        runs = [count(*size) for size in (*sizes, (len(self.results.seeds), "seed"))]
        facts = {"Run": ", ".join(runs), "Model": data.model, "Game": data.game}
        facts |= {"Scale": data.scale, "Class": ", ".join(shown)}
        facts |= {"Ground truth": _truth(data), "Data": data.credit}
        return {name: fact for name, fact in facts.items() if fact}


def choose(results: Outcome, dataset: str | int | None, budget: int | None) -> View:
    """By default the first dataset, at the largest budget that still ranks a sampling method."""
    if not isinstance(results, Outcome):
        raise TypeError(f"results must be what Benchmark.run returns, not {type(results).__name__}")
    names = [data.name for data in results.datasets]
    index = names.index(dataset) if dataset in names else 0 if dataset is None else dataset
    if not isinstance(index, Integral) or not -len(names) <= int(index) < len(names):
        raise ValueError(f"dataset must be one of {names} or its position, not {dataset!r}")
    if budget is None:
        sampled = [cell.budget for cell in results.datasets[index].cells if cell.ranked]
        budget = max(filter(None, sampled), default=results.budgets[0])
    if budget not in results.budgets:
        raise ValueError(f"budget must be one of {results.budgets}, not {budget!r}")
    return View(results, int(index), budget)


def all_columns(results: Outcome) -> list[Column]:
    asked = {column.name: column for column in results.columns}
    qualities = [column for column in results.columns if column.name not in COSTS]
    return [*qualities, *(asked.get(column.name, column) for column in _COSTS)]


def score(cell: Cell, metric: str) -> Score | None:
    found = cell.scores.get(metric)
    return found if found and math.isfinite(found.mean) else None


def best_first(cells: list[Cell], metric: Column) -> list[Cell]:
    sign = -1 if metric.higher_is_better else 1

    def badness(cell: Cell) -> float:
        found = score(cell, metric.name)
        return sign * found.mean if found else math.inf

    return sorted(cells, key=badness)


def shown(metric: str, value: float | None) -> str:
    # One poor explainer pushes every other's P close to 1.
    return duration(value) if metric in _TIMES else number(value, 4 if metric == "p" else 3)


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
        "agreement": "" if "agreement" in truth.description else agreement,
        "unconverged": f"Not converged. Its own L2 error: {error}.",
    }
    remark = remarks.get(truth.kind, f"Its own L2 error: {error}.")
    return f"{truth.description[:1].upper()}{truth.description[1:].rstrip('.')}. {remark}".strip()
