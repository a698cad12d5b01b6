"""Each example's leading players."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.estimators.top import leading
from captum_gefa.engine.options import RANKINGS, one_of, whole_number
from captum_gefa.plots import style
from captum_gefa.result.fields import Fields
from captum_gefa.result.view import View

_PRINTED = 10


@dataclass(frozen=True, eq=False, repr=False)
class Top:
    """Each example's leading players, as `Result.top` returns them.

    Attributes
    ----------
    players : Tensor
        (examples, [outputs,] k): positions, the first leading. -1 where an example has fewer.
    values : Tensor
        Their values, in that shape. Where fewer than k have the sign that was asked for, the
        nearest others follow.
    certain : Tensor
        (examples, [outputs]) bool: at 95%, no other player belongs among them. Their order is not
        judged.
    """

    players: Tensor
    values: Tensor
    certain: Tensor
    _names: list[list[str]]
    _outputs: list[str] | None

    @property
    def names(self) -> list[list[str]]:
        """Those players' names, in lists that nest like `players`."""
        return [self._named(example).tolist() for example in range(len(self.players))]

    def __repr__(self) -> str:
        k, n = self.players.shape[-1], self.certain.numel()
        lines = [f"Top {k}: {int(self.certain.sum()):,} of {n:,} sets are certain"]
        certain, values = self.certain.reshape(len(self.players), -1), self.values.reshape(n, k)
        for line in range(min(n, _PRINTED)):
            example, output = divmod(line, certain.shape[1])
            named = zip(
                self._named(example).reshape(-1, k)[output], values[line].tolist(), strict=True
            )
            cells = ", ".join(
                f"{style.one_line(name)} {value:+.3g}" for name, value in named if name is not None
            )
            doubt = " (not certain)" * (not certain[example, output])
            which = f", {style.one_line(self._outputs[output])}" if self._outputs else ""
            lines.append(f"  example {example}{which}: {cells}{doubt}")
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
    players, certain = leading(values, result.std_error, int(k), by, present)
    own = values.gather(-1, players.clamp_min(0)).masked_fill(players < 0, 0)
    return Top(
        players, own, certain, names, View(result[0]).output_names if values.ndim > 2 else None
    )
