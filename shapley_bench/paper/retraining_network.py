"""Fine-tuning an ImageNet network on cats and dogs, with the paper's three splits."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from quantus_metrics.training import Trainer
from shapley_bench.paper.pixels_models import pretrained


@dataclass(frozen=True)
class SplitTrainer(Trainer):
    """Keeps the epoch that does best on the last `n_validation` rows, and trains on the others."""

    n_validation: int = 0

    def _split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        spare = rows >= len(rows) - self.n_validation
        return rows[spare], rows[~spare]


def starting_network(
    name: str, n_classes: int, frozen: tuple[str, ...], device: torch.device
) -> nn.Module:
    """The pretrained network with a blank head. Weights whose names start with `frozen` stay."""
    network = pretrained(name)
    path, old = [(k, m) for k, m in network.named_modules() if isinstance(m, nn.Linear)][-1]
    head = nn.utils.skip_init(nn.Linear, old.in_features, n_classes)
    for weight in head.parameters():
        nn.init.zeros_(weight)
    parent, _, child = path.rpartition(".")
    setattr(network.get_submodule(parent), child, head)
    for key, weight in network.named_parameters():
        weight.requires_grad_(not key.startswith(frozen))
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
