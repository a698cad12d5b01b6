"""The pretrained networks of the two image tables, and the counter in front of them."""

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from captum_gefa._extras import require

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def normalised(images: Tensor) -> Tensor:
    """From [0, 1] to the units of every network here, in which 0 is ImageNet's mean colour."""
    mean, std = (torch.tensor(levels).view(3, 1, 1) for levels in (_MEAN, _STD))
    return (images - mean) / std


def pretrained(name: str) -> nn.Module:
    """An ImageNet classifier, named "torchvision/..." or "timm/...", in evaluation mode."""
    library, _, model = name.partition("/")
    if library == "timm":
        return require("timm", "bench").create_model(model, pretrained=True).eval()
    return require("torchvision.models", "bench").get_model(model, weights="IMAGENET1K_V1").eval()


class BlackBox(nn.Module):
    """A frozen copy of a network that counts the images it is asked about, and gives logits.

    Batch norm is folded into the convolutions and channels go last, which is faster.
    """

    def __init__(self, network: nn.Module, device: torch.device | str) -> None:
        super().__init__()
        self.network = fuse(network.eval()).requires_grad_(False)
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device, self.queries = torch.device(device), 0
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        self.queries += len(images)
        return self.network(images.contiguous(memory_format=torch.channels_last))

    def probabilities(self, images: Tensor) -> Tensor:
        return self(images).softmax(1)

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        return torch.cat(
            [self(batch.to(self.device)).argmax(1).cpu() for batch in images.split(32)]
        )
