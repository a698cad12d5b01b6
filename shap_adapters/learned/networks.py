"""What all networks share, and FastSHAP's for tables.

An explainer maps rows to (rows, outputs, players). A surrogate maps rows and (rows, players) masks
to (rows, outputs). `config` holds the constructor's arguments, for the saved file.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class Network(nn.Module):
    """A module that can be built again from JSON values."""

    #: It wraps a module of the user's, `body`, which a file cannot describe.
    is_external = False

    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__()
        self.config = {k: v for k, v in arguments.items() if k not in ("self", "__class__")}


class Cells(nn.Module):
    """Flat rows as a network takes them: standardised, and one-hot where they are categories."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, n_columns: int, levels: Sequence[Sequence[int]], missing: bool) -> None:
        super().__init__()
        self.levels, self.missing = levels, missing
        self.size = n_columns * (1 + missing) + sum(count for _, count in levels)
        self.register_buffer("mean", torch.zeros(n_columns))
        self.register_buffer("deviation", torch.ones(n_columns))

    def adapt(self, rows: Tensor) -> None:
        """Take the columns' statistics from a sample."""
        rows = rows.flatten(1).double()
        mean = rows.nanmean(0).nan_to_num(0)
        deviation = (rows - mean).square().nanmean(0).sqrt().nan_to_num(0)
        constant = deviation <= 1e-7 * mean.abs()
        self.mean.copy_(mean)
        self.deviation.copy_(torch.where(constant, mean.abs().clamp_min(1), deviation))

    def forward(self, rows: Tensor, present: Tensor | None = None) -> Tensor:
        rows = rows.flatten(1)
        missing = rows.isnan()
        known = ~missing if present is None else ~missing & present
        parts = [torch.where(known, (rows - self.mean) / self.deviation, 0)]
        if self.missing:
            parts.append(missing if present is None else missing & present)
        for column, count in self.levels:
            hot = rows[:, column, None] == torch.arange(count, device=rows.device)
            parts.append(hot & known[:, column, None])
        return torch.cat([part.float() for part in parts], 1)


class TableExplainer(Network):
    """A perceptron."""

    scale: Tensor

    def __init__(
        self, cells: dict[str, Any], n_outputs: int, n_players: int, width: int, depth: int
    ) -> None:
        super().__init__(locals())
        self.cells = Cells(**cells)
        sizes = [self.cells.size, *[width] * depth, n_outputs * n_players]
        self.layers = _perceptron(sizes, nn.ReLU)
        self.register_buffer("scale", torch.ones(n_outputs))

    def forward(self, rows: Tensor) -> Tensor:
        values = self.layers(self.cells(rows)).unflatten(1, (len(self.scale), -1))
        return values * self.scale[:, None]


class TableSurrogate(Network):
    """A perceptron on the present columns and the mask."""

    groups: Tensor
    offset: Tensor
    scale: Tensor

    def __init__(
        self, cells: dict[str, Any], n_outputs: int, n_players: int, width: int, depth: int
    ) -> None:
        super().__init__(locals())
        self.cells = Cells(**cells)
        sizes = [self.cells.size + n_players, *[width] * depth, n_outputs]
        self.layers = _perceptron(sizes, nn.ELU)
        self.register_buffer("groups", torch.zeros(cells["n_columns"], dtype=torch.long))
        self.register_buffer("offset", torch.zeros(n_outputs))
        self.register_buffer("scale", torch.ones(n_outputs))

    def forward(self, rows: Tensor, masks: Tensor) -> Tensor:
        cells = self.cells(rows, masks[:, self.groups])
        return self.offset + self.scale * self.layers(torch.cat([cells, masks.float()], 1))


def _perceptron(sizes: Sequence[int], activation: type[nn.Module]) -> nn.Sequential:
    linears = [nn.Linear(before, after) for before, after in pairwise(sizes)]
    start_small(linears[-1])
    return nn.Sequential(*[layer for linear in linears for layer in (linear, activation())][:-1])


def start_small(layer: nn.Module) -> None:
    """Shrink a last layer, so that training starts from equal values and not from noise."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(0.01)
