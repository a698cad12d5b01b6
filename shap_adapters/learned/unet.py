"""FastSHAP's networks for images."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from captum_gefa._extras import require
from captum_gefa.games.table.players import channel_axis, pixel_shape
from shap_adapters.learned.networks import Network, start_small


class UNet(Network):
    """`down` halvings and `up` doublings; a player's value is the mean of the cells over it.

    With `guides`, it need not learn to classify from noisy targets. It has one more output, a map
    that all outputs share (see `unshared`), and also reads the surrogate's last feature maps, if
    there is one, which have these numbers of channels.
    """

    scale: Tensor
    segments: Tensor
    #: The surrogate's `feature_maps`.
    guide: Callable[[Tensor], list[Tensor]]

    def __init__(
        self,
        shape: Sequence[int],
        n_outputs: int,
        n_players: int,
        width: int,
        down: int,
        up: int,
        guides: Sequence[int] | None,
    ) -> None:
        super().__init__(locals())
        self.shape, self.n_players = tuple(shape), n_players
        # Wide images take many halvings; the channels stop doubling after three.
        widths = [width * 2 ** min(level, 3) for level in range(down + 1)]
        self.down = nn.ModuleList(map(_block, [n_channels(self.shape), *widths], widths))
        rising = widths[::-1][: up + 1]
        self.up = nn.ModuleList(_block(deep + skip, skip) for deep, skip in pairwise(rising))
        self.sides = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, rising[-1], 1), nn.BatchNorm2d(rising[-1]))
            for channels in guides or ()
        )
        self.out = nn.Conv2d(rising[-1], n_outputs + (guides is not None), 1)
        start_small(self.out)
        self.register_buffer("scale", torch.full((self.out.out_channels,), n_players**-0.5))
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
            features = block(torch.cat([_resized(features, skip), skip], 1))
        for side, maps in zip(self.sides, self.guide(rows) if self.sides else (), strict=True):
            features = features + _resized(side(maps), features).relu()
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
        self._pretrained_norms = (
            [] if body is None else list(filter(_has_statistics, body.modules()))
        )

    def train(self, mode: bool = True) -> Self:
        """Pretrained batch norm keeps its statistics: those of masked batches undo the features."""
        super().train(mode)
        for norm in self._pretrained_norms:
            norm.eval()
        return self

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

    def feature_maps(self, rows: Tensor) -> list[Tensor]:
        """On whole images: the last activations at each of the two last resolutions."""
        found: dict[torch.Size, Tensor] = {}

        def keep(_: nn.Module, __: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim == 4 and output.shape[2:].numel() > 1:
                found[output.shape[2:]] = output

        everyone = self.segments.new_ones(len(rows), int(self.segments.max()) + 1, dtype=torch.bool)
        with torch.no_grad(), ExitStack() as hooks:
            for module in self.body.modules():
                hooks.enter_context(module.register_forward_hook(keep))
            self(rows, everyone)
        return list(found.values())[-2:]


def unshared(values: Tensor, total: Tensor) -> Tensor:
    """Add a shared map, if the network has one, to each output in proportion to its `total`."""
    if values.shape[1] == total.shape[1]:
        return values
    return values[:, :-1] + total[..., None] * values[:, -1:]


def n_channels(shape: tuple[int, ...]) -> int:
    """Of an image with or without a channel axis."""
    return math.prod(shape) // math.prod(pixel_shape(shape))


def channels_first(rows: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(rows, channels, height, width), from images of this shape."""
    axis = channel_axis(shape)
    return rows[:, None] if axis is None else rows.movedim(axis + 1, 1)


def _has_statistics(layer: nn.Module) -> bool:
    variance = getattr(layer, "running_var", None)
    return variance is not None and bool((variance != 1).any())


def _resized(features: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(features, like.shape[2:], mode="bilinear")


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
