"""Everything that the page shows, as JSON: its script only picks, sorts and draws."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from captum_gefa.plots.style import NEGATIVE, POSITIVE
from shapley_bench.report import _curves, _lines, _quadrant, _values
from shapley_bench.report._style import Look, NothingToPlotError, Spec, looks
from shapley_bench.report._text import count, label, short, visible
from shapley_bench.report._verdict import picks
from shapley_bench.report._view import MARKS, View, choose, interval, score, shown
from shapley_bench.report.records import Cell, Column, DatasetResults, Outcome

#: The page holds single inputs' values up to these limits for each dataset. Means use them all.
MAX_INPUTS, MAX_VALUES = 100, 250_000


def content(results: Outcome) -> Spec:
    views = [choose(results, i, None) for i in range(len(results.datasets))]
    return {
        "budgets": results.budgets,
        "machine": visible(results.machine),
        "marks": MARKS,
        "looks": [_look(look) for look in looks(results).values()],
        "signs": [NEGATIVE, POSITIVE],
        "barFrame": _values.bar_frame()["layout"],
        "barTitles": [[_values.bar_title(a, b) for b in (False, True)] for a in (False, True)],
        "features": [
            _plot(_lines.time_against_features, View(results, 0, budget))
            for budget in results.budgets
        ],
        "datasets": [_dataset(view) for view in views],
    }


def _look(look: Look) -> Spec:
    return asdict(look) | {"name": short(look.name, 200), "bar": _values.bar_style(look)}


def _plot(draw: Callable[..., Spec], *arguments: Any) -> Spec:
    try:
        return {"wide": draw(*arguments), "narrow": draw(*arguments, narrow=True)}
    except NothingToPlotError as reason:
        return {"reason": str(reason)}


def _dataset(view: View) -> Spec:
    data, results, known = view.data, view.results, looks(view.results)
    n, same = _n_inputs(data), _values.shares_players(data)
    pictures = [] if data.thumbnails is None else list(data.thumbnails[:n])
    truth = data.truth and {"look": _look(_values.truth_look(data))}
    return {
        "name": short(data.name, 200),
        "facts": [[name, visible(fact)] for name, fact in view.facts().items()],
        "notes": [visible(note) for note in data.notes],
        "columns": [_column(column) for column in view.columns],
        "nMetrics": len(view.metrics),
        "metric": view.metrics.index(view.metric()),
        "budget": results.budgets.index(view.budget),
        "inputs": [f"{i}: {short(data.classes[i], 40)}" for i in range(n)],
        "nInputs": data.n_inputs,
        "sharesPlayers": same,
        "players": [[*map(_player, names)] for names in data.player_names[: 1 if same else n]],
        "grid": data.grid,
        "pictures": [_values.picture_uri(picture) for picture in pictures if data.grid],
        "truth": truth and data.truth and truth | _numbers(data.truth.values, n),
        "cells": [_cell(view, cell, known[cell.explainer], n) for cell in data.cells],
        "errors": [_plot(_lines.error_against_queries, view, metric) for metric in view.metrics],
        "views": [_view(View(results, view.index, budget)) for budget in results.budgets],
    }


def _n_inputs(data: DatasetResults) -> int:
    each = (len(data.cells) + 1) * max(map(len, data.player_names))
    fitting = _values.n_pictures(data) or max(MAX_VALUES // each, 1)
    return min(data.n_inputs, MAX_INPUTS, fitting)


def _player(name: str) -> list[str]:
    """For a hover box, a wide plot and a narrow one."""
    return [label(name, width) for width in (80, 32, 16)]


def _column(column: Column) -> Spec:
    return {"name": column.name, "label": short(column.label, 60), "up": column.higher_is_better}


def _cell(view: View, cell: Cell, look: Look, n: int) -> Spec:
    scores = [(column.name, score(cell, column.name)) for column in view.columns]
    return {
        "look": look.position,
        "budget": cell.budget,
        "status": cell.status,
        "ranked": cell.ranked,
        "note": short(cell.note, 2000),
        "caveat": short(cell.caveat, 2000),
        "marks": view.marks(cell),
        "scores": [
            s and [s.mean, shown(name, s.mean), interval(name, s, True)] for name, s in scores
        ],
        **({} if cell.values is None else _numbers(cell.values[0], n)),
    }


def _numbers(values: np.ndarray, n: int) -> Spec:
    """To three digits, as the hover boxes show them."""
    rows = np.vstack([values.mean(0), np.abs(values).mean(0), values[:n]]).tolist()
    mean, magnitude, *inputs = [[float(f"{value:.3g}") for value in row] for row in rows]
    return {"mean": mean, "magnitude": magnitude, "values": inputs}


def _view(view: View) -> Spec:
    known = looks(view.results)
    return {
        "label": f"{count(view.budget, 'query', 'queries')} per player",
        "picks": [
            [
                {key: visible(text) for key, text in asdict(pick).items()}
                | {"explainer": known[pick.explainer].position}
                for pick in picks(view, metric)
            ]
            for metric in view.metrics
        ],
        "quadrant": [_plot(_quadrant.quadrant, view, log) for log in (False, True)],
        "samples": _plot(_lines.time_against_samples, view),
        "curves": _plot(_curves.auc_curves, view),
    }
