"""ViT-Shapley's networks, with the names of timm and of the paper's checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from shap_adapters.learned.guide import GuideReader
from shap_adapters.learned.networks import Network


class _QuickGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x)


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, approximate="tanh"),
    "quick_gelu": _QuickGELU,
    "relu": nn.ReLU,
    "silu": nn.SiLU,
}


@dataclass(frozen=True)
class Shape:
    """The architecture of a plain ViT."""

    channels: int
    patch: list[int]
    grid: list[int]
    width: int
    depth: int
    heads: int
    hidden: int
    #: Class, distillation and register tokens, which are always present.
    prefix: int = 1
    eps: float = 1e-6
    activation: str = "gelu"
    layer_scale: bool = False
    norm_pre: bool = False
    #: The head reads this many of the first tokens, and the patches' mean if `mean`.
    read: int = 1
    mean: bool = False
    #: The last LayerNorm comes after pooling.
    norm_pooled: bool = False


class Block(nn.Module):
    """A pre-norm transformer block, on (rows, tokens, width) or on packed tokens."""

    def __init__(self, shape: Shape, added: bool = False) -> None:
        super().__init__()
        width, eps = shape.width, 1e-5 if added else shape.eps
        self.heads = shape.heads
        self.norm1 = nn.Identity() if added else nn.LayerNorm(width, eps)
        self.attn = nn.ModuleDict(
            {"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)}
        )
        self.norm2 = nn.LayerNorm(width, eps)
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, shape.hidden), "fc2": nn.Linear(shape.hidden, width)}
        )
        self.activation = ACTIVATIONS[shape.activation]()
        self.scales = None
        if shape.layer_scale and not added:
            self.scales = nn.Parameter(torch.ones(2, width))

    def forward(self, tokens: Tensor, slots: Tensor | None = None) -> Tensor:
        """With (rows, length) `slots`, tokens are (all present, width) and fill its True cells."""
        mixed = self.attn["proj"](self._attend(self.attn["qkv"](self.norm1(tokens)), slots))
        tokens = tokens + (mixed if self.scales is None else mixed * self.scales[0])
        changed = self.mlp["fc2"](self.activation(self.mlp["fc1"](self.norm2(tokens))))
        return tokens + (changed if self.scales is None else changed * self.scales[1])

    def _attend(self, projected: Tensor, slots: Tensor | None) -> Tensor:
        keys = None
        if slots is not None:
            projected, keys = _unpacked(projected, slots), slots[:, None, None].clone()
            keys[..., 0] = True  # a row with no token must not divide by zero
        query, key, value = projected.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, keys)
        mixed = mixed.transpose(1, 2).flatten(2)
        return mixed if slots is None else mixed[slots]


class Backbone(nn.Module):
    """Images to tokens."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        patch = (shape.patch[0], shape.patch[1])
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(shape.channels, width, patch, patch)})
        self.cls_token = nn.Parameter(torch.zeros(1, shape.prefix, width))
        length = shape.prefix + shape.grid[0] * shape.grid[1]
        self.pos_embed = nn.Parameter(torch.zeros(1, length, width))
        self.norm_pre = nn.LayerNorm(width, shape.eps) if shape.norm_pre else nn.Identity()
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.depth))
        self.norm = nn.LayerNorm(width, shape.eps)

    def embed(self, images: Tensor) -> Tensor:
        """(rows, prefix + patches, width), with position embeddings."""
        patches = self.patch_embed["proj"](images).flatten(2).mT
        tokens = torch.cat([self.cls_token.expand(len(images), -1, -1), patches], 1)
        return self.norm_pre(tokens + self.pos_embed)

    def through(self, tokens: Tensor, blocks: slice, slots: Tensor | None = None) -> Tensor:
        """Run some of the blocks."""
        for block in list(self.blocks)[blocks]:
            tokens = block(tokens, slots)
        return tokens

    def features(self, images: Tensor, masks: Tensor | None = None) -> Tensor:
        """What a head reads, without the patches that are absent in `masks`."""
        tokens = self.embed(images)
        return self.read(
            tokens,
            None if masks is None else functional.pad(masks, (self.shape.prefix, 0), value=True),
        )

    def read(self, tokens: Tensor, present: Tensor | None = None) -> Tensor:
        """The same from embedded tokens."""
        shape = self.shape
        n_patches: Tensor | int = tokens.shape[1] - shape.prefix
        if present is None:
            tokens = self.through(tokens, slice(None))
            tokens = tokens if shape.norm_pooled else self.norm(tokens)
        else:
            counts = present.sum(1, keepdim=True)
            slots = torch.arange(max(int(counts.max()), 1), device=present.device) < counts
            tokens = self.through(tokens[present], slice(None), slots)
            tokens = _unpacked(tokens if shape.norm_pooled else self.norm(tokens), slots)
            n_patches = (counts - shape.prefix).clamp_min(1)
        pooled = tokens[:, : shape.read]
        if shape.mean:
            mean = tokens[:, shape.prefix :].sum(1) / n_patches
            pooled = torch.cat([pooled, mean[:, None]], 1)
        return (self.norm(pooled) if shape.norm_pooled else pooled).flatten(1)

    def freeze(self, n_blocks: int) -> None:
        """Fix the first blocks and, if there are any, the embeddings."""
        self.requires_grad_(not n_blocks)
        for part in (*list(self.blocks)[n_blocks:], self.norm):
            part.requires_grad_(True)


class ViTSurrogate(Network):
    """A ViT that drops absent patches, which equals masking them in every attention layer."""

    def __init__(self, shape: dict[str, Any], n_outputs: int) -> None:
        super().__init__(locals())
        self.backbone = Backbone(own := Shape(**shape))
        self.head = nn.Linear((own.read + own.mean) * own.width, n_outputs)

    def forward(self, images: Tensor, masks: Tensor) -> Tensor:
        return self.head(self.backbone.features(images, masks))

    def alone(self, images: Tensor) -> Tensor:
        """(rows, patches + 2, outputs): for each patch alone, then for none and for all.

        A lone patch is one token, so together they cost about two whole images.
        """
        backbone, prefix = self.backbone, self.backbone.shape.prefix
        with torch.no_grad():
            first, patches = (tokens := backbone.embed(images)).tensor_split([prefix], 1)
            pairs = torch.cat(
                [first.repeat_interleave(patches.shape[1], 0), patches.flatten(0, 1)[:, None]], 1
            )
            each, whole = (self.head(backbone.read(own)) for own in (pairs, tokens))
            nobody = self(images[:1], patches.new_zeros(1, patches.shape[1], dtype=torch.bool))
        ends = torch.stack([nobody.expand_as(whole), whole], 1)
        return torch.cat([each.unflatten(0, patches.shape[:2]), ends], 1).float()


class ViTExplainer(Network):
    """A backbone, one more block, and a perceptron on each patch's token.

    With the surrogate's `link`, it also reads that one's outputs on each patch alone.
    """

    scale: Tensor
    #: The surrogate's `alone`.
    guide: Callable[[Tensor], Tensor]

    def __init__(
        self, shape: dict[str, Any], n_outputs: int, tanh: bool, link: str | None = None
    ) -> None:
        super().__init__(locals())
        self.backbone = Backbone(own := Shape(**shape))
        self.attention_blocks = nn.ModuleList([Block(own, added=True)])
        self.mlps = nn.Sequential(
            nn.LayerNorm(own.width),
            nn.Linear(own.width, 4 * own.width),
            nn.GELU(),
            nn.Linear(4 * own.width, 4 * own.width),
            nn.GELU(),
            nn.Linear(4 * own.width, n_outputs),
        )
        self.tanh, self.n_frozen = tanh, 0
        self.reader = None if link is None else GuideReader(own.width, own.grid, link)
        self.register_buffer("scale", torch.ones(n_outputs))

    def forward(self, images: Tensor) -> Tensor:
        alone = None if self.reader is None else self.guide(images)
        return self.trained_part(self.frozen_part(images), alone)

    def frozen_part(self, images: Tensor) -> Tensor:
        """The tokens after the frozen blocks, which training can cache."""
        return self.backbone.through(self.backbone.embed(images), slice(self.n_frozen))

    def trained_part(self, tokens: Tensor, alone: Tensor | None = None) -> Tensor:
        """From there to (rows, outputs, patches)."""
        tokens = self.backbone.norm(self.backbone.through(tokens, slice(self.n_frozen, None)))
        tokens = self.attention_blocks[0](tokens)[:, self.backbone.shape.prefix :]
        values = self.mlps(tokens).float() * self.scale
        if self.reader is not None:
            values = values + self.reader(tokens, alone, self.scale)
        return (values.tanh() if self.tanh else values).mT


def _unpacked(tokens: Tensor, slots: Tensor) -> Tensor:
    return tokens.new_zeros(*slots.shape, tokens.shape[1]).index_put((slots,), tokens)
