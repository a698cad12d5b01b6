"""The results as text for a terminal."""

import io
import textwrap
from collections.abc import Sequence

from captum_gefa._extras import require
from shapley_bench.report._terms import METRICS
from shapley_bench.report._text import columns, count, short
from shapley_bench.report._verdict import picks, remarks
from shapley_bench.report._view import MARKS, STATUSES, View, choose, interval, per_player, shown
from shapley_bench.report.records import Cell, Column, Outcome

_SIGNS = dict(zip(MARKS, "*!=#~^", strict=True))
_WIDTH = 100


def table(results: Outcome) -> str:
    """The results as text: for each dataset and budget, the ranking and who wins at what cost.

    Parameters
    ----------
    results : Results
        From `Benchmark.run` or `Results.load`.

    Returns
    -------
    str
        What ``print(results)`` shows. It ranks by L2, or by the first metric if there is no L2.
    """
    choose(results, None, None)
    views = [choose(results, i, None) for i in range(len(results.datasets))]
    parts = [part(view) for view in views for part in (_heading, _scores, _notes, _winners)]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _heading(view: View) -> list[str]:
    name = short(view.data.name, _WIDTH)
    return [name, "=" * columns(name), *(_wrap(f"{k}: {v}") for k, v in view.facts().items())]


def _scores(view: View) -> list[str]:
    metric = view.metric()
    if not any(cell.status == "ok" for cell in view.data.cells):
        return ["No explainer finished."]
    header = ["Explainer"]
    for column in _columns(view):
        header += [short(column.label, 18), *["95% interval"] * (column == metric)]
    # A heading's last word goes on a line of its own, to keep the columns narrow.
    rows = [["\n".join(heading.rsplit(" ", 1)) for heading in header]]
    for own in view.budgets:
        finished = [(rank, cell) for rank, cell in own.standings(metric) if cell.status == "ok"]
        if finished:
            rows += [[per_player(own.budget)], *(_row(own, *row, metric) for row in finished)]
    return _grid(rows, None)


def _columns(view: View) -> list[Column]:
    """The queries of training are in the notes."""
    return [column for column in view.columns if column.name != "train_queries"]


def _row(view: View, rank: int | None, cell: Cell, metric: Column) -> list[str]:
    signs = "".join(_SIGNS[mark] for mark in view.marks(cell))
    row = [f"{rank or '':>2} {short(cell.explainer, 32)} {signs}".rstrip()]
    for column in _columns(view):
        found = view.score(cell, column.name)
        row.append(shown(column.name, found.mean if found else None))
        row += [interval(column.name, found)] * (column == metric)
    return row


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """A table whose first row is its header."""
    return "\n".join(_grid(rows, require("rich.box", "bench").MARKDOWN)).strip()


def _grid(rows: Sequence[Sequence[str]], box: object) -> list[str]:
    """Names to the left and numbers to the right, whatever the terminal. No markup is read."""
    grid = require("rich.table", "bench").Table(*rows[0], box=box, pad_edge=box is not None)
    for column in grid.columns[1:]:
        column.justify = "right"
    for row in rows[1:]:
        grid.add_row(*row)
    plain = {"markup": False, "emoji": False, "force_terminal": False, "legacy_windows": False}
    console = require("rich.console", "bench").Console(file=io.StringIO(), width=10**5, **plain)
    lines = console.render_lines(grid, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def _notes(view: View) -> list[str]:
    cells = view.data.cells
    used = {mark for own in view.budgets for cell in own.cells for mark in own.marks(cell)}
    notes = _how_to_read(view) if any(cell.status == "ok" for cell in cells) else []
    notes += [f"{_SIGNS[mark]} ({mark}) {text}" for mark, text in MARKS.items() if mark in used]
    spent = {c.explainer: s.mean for c in cells if (s := view.score(c, "train_queries"))}
    notes += [f"{who} trained on {count(n, 'query', 'queries')}." for who, n in spent.items() if n]
    stopped: dict[tuple[str, str], list[str]] = {}
    for cell in cells:
        if cell.status != "ok":
            stopped.setdefault((STATUSES[cell.status], cell.note), []).append(short(cell.label, 60))
    notes += [f"{', '.join(who)} {how}: {why}" for (how, why), who in stopped.items()]
    return [_wrap(note) for note in (*notes, *view.data.notes)]


def _how_to_read(view: View) -> list[str]:
    rising = ", ".join(column.label for column in view.columns if column.higher_is_better)
    return [
        f"Ranked by {view.metric().label}; equal ranks are tied. Lower is better"
        + (f", except for {rising}." if rising else "."),
        "A player is a feature, patch or token, and a query is one row sent to the model. Time and "
        "queries are per input.",
        *[f"P is {METRICS['p']}"] * any(column.name == "p" for column in view.columns),
    ]


def _winners(view: View) -> list[str]:
    lines = []
    for own in view.budgets:
        for pick in picks(own, view.metric())[:1]:
            names = ", ".join(short(name, 60) for name in pick.explainers)
            result = ". ".join(filter(None, (pick.score, pick.cost)))
            line = f"At {per_player(own.budget)}. {pick.title}: {names}. {result}."
            lines.append(_wrap(" ".join(filter(None, (line, pick.remark, *remarks(own))))))
    return lines


def _wrap(text: str) -> str:
    return textwrap.fill(short(text, 1000), _WIDTH, subsequent_indent="  ")
