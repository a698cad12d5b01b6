"""ViT-Shapley: Shapley values of a vision transformer's patches."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn

from captum_gefa._help import documented
from captum_gefa.engine.options import whole_number
from captum_gefa.games.table.players import Players
from shap_adapters._parameters import TRAINED
from shap_adapters.learned.black_box import BlackBox, linked, model_of
from shap_adapters.learned.explainer import Device, LearnedExplainer, chosen_device
from shap_adapters.learned.fitting import Builder, Sample
from shap_adapters.learned.networks import start_small
from shap_adapters.learned.recipes import Recipe
from shap_adapters.learned.reference_files import read_state
from shap_adapters.learned.removal import Removal, SurrogateRemoval
from shap_adapters.learned.rows import Codec
from shap_adapters.learned.storage import load_strictly
from shap_adapters.learned.trained import Trained
from shap_adapters.learned.vit import Backbone, Shape, ViTExplainer, ViTSurrogate
from shap_adapters.learned.vit_import import imported

#: A new head is first fitted by ridge regression on this many images.
_HEAD_ROWS = 512


@documented(TRAINED)
class ViTShapley(LearnedExplainer):
    """A ViT that returns its patches' Shapley values in one pass, once `fit` has trained it.

    Then use `attribute` and `explain` as with `GEFA`, or call it and `shap_values` as with
    `GEFAExplainer`. `check` measures its error, and `refine` lowers it with a few queries.

    The players are the ViT's patches, row by row. What is explained is a surrogate: a copy of the
    ViT, fine-tuned to predict the model's output from the patches that are present. The method is
    that of Covert, Kim and Lee, "Learning to Estimate Shapley Values with Vision Transformers"
    (ICLR 2023).

    Parameters
    ----------
    model : torch module or callable
        From (rows, channels, height, width) images to logits or probabilities. Only its ViT is
        copied, so normalise pixels in the data and not in a wrapper.
    backbone : torch module, optional
        A ViT from timm or torchvision, or Hugging Face's ViT, DeiT or DINOv2, for both networks to
        start from. By default the one that `model` is or contains. It is not changed. Rotary
        positions, normalised queries and a gated MLP are refused.
    link : {"softmax", "log_softmax", "sigmoid", "identity"}, default "softmax"
        Applied to the model's output. Softmax is a sigmoid for one logit, and is not applied again
        to a distribution. "identity" is for regression, or a lone probability.

    Attributes
    ----------
    result : captum_gefa.Result or None
        Of the latest call of the explainer itself or of `shap_values`.

    Examples
    --------
    >>> import timm, torch
    >>> from shap_adapters import ViTShapley
    >>> vit = timm.create_model("vit_tiny_patch16_224", img_size=32, embed_dim=12, depth=1)
    >>> images, short = torch.randn(20, 3, 32, 32), {"epochs": 1, "min_steps": 0}
    >>> explainer = ViTShapley(vit).fit(images, surrogate_settings=short, **short)
    >>> result = explainer.explain(images[:1], target=0)  # 4 patches
    """

    def __init__(
        self,
        model: Any,
        *,
        backbone: nn.Module | None = None,
        link: str = "softmax",
        device: Device = None,
        preprocess: Any = None,
    ) -> None:
        super().__init__(model, link, device, preprocess, backbone=backbone)

    def _plan(self, rows: Any, validation: Any, **choices: Any) -> tuple[Builder, Removal]:
        codec, source = Codec.of(rows), ("backbone", choices["backbone"])
        name, vit = ("model", self.forward_func) if source[1] is None else source
        builder = _Builder(*imported(vit, codec.shape, name))
        box = BlackBox(model_of(self.forward_func), codec)
        players = _patches(builder.backbone.shape)
        return builder, SurrogateRemoval(box, choices["link"], players, choices["device"])

    @classmethod
    @documented(TRAINED)
    def from_reference(
        cls,
        network: Any,
        surrogate: Any,
        *,
        model: Any = None,
        heads: int | None = None,
        grid: tuple[int, int] | None = None,
        device: Device = None,
    ) -> Self:
        """Make an explainer of checkpoints from the ViT-Shapley paper's own code and recipe.

        No code in the files is run, and a key that does not fit is an error that names it. It has
        no standard errors, and cannot `refine`, until `validate(rows)` has been called.

        Parameters
        ----------
        network, surrogate : path or dict
            The explainer's and the surrogate's Lightning checkpoints, or their state dicts.
        model : torch module or callable, optional
            The classifier. Without it, `check` cannot compare the surrogate with it.
        heads : int, optional
            Attention heads, which the files do not hold. By default one for each 64 of width.
        grid : (int, int), optional
            Rows and columns of patches. By default a square.
        """
        own = chosen_device(device, model)
        states = read_state("network", network), read_state("surrogate", surrogate)
        shape = _reference_shape(states[1], heads, grid)
        n_outputs = len(states[1]["head.weight"])
        with torch.device("meta"):
            explainer = ViTExplainer(asdict(shape), n_outputs, tanh=True)
            player = ViTSurrogate(asdict(shape), n_outputs)
        load_strictly(player, states[1], "surrogate")
        load_strictly(explainer, {"scale": torch.ones(n_outputs), **states[0]}, "network")
        players = _patches(shape)
        box = BlackBox(model_of(model), Codec("tensor", players.shapes[0], "float32"))
        removal = SurrogateRemoval(box, "softmax", players, own)
        removal.surrogate, removal.surrogate_link = player.to(own), "softmax"
        removal.start(blank := torch.zeros(removal.groups.shape))
        return cls._of(Trained.imported(removal, explainer.to(own), "additive", blank))


class _Builder(Builder):
    kind = "vit"

    def __init__(self, backbone: Backbone, head: list[Tensor] | None) -> None:
        self.backbone, self.head = backbone, head
        self.depth, self.start = backbone.shape.depth, backbone.blocks.state_dict()

    def surrogate(self, sample: Sample, recipe: Recipe) -> nn.Module:
        network = ViTSurrogate(asdict(self.backbone.shape), sample.outputs.shape[1])
        network.backbone.load_state_dict(self.backbone.state_dict())
        network.to(sample.removal.device, torch.float32)
        with torch.no_grad():
            if not self._take_head(network, sample):
                _regress_head(network, sample)
        network.backbone.freeze(recipe.frozen_blocks)
        return network

    def explainer(self, sample: Sample, recipe: Recipe) -> nn.Module:
        removal: Any = sample.removal
        bounded = removal.surrogate_link in ("softmax", "sigmoid")
        link = removal.surrogate_link if recipe.guided else None
        network = ViTExplainer(asdict(self.backbone.shape), sample.outputs.shape[1], bounded, link)
        network.guide = removal.surrogate.alone
        network.backbone.load_state_dict(removal.surrogate.backbone.state_dict())
        network.backbone.freeze(recipe.frozen_blocks)
        network.n_frozen = recipe.frozen_blocks
        network.scale.copy_(sample.value_scale())
        start_small(network.mlps[-1])
        return network

    def _take_head(self, network: ViTSurrogate, sample: Sample) -> bool:
        """Use the ViT's own head if it gives the model's output."""
        if self.head is None or self.head[0].shape != network.head.weight.shape:
            return False
        network.head.load_state_dict({"weight": self.head[0], "bias": self.head[1]})
        removal: Any = sample.removal
        outputs = network.head(_features(network, sample.rows[:8], removal.device))
        miss = linked(removal.surrogate_link, outputs) - sample.outputs[:8]
        return bool(miss.norm() <= 0.02 * sample.outputs[:8].norm() + 1e-6)


def _features(network: ViTSurrogate, images: Tensor, device: torch.device) -> Tensor:
    parts = (part.to(device, torch.float32) for part in images.split(16))
    return torch.cat([network.backbone.features(part) for part in parts])


def _regress_head(network: ViTSurrogate, sample: Sample) -> None:
    """Start a new head near the model, which the backbone's small learning rate could not reach."""
    removal: Any = sample.removal
    images, link = sample.data.sample(_HEAD_ROWS), removal.surrogate_link
    features = _features(network, images, removal.device).cpu().double()
    targets = removal.model_outputs(images).cpu().double()
    if link != "identity":
        targets = targets.exp() if link == "log_softmax" else targets
        lone = link == "sigmoid" or targets.shape[1] == 1
        targets = targets.logit(1e-4) if lone else targets.clamp_min(1e-4).log()
    centred = features - features.mean(0)
    gram = centred @ centred.T
    ridge = (0.05 * gram.trace() / len(gram) + 1e-9) * torch.eye(len(gram))
    weight = torch.linalg.solve(gram + ridge, targets - targets.mean(0)).T @ centred
    network.head.weight.copy_(weight)
    network.head.bias.copy_(targets.mean(0) - weight @ features.mean(0))


def _patches(shape: Shape) -> Players:
    """Numbered row by row."""
    grid = torch.arange(math.prod(shape.grid)).view(shape.grid)
    pixels = grid.repeat_interleave(shape.patch[0], 0).repeat_interleave(shape.patch[1], 1)
    image = pixels.repeat(shape.channels, 1, 1)
    return Players(image.flatten().numpy(), (tuple(image.shape),))


def _reference_shape(
    state: Mapping[str, Tensor], heads: int | None, grid: tuple[int, int] | None
) -> Shape:
    parts = ("patch_embed.proj.weight", "pos_embed", "blocks.0.mlp.fc1.weight")
    needed = dict(
        zip((*(f"backbone.{x}" for x in parts), "head.weight"), (4, 3, 2, 2), strict=True)
    )
    if missing := [
        key for key, axes in needed.items() if key not in state or state[key].ndim != axes
    ]:
        raise ValueError(f"surrogate does not fit. Keys missing or misshapen: {', '.join(missing)}")
    (width, channels, *patch), (_, tokens, _), (hidden, _), _ = (state[key].shape for key in needed)
    sides = (
        [math.isqrt(tokens - 1)] * 2 if grid is None else [whole_number("grid", n, 1) for n in grid]
    )
    if len(sides) != 2 or math.prod(sides) != tokens - 1:
        raise ValueError(
            f"grid must be the rows and columns of the checkpoint's {tokens - 1} patches"
        )
    heads = whole_number("heads", width // 64 if heads is None and width % 64 == 0 else heads, 1)
    if width % heads:
        raise ValueError(f"heads must divide the width, {width}, and cannot be {heads}")
    blocks = {found[1] for key in state if (found := re.match(r"backbone\.blocks\.(\d+)\.", key))}
    return Shape(channels, patch, sides, width, len(blocks), heads, hidden)
