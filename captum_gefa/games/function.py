"""Any function of coalitions, as a game."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.options import whole_number
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.base import Description, ModelGame
from captum_gefa.models import Model
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.models.forms import as_given


class FunctionGame(ModelGame):
    """`value` maps (n, players) bool masks to (n, *outputs), as a tensor or an array."""

    def __init__(
        self,
        value: Callable[[Tensor], Any],
        n_players: int,
        batch_size: int | str = "auto",
        device: torch.device | str = "cpu",
        stochastic: bool | None = None,
        player_names: Sequence[str] | None = None,
    ) -> None:
        if not (callable(value) or hasattr(value, "predict")):
            raise TypeError(f"value must be a function of masks, not {type(value).__name__}")
        self.model = Model.of(value, stochastic, first=as_given)
        self.stochastic, self.assumptions = stochastic, Assumptions(self.model)
        self.n_players = whole_number("n_players", n_players, minimum=1)
        self.device = torch.device(device)
        self.shrinks = batch_size == "auto"
        if self.shrinks:
            batch_size = min(max(2**22 // self.n_players, 1), 1024)
        self.batch_size = whole_number("batch_size", batch_size, minimum=1)
        self.player_names = None if player_names is None else [str(n) for n in player_names]
        if self.player_names is not None and len(self.player_names) != self.n_players:
            raise ValueError(
                f"player_names has {len(self.player_names)} names for {self.n_players} players"
            )

    def evaluate(self, queries: Queries) -> Tensor:
        return self.model(queries.masks)

    def fingerprint(self) -> dict[str, str]:
        return {}

    def describe(self) -> Description:
        return Description(player_names=self.player_names)
