"""Each example's leading players."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.estimators.top import leading
from captum_gefa.engine.options import RANKINGS, one_of, whole_number
from captum_gefa.plots import style
from captum_gefa.result.fields import Fields

_PRINTED = 10


@dataclass(frozen=True, eq=False, repr=False)
class Top:
    """What `Result.top` returns.

    Attributes
    ----------
    players : Tensor
        (examples, [outputs,] k): positions, the first leading. -1 where an example has fewer.
    certain : Tensor
        (examples, [outputs]): at 95%, no other player belongs among them. Their order may differ.
    names : list
        Those players' names, in lists that nest like `players`.
    """

    players: Tensor
    certain: Tensor
    _names: list[list[str]]

    @property
    def names(self) -> list[list[str]]:
        return [self._named(example).tolist() for example in range(len(self.players))]

    def __repr__(self) -> str:
        k, n = self.players.shape[-1], self.certain.numel()
        lines = [f"Top {k}: {int(self.certain.sum()):,} of {n:,} sets are certain"]
        for place in map(tuple, np.argwhere(np.ones(self.certain.shape, bool))[:_PRINTED].tolist()):
            names = ", ".join(map(style.one_line, filter(None, self._named(place[0])[place[1:]])))
            lines.append(f"  {list(place)} {names}{' (not certain)' * (not self.certain[place])}")
        return "\n".join(lines + ["  ..."] * (n > _PRINTED))

    def _named(self, example: int) -> np.ndarray:
        return np.array([*self._names[example], None], object)[self.players[example].cpu().numpy()]


def top_of(result: Fields, k: int, by: str) -> Top:
    values, names = result.values, result.player_names
    one_of("by", by, RANKINGS)
    if whole_number("k", k, minimum=1) > values.shape[-1]:
        raise ValueError(f"k is {k}, and there are only {values.shape[-1]} players")
    counts = torch.tensor(list(map(len, names)), device=values.device)
    present = torch.arange(values.shape[-1], device=values.device) < counts[:, None]
    present = present.view(len(values), *[1] * (values.ndim - 2), -1)
    if result.kind == "deletion_ranking" and by == "magnitude":  # whose values are only an order
        by = "positive"
    return Top(*leading(values, result.std_error, int(k), by, present), names)
