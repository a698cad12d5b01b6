"""BONES's black box for images: a linear head on a frozen, pretrained ViT."""

import os
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa._bar import progress_bar
from captum_gefa._extras import require
from captum_gefa.engine.options import whole_number
from shap_adapters.learned.vit import Backbone
from shap_adapters.learned.vit_import import imported
from shapley_bench.black_boxes.head import fitted_head
from shapley_bench.black_boxes.perceptron import linear
from shapley_bench.datasets import Dataset, Split

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class ViT(nn.Module):
    """From (rows, 3, height, width) images in [0, 1] to logits."""

    def __init__(self, backbone: Backbone, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head
        self.eval().requires_grad_(False)

    @property
    def patch_size(self) -> int:
        """The side of a patch, in pixels."""
        return self.backbone.shape.patch[0]

    def forward(self, images: Tensor) -> Tensor:
        shape = self.backbone.shape
        size = (shape.channels, shape.grid[0] * shape.patch[0], shape.grid[1] * shape.patch[1])
        if images.shape[1:] != size:
            raise ValueError(f"images must be a batch of {size}, not {tuple(images.shape)}")
        return self.head(self.backbone.features(images))


def vit(
    dataset: Dataset,
    *,
    backbone: str | os.PathLike[str] | nn.Module = "vit_tiny_patch16_224",
    seed: int = 0,
    max_images: int = 10_000,
    device: str | torch.device = "cpu",
    show_progress: bool = False,
) -> nn.Module:
    """Fit a linear head on a frozen ViT. For "imagenet", the ViT's own head is kept.

    Parameters
    ----------
    dataset : Dataset
        Images whose sides are multiples of the ViT's patch. The head is fitted on the training
        split, with the ridge penalty that does best on the validation split.
    backbone : str, path or torch module, default "vit_tiny_patch16_224"
        A timm name, a Hugging Face name or folder (ViT, DeiT, DINOv2), or a ViT from those or
        torchvision, which is not changed. A module is taken to want ImageNet's normalisation
        unless timm records another.
    seed : int, default 0
        Chooses the images where a split has more than `max_images`. Nothing else is random.
    max_images : int, default 10,000
        The most of the training split to use; the validation split gives a fifth as many.
    device : str or torch.device, default "cpu"
        Where the model runs and stays.
    show_progress : bool, default False
        Show a bar while the images pass through the ViT.

    Returns
    -------
    torch module
        From images in [0, 1] to logits. The normalisation is part of the patch embedding, and
        `ViTShapley(model)` takes it as it is.
    """
    if not isinstance(dataset, Dataset) or dataset.kind != "image":
        raise TypeError(f"dataset must be images from datasets.load, not {dataset!r:.80}")
    generator = torch.Generator().manual_seed(whole_number("seed", seed, 0))
    max_images = whole_number("max_images", max_images, 5)
    body, head = _body(backbone, tuple(dataset.train.x.shape[1:]))
    n_classes = None if dataset.class_names is None else len(dataset.class_names)
    if n_classes == 1000 and dataset.class_names and dataset.class_names[0] == "tench":
        if head is None or len(head[0]) != 1000:
            raise ValueError(
                "backbone has no ImageNet head, and one image of each class cannot train one; "
                'choose one that has, such as "vit_tiny_patch16_224"'
            )
        return ViT(body, linear(*head)).to(device)
    model = ViT(body, nn.Identity()).to(device)
    train, validation = (
        _features(model, split.take(_some(len(split), most, generator)), device, show_progress)
        for split, most in ((dataset.train, max_images), (dataset.validation, max_images // 5))
    )
    return ViT(body, linear(*fitted_head(train, validation, n_classes))).to(device)


def _some(n: int, most: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(n, generator=generator)[:most].sort().values


def _features(model: ViT, split: Split, device: str | torch.device, show_progress: bool) -> Split:
    starts = progress_bar(show_progress, range(0, len(split), 32), "Black box", leave=False)
    with torch.no_grad():
        parts = [model(split.x[start : start + 32].to(device)).cpu() for start in starts]
    return Split(torch.cat(parts), split.y)


def _body(backbone: Any, image: tuple[int, ...]) -> tuple[Backbone, list[Tensor] | None]:
    """The ViT for images of this shape in [0, 1], and its head's weight and bias."""
    with torch.random.fork_rng(devices=[]):
        network, settings = _pretrained(backbone)
    first = next((own for own in network.modules() if isinstance(own, nn.Conv2d)), None)
    if first is not None and (image[1] % first.stride[0] or image[2] % first.stride[1]):
        raise ValueError(
            f"backbone has patches of {first.stride[0]} pixels, so load the dataset with an "
            f"image_size that is a multiple of that, not {image[1]} x {image[2]}"
        )
    body, head = imported(network, image, "backbone")
    mean, spread = (torch.tensor(settings[key]).view(1, -1, 1, 1) for key in ("mean", "std"))
    embedding: Any = body.patch_embed["proj"].requires_grad_(False)
    embedding.weight /= spread
    embedding.bias -= (embedding.weight * mean).sum((1, 2, 3))
    return body, head


def _pretrained(backbone: Any) -> tuple[nn.Module, dict[str, Any]]:
    if isinstance(backbone, nn.Module):
        return backbone, _IMAGENET | getattr(backbone, "pretrained_cfg", {})
    if not isinstance(backbone, str | os.PathLike):
        raise TypeError(f"backbone must be a name or a torch module, not {type(backbone).__name__}")
    name = os.path.expanduser(backbone).removeprefix("timm/")
    try:
        if "/" not in name and not os.path.isdir(name):
            return _pretrained(require("timm", "bench").create_model(name, pretrained=True))
        return _hugging_face(name)
    except (OSError, RuntimeError, ValueError) as error:
        raise OSError(
            f"backbone {name!r} could not be loaded; check the name and the connection, or choose "
            f'another, such as "facebook/dinov2-small" ({error})'
        ) from error


def _hugging_face(name: str) -> tuple[nn.Module, dict[str, Any]]:
    host = require("transformers", "bench")
    kinds = host.AutoConfig.from_pretrained(name, trust_remote_code=False).architectures or []
    classifies = any("Classification" in kind for kind in kinds)
    loader = host.AutoModelForImageClassification if classifies else host.AutoModel
    processor = host.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    settings = {"mean": processor.image_mean, "std": processor.image_std}
    return loader.from_pretrained(name, trust_remote_code=False), settings
