"""What a benchmark found, as plain data that the table, the files and the plots all read."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Score(NamedTuple):
    """A mean over inputs and seeds, and its 95% interval. The ends are NaN if there is none."""

    mean: float
    low: float = float("nan")
    high: float = float("nan")


@dataclass
class Curve:
    """A mean curve against the share of players, from 0 to 1, with its 95% band."""

    shares: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass
class Column:
    """A metric: its key in `Cell.scores`, its heading, and which way is better."""

    name: str
    label: str
    higher_is_better: bool


@dataclass
class Cell:
    """One explainer at one budget on one dataset, over all seeds."""

    explainer: str
    #: Queries per player, or None for a method that takes no budget or did not start.
    budget: int | None
    #: "ok", "cannot play" or "failed". Only "ok" has values and scores; `note` says why not.
    status: str = "ok"
    note: str = ""
    #: Why the values do not tend to this game's Shapley values, if they do not.
    caveat: str = ""
    #: The budget covers every coalition of some input, or the method asks about them all.
    enumerable: bool = False
    #: The model was sent more rows than the budget allows.
    overspent: bool = False
    #: This method is the reference that the others are compared with.
    reference: bool = False
    #: (seeds, inputs, players). A text with fewer players is padded with zeros.
    values: np.ndarray | None = None
    #: By metric. Always there: "time" (seconds) and "queries" (model rows), both per input, and
    #: "train_time" and "train_queries" per training. A metric that is undefined here is absent.
    scores: dict[str, Score] = field(default_factory=dict)
    #: "inclusion", "exclusion" (agreement with the top class) and "deletion" (relative
    #: probability), if their metrics were asked for.
    curves: dict[str, Curve] = field(default_factory=dict)
    #: This method only shows what a score is worth without a real explanation, as Random does.
    baseline: bool = False

    @property
    def ranked(self) -> bool:
        """Whether it can be ranked. Without a budget, it is ranked at those that it keeps to."""
        return self.status == "ok" and not (self.overspent or self.reference or self.baseline)

    @property
    def label(self) -> str:
        """The explainer and its budget, for a message."""
        budget = "" if self.budget is None else f" ({self.budget} per player)"
        return self.explainer + budget

    def total_time(self, n_inputs: Any) -> Any:
        """Seconds to train once and explain this many inputs."""
        return self.scores["train_time"].mean + n_inputs * self.scores["time"].mean


@dataclass
class Truth:
    """What the explainers are compared with."""

    #: "exact", "converged", "unconverged" (its queries ran out first), or "agreement": another
    #: explainer's values, so that distances measure agreement and not accuracy.
    kind: str
    #: A line for the reader.
    description: str
    #: (inputs, players)
    values: np.ndarray
    #: (inputs, players) standard errors: zeros if exact, None for "agreement".
    std_error: np.ndarray | None
    #: Its own expected L2 error, in the units of the L2 column: 0 if exact, NaN if unknown.
    error: float
    #: Model rows per input.
    queries: float


@dataclass
class DatasetResults:
    """All cells of one dataset."""

    name: str
    #: "table", "image" or "text".
    kind: str
    #: Lines for the reader: the data's credit, the black box, and what an absent player becomes.
    credit: str
    model: str
    game: str
    scale: str
    #: For each input, the names of its players, and of the class that is explained.
    player_names: list[list[str]]
    classes: list[str]
    #: None if it failed or none was asked for.
    truth: Truth | None
    cells: list[Cell]
    #: The first few images, (images, height, width, 3) uint8, and the players' (rows, columns).
    thumbnails: np.ndarray | None = None
    grid: tuple[int, int] | None = None
    #: What the reader should know, such as a metric that failed.
    notes: list[str] = field(default_factory=list)
    #: With the metric "residuals": (inputs, players) norms of the Shapley residuals.
    residuals: np.ndarray | None = None
    #: With the metric "intervals": (inputs, players, 2) ends of the interval Shapley values.
    intervals: np.ndarray | None = None
    #: The model rows that one coalition costs: one for each row of the background.
    rows_per_query: int = 1

    @property
    def n_inputs(self) -> int:
        """The number of inputs that were explained."""
        return len(self.player_names)

    @property
    def n_players(self) -> float:
        """The number of players; for texts, the mean."""
        return float(np.mean([len(names) for names in self.player_names]))

    def cell(self, explainer: str, budget: int | None = None) -> Cell:
        """One explainer's values and scores.

        Parameters
        ----------
        explainer : str
            Its name, in any letter case.
        budget : int, optional
            Queries per player; by default the largest.

        Returns
        -------
        Cell
        """
        own = [cell for cell in self.cells if cell.explainer.casefold() == explainer.casefold()]
        found = [cell for cell in own if budget is None or cell.budget in (budget, None)]
        if not found:
            raise KeyError(
                f"{self.name} has no cell for {explainer!r} at budget {budget}; it has "
                f"{[cell.label for cell in own or self.cells]}"
            )
        return max(found, key=lambda cell: cell.budget or 0)


@dataclass
class Outcome:
    """The data of a `Results`, which adds its files and its table."""

    datasets: list[DatasetResults]
    #: The metrics that were asked for, in order.
    columns: list[Column]
    #: Queries per player, rising.
    budgets: list[int]
    seeds: list[int]
    #: The hardware and the libraries' versions.
    machine: str = ""

    def __getitem__(self, dataset: str | int) -> DatasetResults:
        if not isinstance(dataset, str):
            return self.datasets[dataset]
        for own in self.datasets:
            if own.name == dataset:
                return own
        raise KeyError(f"no dataset {dataset!r}; there are {[d.name for d in self.datasets]}")
