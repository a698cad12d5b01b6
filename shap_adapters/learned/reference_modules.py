"""Modules in the layouts of FastSHAP's reference code, behind our conventions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from shap_adapters.learned.networks import Network


class ReferenceExplainer(Network):
    """For tables it returns (rows, players * outputs); for images (rows, outputs, h, w)."""

    is_external = True

    def __init__(self, n_outputs: int, n_players: int, body: nn.Module) -> None:
        super().__init__({"n_outputs": n_outputs, "n_players": n_players})
        self.body, self.sizes = body, (n_outputs, n_players)

    def forward(self, rows: Tensor) -> Tensor:
        values, (n_outputs, n_players) = self.body(rows), self.sizes
        if values.ndim == 4 and values.flatten(2).shape[1:] == self.sizes:
            return values.flatten(2)
        if values.shape[1:] not in ((n_players * n_outputs,), (n_players, n_outputs)):
            raise ValueError(
                f"network returns shape {tuple(values.shape)}, which is not one value for each of "
                f"{n_players} players and {n_outputs} outputs"
            )
        return values.reshape(len(rows), n_players, n_outputs).mT


class ReferenceSurrogate(Network):
    """It takes one tuple: the rows, and a float mask on their columns or pixels."""

    is_external = True
    groups: Tensor

    def __init__(self, mask_shape: Sequence[int], body: nn.Module) -> None:
        super().__init__({"mask_shape": mask_shape})
        self.body = body
        self.register_buffer("groups", torch.zeros(*mask_shape, dtype=torch.long))

    def forward(self, rows: Tensor, masks: Tensor) -> Tensor:
        outputs = self.body((rows, masks[:, self.groups].float()))
        return outputs.reshape(len(rows), math.prod(outputs.shape[1:]))
