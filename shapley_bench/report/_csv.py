"""The results as a spreadsheet."""

import csv
import math

from captum_gefa.storage.files import PathLike, atomic
from shapley_bench.report import _text
from shapley_bench.report._view import all_columns, choose
from shapley_bench.report.records import Cell, DatasetResults, Outcome, Score

_MARKS = ("status", "ranked", "enumerable", "overspent", "reference")
_SETTING = ("players", "inputs", "model", "game", "scale", "truth", "truth_error")


def write_csv(results: Outcome, path: PathLike) -> None:
    """Write a row for each dataset, explainer and budget, with every score's 95% interval."""
    choose(results, None, None)
    metrics = [column.name for column in all_columns(results)]
    scores = [name + end for name in metrics for end in ("", "_low", "_high")]
    rows: list[list[object]] = [
        ["dataset", "explainer", "budget", *_MARKS, *scores, *_SETTING, "caveat", "note"]
    ]
    rows += [_row(data, cell, metrics) for data in results.datasets for cell in data.cells]
    # Without the byte order mark Excel reads UTF-8 as the system's code page.
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([_field(entry) for entry in row] for row in rows)


def _row(data: DatasetResults, cell: Cell, metrics: list[str]) -> list[object]:
    marks = [getattr(cell, mark) for mark in _MARKS]
    scores = [float(n) for name in metrics for n in cell.scores.get(name, Score(math.nan))]
    truth = (data.truth.kind, float(data.truth.error)) if data.truth else (None, None)
    setting = [data.n_players, data.n_inputs, data.model, data.game, data.scale, *truth]
    who = [data.name, cell.explainer, cell.budget]
    return [*who, *marks, *scores, *setting, cell.caveat, cell.note]


def _field(entry: object) -> object:
    if isinstance(entry, str):
        return _text.cell(entry)
    return None if isinstance(entry, float) and not math.isfinite(entry) else entry
