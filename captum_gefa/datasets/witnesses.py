"""A few logged questions and their answers, which tell one model from another."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import torch
from torch import Tensor

from captum_gefa.datasets.reader import Block
from captum_gefa.models.assumptions import Assumptions

#: A random model has changed if its answers have moved by this many times its noise, and by this
#: share of their spread.
_TIMES_NOISE, _SHARE_OF_SPREAD = 5, 0.1


class Witness(TypedDict):
    """The outputs for a whole row, and then for each of its masked versions or else its base."""

    row: int
    digest: str
    outputs: list[float]
    masks: NotRequired[list[list[int]]]


@dataclass(frozen=True)
class Trial:
    """What a few rows showed about the model."""

    witnesses: list[Witness]
    weights: str | None
    #: The coarsest rounding on the way to an answer.
    eps: float
    #: A row that the model answered. If it stops doing so, the fault is not with the rows.
    good_row: Block
    n_queries: int


def answers_differ(
    then: list[Witness], now: list[Witness], ask: Callable[[], Trial], eps: float, random: bool
) -> bool:
    """Whether the answers have moved by more than rounding or noise, which `ask` shows."""
    if _agree(then, now, eps):
        return False
    again = ask().witnesses
    if not random and _agree(now, again, eps):
        return True
    noise = {width: (a - b).abs().mean() for width, (a, b) in _paired(now, again).items()}
    return any(
        old.shape != new.shape
        or (old - new).abs().mean()
        > _TIMES_NOISE * noise.get(width, torch.inf) + _SHARE_OF_SPREAD * old.std(0).mean()
        for width, (old, new) in _paired(then, now).items()
    )


def _agree(first: list[Witness], second: list[Witness], eps: float) -> bool:
    agree = Assumptions().agree
    return all(agree(a, b) or agree(a, b, (0, 4 * eps)) for a, b in _paired(first, second).values())


def _paired(first: list[Witness], second: list[Witness]) -> dict[int, tuple[Tensor, Tensor]]:
    """The answers that both hold, as (questions, outputs), by the number of outputs."""
    others = {(own["row"], str(own.get("masks"))): own["outputs"] for own in second}
    lists: dict[int, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for own in first:
        if other := others.get((own["row"], str(own.get("masks")))):
            width = len(own["outputs"]) // (1 + len(own["masks"]) if "masks" in own else 2)
            lists[width][0].extend(own["outputs"])
            lists[width][1].extend(other)
    return {width: (_table(a, width), _table(b, width)) for width, (a, b) in lists.items()}


def _table(outputs: list[float], width: int) -> Tensor:
    flat = torch.tensor(outputs, dtype=torch.float64, device="cpu")
    return flat.view(-1, 1 if len(flat) % width else width)
