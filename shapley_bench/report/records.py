"""What a benchmark found, as plain data that the table, the files and the plots all read."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Score(NamedTuple):
    """A mean over inputs and seeds, and its 95% interval.

    Attributes
    ----------
    mean : float
        Times are in seconds.
    low, high : float
        The ends of the interval, or NaN if there is none.
    """

    mean: float
    low: float = float("nan")
    high: float = float("nan")


@dataclass
class Curve:
    """A mean curve against the share of players that are kept or removed.

    Attributes
    ----------
    shares : ndarray
        From 0 to 1.
    mean, low, high : ndarray
        At each share, the mean over inputs and seeds, and its 95% interval.
    """

    shares: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass
class Column:
    """A metric, as a column of the report.

    Attributes
    ----------
    name : str
        Its key in `Cell.scores`.
    label : str
        Its heading.
    higher_is_better : bool
        Which way it ranks.
    """

    name: str
    label: str
    higher_is_better: bool


@dataclass
class Cell:
    """One explainer at one budget on one dataset, over all seeds.

    Attributes
    ----------
    explainer : str
        Its name.
    budget : int or None
        Queries per player; None for a method that takes no budget or did not start.
    status : str
        "ok", "cannot play" (it does not apply) or "failed". Only "ok" has values and scores.
    note : str
        Why the status is not "ok".
    caveat : str
        Why the values do not tend to the Shapley values, if they do not.
    enumerable : bool
        The budget covers every coalition of some input, or the method asks about them all.
    overspent : bool
        The model was sent more rows than the budget allows.
    reference : bool
        The others are compared with this method.
    values : ndarray or None
        (seeds, inputs, players). A text with fewer players is padded with zeros.
    scores : dict of Score
        By metric. Always there: "time" (seconds) and "queries" (model rows), both per input, and
        "train_time" and "train_queries" per training. A metric that is undefined here is absent.
    curves : dict of Curve
        "inclusion", "exclusion" (agreement with the top class) and "deletion" (relative
        probability), if their metrics were asked for.
    baseline : bool
        This method only shows what a score is worth without a real explanation, as Random does.
    """

    explainer: str
    budget: int | None
    status: str = "ok"
    note: str = ""
    caveat: str = ""
    enumerable: bool = False
    overspent: bool = False
    reference: bool = False
    values: np.ndarray | None = None
    scores: dict[str, Score] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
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
        """Seconds to train once and then explain.

        Parameters
        ----------
        n_inputs : int or ndarray
            How many inputs are explained.
        """
        return self.scores["train_time"].mean + n_inputs * self.scores["time"].mean


@dataclass
class Truth:
    """What the explainers are compared with.

    Attributes
    ----------
    kind : str
        "exact", "converged", "unconverged" (its queries ran out first), or "agreement": another
        explainer's values, so that distances measure agreement and not accuracy.
    description : str
        A line for the reader.
    values : ndarray
        (inputs, players)
    std_error : ndarray or None
        (inputs, players): zeros if exact, None for "agreement".
    error : float
        Its own expected L2 error: 0 if exact, NaN if unknown.
    queries : float
        Model rows per input.
    """

    kind: str
    description: str
    values: np.ndarray
    std_error: np.ndarray | None
    error: float
    queries: float


@dataclass
class DatasetResults:
    """What every explainer did on one dataset.

    Attributes
    ----------
    name : str
        The dataset's.
    kind : str
        "table", "image" or "text".
    credit, model, game : str
        Lines for the reader: the data's credit, the model, and what an absent player becomes.
    scale : str
        "logit", "probability" or "log_probability", or "value" for a regression.
    player_names : list of list of str
        For each input, the names of its players.
    classes : list of str
        For each input, the class that is explained.
    truth : Truth or None
        None if it failed or none was asked for.
    `cells` : list of Cell
        One for each explainer and budget. `cell` finds one by name.
    thumbnails : ndarray or None
        The first few images, (images, height, width, 3) uint8.
    grid : tuple of int or None
        The rows and columns of an image's players.
    notes : list of str
        What the reader should know, such as a metric that failed.
    residuals : ndarray or None
        With the metric "residuals": (inputs, players) norms of the Shapley residuals.
    intervals : ndarray or None
        With the metric "intervals": (inputs, players, 2) ends of the interval Shapley values.
    rows_per_query : int
        The model rows that one coalition costs: one for each row of the background.
    """

    name: str
    kind: str
    credit: str
    model: str
    game: str
    scale: str
    player_names: list[list[str]]
    classes: list[str]
    truth: Truth | None
    cells: list[Cell]
    thumbnails: np.ndarray | None = None
    grid: tuple[int, int] | None = None
    notes: list[str] = field(default_factory=list)
    residuals: np.ndarray | None = None
    intervals: np.ndarray | None = None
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
                f"{self.name} has no result for {explainer!r} at budget {budget}; it has "
                f"{[cell.label for cell in own or self.cells]}"
            )
        return max(found, key=lambda cell: cell.budget or 0)


@dataclass
class Outcome:
    """The data of a `Results`, which describes it and adds its files and its table."""

    datasets: list[DatasetResults]
    columns: list[Column]
    budgets: list[int]
    seeds: list[int]
    machine: str = ""

    def __getitem__(self, dataset: str | int) -> DatasetResults:
        if not isinstance(dataset, str):
            return self.datasets[dataset]
        for own in self.datasets:
            if own.name == dataset:
                return own
        raise KeyError(f"no dataset {dataset!r}; there are {[d.name for d in self.datasets]}")
