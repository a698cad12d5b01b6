"""FastSHAP's networks.

An explainer maps rows to (rows, outputs, players). A surrogate maps rows and (rows, players) masks
to (rows, outputs). `config` holds the constructor's arguments, for the saved file.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from captum_gefa._extras import require
from captum_gefa.games.table_players import channel_axis, pixel_shape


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


class UNet(Network):
    """`down` halvings and `up` doublings; a player's value is the mean of the cells over it."""

    scale: Tensor
    segments: Tensor

    def __init__(
        self, shape: Sequence[int], n_outputs: int, n_players: int, width: int, down: int, up: int
    ) -> None:
        super().__init__(locals())
        self.shape, self.n_players = tuple(shape), n_players
        # Wide images take many halvings; the channels stop doubling after three.
        widths = [width * 2 ** min(level, 3) for level in range(down + 1)]
        self.down = nn.ModuleList(map(_block, [n_channels(self.shape), *widths], widths))
        rising = widths[::-1][: up + 1]
        self.up = nn.ModuleList(_block(deep + skip, skip) for deep, skip in pairwise(rising))
        self.out = nn.Conv2d(rising[-1], n_outputs, 1)
        start_small(self.out)
        self.register_buffer("scale", torch.ones(n_outputs))
        self.register_buffer("segments", torch.zeros(pixel_shape(self.shape), dtype=torch.long))

    def forward(self, rows: Tensor) -> Tensor:
        features, skips = channels_first(rows, self.shape), []
        for level, block in enumerate(self.down):
            if level:
                skips.append(features)
                features = functional.max_pool2d(features, 2, ceil_mode=True)
            features = block(features)
        for block in self.up:
            skip = skips.pop()
            features = functional.interpolate(features, skip.shape[2:], mode="bilinear")
            features = block(torch.cat([features, skip], 1))
        return self._per_player(self.out(features).float()) * self.scale[:, None]

    def _per_player(self, cells: Tensor) -> Tensor:
        side, n_cells = 2 ** (len(self.down) - 1 - len(self.up)), cells[0, 0].numel()
        ys, xs = (torch.arange(n, device=cells.device) // side for n in self.segments.shape)
        overlaps = self.segments * n_cells + ys[:, None] * cells.shape[3] + xs
        overlaps, pixels = overlaps.unique(return_counts=True)
        players, sizes = overlaps // n_cells, self.segments.flatten().bincount()
        shares = cells.flatten(2)[..., overlaps % n_cells] * (pixels / sizes[players])
        return shares.new_zeros(*cells.shape[:2], self.n_players).index_add(2, players, shares)


class ImageSurrogate(Network):
    """A classifier with one more channel, for the mask: a ResNet-18 unless `body` is given."""

    segments: Tensor
    offset: Tensor
    scale: Tensor

    def __init__(self, shape: Sequence[int], n_outputs: int, body: nn.Module | None = None) -> None:
        super().__init__({"shape": shape, "n_outputs": n_outputs})
        self.shape, self.is_external = tuple(shape), body is not None
        self.body = _resnet(self.shape, n_outputs) if body is None else body
        _add_mask_channel(self.body, n_channels(self.shape))
        self.register_buffer("segments", torch.zeros(pixel_shape(self.shape), dtype=torch.long))
        self.register_buffer("offset", torch.zeros(n_outputs))
        self.register_buffer("scale", torch.ones(n_outputs))

    def forward(self, rows: Tensor, masks: Tensor) -> Tensor:
        present = masks[:, None, self.segments].float()
        images = torch.cat([channels_first(rows, self.shape) * present, present], 1)
        outputs = self.body(images)
        outputs = getattr(outputs, "logits", outputs).reshape(len(rows), -1)
        if outputs.shape[1] != len(self.scale):
            raise ValueError(
                f"surrogate has {outputs.shape[1]} outputs and the model {len(self.scale)}"
            )
        return self.offset + self.scale * outputs


def n_channels(shape: tuple[int, ...]) -> int:
    """Of an image with or without a channel axis."""
    return math.prod(shape) // math.prod(pixel_shape(shape))


def channels_first(rows: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(rows, channels, height, width), from images of this shape."""
    axis = channel_axis(shape)
    return rows[:, None] if axis is None else rows.movedim(axis + 1, 1)


def _perceptron(sizes: Sequence[int], activation: type[nn.Module]) -> nn.Sequential:
    linears = [nn.Linear(before, after) for before, after in pairwise(sizes)]
    start_small(linears[-1])
    return nn.Sequential(*[layer for linear in linears for layer in (linear, activation())][:-1])


def start_small(layer: nn.Module) -> None:
    """Shrink a last layer, so that training starts from equal values and not from noise."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter *= 0.01


def _block(before: int, after: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (before, after, after):
        convolution = nn.Conv2d(channels, after, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def _resnet(shape: tuple[int, ...], n_outputs: int) -> nn.Module:
    body = require("torchvision.models", "vision").resnet18(num_classes=n_outputs)
    if max(pixel_shape(shape)) > 64:
        body.conv1 = nn.Conv2d(n_channels(shape), 64, 7, stride=2, padding=3, bias=False)
    else:  # the usual stem for CIFAR, which keeps the resolution
        body.conv1 = nn.Conv2d(n_channels(shape), 64, 3, padding=1, bias=False)
        body.maxpool = nn.Identity()
    return body


def _add_mask_channel(body: nn.Module, channels: int) -> None:
    """Its weights start at zero, so a pretrained network starts as it was."""
    first = next((layer for layer in body.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is None or first.in_channels != channels or first.groups != 1:
        raise ValueError(f"surrogate must begin with a convolution of {channels} channel(s)")
    first.weight = nn.Parameter(functional.pad(first.weight.detach(), (0, 0, 0, 0, 0, 1)))
    first.in_channels += 1
    for module in body.modules():  # Hugging Face models check the number of channels
        if getattr(module, "num_channels", None) == channels and first in module.modules():
            module.num_channels = channels + 1  # type: ignore[assignment]
