"""What the games of users' models share: a description for the Result, and a batch size."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from captum_gefa.engine.options import whole_number
from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Game, Queries
from captum_gefa.models import Model
from captum_gefa.models.forms import auto_batch_size

#: The share of a text model's cost that follows the length. The rest is a call's own.
REMOVABLE = 0.7


@dataclass(frozen=True)
class Layout:
    """Where the players lie in the inputs."""

    #: Per input, the player of each element, or -1 for none. Long, with a leading axis of
    #: examples or 1, and broadcastable to (examples, *shape).
    players: tuple[Tensor, ...]
    #: Per input, its shape without the batch axis.
    shapes: tuple[tuple[int, ...], ...]
    is_tuple: bool = False
    dtype: torch.dtype = torch.float32

    def spread(self, values: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Repeat (examples, *outputs, players) on each element: (examples, *outputs, *shape)."""
        n, *outputs, n_players = values.shape
        padded = torch.nn.functional.pad(values.to(self.dtype), (1, 0))
        padded = padded.reshape(n, math.prod(outputs), n_players + 1)
        spread = []
        for players, shape in zip(self.players, self.shapes, strict=True):
            index = (players.to(values.device) + 1).expand(n, *shape)
            index = index.reshape(n, 1, math.prod(shape)).expand(-1, padded.shape[1], -1)
            spread.append(padded.gather(2, index).reshape(n, *outputs, *shape))
        return tuple(spread) if self.is_tuple else spread[0]


@dataclass(frozen=True)
class Description:
    """Names and context for showing values. It is saved with the Result."""

    player_names: list[str] | None = None
    output_names: list[str] | None = None
    layout: Layout | None = None
    #: What pictures need, such as an image: tensors with a leading axis of examples or 1.
    data: dict[str, Tensor] = field(default_factory=dict)
    #: JSON values that hold for all examples, such as a text and its players' spans.
    notes: dict[str, Any] = field(default_factory=dict)


class ModelGame(Game):
    """A game that can stand behind a Result."""

    @abstractmethod
    def fingerprint(self) -> dict[str, str]:
        """A `digest` of each argument that defines the game, by the name that the user knows.

        `resume=` refuses a Result whose fingerprint differs, and names the argument.
        """

    def example_fingerprints(self) -> dict[str, Tensor]:
        """`row_digests` of those arguments that may differ by example, for resuming picked ones."""
        return {}

    def remember(self, earlier: Description) -> None:
        """Take over what the game that is resumed had learned from its model."""

    def describe(self) -> Description:
        """Names and context. Called after the queries, also when they were interrupted."""
        return Description()


class WrappingGame(ModelGame):
    """Another game, changed in whatever a subclass overrides."""

    def __init__(self, game: ModelGame) -> None:
        self.game = game
        self.n_players, self.n_examples, self.device = game.n_players, game.n_examples, game.device
        self.batch_size, self.shrinks = game.batch_size, game.shrinks
        self.stochastic, self.assumptions = game.stochastic, game.assumptions
        self.background_weights, self.rows_per_query = game.background_weights, game.rows_per_query
        self.removable_cost, self.row_numbers = game.removable_cost, game.row_numbers

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        return self.game.active(examples, references)

    def strata(self) -> NDArray[np.uint8] | None:
        return self.game.strata()

    def n_tokens(self) -> int | None:
        return self.game.n_tokens()

    def example_name(self, example: int) -> str:
        return self.game.example_name(example)

    def example_fingerprints(self) -> dict[str, Tensor]:
        return self.game.example_fingerprints()


class BackgroundRows(Game):
    """A background's own rows, asked once for all of a game's examples, as those of the first."""

    def __init__(self, game: Game, outputs_of: Callable[[Queries], Tensor]) -> None:
        self.outputs_of, self.n_players, self.device = outputs_of, game.n_players, game.device
        self.batch_size, self.shrinks = game.rows_at_once, game.shrinks

    def outputs(self, references: Tensor) -> Tensor:
        nobody = torch.zeros(1, self.n_players, dtype=torch.bool, device=self.device)
        rows = references.to(self.device)  # as examples too, for errors to name them
        return ask(self, Queries(nobody.expand(len(rows), -1), rows, rows))

    def evaluate(self, queries: Queries) -> Tensor:
        return self.outputs_of(replace(queries, examples=torch.zeros_like(queries.examples)))

    def example_name(self, example: int) -> str:
        return f"row {example} of the background"


def set_batch_size(
    game: Game,
    requested: int | str,
    name: str,
    row_size: int,
    model: Model | None = None,
    most: int | None = None,
) -> None:
    """Set `game.batch_size` and `game.shrinks` from the user's argument, called `name`.

    A number counts rows, or copies of the batch if the game is aligned. "auto" suits the model's
    device and rows of `row_size` floats, is at most `most`, and is halved when memory runs out.
    """
    copy = game.n_examples if game.aligned else 1
    game.shrinks = isinstance(requested, str)
    if not game.shrinks:
        game.batch_size = whole_number(name, requested, minimum=1) * copy
        return
    if requested != "auto":
        raise ValueError(f"{name} must be a positive integer or 'auto', not {requested!r}")

    def fit() -> int:
        device = game.device if model is None else model.device(game.device)
        known = (model.modules, model.watch.gauge.widest) if model else ()
        rows = auto_batch_size(device, row_size, *known)
        return max(min(rows, most or rows) // copy, 1) * copy

    def refit() -> None:
        if game.batch_size == first:  # else memory ran out, or the game chose its own
            game.batch_size = fit()

    game.batch_size = first = fit()
    if model is not None and not model.watch.n_calls:
        model.watch.listeners.append(refit)  # the first call shows the modules, and their width
