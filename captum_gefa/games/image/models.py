"""What Hugging Face, timm and torchvision models say about their inputs and classes."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from captum_gefa._extras import require
from captum_gefa.models.modules import unwrapped

#: From a PIL image to (channels, height, width).
Transform = Callable[[Any], Tensor]

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def library(thing: Any) -> str | None:
    """Which of the three libraries a model or a processor comes from, if any."""
    thing = unwrapped(thing)
    roots = {kind.__module__.partition(".")[0] for kind in type(thing).__mro__}
    if "timm" in roots and not hasattr(thing, "pretrained_cfg"):
        roots.remove("timm")
    return next((name for name in ("transformers", "timm", "torchvision") if name in roots), None)


def input_channels(model: Any) -> int | None:
    """The channels that the model's first convolution takes."""
    modules = model.modules() if isinstance(model, nn.Module) else ()
    return next((layer.in_channels for layer in modules if isinstance(layer, nn.Conv2d)), None)


def find_transform(model: Any, preprocess: Any) -> Transform | None:
    """The user's preprocessing, else the model's own, else None."""
    if preprocess is False:
        return None
    if preprocess is None:
        preprocess = _own_preprocessing(unwrapped(model))
    if _is_weights(preprocess):
        preprocess = preprocess.transforms()
    if preprocess is None:
        return None
    if not callable(preprocess):
        raise TypeError(
            "preprocess must be a function of a PIL image, an image processor, torchvision "
            f"weights or False, not {preprocess!r}"
        )
    if library(preprocess) == "transformers":
        processor = getattr(preprocess, "image_processor", preprocess)
        return lambda image: _as_input(processor(images=image, return_tensors="pt"))
    return lambda image: _as_input(preprocess(image))


def class_names(model: Any, preprocess: Any) -> list[str] | None:
    """The model's labels, where it or its weights have them."""
    model = unwrapped(model)
    if _is_weights(preprocess):
        return preprocess.meta.get("categories")
    if library(model) == "transformers":
        labels = getattr(model.config, "id2label", None) or {}
        return [str(labels.get(i, i)) for i in range(len(labels))] or None
    if library(model) == "timm":
        return _timm_labels(model)
    if library(model) == "torchvision" and n_classes(model) == 1000:
        return require("torchvision.models", "vision").ResNet18_Weights.DEFAULT.meta["categories"]
    return None


def n_classes(model: Any) -> int | None:
    """The outputs of a torchvision model's last layer."""
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    return len(layers[-1].weight) if layers else None


def load_processor(model: Any, kind: str, argument: str) -> Any:
    """A Hugging Face model's processor, from where the model itself was loaded."""
    source = model.config.name_or_path
    advice = f"so pass its processor as `{argument}`"
    if not source:
        raise ValueError(f"{argument}: the model was not loaded from a folder or a hub, {advice}")
    try:
        return getattr(require("transformers", "text"), kind).from_pretrained(source)
    except (OSError, ValueError) as error:
        raise ValueError(f"{argument}: none could be loaded from {source!r}, {advice}") from error


def _is_weights(preprocess: Any) -> bool:
    return hasattr(preprocess, "meta") and callable(getattr(preprocess, "transforms", None))


def _own_preprocessing(model: Any) -> Any:
    if library(model) == "transformers":
        return load_processor(model, "AutoImageProcessor", "preprocess")
    if library(model) == "timm":
        data = require("timm.data", "vision")
        config = data.resolve_model_data_config(model)
        if size := getattr(getattr(model, "patch_embed", None), "img_size", None):
            config["input_size"] = (3, *size)
        return data.create_transform(**config | _statistics(model, config))
    if library(model) == "torchvision":
        # The model does not know its weights, so this is what nearly all of them share.
        steps = require("torchvision.transforms", "vision")
        side = getattr(model, "image_size", 299 if type(model).__name__ == "Inception3" else 224)
        geometry = [steps.Resize(round(side * 256 / 224)), steps.CenterCrop(side)]
        normalise = steps.Normalize(**_statistics(model, _IMAGENET))
        return steps.Compose([*geometry, steps.ToTensor(), normalise])
    return None


def _statistics(model: Any, config: Mapping[str, Any]) -> dict[str, Any]:
    """The mean and deviation to normalise by, averaged for a model of one channel."""
    grey = input_channels(model) == 1
    return {key: (np.mean(config[key]),) if grey else config[key] for key in ("mean", "std")}


def _timm_labels(model: Any) -> list[str] | None:
    data = require("timm.data", "vision")
    count = getattr(model, "num_classes", 0)
    names = model.pretrained_cfg.get("label_names")
    if isinstance(names, list | tuple) and len(names) == count:
        return list(names)
    if count != model.pretrained_cfg.get("num_classes"):
        return None
    if (subset := data.infer_imagenet_subset(model)) is None:
        return None
    return list(_imagenet_labels(subset, count))


@cache
def _imagenet_labels(subset: str, count: int) -> tuple[str, ...]:
    """Kept, because reading timm's files takes as long as several queries."""
    info = require("timm.data", "vision").ImageNetInfo(subset)
    return tuple(info.index_to_description(i) for i in range(count))


def _as_input(output: Any) -> Tensor:
    if isinstance(output, Mapping) and "pixel_values" in output:
        output = output["pixel_values"]
    if isinstance(output, np.ndarray):
        output = torch.from_numpy(output.copy())
    if isinstance(output, Tensor):
        output = output[0] if output.ndim == 4 and len(output) == 1 else output
        if output.ndim == 3 and len(output) <= 4:
            return output.detach().as_subclass(Tensor)
    found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
    raise ValueError(f"preprocess must return a (channels, height, width) tensor, not {found}")
