"""Text coloured by its players' values, as a picture or as HTML."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from captum_gefa._help import documented
from captum_gefa.plots import style
from captum_gefa.plots.style import text_width

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Spans = Sequence[Sequence[int]]

#: A picture shows this many lines of text, and HTML this many characters.
MAX_LINES = 80
MAX_CHARACTERS = 50_000

_COLUMNS = 72
FONT_SIZE = 11
CELL = (0.602, 1.7)  # a character of DejaVu Sans Mono and a line, in font sizes

# The owners of characters that show no player: white space between players, and the rest.
_GAP, _FIXED, _UNREAD = -1, -2, -3
_GREY_INK, _GREY_FILL = "#6e6e6e", "#e4e4e4"
_WORDS = re.compile(r"\S(.*\S)?", re.DOTALL)


@documented(style.PARAMETERS)
def coloured_text(
    text: str,
    spans: Spans,
    values: Any,
    *,
    std_error: Any = None,
    unread: Spans = (),
    label: str = "Shapley value",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a text on red where values are positive and on blue where negative; return the axes.

    Parameters
    ----------
    text : str
        The whole text. Past 80 lines, the picture says how much is left out.
    spans : sequence of (start, end, player)
        Where the players lie, in characters. A player may have several spans. Other text is grey.
    values : array or Tensor
        (players,).
    unread : sequence of (start, end), optional
        What the model never read, such as a truncated tail. It is struck out. None by default.
    """
    values = style.as_array("values", values, 1)
    kept, legend = style.fading(values, style.as_errors(std_error, values))
    owners = _owners(text, spans, kept * values, unread)
    legend += _marks(owners)
    cells = list(_cells(text, owners))
    n_lines = cells[-1][0] + 1 if cells else 1
    used = max((column + text_width(piece) for _, column, piece, _ in cells), default=0)
    columns = max(used, 40)
    left = (used - columns) / 2
    inches = np.multiply(CELL, (columns, n_lines)) * FONT_SIZE / 72
    ax = style.axes(ax, inches[0] + 0.2, inches[1] + 1.2 + 0.17 * len(legend))
    ax.set(xlim=(left, left + columns), ylim=(n_lines, 0), aspect=CELL[1] / CELL[0])
    ax.set_axis_off()
    scale = style.signed_scale(np.abs(values).max(initial=0))
    place = (left + 0.25 * columns, n_lines + 0.5, 0.5 * columns, 0.4)
    bar = ax.inset_axes(place, transform=ax.transData)
    style.colour_bar(ax, scale, label, legend, cax=bar, orientation="horizontal")
    _draw_cells(ax, cells, scale.to_rgba(kept * values))
    return ax


def _draw_cells(ax: "Axes", cells: list[tuple[int, int, str, int]], colours: np.ndarray) -> None:
    from matplotlib.collections import LineCollection, PolyCollection

    from captum_gefa.plots.scaled_text import ScaledText

    font = style.plain("DejaVu Sans Mono")
    boxes, fills, strokes = [], [], []
    for line, column, piece, owner in cells:
        right, top, bottom = column + text_width(piece), line + 0.08, line + 0.92
        if piece.strip():
            ink = "black" if owner >= _GAP else _GREY_INK
            ax.add_artist(ScaledText(column, line + 0.7, piece, CELL[0], color=ink, **font))
        if owner != _GAP:
            boxes.append([(column, top), (right, top), (right, bottom), (column, bottom)])
            fills.append(colours[owner] if owner >= 0 else _GREY_FILL)
        if owner == _UNREAD:
            strokes.append([(column, line + 0.53), (right, line + 0.53)])
    ax.add_collection(PolyCollection(boxes, facecolors=fills, edgecolors="face", linewidths=0.3))
    ax.add_collection(LineCollection(strokes, colors=_GREY_INK, linewidths=0.6))


def text_html(
    text: str, spans: Spans, values: Any, *, std_error: Any = None, unread: Spans = ()
) -> str:
    """The text as escaped HTML, coloured as by `coloured_text`, with values as tooltips."""
    values = style.as_array("values", values, 1)
    errors = style.as_errors(std_error, values)
    kept, legend = style.fading(values, errors)
    owners = _owners(text, spans, kept * values, unread)
    tints = kept * values / (np.abs(values).max(initial=0) or 1.0)
    pieces = []
    for start, end, owner in _runs(owners[:MAX_CHARACTERS]):
        piece = html.escape(text[start:end])
        if owner != _GAP:
            css, title = _html_look(owner, tints, values, errors)
            piece = f'<span style="{css}" title="{title}">{piece}</span>'
        pieces.append(piece)
    if len(text) > MAX_CHARACTERS:
        pieces.append(f"\n<i>… {len(text) - MAX_CHARACTERS:,} more characters</i>")
    if legend := legend + _marks(owners):
        pieces.append(f"\n<small><i>{'; '.join(legend)}</i></small>")
    return as_html_text("div", "".join(pieces), "white-space:pre-wrap;line-height:1.8")


def _html_look(
    owner: int, tints: np.ndarray, values: np.ndarray, errors: np.ndarray
) -> tuple[str, str]:
    """The style and the tooltip of an owner's text."""
    grey = f"color:{_GREY_INK};background:{_GREY_FILL}"
    if owner == _FIXED:
        return grey, "not a player"
    if owner == _UNREAD:
        return f"{grey};text-decoration:line-through", "never read by the model"
    colour = style.POSITIVE if values[owner] > 0 else style.NEGATIVE
    opacity = round(220 * abs(tints[owner]))
    return f"background:{colour}{opacity:02x}", style.with_error(values[owner], errors[owner])


def as_html_text(tag: str, escaped: str, css: str = "") -> str:
    """An element that a notebook's MathJax leaves alone, so that `$x$` stays text."""
    return f'<{tag} class="tex2jax_ignore mathjax_ignore" style="{css}">{escaped}</{tag}>'


def _owners(text: str, spans: Spans, values: np.ndarray, unread: Spans) -> np.ndarray:
    """Each character's owner. One that players share shows the strongest of them."""
    owners = np.full(len(text), _GAP)
    for start, end, player in spans:
        if not (0 <= start <= end <= len(text) and 0 <= player < len(values)):
            raise ValueError(
                f"spans: {[start, end, player]} does not fit a text of {len(text)} characters "
                f"and {len(values)} values"
            )
    for start, end, player in sorted(spans, key=lambda span: abs(values[span[2]])):
        owners[start:end] = player
    for start, end in unread:
        if not 0 <= start <= end <= len(text):
            raise ValueError(f"unread: {[start, end]} does not fit {len(text)} characters")
        owners[start:end] = _UNREAD
    for start, end, owner in _runs(owners):
        if owner == _GAP and (words := _WORDS.search(text, start, end)):
            owners[words.start() : words.end()] = _FIXED
    return owners


def _marks(owners: np.ndarray) -> list[str]:
    """What a legend must say about text that is no player."""
    legend = ["grey: not a player"] if (owners == _FIXED).any() else []
    if count := np.count_nonzero(owners == _UNREAD):
        legend.append(f"struck out: the model never read {count:,} of {len(owners):,} characters")
    return legend


def _runs(owners: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """(start, end, owner) for each stretch with one owner."""
    edges = np.flatnonzero(np.diff(owners, prepend=_UNREAD - 1, append=_UNREAD - 1)).tolist()
    for start, end in pairwise(edges):
        yield start, end, int(owners[start])


def _cells(text: str, owners: np.ndarray) -> Iterator[tuple[int, int, str, int]]:
    """Wrap the text at spaces, and yield (line, column, piece, owner)."""
    line = column = 0
    for word in re.finditer(r"\r?\n|\s|\S{1,24}", text):
        width = text_width(_visible(word[0]))
        if word[0].endswith("\n") or column + width > _COLUMNS:
            line, column = line + 1, 0
            if line == MAX_LINES:
                yield line, 0, f"… {len(text) - word.start():,} more characters", _GAP
                return
            if word[0].isspace():
                continue
        for start, end, owner in _runs(owners[word.start() : word.end()]):
            piece = _visible(word[0][start:end])
            yield line, column, piece, owner
            column += text_width(piece)


def _visible(text: str) -> str:
    return "".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
