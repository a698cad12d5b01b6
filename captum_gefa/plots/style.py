"""What the pictures share: colours, axes, and labels that stay plain text."""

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


def one_line(text: object, width: int = 40) -> str:
    """A name as a short label, with line breaks and other invisible characters spelt out."""
    whole = str(text)
    trimmed = whole.strip(" ") or repr(whole)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in trimmed[: width + 1])
    return shown if len(shown) <= width else shown[: width - 1] + "…"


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


def signed_scale(limit: float) -> "ScalarMappable":
    """Blue through white to red, with white at zero."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    colours = LinearSegmentedColormap.from_list("signed", [NEGATIVE, "white", POSITIVE], 255)
    return ScalarMappable(Normalize(-(limit or 1.0), limit or 1.0), colours)
