"""Everything that the page shows, as JSON: its script only picks, sorts and draws."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from captum_gefa.plots.style import NEGATIVE, POSITIVE
from shapley_bench.report import _curves, _lines, _quadrant, _values
from shapley_bench.report._style import Look, NothingToPlotError, Spec, looks
from shapley_bench.report._terms import terms
from shapley_bench.report._text import label, short, visible
from shapley_bench.report._verdict import Pick, picks, remarks
from shapley_bench.report._view import MARKS, STATUSES, View, choose, interval, per_player, shown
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
        "features": [
            _plot(_lines.time_against_features, own) if views[1:] else None
            for own in views[0].budgets
        ],
        "datasets": [_dataset(view) for view in views],
    }


def _look(look: Look) -> Spec:
    return asdict(look) | {"name": short(look.name, 200), "bar": _values.bar_style(look)}


def _plot(draw: Callable[..., Spec], *arguments: Any) -> Spec | None:
    try:
        return draw(*arguments)
    except NothingToPlotError:
        return None


def _dataset(view: View) -> Spec:
    data, known = view.data, looks(view.results)
    n, same = _n_inputs(data), _values.shares_players(data)
    pictures = [] if data.thumbnails is None else list(data.thumbnails[:n])
    truth = data.truth and {"look": _look(_values.truth_look(data))}
    return {
        "name": short(data.name, 200),
        "facts": [[name, visible(fact)] for name, fact in view.facts().items()],
        "notes": [visible(note) for note in data.notes],
        "terms": [[short(term, 60), meaning] for term, meaning in terms(view)],
        "columns": [_column(column) for column in view.columns],
        "nMetrics": len(view.metrics),
        "metric": visible(view.metric().name),
        "budget": view.budget,
        "inputs": [f"{i}: {short(data.classes[i], 40)}" for i in range(n)],
        "barTitles": {
            "mean" if i is None else i: [_values.bar_title(i, own) for own in (False, True)]
            for i in (None, *range(n))
        },
        "nInputs": data.n_inputs,
        "sharesPlayers": same,
        "players": [[*map(_player, names)] for names in data.player_names[: 1 if same else n]],
        "grid": data.grid,
        "pictures": [_values.picture_uri(picture) for picture in pictures if data.grid],
        "truth": truth and data.truth and truth | _numbers(data.truth.values, n),
        "cells": [_cell(view, cell, known[cell.explainer], n) for cell in data.cells],
        "errors": [
            None if metric.name == "queries" else _plot(_lines.error_against_queries, view, metric)
            for metric in view.metrics
        ],
        "views": [_view(own) for own in view.budgets],
    }


def _n_inputs(data: DatasetResults) -> int:
    each = (len(data.cells) + 1) * max(map(len, data.player_names))
    fitting = _values.n_pictures(data) or max(MAX_VALUES // each, 1)
    return min(data.n_inputs, MAX_INPUTS, fitting)


def _player(name: str) -> list[str]:
    """For a hover box, a wide plot and a narrow one."""
    return [label(name, width) for width in (80, 32, 16)]


def _column(column: Column) -> Spec:
    name, heading = visible(column.name), short(column.label, 60)
    return {"name": name, "label": heading, "up": column.higher_is_better}


def _cell(view: View, cell: Cell, look: Look, n: int) -> Spec:
    scores = [(column.name, view.score(cell, column.name)) for column in view.columns]
    return {
        "look": look.position,
        "stopped": STATUSES.get(cell.status),
        "note": short(cell.note, 2000),
        "caveat": short(cell.caveat, 2000),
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
    places = {id(cell): i for i, cell in enumerate(view.data.cells)}
    return {
        "label": per_player(view.budget),
        "remarks": remarks(view),
        "marks": {places[id(cell)]: view.marks(cell) for cell in view.cells},
        "standings": [
            [[rank, places[id(cell)]] for rank, cell in view.standings(metric)]
            for metric in view.metrics
        ],
        "picks": [[_pick(view, pick) for pick in picks(view, metric)] for metric in view.metrics],
        "quadrant": {
            "linear": _plot(_quadrant.quadrant, view, False),
            "log": _plot(_quadrant.quadrant, view, True),
        },
        "bar": _values.bar_frame(view)["layout"],
        "samples": _plot(_lines.time_against_samples, view),
        "curves": [_plot(_curves.auc_curves, view, narrow) for narrow in (False, True)],
    }


def _pick(view: View, pick: Pick) -> Spec:
    known = looks(view.results)
    texts = {key: visible(getattr(pick, key)) for key in ("title", "score", "cost", "remark")}
    return texts | {
        "close": pick.close,
        "looks": [known[name].position for name in pick.explainers],
    }
