"""What matters over a whole dataset."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa._extras import require
from captum_gefa.engine.estimators.magnitudes import mean_magnitudes
from captum_gefa.engine.options import whole_number
from captum_gefa.plots import style
from captum_gefa.plots.charts import bars, cohort_bars
from captum_gefa.result.fields import Fields, description_of
from captum_gefa.result.origin import LENGTH
from captum_gefa.result.view import View, find_output, value_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

MAX_COHORTS, _PRINTED = 1024, 15


@dataclass(frozen=True, eq=False, repr=False)
class Importance:
    """Each player's importance, as `Result.importance` and `loss_importance` return it.

    Attributes
    ----------
    values, std_error : Tensor
        `([labels,] [outputs,] players)`. A 95% interval is 1.96 standard errors to each side.
    player_names : list of str
        Along the last axis.
    output_names : list of str or None
        Along the axis of outputs, if there is one.
    cohorts : list or None
        The labels along the first axis, if the examples were given any.
    label : str
        What the values are, in words.
    n_queries : int
        The rows that the model was sent for them.
    """

    values: Tensor
    std_error: Tensor
    player_names: list[str]
    label: str
    n_queries: int
    output_names: list[str] | None = None
    cohorts: list[Hashable] | None = None

    def __repr__(self) -> str:
        values, errors, title = self._of_output(None)
        shown = style.strongest(np.nansum(np.abs(values), 0), _PRINTED)
        rows = [["player", *(style.one_line(own, 24) for own in self.cohorts or ["importance"])]]
        for player in shown:
            cells = map(style.with_error, values[:, player], errors[:, player])
            rows.append([style.one_line(self.player_names[player]), *cells])
        left = len(self.player_names) - len(shown)
        more = [f"  ({left:,} more)"] * (left > 0)
        more += ["  (for the other outputs, see to_dataframe)"] * (len(self.output_names or "") > 1)
        return "\n".join([f"Importance: {title} ± standard error", *style.aligned(rows), *more])

    def plot(
        self, *, output: int | str | None = None, top: int = 15, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the most important players as bars with 95% intervals, a colour for each label.

        Parameters
        ----------
        output : int or str, optional
            By position or name. By default the one whose players matter most.
        top : int, default 15
            The most players to show.
        ax : matplotlib Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        matplotlib Axes
            `ax.figure.savefig(path)` writes the picture.
        """
        values, errors, label = self._of_output(output)
        shared: dict[str, Any] = {
            "top": whole_number("top", top, minimum=1),
            "label": label,
            "ax": ax,
        }
        if self.cohorts is None:
            return bars(values[0], errors[0], self.player_names, **shared)
        return cohort_bars(values, errors, self.player_names, self.cohorts, **shared)

    def to_dataframe(self) -> "DataFrame":
        """Give a pandas frame with the columns `name`, `value` and `std_error`.

        Before them come `cohort` and `output`, where there are such axes.
        """
        pandas = require("pandas", "shap")
        axes = {"cohort": self.cohorts, "output": self.output_names, "name": self.player_names}
        named = {name: own for name, own in axes.items() if own is not None}
        frame = pandas.MultiIndex.from_product(named.values(), names=[*named]).to_frame(False)
        columns = {"value": self.values, "std_error": self.std_error}
        return frame.assign(**{name: own.cpu().numpy().ravel() for name, own in columns.items()})

    def _of_output(self, output: int | str | None) -> tuple[np.ndarray, np.ndarray, str]:
        """Each (cohorts or 1, players), and what they are."""
        names = self.output_names or [""]
        shape = (len(self.cohorts or [None]), len(names), len(self.player_names))
        values, errors = (own.cpu().numpy().reshape(shape) for own in (self.values, self.std_error))
        sums = np.nansum(values, (0, 2))  # of two classes, which tie, the second
        last = int(np.flatnonzero(sums >= sums.max() - 0.01 * abs(sums.max()))[-(len(sums) == 2)])
        row = last if output is None else find_output(output, names)
        label = (
            f"{self.label} for {style.one_line(names[row])}" if self.output_names else self.label
        )
        return values[:, row], errors[:, row], label


def importance_of(result: Fields, cohorts: Any) -> Importance:
    if result.kind == "deletion_ranking":
        raise ValueError("a deletion ranking holds only an order, which has no mean size")
    labels, members = _cohorts(cohorts, result)
    names, places = _players(result)
    shape, width = result.values.shape[1:-1], len(names) + 1
    values, errors = (
        own.detach().cpu().double().reshape(len(result), -1, own.shape[-1])
        for own in (result.values, result.std_error)
    )
    places = places.masked_fill(values.isnan().flatten(1).any(1, keepdim=True), width - 1)
    cells, n_cells = members[:, None] * width + places, len(labels or [None]) * width
    fitted = (
        result.control_variate == "learned" and not result._shrunk
    ) or result.kind == "predicted"
    means = mean_magnitudes(values, errors, cells, n_cells, result._shrunk, fitted)
    lead = (len(labels),) if labels else ()
    mean, error = (
        own.view(-1, width, own.shape[1])[:, :-1].mT.reshape(*lead, *shape, -1).to(result.values)
        for own in (means.values, means.variance.sqrt())
    )
    spent, label = int(result.n_queries.sum()), f"mean |{value_label(result)}|"
    outputs = View(result[0]).output_names if shape else None
    return Importance(mean, error, names, label, spent, outputs, labels)


def _cohorts(cohorts: Any, result: Fields) -> tuple[list[Hashable] | None, Tensor]:
    """Their labels, sorted where they can be, and each example's number among those."""
    n_examples = len(result)
    if cohorts is None:
        return None, torch.zeros(n_examples, dtype=torch.long, device="cpu")
    given = np.array(cohorts.tolist() if hasattr(cohorts, "tolist") else cohorts, object)
    if (rows := result.rows) is not None and given.shape == (description_of(result).notes[LENGTH],):
        if len(given) == n_examples and (rows.diff() < 0).any():
            raise ValueError(
                "cohorts may be in the dataset's order or in the Result's, which differ; read the "
                "rows in the dataset's order"
            )
        given = given[rows.numpy()]
    if given.shape != (n_examples,):
        raise ValueError(
            f"cohorts must hold {n_examples:,} labels, one per example, not shape {given.shape}"
        )
    own = [
        "missing" if str(label) in ("nan", "NaT", "<NA>") or label is None else label
        for label in given
    ]
    found = list(dict.fromkeys(own))
    with suppress(TypeError):
        found = sorted(found, key=lambda label: (isinstance(label, str), label))
    if len(found) > MAX_COHORTS:
        raise ValueError(f"cohorts has {len(found):,} labels, past the limit of {MAX_COHORTS:,}")
    numbers = {label: number for number, label in enumerate(found)}
    return found, torch.tensor([numbers[label] for label in own], device="cpu")


def _players(result: Fields) -> tuple[list[str], Tensor]:
    """Names, and each entry's number among them; padding has the next. Words go by their name."""
    names, width = result.player_names, result.values.shape[-1]
    if all(own is names[0] or own == names[0] for own in names):
        return names[0], torch.arange(width, device="cpu").expand(len(names), -1)
    numbers: dict[str, int] = {}
    rows = [[numbers.setdefault(name, len(numbers)) for name in own] for own in names]
    padded = [row + [len(numbers)] * (width - len(row)) for row in rows]
    return list(numbers), torch.tensor(padded, device="cpu")
