"""Text coloured by its players' values, as a picture or as HTML."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from captum_gefa.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Spans = Sequence[Sequence[int]]

#: A picture shows this many lines of text, and HTML this many characters.
MAX_LINES = 80
MAX_CHARACTERS = 50_000

_COLUMNS = 72
_FONT_SIZE = 11
_CELL = (0.602, 1.7)  # a character of DejaVu Sans Mono and a line, in font sizes


def coloured_text(
    text: str, spans: Spans, values: Any, *, label: str = "Shapley value", ax: "Axes | None" = None
) -> "Axes":
    """Draw a text on red where values are positive and on blue where negative.

    Parameters
    ----------
    text : str
        The whole text. Past 80 lines, the picture says how much is left out.
    spans : sequence of (start, end, player)
        Where the players lie, in characters. A player may have several spans.
    values : array or Tensor
        (players,).
    label : str
        What the values are.
    ax : Axes, optional
        Where to draw; a new figure by default.
    """
    values = style.as_array("values", values, 1)
    cells = list(_cells(text, _owners(text, spans, values)))
    n_lines = cells[-1][0] + 1 if cells else 1
    used = max((column + text_width(piece) for _, column, piece, _ in cells), default=0)
    columns = max(used, 40)
    left = (used - columns) / 2
    inches = np.multiply(_CELL, (columns, n_lines)) * _FONT_SIZE / 72
    ax = style.axes(ax, inches[0] + 0.2, inches[1] + 1.2)
    ax.set(xlim=(left, left + columns), ylim=(n_lines, 0), aspect=_CELL[1] / _CELL[0])
    ax.set_axis_off()
    scale = style.signed_scale(np.abs(values).max(initial=0))
    place = (left + 0.25 * columns, n_lines + 0.5, 0.5 * columns, 0.4)
    bar = ax.inset_axes(place, transform=ax.transData)
    ax.figure.colorbar(scale, cax=bar, orientation="horizontal").set_label(label, **style.plain())
    _draw_cells(ax, cells, scale.to_rgba(values))
    return ax


def _draw_cells(ax: "Axes", cells: list[tuple[int, int, str, int]], colours: np.ndarray) -> None:
    from matplotlib.collections import PolyCollection

    from captum_gefa.plots.scaled_text import ScaledText

    font = style.plain("DejaVu Sans Mono")
    boxes, fills = [], []
    for line, column, piece, player in cells:
        if piece.strip():
            ax.add_artist(ScaledText(column, line + 0.7, piece, _CELL[0], **font))
        if player >= 0:
            right, top, bottom = column + text_width(piece), line + 0.08, line + 0.92
            boxes.append([(column, top), (right, top), (right, bottom), (column, bottom)])
            fills.append(colours[player])
    ax.add_collection(PolyCollection(boxes, facecolors=fills, edgecolors="face", linewidths=0.3))


def text_html(text: str, spans: Spans, values: Any) -> str:
    """The text as escaped HTML, coloured as by `coloured_text`, with values as tooltips."""
    values = style.as_array("values", values, 1)
    owners = _owners(text, spans, values)[:MAX_CHARACTERS]
    limit = np.abs(values).max(initial=0) or 1.0
    pieces = []
    for start, end, player in _runs(owners):
        piece = html.escape(text[start:end])
        if player >= 0:
            value = values[player]
            colour = style.POSITIVE if value > 0 else style.NEGATIVE
            colour += f"{round(220 * abs(value) / limit):02x}"
            piece = f'<span style="background:{colour}" title="{value:+.3g}">{piece}</span>'
        pieces.append(piece)
    if len(owners) < len(text):
        pieces.append(f"\n<i>… {len(text) - len(owners):,} more characters</i>")
    return as_html_text("div", "".join(pieces), "white-space:pre-wrap;line-height:1.8")


def as_html_text(tag: str, escaped: str, css: str = "") -> str:
    """An element that a notebook's MathJax leaves alone, so that `$x$` stays text."""
    return f'<{tag} class="tex2jax_ignore mathjax_ignore" style="{css}">{escaped}</{tag}>'


def _owners(text: str, spans: Spans, values: np.ndarray) -> np.ndarray:
    """Each character's player, or -1. One that players share shows the strongest of them."""
    owners = np.full(len(text), -1)
    for start, end, player in spans:
        if not (0 <= start <= end <= len(text) and 0 <= player < len(values)):
            raise ValueError(
                f"spans: {[start, end, player]} does not fit a text of {len(text)} characters "
                f"and {len(values)} values"
            )
    for start, end, player in sorted(spans, key=lambda span: abs(values[span[2]])):
        owners[start:end] = player
    return owners


def _runs(owners: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """(start, end, player) for each stretch with one owner."""
    edges = np.flatnonzero(np.diff(owners, prepend=-2, append=-2)).tolist()
    for start, end in pairwise(edges):
        yield start, end, int(owners[start])


def _cells(text: str, owners: np.ndarray) -> Iterator[tuple[int, int, str, int]]:
    """Wrap the text at spaces, and yield (line, column, piece, player)."""
    line = column = 0
    for word in re.finditer(r"\r?\n|\s|\S{1,24}", text):
        width = text_width(_visible(word[0]))
        if word[0].endswith("\n") or column + width > _COLUMNS:
            line, column = line + 1, 0
            if line == MAX_LINES:
                yield line, 0, f"… {len(text) - word.start():,} more characters", -1
                return
            if word[0].isspace():
                continue
        for start, end, player in _runs(owners[word.start() : word.end()]):
            piece = _visible(word[0][start:end])
            yield line, column, piece, player
            column += text_width(piece)


def _visible(text: str) -> str:
    return "".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def text_width(text: str) -> int:
    """The text's width in columns."""
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
