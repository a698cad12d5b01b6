"""A Result as a printed table, as HTML for a notebook, and as a DataFrame."""

import base64
import html
import io
import math
from typing import TYPE_CHECKING

import numpy as np

from captum_gefa._extras import require
from captum_gefa.plots import style
from captum_gefa.plots.texts import as_html_text, text_html
from captum_gefa.result.citations import origins_of
from captum_gefa.result.cited_answer import cited_html, cited_text, remarks
from captum_gefa.result.drawing import best_kind, draw
from captum_gefa.result.fields import Fields, description_of
from captum_gefa.result.view import View, value_label

if TYPE_CHECKING:
    from pandas import DataFrame

#: The most that a table shows.
EXAMPLES, OUTPUTS, PLAYERS, PAIRS = 3, 3, 12, 5


def as_text(result: Fields) -> str:
    if description_of(result).notes.get("cites"):
        return cited_text(result)
    blocks = [_headline(result)]
    for example, view in enumerate(_first_views(result)):
        lines = [line for rows in _tables(view) for line in style.aligned(rows)]
        blocks.append("\n".join([_caption(view, example), *lines]))
    return "\n\n".join(blocks + _more_examples(result) + remarks(result))


def as_html(result: Fields) -> str:
    if description_of(result).notes.get("cites"):
        return cited_html(result)
    blocks = [f"<p><b>{html.escape(_headline(result))}</b></p>"]
    for example, view in enumerate(_first_views(result)):
        blocks += [f"<p>{_caption(view, example)}</p>", *_illustrations(view)]
        blocks += map(_html_table, _tables(view))
    blocks += [f"<p>{line}</p>" for line in _more_examples(result) + remarks(result)]
    return as_html_text("div", "\n".join(blocks))


def as_dataframe(result: Fields) -> "DataFrame":
    pandas = require("pandas", "shap")
    n_outputs = math.prod(result.values.shape[1:-1])
    named = any(part.description.output_names for part in result._parts)
    frames, start = [], 0
    for part in result._parts:
        shape = (part.n_examples, n_outputs, part.n_players)
        example, output, player = np.indices(shape).reshape(3, -1)
        columns = {"example": start + example}
        if result.values.ndim > 2:
            columns["output"] = output
        if named and part.n_examples:
            columns["output_name"] = np.array(View(result[start]).output_names, object)[output]
        names = part.description.player_names or list(map(str, range(part.n_players)))
        columns |= {"player": player, "name": np.array(names, object)[player]}
        if part.description.notes.get("cites"):
            origins = np.array(origins_of(result), object).reshape(-1, 3)[player]
            columns |= {"field": origins[:, 0], "document": origins[:, 1]}
        for name, tensor in (("value", result.values), ("std_error", result.std_error)):
            own = tensor[start : start + part.n_examples, ..., : part.n_players]
            columns[name] = own.detach().cpu().double().numpy().reshape(-1)
        frames.append(pandas.DataFrame(columns))
        start += part.n_examples
    filled = [frame for frame in frames if len(frame)]
    return pandas.concat(filled or frames[:1], ignore_index=True)


def _first_views(result: Fields) -> list[View]:
    return [View(result[example]) for example in range(min(len(result), EXAMPLES))]


def _headline(result: Fields) -> str:
    queries = int(result.n_queries.sum()) + result.n_background_queries
    errors = "" if result.std_error.isnan().any() else " ± standard error"
    outside = f" ({result.n_background_queries:,} outside the budget)"
    return (
        f"Result: {value_label(result)}{errors}; {_count(len(result), 'example')}, "
        f"{_count(queries, 'query', 'queries')}{outside if result.n_background_queries else ''}"
    )


def _caption(view: View, example: int) -> str:
    one = view.result
    which = "first" if view.is_order else "strongest"
    facts = [_count(view.n_players, "player") + _shown(view.n_players, PLAYERS, which)]
    if view.n_outputs > 1:
        which = "first" if view.notes.get("generation") else "largest"
        facts.append(_count(view.n_outputs, "output") + _shown(view.n_outputs, OUTPUTS, which))
    facts.append(_count(int(one.n_queries), "query", "queries"))
    if one.exact or one.converged:
        facts.append("exact" if one.exact else "converged")
    return f"Example {example}: {', '.join(facts)}"


def _shown(total: int, most: int, which: str) -> str:
    return f" (the {most} {which} shown)" if total > most else ""


def _more_examples(result: Fields) -> list[str]:
    left = len(result) - EXAMPLES
    return [f"... and {_count(left, 'more example')}: see result[i]"] if left > 0 else []


def _count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _table(view: View) -> list[list[str]]:
    """A header, the players, and the output without and with them."""
    outputs = view.main_outputs(OUTPUTS)
    players = np.arange(view.n_players)
    if view.n_players > PLAYERS or view.is_order:
        players = view.leading(outputs[0], PLAYERS)
    rows = [["player", *(style.one_line(view.output_names[row], 24) for row in outputs)]]
    for player in players.tolist():
        cells = map(style.with_error, view.values[outputs, player], view.std_error[outputs, player])
        rows.append([style.one_line(view.player_name(player)), *cells])
    if (left := view.n_players - len(players)) > 0:
        sums = (view.values[row].sum() - view.values[row, players].sum() for row in outputs)
        rows.append([f"({left:,} more)", *("" if view.is_order else f"{s:+#.4g}" for s in sums)])
    for name, ends in (("(base value)", view.base_value), ("(output)", view.output)):
        rows.append([name, *(f"{ends[row]:#.4g}" for row in outputs)])
    return rows


def _tables(view: View) -> list[list[list[str]]]:
    """The players', and the strongest pairs' if there are any."""
    if view.result.interactions is None:
        return [_table(view)]
    players, values, errors = view.pairs(output := view.find_output(None))
    among = f" of {len(players)} players" * (len(players) < view.n_players)
    rows = [[f"strongest pairs{among}", style.one_line(view.output_names[output], 24)]]
    for pair in map(tuple, style.strongest_pairs(values, PAIRS)):
        names = (style.one_line(view.player_name(players[own]), 24) for own in pair)
        rows.append([" & ".join(names), style.with_error(values[pair], errors[pair])])
    return [_table(view), rows]


def _html_table(rows: list[list[str]]) -> str:
    lines = []
    for number, row in enumerate(rows):
        tag = "td" if number else "th"
        lines.append("".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row))
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _illustrations(view: View) -> list[str]:
    blocks = []
    if (kind := best_kind(view)) in ("image", "heat_map"):
        blocks.append(f'<img alt="{kind}" src="data:image/png;base64,{_png(view, kind)}">')
    if view.has_text:
        blocks.append(text_html(**view.text_values(view.find_output(None))))
    return blocks


def _png(view: View, kind: str) -> str:
    """The picture in base 64, drawn outside pyplot, which would show it a second time."""
    from matplotlib.figure import Figure

    size = (5.6, 4.4)
    if kind == "heat_map":
        size = (4 + 0.2 * min(view.n_players, 60), 2.4 + 0.22 * min(view.n_outputs, 60))
    figure = Figure(size, layout="compressed")
    draw(view.result, kind, None, None, figure.add_subplot())
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=80)
    return base64.b64encode(file.getvalue()).decode()
