"""Running a position-wise layer only at the positions whose results are read."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn


def gathered(rows: Tensor, positions: Tensor) -> Tensor:
    """(rows, length, width) at (rows or 1, k) positions, which may count from the end."""
    return rows[torch.arange(len(rows), device=rows.device)[:, None], positions.to(rows.device)]


@contextmanager
def only_at(layer: nn.Module | None, positions: Tensor) -> Iterator[list[bool]]:
    """Give a layer, if there is one, only each row's `positions`; the list fills when it gets them.

    `logits_to_keep` would pick the same positions in every row, and not every model has it.
    """
    narrowed: list[bool] = []
    thread = threading.get_ident()

    def narrow(module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        if threading.get_ident() != thread or not args or args[0].ndim != 3:
            return None
        narrowed.append(True)
        return (gathered(args[0], positions), *args[1:])

    with nullcontext() if layer is None else layer.register_forward_pre_hook(narrow):
        yield narrowed
