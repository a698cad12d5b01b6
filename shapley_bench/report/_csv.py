"""The results as a spreadsheet."""

import csv
import math

from captum_gefa.storage.files import PathLike, atomic
from shapley_bench.report import _text
from shapley_bench.report._view import View, all_columns, choose
from shapley_bench.report.records import Cell, Outcome, Score

_MARKS = ("enumerable", "overspent", "reference")
_SETTING = ("players", "inputs", "model", "game", "scale", "truth", "truth_error")


def write_csv(results: Outcome, path: PathLike) -> None:
    """Write a row for each dataset, explainer and budget, with every score's 95% interval.

    A dataset's rows go from best to worst by the metric in the column `ranked_by`. A column such
    as `rank_at_16` holds the ranks that the table shows at that budget.

    Parameters
    ----------
    results : Results
        From `Benchmark.run` or `Results.load`.
    path : str or path
        The file, which is replaced if it exists.
    """
    choose(results, None, None)
    metrics = [column.name for column in all_columns(results)]
    scores = [name + end for name in metrics for end in ("", "_low", "_high")]
    header = ["dataset", "explainer", "budget", "status", "ranked", *_MARKS, *scores, *_SETTING]
    header += [
        "caveat",
        "note",
        "baseline",
        "ranked_by",
        *(f"rank_at_{b}" for b in results.budgets),
    ]
    rows: list[list[object]] = [[*header]]
    for index in range(len(results.datasets)):
        rows += _rows(choose(results, index, None), metrics)
    # Without the byte order mark Excel reads UTF-8 as the system's code page.
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([_field(entry) for entry in row] for row in rows)


def _rows(view: View, metrics: list[str]) -> list[list[object]]:
    metric, top = view.metric(), view.budgets[-1]
    ranks = [{id(cell): rank for rank, cell in own.standings(metric)} for own in view.budgets]
    cells = view.best_first(view.data.cells, metric)
    return [
        [*_row(top, cell, metrics), metric.name, *(own.get(id(cell)) for own in ranks)]
        for cell in sorted(cells, key=lambda cell: (cell.status != "ok", not top.is_ranked(cell)))
    ]


def _row(view: View, cell: Cell, metrics: list[str]) -> list[object]:
    data = view.data
    marks = [cell.status, view.is_ranked(cell), *(getattr(cell, mark) for mark in _MARKS)]
    scores = [float(n) for name in metrics for n in view.measured(cell, name) or Score(math.nan)]
    truth = (data.truth.kind, float(data.truth.error)) if data.truth else (None, None)
    setting = [data.n_players, data.n_inputs, data.model, data.game, data.scale, *truth]
    who = [data.name, cell.explainer, cell.budget]
    return [*who, *marks, *scores, *setting, cell.caveat, cell.note, cell.baseline]


def _field(entry: object) -> object:
    if isinstance(entry, str):
        return _text.cell(entry)
    return None if isinstance(entry, float) and not math.isfinite(entry) else entry
