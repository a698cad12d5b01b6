"""Any function of coalitions, as a game."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.game import Queries
from captum_gefa.engine.options import whole_number
from captum_gefa.games.base import Description, ModelGame


class FunctionGame(ModelGame):
    """`value` maps (n, players) bool masks to (n, *outputs), as a tensor or an array."""

    def __init__(
        self,
        value: Callable[[Tensor], Any],
        n_players: int,
        *,
        batch_size: int | str = "auto",
        device: torch.device | str = "cpu",
        stochastic: bool = False,
        player_names: Sequence[str] | None = None,
    ) -> None:
        if not callable(value):
            raise TypeError(f"value must be a function of masks, not {type(value).__name__}")
        self.value, self.stochastic = value, bool(stochastic)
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
        outputs = self.value(queries.masks)
        if isinstance(outputs, Tensor):
            return outputs
        array = np.asarray(outputs)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"value must return numbers, not {type(outputs).__name__}")
        return torch.from_numpy(array.astype(np.float64))

    def fingerprint(self) -> dict[str, str]:
        return {}

    def describe(self) -> Description:
        return Description(player_names=self.player_names)
