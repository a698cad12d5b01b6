"""The results as text for a terminal."""

import io
import textwrap
from collections.abc import Sequence

from captum_gefa._extras import require
from shapley_bench.report._text import columns, count, short
from shapley_bench.report._verdict import picks
from shapley_bench.report._view import MARKS, View, best_first, choose, interval, score, shown
from shapley_bench.report.records import Cell, Column, Outcome

_SIGNS = dict(zip(MARKS, "*!=~^", strict=True))
_WIDTH = 100


def table(results: Outcome) -> str:
    """A table for each dataset, best first within each budget, and who wins at what cost."""
    choose(results, None, None)
    views = [choose(results, i, None) for i in range(len(results.datasets))]
    parts = [part(view) for view in views for part in (_heading, _scores, _notes, _winners)]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _heading(view: View) -> list[str]:
    name = short(view.data.name, _WIDTH)
    return [name, "=" * columns(name), *(_wrap(f"{k}: {v}") for k, v in view.facts().items())]


def _scores(view: View) -> list[str]:
    metric = view.metric()
    finished = best_first([c for c in view.data.cells if c.status == "ok"], metric)
    if not finished:
        return ["No explainer finished."]
    header = ["Explainer"]
    for column in _columns(view):
        header += [short(column.label, 18), *["95% interval"] * (column == metric)]
    # A heading's last word goes on a line of its own, to keep the columns narrow.
    rows = [["\n".join(heading.rsplit(" ", 1)) for heading in header]]
    for budget in (*view.results.budgets, None):
        if cells := [cell for cell in finished if cell.budget == budget]:
            title = f"{count(budget, 'query', 'queries')} per player" if budget else "No budget"
            rows += [[title], *(_row(view, cell, metric) for cell in cells)]
    return _grid(rows, None)


def _columns(view: View) -> list[Column]:
    """The queries of training are in the notes."""
    return [column for column in view.columns if column.name != "train_queries"]


def _row(view: View, cell: Cell, metric: Column) -> list[str]:
    signs = "".join(_SIGNS[mark] for mark in view.marks(cell))
    row = [f"  {short(cell.explainer, 32)} {signs}".rstrip()]
    for column in _columns(view):
        found = score(cell, column.name)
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
    used = {mark for cell in cells for mark in view.marks(cell)}
    notes = [f"{_SIGNS[mark]} {meaning}" for mark, meaning in MARKS.items() if mark in used]
    trained = {c.explainer: s.mean for c in cells if (s := score(c, "train_queries")) and s.mean}
    notes += [f"{name} trained on {count(n, 'query', 'queries')}." for name, n in trained.items()]
    stopped: dict[tuple[str, str], list[str]] = {}
    for cell in cells:
        if cell.status != "ok":
            stopped.setdefault((cell.status, cell.note), []).append(short(cell.label, 60))
    notes += [f"{', '.join(who)} {status}: {why}" for (status, why), who in stopped.items()]
    return [_wrap(note) for note in (*notes, *view.data.notes)]


def _winners(view: View) -> list[str]:
    lines = []
    for budget in view.results.budgets:
        for pick in picks(View(view.results, view.index, budget), view.metric())[:1]:
            facts = [short(pick.explainer, 60), pick.score, pick.cost]
            line = f"{pick.title} at {budget} per player: {', '.join(filter(None, facts))}."
            lines.append(_wrap(f"{line} {pick.remark}"))
    return lines


def _wrap(text: str) -> str:
    return textwrap.fill(short(text, 1000), _WIDTH, subsequent_indent="  ")
