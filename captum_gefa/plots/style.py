"""What the pictures share: colours, axes, and labels that stay plain text."""

import math
import unicodedata
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

POSITIVE, NEGATIVE = "#d6404e", "#2b7bba"
#: Half the width of a 95% interval, in standard errors.
Z95 = 1.96
#: A value this many standard errors from zero keeps its full colour.
SURE = 3

# Tried in turn for characters that matplotlib's own fonts lack.
_FALLBACK_FONTS = (
    "DejaVu Sans",
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Arial Unicode MS",
    "Noto Emoji",
    "Segoe UI Emoji",
    "Symbola",
)

#: For `documented`.
PARAMETERS = """
ax : matplotlib Axes, optional
    Where to draw; a new figure by default.
label : str, default "Shapley value"
    What the values are, for the axis or the colour bar.
std_error : array or Tensor, optional
    One for each value. A value within 3 errors of zero is paler, and one with an infinite error
    has no colour. By default nothing fades.
"""


def as_array(name: str, data: Any, ndim: int | None, finite: bool = True) -> np.ndarray:
    """A tensor, array or list as float64, or an error that names the argument.

    A batch of one, as Captum returns for one example, loses that axis.
    """
    if isinstance(data, torch.Tensor):
        data = data.detach().cpu().double().numpy()
    try:
        array = np.asarray(data, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of numbers, not {data!r:.60}") from error
    while ndim is not None and array.ndim > ndim and len(array) == 1:
        array = array[0]
    if ndim not in (None, array.ndim):
        raise ValueError(f"{name} must have {ndim} axes, not shape {array.shape}")
    if finite and not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array


def as_names(name: str, names: Any, length: int) -> list[Any]:
    """Names by position: a Series would look them up by its index."""
    same_length(name, names, length)
    return list(names)


def same_length(name: str, items: Any, length: int) -> None:
    if len(items) != length:
        raise ValueError(f"{name} must have {length} entries, one per value, not {len(items)}")


def strongest(strengths: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` largest magnitudes, largest first."""
    return np.argsort(-np.abs(strengths), kind="stable")[:count]


def strongest_pairs(matrix: np.ndarray, count: int) -> np.ndarray:
    """(at most `count`, 2): the same above a matrix's diagonal, without zeros."""
    pairs = np.argwhere(np.triu(matrix, 1))
    return pairs[strongest(matrix[tuple(pairs.T)], count)]


def as_errors(std_error: Any, values: np.ndarray) -> np.ndarray:
    """One standard error for each value, NaN if none is given."""
    if std_error is None:
        return np.full(values.shape, np.nan)
    errors = as_array("std_error", std_error, values.ndim, finite=False)
    if errors.shape != values.shape:
        raise ValueError(f"std_error must have shape {values.shape}, not {errors.shape}")
    if (errors < 0).any():
        raise ValueError("std_error must not be negative")
    return errors


def fading(
    values: np.ndarray, errors: np.ndarray, limit: float | None = None
) -> tuple[np.ndarray, list[str]]:
    """The share of its colour that each value keeps, and what a legend must say about that.

    The legend ignores a loss too small to see on a scale up to `limit`, or to the largest value.
    """
    sizes = np.abs(values)
    doubtful = sizes / SURE < errors  # never for an error of 0 or NaN
    kept = np.divide(sizes / SURE, errors, out=np.ones(values.shape), where=doubtful) ** 2
    unknown = np.isinf(errors)
    visible = sizes * (1 - kept) > 0.01 * (limit or sizes.max(initial=0))
    legend = {"paler: may be noise": visible & ~unknown, "no colour: error unknown": unknown}
    return kept, [words for words, where in legend.items() if where.any()]


def with_error(value: float, error: float) -> str:
    """A value, to the second digit of its error."""
    if math.isinf(error):
        return f"{value:+#.4g} ± unknown"
    if error <= 0 or math.isnan(error):
        return f"{value:+#.4g}"
    decimals = 1 - math.floor(math.log10(error))
    if decimals > 7 or abs(value) >= 1e7 or decimals < -5:
        return f"{value:+#.4g} ± {error:.2g}"
    value, error = round(value, decimals), round(error, decimals)
    return f"{value:+.{max(decimals, 0)}f} ± {error:.{max(decimals, 0)}f}"


def one_line(text: object, width: int = 40) -> str:
    """A name as a short label, with line breaks and other invisible characters spelt out."""
    whole = str(text)
    trimmed = whole.strip(" ") or repr(whole)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in trimmed[: width + 1])
    return shown if len(shown) <= width else shown[: width - 1] + "…"


def text_width(text: str) -> int:
    """The text's width in columns."""
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def aligned(rows: list[list[str]]) -> list[str]:
    """A table's lines: names to the left and numbers to the right, also among wide characters."""
    widths, lines = [max(map(text_width, column)) for column in zip(*rows, strict=True)], []
    for row in rows:
        gaps = [" " * (width - text_width(cell)) for cell, width in zip(row, widths, strict=True)]
        lines.append("  " + "   ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]))
    return lines


def plain(family: str | None = None) -> dict[str, Any]:
    """Text properties under which matplotlib reads neither `$x$` nor TeX."""
    from matplotlib import rcParams

    families = [family] if family else rcParams["font.family"]
    return {"parse_math": False, "usetex": False, "fontfamily": [*families, *_installed_fonts()]}


@cache
def _installed_fonts() -> list[str]:
    from matplotlib.font_manager import fontManager

    installed = set(fontManager.get_font_names())
    return [name for name in _FALLBACK_FONTS if name in installed]


def axes(ax: "Axes | None", width: float, height: float) -> "Axes":
    """The user's axes, or those of a new figure of this many inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="compressed")[1]


def colour_bar(
    ax: "Axes", scale: "ScalarMappable", label: str, legend: list[str], **placing: Any
) -> None:
    """The scale, with its label and the lines of a legend."""
    ax.figure.colorbar(scale, ax=ax, **placing).set_label("\n".join([label, *legend]), **plain())


def signed_scale(limit: float) -> "ScalarMappable":
    """Blue through white to red, with white at zero."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    colours = LinearSegmentedColormap.from_list("signed", [NEGATIVE, "white", POSITIVE], 255)
    return ScalarMappable(Normalize(-(limit or 1.0), limit or 1.0), colours)
