"""Arcs over a line of words, for the pairs that act together."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from captum_gefa._help import documented
from captum_gefa.engine.options import whole_number
from captum_gefa.plots import style
from captum_gefa.plots.texts import CELL, FONT_SIZE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A longer line keeps only the words at the arcs' ends.
_COLUMNS = 110


@documented(style.PARAMETERS)
def arcs(
    words: Sequence[str],
    interactions: Any,
    *,
    std_error: Any = None,
    top: int = 8,
    label: str = "Shapley interaction",
    ax: "Axes | None" = None,
) -> "Axes":
    """Join the strongest pairs by arcs, red where they add more together and blue where less.

    It returns the matplotlib axes.

    Parameters
    ----------
    words : sequence of str
        The players, in the order of the text. Of a long one, those without an arc are left out.
    interactions : array or Tensor
        (players, players), of which the upper triangle is read.
    top : int, default 8
        The most arcs.
    label : str, default "Shapley interaction"
        {label}
    """
    from captum_gefa.plots.scaled_text import ScaledText

    matrix = style.as_array("interactions", interactions, 2)
    if matrix.shape != (len(words), len(words)):
        raise ValueError(f"interactions must be square for {len(words)} words, not {matrix.shape}")
    pairs = style.strongest_pairs(matrix, whole_number("top", top, minimum=1))
    values = matrix[tuple(pairs.T)]
    kept, legend = style.fading(values, style.as_errors(std_error, matrix)[tuple(pairs.T)])
    pieces, centres, used = _line(style.as_names("words", words, len(matrix)), pairs)
    width = max(used, 40)
    left, reach = (used - width) / 2, np.ptp(centres[pairs], axis=1)
    heights = 0.6 + 3.4 * np.sqrt(reach / reach.max(initial=1))
    inches = np.multiply(CELL, (width, 6.5)) * FONT_SIZE / 72
    ax = style.axes(ax, inches[0] + 0.2, inches[1] + 1.2 + 0.17 * len(legend))
    ax.set(xlim=(left, left + width), ylim=(-1.2, 4.4), aspect=CELL[1] / CELL[0])
    ax.set_axis_off()
    for column, piece in pieces:
        font = style.plain("DejaVu Sans Mono")
        ax.add_artist(ScaledText(column, -0.8, piece, CELL[0], ha="center", **font))
    scale, turn = style.signed_scale(np.abs(values).max(initial=0)), np.linspace(0, np.pi, 60)
    for k in reversed(range(len(pairs))):
        across = centres[pairs[k]].mean() + reach[k] / 2 * np.cos(turn)
        look: dict[str, Any] = {
            "color": scale.to_rgba(kept[k] * values[k]),
            "solid_capstyle": "butt",
        }
        ax.plot(
            across,
            heights[k] * np.sin(turn),
            linewidth=1.5 + 3 * abs(values[k] / values[0]),
            **look,
        )
    bar = ax.inset_axes((left + 0.25 * width, -1.9, 0.5 * width, 0.4), transform=ax.transData)
    style.colour_bar(ax, scale, label, legend, cax=bar, orientation="horizontal")
    return ax


def _line(words: list[str], pairs: np.ndarray) -> tuple[list[tuple[float, str]], np.ndarray, int]:
    """What is written and the column of its middle; that column for each word; and the width."""
    names, joined = [style.one_line(word, 20) for word in words], set(pairs.ravel().tolist())
    whole = sum(style.text_width(name) + 1 for name in names) <= _COLUMNS
    pieces, centres, column = [], np.zeros(len(words)), 0
    for player, name in enumerate(names):
        shown = whole or player in joined
        if shown or not player or player - 1 in joined:
            width = style.text_width(piece := name if shown else "…")
            centres[player] = column + width / 2
            pieces.append((centres[player], piece))
            column += width + 1
    return pieces, centres, column - 1
