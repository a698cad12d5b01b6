"""Black boxes as safetensors files, which run no code and need no download when loaded."""

from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from captum_gefa.storage.files import PathLike, read_tree, write_tree
from shap_adapters.learned.vit import Backbone, Shape
from shapley_bench.black_boxes.perceptron import linear, stacked
from shapley_bench.black_boxes.transformer import ViT

_FORMAT, _VERSION = "shapley-bench black box", 1


def save(model: nn.Module, path: PathLike) -> None:
    """Write a model as one safetensors file, atomically.

    Parameters
    ----------
    model : torch module
        From `mlp` or `vit`.
    path : str or Path
        The file. One that exists is replaced.
    """
    tree: dict[str, Any]
    if isinstance(model, ViT):
        body = model.backbone
        tree = {"kind": "vit", "shape": asdict(body.shape), "backbone": dict(body.state_dict())}
        tree["head"] = [model.head.weight, model.head.bias]
    elif isinstance(model, nn.Sequential) and _is_mlp(list(model)):
        tree = {"kind": "mlp", "layers": [[own.weight, own.bias] for own in list(model)[::2]]}
    else:
        raise TypeError(f"model must come from mlp() or vit(), not be a {type(model).__name__}")
    write_tree(path, _FORMAT, _VERSION, tree)


def load(path: PathLike) -> nn.Module:
    """Read a saved model onto the CPU, without its data or a download.

    Parameters
    ----------
    path : str or Path
        What `save` wrote.
    """
    _, tree = read_tree(path, _FORMAT, _VERSION)
    if tree["kind"] == "mlp":
        return stacked(tree["layers"])
    with torch.device("meta"):
        backbone = Backbone(Shape(**tree["shape"]))
    backbone.load_state_dict(tree["backbone"], assign=True)
    return ViT(backbone, linear(*tree["head"]))


def _is_mlp(layers: list[nn.Module]) -> bool:
    kinds = [nn.Linear, nn.ReLU] * (len(layers) // 2) + [nn.Linear]
    return list(map(type, layers)) == kinds and all(own.bias is not None for own in layers[::2])
