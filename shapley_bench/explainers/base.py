"""What the benchmark asks of an explainer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from captum_gefa.engine.seeds import derive
from shapley_bench.setup.game import Game
from shapley_bench.setup.plugins import name_of
from shapley_bench.setup.task import Task


class Explainer:
    """One method. A subclass writes `explain_game`, or `explain` to see the inputs and the model.

    The benchmark uses a copy of the instance, so that state from `fit` stays with one dataset and
    one seed. Public attributes count as the method's settings: if they change, saved results are
    not reused.

    Attributes
    ----------
    name : str
        The row's label. By default, the name of the class.
    budgeted : bool
        False for a method that takes no budget. It runs once per seed, with `budget=None`.
    enumerates : bool
        True for a method that asks about every coalition. It is ranked at budgets that cover them.
    is_baseline : bool
        True for a method that only shows what a score is worth without a real explanation, as
        Random does. It is scored, but never ranked or picked. A function may set this too.
    """

    name: str = ""
    budgeted: bool = True
    enumerates: bool = False
    is_baseline: bool = False

    def cannot_play(self, task: Task) -> str | None:
        """Why this method cannot explain this task, or None if it can.

        Parameters
        ----------
        task : Task
            The inputs and the model.
        """
        return None

    def caveat(self, task: Task) -> str | None:
        """Why the values do not tend to this game's Shapley values, or None if they do.

        Parameters
        ----------
        task : Task
            The inputs and the model.
        """
        return None

    def fit(self, task: Task, seed: int) -> None:
        """Train on `task.dataset.train`, once per seed. Its time and queries are reported.

        Parameters
        ----------
        task : Task
            The inputs and the model.
        seed : int
            For all of the method's random numbers.
        """

    def save(self, folder: Path) -> None:
        """Keep what `fit` learned, so that a resumed run need not train.

        Parameters
        ----------
        folder : Path
            An empty one.
        """

    def load(self, task: Task, folder: Path) -> None:
        """Read what `save` wrote, in place of `fit`. Write both methods or neither.

        Parameters
        ----------
        task : Task
            The inputs and the model.
        folder : Path
            The one that `save` filled.
        """

    def explain(self, task: Task, budget: int | None, seed: int) -> Any:
        """Values for `task.inputs`, as an array or tensor of shape (inputs, players).

        Parameters
        ----------
        task : Task
            The inputs and the model.
        budget : int or None
            The most coalitions per input, both end points included; None unless `budgeted`. Each
            costs `task.rows_per_query` rows of the model, and it is those rows that are counted.
        seed : int
            For all of the method's random numbers.
        """
        return [
            self.explain_game(task.game(row), budget, derive(seed, row) % 2**31)
            for row in range(len(task))
        ]

    def explain_game(self, game: Game, budget: Any, seed: int) -> Any:
        """Values of one input's game, of shape (players,).

        Parameters
        ----------
        game : callable
            From (n, `game.n_players`) masks, True for present, to the model's n outputs.
        budget : int or None
            The most coalitions per input, both end points included; None unless `budgeted`.
        seed : int
            For all of the method's random numbers.
        """
        raise NotImplementedError(f"{type(self).__name__} must write explain_game or explain")


class FunctionExplainer(Explainer):
    """A plain `function(game, budget, seed)`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = name_of(function)
        if getattr(function, "is_baseline", False):  # a new attribute would void saved cells
            self.is_baseline = True

    def explain_game(self, game: Game, budget: Any, seed: int) -> Any:
        return self.function(game, budget, seed)
