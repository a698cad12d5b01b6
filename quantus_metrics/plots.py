"""The metrics' default pictures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from captum_gefa.plots.style import NEGATIVE, axes
from quantus_metrics.curves import Curve
from quantus_metrics.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CURVES, _MOST_POINTS = 50, 1000


def plot_curves(curves: Sequence[Curve], labels: tuple[str, str], ax: "Axes | None") -> "Axes":
    """The mean curve, over the first examples' own."""
    ax = axes(ax, 5, 3.5)
    shares = np.unique(np.concatenate([curve.shares for curve in curves]))
    if len(shares) > _MOST_POINTS:
        shares = np.linspace(shares[0], shares[-1], _MOST_POINTS)
    for curve in curves[:_MOST_CURVES]:
        ax.plot(*curve, color="grey", alpha=0.2, linewidth=0.7)
    mean = np.mean([np.interp(shares, *curve) for curve in curves], 0)
    ax.plot(shares, mean, color=NEGATIVE, linewidth=2, label=f"mean of {len(curves)}")
    return _finished(ax, *labels)


def plot_report(report: Report, name: str, ax: "Axes | None") -> "Axes":
    """Accuracy and its spread against the kept share, beside both controls."""
    ax = axes(ax, 5, 3.5)
    order = np.argsort(report.keep)
    for label, colour, mean, std in (
        (name, NEGATIVE, report.mean, report.std),
        ("random", "grey", report.random_mean, report.random_std),
    ):
        points = (np.array(report.keep)[order], mean[order], np.nan_to_num(std[order]))
        ax.errorbar(*points, color=colour, marker="o", capsize=3, label=label)
    alone = np.array(report.keep)[order], report.masks_alone[order]
    ax.plot(*alone, color="black", marker="x", linestyle=":", label="masks alone")
    return _finished(ax, "share of features kept", "held-out accuracy after retraining")


def _finished(ax: "Axes", across: str, up: str) -> "Axes":
    ax.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02))
    ax.legend()
    return ax
