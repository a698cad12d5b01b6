"""FastSHAP's networks, shaped to the data."""

import copy
import math
from typing import Any

import torch
from torch import nn

from shap_adapters.learned import networks, unet
from shap_adapters.learned.fitting import Builder, Sample
from shap_adapters.learned.recipes import Recipe
from shap_adapters.learned.removal import Removal, SurrogateRemoval


class TableBuilder(Builder):
    kind = "table"

    def surrogate(self, sample: Sample, recipe: Recipe) -> nn.Module:
        network = self._network(networks.TableSurrogate, sample, recipe)
        network.groups.copy_(sample.removal.groups.flatten())
        return _in_units(network, sample)

    def explainer(self, sample: Sample, recipe: Recipe) -> nn.Module:
        network = self._network(networks.TableExplainer, sample, recipe)
        network.scale.copy_(sample.value_scale())
        return network

    def _network(self, kind: Any, sample: Sample, recipe: Recipe) -> Any:
        data, width = sample.data, sample.rows[0].numel()
        rows = data.sample(min(8192, max(2**24 // width, 64)))
        missing = bool(rows.isnan().any() or data.rows.isnan().any())
        cells = {"n_columns": width, "levels": list(data.codec.levels.items()), "missing": missing}
        n_players = sample.removal.players.count
        network = kind(cells, sample.outputs.shape[1], n_players, recipe.width, recipe.depth)
        network.cells.adapt(rows)
        return network


class ImageBuilder(Builder):
    kind = "image"

    def __init__(self, removal: Removal, body: nn.Module | None) -> None:
        self.body, self.shape = body, removal.box.codec.shape
        layers = unet.channels_first(removal.groups, self.shape)[0]
        if (layers != layers[0]).any():
            raise ValueError("groups must be the same in every channel of an image")
        self.segments, self.start = layers[0], None if body is None else body.state_dict()

    def surrogate(self, sample: Sample, recipe: Recipe) -> nn.Module:
        body = None if self.body is None else copy.deepcopy(self.body).float().requires_grad_(True)
        network = unet.ImageSurrogate(self.shape, sample.outputs.shape[1], body)
        network.segments.copy_(self.segments)
        return _in_units(network, sample) if body is None else network

    def explainer(self, sample: Sample, recipe: Recipe) -> nn.Module:
        # The output's cells are the largest power of two that is no wider than a patch.
        side = math.sqrt(self.segments.flatten().bincount().double().quantile(0.75))
        down, count = int(math.log2(side) + 1e-9) + 1, sample.removal.players.count
        removal = sample.removal
        guides: list[int] | None = [] if recipe.guided else None
        surrogate: Any = removal.surrogate if isinstance(removal, SurrogateRemoval) else None
        if recipe.guided and surrogate is not None:
            maps = surrogate.feature_maps(sample.rows[:1].to(removal.device, torch.float32))
            guides = [own.shape[1] for own in maps]
        n_outputs = sample.outputs.shape[1]
        network = unet.UNet(self.shape, n_outputs, count, recipe.width, down, 1, guides)
        if guides:
            network.guide = surrogate.feature_maps
        network.segments.copy_(self.segments)
        network.scale[:n_outputs] = sample.value_scale()
        return network


def _in_units(surrogate: Any, sample: Sample) -> nn.Module:
    """A new regression surrogate starts at the outputs' mean, and moves in their units."""
    if not sample.of_classes:
        surrogate.offset.copy_(mean := sample.outputs.mean(0))
        surrogate.scale.copy_(sample.scale(mean))
    return surrogate
