"""Small models, and a second, plain writing of the papers' networks."""

from unittest import mock

import torch
from torch import nn

from shap_adapters import FastSHAP
from tests.reference import exact_shapley

#: Tests that train for a moment expect the warning that the network is poor.
BRIEF = "ignore:the (network|surrogate)"
QUIET = {"seed": 0, "show_progress": False}
SHORT = {"epochs": 1, "min_steps": 0, "validation_coalitions": 4}


def fitted(model, rows, kind=FastSHAP, checkpoint=None, **game):
    own = {} if game else {"surrogate_settings": SHORT}
    return kind(model, **game).fit(rows, checkpoint=checkpoint, **own, **SHORT, **QUIET)


def built(make, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return make().eval()


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def classifier(n_features=8, n_classes=5):
    def make():
        model = nn.Sequential(nn.Linear(n_features, 16), nn.Tanh(), nn.Linear(16, n_classes))
        model[2].weight.data *= 4
        return model.append(nn.Softmax(1))

    return built(make)


def tiny_vit(size=(16, 24), **options):
    import timm.models.vision_transformer as timm_vit

    kind = options.pop("kind", timm_vit.VisionTransformer)
    shape = {"patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2, "num_classes": 3}
    return shaken(built(lambda: kind(img_size=size, **shape | options)))


def shaken(model):
    """With no weight at its initial zero or one, where a mix-up would not show."""
    for seed, parameter in enumerate(model.parameters()):
        parameter.data += 0.1 * normal(*parameter.shape, seed=seed)
    return model


def baseline_values(model, rows, baseline, groups=None):
    """(rows, *outputs, players), by enumeration."""
    groups = torch.arange(rows.shape[1]) if groups is None else groups
    games = (lambda z, x=x: model(torch.where(z[:, groups], x, baseline)) for x in rows)
    return torch.stack([exact_shapley(game, int(groups.max()) + 1) for game in games])


class Counted:
    def __init__(self, model):
        self.model, self.rows, self.largest = model, 0, 0

    def __call__(self, rows):
        self.rows, self.largest = self.rows + len(rows), max(self.largest, len(rows))
        return self.model(rows)


def attention_masked(vit, images, masks):
    """A timm ViT's last tokens, with absent patches at minus infinity as keys in every layer."""
    present = torch.cat([torch.ones(len(masks), vit.num_prefix_tokens).bool(), masks], 1)
    bias = torch.zeros(present.shape).masked_fill(~present, -torch.inf)
    attend = nn.functional.scaled_dot_product_attention

    def masked(query, key, value, **_):
        return attend(query, key, value, bias[:, None, None])

    with mock.patch.object(nn.functional, "scaled_dot_product_attention", masked):
        return vit.forward_features(images)


class MaskLayer(nn.Module):
    """The first layer of a FastSHAP surrogate: it takes one tuple."""

    def forward(self, both):
        rows, mask = both
        mask = mask[:, None] if mask.ndim == 3 else mask
        return torch.cat([rows * mask, mask], 1)
