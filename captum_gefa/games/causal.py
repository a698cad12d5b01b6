"""Games that use causal knowledge: an order among groups, or a sampler of interventions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.options import whole_number
from captum_gefa.engine.queries.game import Queries, Rows
from captum_gefa.engine.seeds import derive
from captum_gefa.games.base import set_batch_size
from captum_gefa.games.function import FunctionGame
from captum_gefa.games.tensor.forward import Target
from captum_gefa.models import Model
from captum_gefa.models.containers import column_names, settled
from captum_gefa.storage.fingerprints import digest

Order = Sequence[Iterable[int | str] | int | str]

#: Rows per call of the sampler. It is fixed, so that draws do not depend on the batch size.
_SAMPLER_ROWS, _SAMPLER_NUMBERS = 1024, 2**22


class OrderedFunctionGame(FunctionGame):
    """A function of coalitions, with its players in ordered groups."""

    def __init__(
        self, value: Callable[[Tensor], Any], n_players: int, order: Order, *settings: Any
    ) -> None:
        super().__init__(value, n_players, *settings)
        self.ranks = torch.tensor(_ranks(order, self.n_players, self.player_names)).to(self.device)

    def fingerprint(self) -> dict[str, str]:
        return {"order": digest(self.ranks)}


def _ranks(order: Order, n_players: int, names: list[str] | None) -> list[int]:
    """The number of each player's group."""
    if isinstance(order, np.ndarray | Tensor):
        order = order.tolist()
    if isinstance(order, str) or not isinstance(order, Sequence):
        raise TypeError(f"order must be a list of groups of players, causes first, not {order!r}")
    ranks: dict[int, int] = {}
    for rank, group in enumerate(order):
        group = group.tolist() if isinstance(group, np.ndarray | Tensor) else group
        single = isinstance(group, str) or not isinstance(group, Iterable)
        members = [group] if single else list(group)  # type: ignore[arg-type]
        if not members:
            raise ValueError(f"order: group {rank} is empty")
        for member in members:
            if (player := _player(member, n_players, names)) in ranks:
                raise ValueError(f"order: player {member!r} appears twice")
            ranks[player] = rank
    if missing := [names[i] if names else i for i in range(n_players) if i not in ranks]:
        raise ValueError(f"order must place every player, and lacks {missing[:10]}")
    return [ranks[player] for player in range(n_players)]


def _player(member: object, n_players: int, names: list[str] | None) -> int:
    if isinstance(member, str):
        if names is None or names.count(member) != 1:
            raise ValueError(f"order: {member!r} must occur once in player_names")
        return names.index(member)
    if not 0 <= (player := whole_number("order: a player", member)) < n_players:
        raise ValueError(f"order: there is no player {player} among {n_players}")
    return player


class InterventionGame(FunctionGame):
    """v(S) = E[model | do(features in S = x)], each query being one draw from the sampler.

    See `captum_gefa.causal_shapley_values` for the arguments.
    """

    #: Of the sampler's generator. Each draw moves it on.
    seed = 0

    def __init__(
        self,
        model: Any,
        x: Any,
        sampler: Callable[[Any, Any, Any], Any],
        target: Any,
        player_names: Sequence[str] | None,
        batch_size: int | str,
    ) -> None:
        model = Model(model)  # only the sampler is random
        if not callable(sampler):
            raise TypeError(f"sampler must be callable, not {type(sampler).__name__}")
        self.sampler, self.target = sampler, Target(target, 1)
        self.numpy = not isinstance(x, Tensor) and not isinstance(model.source, torch.nn.Module)
        self.x = _one_row(
            x := settled(x), torch.float64 if self.numpy else torch.get_default_dtype()
        )
        device = "cpu" if self.numpy else model.device(self.x.device)
        if player_names is None and hasattr(x, "iloc"):
            player_names = list(x.keys())
        elif player_names is None and (columns := column_names(x)):
            player_names = list(map(str, columns))
        super().__init__(
            model, len(self.x), device=device, stochastic=True, player_names=player_names
        )
        self.x = self.x.to(self.device)
        set_batch_size(self, batch_size, "batch_size", self.n_players, model)

    def batches(self, queries: Queries) -> Iterator[Rows]:
        size = min(max(_SAMPLER_NUMBERS // self.n_players, 1), _SAMPLER_ROWS)
        return (slice(start, start + size) for start in range(0, len(queries), size))

    def evaluate(self, queries: Queries) -> Tensor:
        batches = self._draw(queries.masks).split(self.batch_size)
        joined = torch.cat([self.model(self._for_user(rows)).clone() for rows in batches])
        return self.target.select(joined, queries.examples)

    def fingerprint(self) -> dict[str, str]:
        return {"x": digest(self.x), "target": digest(self.target.text)}

    def _draw(self, fixed: Tensor) -> Tensor:
        seed = self.seed = derive(self.seed)
        generator = (
            np.random.default_rng(seed)
            if self.numpy
            else torch.Generator(self.device).manual_seed(seed)
        )
        drawn = self.sampler(self._for_user(self.x), self._for_user(fixed), generator)
        rows = drawn if isinstance(drawn, Tensor) else torch.from_numpy(np.array(drawn, float))
        if rows.shape != fixed.shape:
            raise ValueError(
                f"sampler must return one row for each row of `fixed`, shape {tuple(fixed.shape)}, "
                f"not {tuple(rows.shape)}"
            )
        rows = rows.to(self.x)
        if len(moved := (fixed & ~rows.isclose(self.x, equal_nan=True)).nonzero()):
            raise ValueError(
                f"sampler changed feature {int(moved[0, 1])} where it was fixed; an intervention "
                "keeps x's value there"
            )
        return rows

    def _for_user(self, tensor: Tensor) -> Any:
        """A copy, of the kind that the user gave."""
        return tensor.numpy().copy() if self.numpy else tensor.clone()


def _one_row(x: Any, dtype: torch.dtype) -> Tensor:
    if not isinstance(x, Tensor):
        try:
            x = torch.from_numpy(np.array(x, dtype=np.float64)).to(dtype)
        except (TypeError, ValueError) as error:
            raise TypeError(f"x must hold numbers ({error})") from error
    row = x[0] if x.ndim == 2 and len(x) == 1 else x
    if row.ndim != 1 or not len(row):
        raise ValueError(f"x must be one row of features, not shape {tuple(x.shape)}")
    return row.detach() if row.is_floating_point() else row.to(dtype)
