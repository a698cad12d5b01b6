"""What an explainer is given: held-out inputs, one model and one game."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.games.table.game import TableGame
from shapley_bench.datasets import Dataset
from shapley_bench.setup.game import Game
from shapley_bench.setup.models import BlackBox


@dataclass(frozen=True, eq=False)
class Task:
    """The inputs and the model that an `Explainer` is given.

    Every row that reaches `game`, `model` or `network` is counted. The inputs of a task that is
    given to `explain` all have `n_players` players. Texts and images come one at a time.
    `len(task)` counts the inputs, and `task[:4]` picks some.

    Attributes
    ----------
    dataset : Dataset
        With the splits to train on.
    inputs : Tensor or list of str
        (inputs, features) raw values, (inputs, 3, height, width) in [0, 1], or strings.
    targets : Tensor
        (inputs,) long: the class to explain, which is the one predicted. 0 for regression.
    background : Tensor or None
        Rows shaped like the inputs: an absent player takes its values from each in turn, and the
        scores are averaged. By default one row, the baseline. None for text, whose tokens go.
    feature_mask : Tensor or None
        Long, shaped like one input: the player of each element. None for text.
    patch : int or None
        For images, the side of a player's square. Players go row by row.
    player_names : list of list of str
        For each input, the names of its players.
    """

    dataset: Dataset
    inputs: Any
    targets: Tensor
    background: Tensor | None
    feature_mask: Tensor | None
    patch: int | None
    player_names: list[list[str]]
    _box: BlackBox
    #: The place of the first input among the held-out ones, for error messages.
    _first: int = 0

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: slice) -> "Task":
        parts = {name: getattr(self, name)[rows] for name in ("inputs", "targets", "player_names")}
        return replace(self, **parts, _first=self._first + rows.indices(len(self))[0])

    @property
    def kind(self) -> str:
        """One of "table", "image" and "text"."""
        return self.dataset.kind

    @property
    def n_players(self) -> int:
        """The number of players; for several texts, the largest."""
        return max(map(len, self.player_names))

    @property
    def rows_per_query(self) -> int:
        """The model rows that one coalition costs."""
        return 1 if self.background is None else len(self.background)

    @property
    def scale(self) -> str:
        """One of "logit", "probability" and "log_probability", or "value" for a regression."""
        return self._box.scale

    @property
    def model(self) -> nn.Module:
        """From a tensor of inputs to (rows, classes) on the game's scale. Not for text.

        It has gradients only if there is a `network`.
        """
        return self._box.model

    @property
    def network(self) -> nn.Module | None:
        """A copy of the torch module, if there is one, in evaluation mode: to (rows, classes)."""
        return self._box.network

    @property
    def network_scale(self) -> str:
        """The scale of the model's own output, and so of `network`."""
        return self._box.own_scale

    def count(self, rows: int) -> None:
        """Report passes that go through the network's layers without calling it, as DASP's do.

        Parameters
        ----------
        rows : int
            How many, to be counted as queries.
        """
        self._box.counter.rows += rows

    def game(self, row: int | None = None) -> Game:
        """Give one input's game: a function from coalitions to the explained class's score.

        Parameters
        ----------
        row : int, optional
            The input's position. By default all inputs together, in the form that the functions of
            `shap_adapters.classical` take.

        Returns
        -------
        callable
            From (n, game.n_players) masks, True or 1 for present, to (n,) float64 values: a tensor
            for a tensor, and otherwise an array.
        """
        targets = self.targets[row or 0 :]

        def read(scores: Tensor, rows: Tensor) -> Tensor:
            scores = self._box.rescale(scores, self.scale)
            return scores[torch.arange(len(rows)), :, targets[rows]].mean(1)

        return self._game(row, read)

    def per_player(self, attributions: Any) -> Tensor:
        """Sum attributions over each player's elements, into an (inputs, players) tensor.

        Parameters
        ----------
        attributions : Tensor or array
            Shaped like `inputs`.
        """
        assert self.feature_mask is not None
        flat = torch.as_tensor(attributions).detach().cpu().double().reshape(len(self), -1)
        sums = flat.new_zeros(len(self), self.n_players)
        return sums.index_add_(1, self.feature_mask.flatten(), flat)

    def _outputs(self, row: int) -> Game:
        """One input's game of all the model's own outputs."""
        return self._game(row, lambda scores, _: scores.mean(1))

    def _probabilities(self, row: int) -> Game:
        """One input's game with every class's probability as its output, for the curves."""
        return self._game(row, lambda scores, _: self._box.rescale(scores, "probability").mean(1))

    def _game(self, row: int | None, read: Callable[[Tensor, Tensor], Tensor]) -> Game:
        if row is not None and not 0 <= row < len(self):
            raise IndexError(f"row {row} is out of range for {len(self)} inputs")
        part = self if row is None else self[row : row + 1]
        if self._box.text is None:
            assert self.feature_mask is not None
            groups = self.feature_mask.numpy()
            game = _Masking(self._box.caller, part.inputs, self.background, groups=groups)
            game.first_row = part._first
            return Game(game, read, None)
        if len(part) > 1:
            raise ValueError("texts have different players; ask for one game at a time")
        return Game(self._box.text.game(part.inputs[0]), read, self._box.counter)


class _Masking(TableGame):
    def example_name(self, example: int) -> str:
        return f"held-out input {self.first_row + example}"
