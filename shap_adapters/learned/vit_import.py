"""Reading the weights of a timm, torchvision or Hugging Face ViT into our own."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from shap_adapters.learned.vit import ACTIVATIONS, Backbone, Shape


@dataclass(frozen=True)
class _Source:
    """Where a library keeps a ViT's parts."""

    vit: Any
    blocks: Any
    norm: Any
    heads: int
    #: The image size that it insists on, if any.
    size: tuple[int, ...] | None
    norm_pre: nn.LayerNorm | None = None
    read: int = 1
    mean: bool = False
    norm_pooled: bool = False


def imported(model: Any, image: tuple[int, ...], name: str) -> tuple[Backbone, list[Tensor] | None]:
    """The backbone of the ViT in `model`, for images of this shape, and its head's weight and bias.

    The copy is compared with the original, so an unknown variant is refused, never misread.
    """
    ours = isinstance(model, nn.Module) and _layers(model, Backbone)
    if not ours and _find(model) is None:
        raise TypeError(
            f"{name} must be or contain a ViT from timm, torchvision or Hugging Face (ViT, DeiT "
            f"or DINOv2), not {type(model).__name__}; for another black box, pass backbone="
        )
    model = copy.deepcopy(model).to("cpu", torch.float32).eval().requires_grad_(False)
    source = None if ours else _find(model)
    vit = _layers(model, Backbone)[0] if source is None else source.vit
    grid = _grid(image, _layers(vit, nn.Conv2d)[0])
    if (backbone := vit if source is None else _translated(source, image)) is None:
        raise ValueError(
            f"{name} is a variant of ViT that is not supported (such as one with rotary "
            "positions, normalised queries or a gated MLP); pass a plain ViT as backbone="
        )
    inside = _layers((source or vit).blocks, nn.Linear)
    after = [layer for layer in _layers(model, nn.Linear) if layer not in inside]
    return _rebuilt(backbone, grid=grid), _head(after[-max(backbone.shape.read, 1) :])


def _head(layers: list[nn.Linear]) -> list[Tensor] | None:
    """A linear layer's weight and bias, or the mean of a distilled ViT's two."""
    if len({layer.out_features for layer in layers}) != 1:
        return None
    weights, biases = zip(*(_affine("head", layer).values() for layer in layers), strict=True)
    return [torch.cat(weights, 1) / len(layers), torch.stack(biases).mean(0)]


@torch.no_grad()
def _translated(source: _Source, image: tuple[int, ...]) -> Backbone | None:
    """A copy, with the activation function that gives the original's tokens if any does."""
    convolution, size = _layers(source.vit, nn.Conv2d)[0], (image[0], *(source.size or image[1:]))
    probe = torch.randn(1, *size, generator=torch.Generator().manual_seed(0)).float()
    blank, wanted = _traced(source, torch.cat([torch.zeros_like(probe), probe]))
    try:
        backbone = _copied(source, convolution, _grid(size, convolution), blank)
        trials = [_rebuilt(backbone, activation=name) for name in ACTIVATIONS]
        misses = [(own.through(own.embed(probe), slice(None)) - wanted).norm() for own in trials]
    except (RuntimeError, ValueError):
        return None
    miss, best = torch.stack(misses).min(0)
    return trials[best] if miss < 1e-3 * wanted.norm() else None


def _find(model: Any) -> _Source | None:
    modules: Any = list(model.modules()) if isinstance(model, nn.Module) else []
    names = {type(module).__name__ for module in modules}
    for vit in modules:
        kinds = {(kind.__module__.split(".")[0], kind.__name__) for kind in type(vit).__mro__}
        if ("timm", "VisionTransformer") in kinds:
            return _timm(vit)
        if ("torchvision", "VisionTransformer") in kinds:
            layers, size = vit.encoder.layers, (vit.image_size,) * 2
            return _Source(vit, layers, vit.encoder.ln, layers[0].num_heads, size)
        if any(("transformers", kind) in kinds for kind in _HUGGING_FACE):
            return _hugging_face(vit, "DeiTForImageClassificationWithTeacher" in names)
    return None


_HUGGING_FACE = ("ViTModel", "DeiTModel", "Dinov2Model", "Dinov2WithRegistersModel")


def _timm(vit: Any) -> _Source:
    pooled, mean = isinstance(vit.fc_norm, nn.LayerNorm), vit.global_pool not in ("token", "")
    mean = mean or not vit.has_class_token
    return _Source(
        vit,
        vit.blocks,
        vit.fc_norm if pooled else vit.norm,
        vit.blocks[0].attn.num_heads,
        None if vit.dynamic_img_size else vit.patch_embed.img_size,
        vit.norm_pre if isinstance(vit.norm_pre, nn.LayerNorm) else None,
        read=0 if mean else 1 + hasattr(vit, "head_dist"),
        mean=mean,
        norm_pooled=pooled,
    )


def _hugging_face(vit: Any, distilled: bool) -> _Source:
    dino = vit.config.model_type.startswith("dinov2")
    size = None if dino else tuple(vit.embeddings.patch_embeddings.image_size)
    blocks, heads = _layers(vit, nn.ModuleList)[0], vit.config.num_attention_heads
    return _Source(vit, blocks, vit.layernorm, heads, size, read=1 + distilled, mean=dino)


def _layers(module: nn.Module, kind: Any) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, kind)]


def _grid(image: tuple[int, ...], convolution: nn.Conv2d) -> list[int]:
    (height, width), channels = convolution.stride, convolution.in_channels
    if len(image) != 3 or image[0] != channels or image[1] % height or image[2] % width:
        raise ValueError(
            f"data must be images of shape ({channels}, height, width) that are whole "
            f"{height} x {width} patches, not {image}"
        )
    return [image[1] // height, image[2] // width]


def _traced(source: _Source, images: Tensor) -> tuple[Tensor, Tensor]:
    """The first image's tokens before the blocks, and the second's after them."""
    seen: list[Any] = []
    first = source.norm_pre or source.blocks[0]
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    source.blocks[-1].register_forward_hook(lambda _, __, output: seen.append(output))
    source.vit(images)
    return seen[0][:1], (seen[1][0] if isinstance(seen[1], tuple) else seen[1])[1:]


def _copied(source: _Source, convolution: nn.Conv2d, grid: list[int], blank: Tensor) -> Backbone:
    blocks = [_block_state(block) for block in source.blocks]
    hidden, width = blocks[0]["mlp.fc1.weight"].shape
    prefix = blank.shape[1] - grid[0] * grid[1]
    shape = Shape(
        *(convolution.in_channels, list(convolution.stride), grid),
        *(width, len(blocks), source.heads, hidden, prefix),
        eps=_layers(source.blocks, nn.LayerNorm)[0].eps,
        layer_scale="scales" in blocks[0],
        norm_pre=source.norm_pre is not None,
        read=source.read,
        mean=source.mean,
        norm_pooled=source.norm_pooled,
    )
    state = _affine("patch_embed.proj", convolution) | _affine("norm", source.norm)
    if source.norm_pre is not None:
        state |= _affine("norm_pre", source.norm_pre)
    # A blank image's tokens are the position embeddings, however the library lays them out.
    positions = blank[:, prefix:] - state["patch_embed.proj.bias"]
    state["cls_token"] = blank[:, :prefix]
    state["pos_embed"] = functional.pad(positions, (0, 0, prefix, 0))
    state |= {f"blocks.{i}.{key}": own[key] for i, own in enumerate(blocks) for key in own}
    return _holding(shape, state)


def _block_state(block: nn.Module) -> dict[str, Tensor]:
    """Libraries name a block's layers differently, but make them in one order."""
    norm1, norm2 = _layers(block, nn.LayerNorm)
    *attention, proj, fc1, fc2 = _layers(block, nn.Linear)
    inputs = [_affine("attn.qkv", layer) for layer in attention]
    for joined in _layers(block, nn.MultiheadAttention):
        inputs = [{"attn.qkv.weight": joined.in_proj_weight, "attn.qkv.bias": joined.in_proj_bias}]
    keys = ("attn.qkv.weight", "attn.qkv.bias")
    state = {key: torch.cat([own[key] for own in inputs]) for key in keys}
    layers = {"norm1": norm1, "norm2": norm2, "attn.proj": proj, "mlp.fc1": fc1, "mlp.fc2": fc2}
    for name, layer in layers.items():
        state |= _affine(name, layer)
    if scales := [p for name, p in block.named_parameters() if name.endswith(("gamma", "lambda1"))]:
        state["scales"] = torch.stack(tuple(scales))
    return state


def _affine(name: str, layer: Any) -> dict[str, Tensor]:
    if getattr(layer, "weight", None) is None:
        raise ValueError(f"{name} has no weights")
    bias = getattr(layer, "bias", None)
    bias = torch.zeros(len(layer.weight)) if bias is None else bias
    return {f"{name}.weight": layer.weight, f"{name}.bias": bias}


def _rebuilt(backbone: Backbone, **changes: Any) -> Backbone:
    old, new = backbone.shape, replace(backbone.shape, **changes)
    state = backbone.state_dict()
    if new.grid != old.grid:
        prefix, patches = state["pos_embed"].tensor_split([old.prefix], dim=1)
        patches = functional.interpolate(
            patches.mT.unflatten(2, old.grid), new.grid, mode="bicubic"
        )
        state["pos_embed"] = torch.cat([prefix, patches.flatten(2).mT], 1)
    return _holding(new, state)


def _holding(shape: Shape, state: dict[str, Tensor]) -> Backbone:
    with torch.device("meta"):
        backbone = Backbone(shape)
    backbone.load_state_dict({key: own.detach() for key, own in state.items()}, assign=True)
    return backbone
