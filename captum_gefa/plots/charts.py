"""Bars, the answer-by-prompt heat map, and error against queries."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from captum_gefa._help import documented
from captum_gefa.engine.options import whole_number
from captum_gefa.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@documented(style.PARAMETERS)
def bars(
    values: Any,
    std_error: Any = None,
    names: Sequence[str] | None = None,
    *,
    top: int = 15,
    label: str = "Shapley value",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the largest values as bars, with 95% intervals, and return the matplotlib axes.

    Parameters
    ----------
    values : array, Tensor or Series
        (players,), or a batch of one.
    std_error : array or Tensor, optional
        (players,). An infinite error is drawn as a dotted line across the picture, and NaN as
        nothing. By default there are no intervals.
    names : sequence of str, optional
        The players' names; by default a Series' index, or their numbers.
    top : int, default 15
        The most players to show, by magnitude. The axis says how many are left out.

    Examples
    --------
    >>> from captum_gefa import plots
    >>> ax = plots.bars([0.4, -0.1], std_error=[0.05, 0.05], names=["income", "age"])
    """
    if names is None and hasattr(values, "iloc") and values.ndim == 1:
        names = values.index
    values = style.as_array("values", values, 1)
    if names is not None:
        names = style.as_names("names", names, len(values))
    errors = style.as_errors(std_error, values)
    shown = style.strongest(values, whole_number("top", top, minimum=1))
    ax = style.axes(ax, 6.4, 1.3 + 0.28 * max(len(shown), 2))
    rows = np.arange(len(shown))
    ax.barh(rows, values[shown], color=np.where(values[shown] > 0, style.POSITIVE, style.NEGATIVE))
    label += _draw_intervals(ax, rows, values[shown], errors[shown])
    if len(shown) < len(values):
        rest = values.sum() - values[shown].sum()
        label += f"\n{len(values) - len(shown):,} more players sum to {rest:.3g}"
    return _labelled(ax, [i if names is None else names[i] for i in shown], label)


def cohort_bars(
    values: np.ndarray,
    errors: np.ndarray,
    names: Sequence[str],
    cohorts: Sequence[object],
    top: int,
    label: str,
    ax: "Axes | None",
) -> "Axes":
    """As `bars`, from (cohorts, players), with a colour for each cohort."""
    shown, height = style.strongest(np.abs(values).max(0), top), 0.8 / len(cohorts)
    ax = style.axes(ax, 6.4, min(1.3 + 0.17 * max(len(shown), 2) * (len(cohorts) + 1), 30))
    drawn, words = [], []
    for number, (own, error) in enumerate(zip(values[:, shown], errors[:, shown], strict=True)):
        rows = np.arange(len(shown)) - 0.4 + (number + 0.5) * height
        drawn.append(ax.barh(rows, own, height))
        words.append(_draw_intervals(ax, rows, own, error))
    _legend(ax, drawn, cohorts)
    return _labelled(ax, [names[i] for i in shown], label + max(words, key=len))


def _labelled(ax: "Axes", names: list[Any], label: str) -> "Axes":
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.set_yticks(range(len(names)), list(map(style.one_line, names)), **style.plain())
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.set_xlabel(label, **style.plain())
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _legend(ax: "Axes", artists: list[Any], names: Iterable[object]) -> None:
    """Named afterwards, because a legend drops labels that start with an underscore."""
    legend = ax.legend(artists, ["name"] * len(artists), frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=style.one_line(name, 60), **style.plain())


def _draw_intervals(ax: "Axes", rows: np.ndarray, values: np.ndarray, errors: np.ndarray) -> str:
    """Draw the intervals, and return the words that explain them."""
    known = np.isfinite(errors)
    words = ""
    if errors[known].any():
        widths = style.Z95 * errors[known]
        ax.errorbar(values[known], rows[known], xerr=widths, fmt="none", color="k", capsize=3)
        words = ", with 95% intervals"
    for row in rows[np.isinf(errors)]:
        ax.axhline(row, color="k", linestyle=":", linewidth=1)
    return f"{words} (dotted: error unknown)" if np.isinf(errors).any() else words


@documented(style.PARAMETERS)
def heat_map(
    values: Any,
    answer: Sequence[str],
    prompt: Sequence[str],
    *,
    std_error: Any = None,
    top: int = 60,
    label: str = "Shapley value",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw what each part of a prompt gave to each token of the answer, and return the axes.

    Parameters
    ----------
    values : array or Tensor
        (answer tokens, prompt parts), or any (outputs, players).
    answer, prompt : sequence of str
        The names of the rows and of the columns.
    top : int, default 60
        The most rows and the most columns to show: the strongest, in their own order.
    """
    values = style.as_array("values", values, 2)
    answer = style.as_names("answer", answer, values.shape[0])
    prompt = style.as_names("prompt", prompt, values.shape[1])
    top = whole_number("top", top, minimum=1)
    rows, columns = (np.sort(style.strongest(np.abs(values).sum(axis), top)) for axis in (1, 0))
    shown = np.ix_(rows, columns)
    kept, legend = style.fading(values[shown], style.as_errors(std_error, values)[shown])
    row_labels = [style.one_line(answer[i], 24) for i in rows]
    column_labels = [style.one_line(prompt[i], 24) for i in columns]
    margins = [0.07 * max(map(len, labels), default=0) for labels in (row_labels, column_labels)]
    width, height = 2.2 + margins[0] + 0.3 * len(columns), 1.2 + margins[1] + 0.3 * len(rows)
    ax = style.axes(ax, max(width, 4.5), max(height, 2.4))
    scale = style.signed_scale(np.abs(values).max(initial=0))
    if values.size:
        ax.set_facecolor("white")  # what shows through is the colour of zero, in any style
        low, high = scale.get_clim()
        ax.imshow(values[shown], scale.cmap, aspect="auto", alpha=kept, vmin=low, vmax=high)
    slanted: dict[str, Any] = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(columns)), column_labels, **slanted, **style.plain())
    ax.set_yticks(range(len(rows)), row_labels, **style.plain())
    if len(columns) < len(prompt):
        ax.set_xlabel(f"the {len(columns)} strongest of {len(prompt):,}")
    if len(rows) < len(answer):
        ax.set_ylabel(f"the {len(rows)} strongest of {len(answer):,}")
    style.colour_bar(ax, scale, label, legend)
    return ax


@documented(style.PARAMETERS)
def error_curves(curves: Mapping[str, tuple[Any, Any]], ax: "Axes | None" = None) -> "Axes":
    """Draw error against queries on logarithmic axes, a line per method, and return the axes.

    Parameters
    ----------
    curves : mapping
        From a method's name to (queries, errors), two sequences of one length. An error of zero is
        marked by a triangle on the lower edge; NaN and infinity leave a gap.
    """
    checked = [_curve(name, *curve) for name, curve in curves.items()]
    if not checked:
        raise ValueError("curves must hold at least one method")
    ax = style.axes(ax, 6.4, 4.2)
    ax.set(xscale="log", yscale="log", xlabel="model queries", ylabel="error")
    lines = []
    for (queries, errors), marker in zip(checked, cycle("osD^PX*"), strict=False):
        drawn = np.where(np.isfinite(errors) & (errors > 0), errors, np.nan)
        lines += ax.plot(queries, drawn, marker=marker, markersize=4)
        if len(exact := queries[errors == 0]):
            on_edge: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            ax.plot(exact, 0 * exact, "v", color=lines[-1].get_color(), **on_edge)
    _legend(ax, lines, curves)
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _curve(name: str, queries: Any, errors: Any) -> tuple[np.ndarray, np.ndarray]:
    queries = style.as_array(f"curves[{name!r}]: queries", queries, 1)
    errors = style.as_array(f"curves[{name!r}]: errors", errors, 1, finite=False)
    style.same_length(f"curves[{name!r}]: errors", errors, len(queries))
    if (queries <= 0).any() or (errors < 0).any():
        raise ValueError(f"curves[{name!r}]: queries must be positive and errors not negative")
    order = queries.argsort(kind="stable")
    return queries[order], errors[order]
