"""ViT-Shapley: reading each library's ViTs, dropping patches, and learning."""

import copy

import pytest
import torch
import torchvision
import transformers
from hypothesis import given
from hypothesis import strategies as st
from timm.models.deit import VisionTransformerDistilled
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from shap_adapters import ViTShapley
from tests.learned.helpers import (
    BRIEF,
    QUIET,
    SHORT,
    attention_masked,
    built,
    normal,
    shaken,
    tiny_vit,
)
from tests.reference import exact_shapley, relative_error

IMAGES, SQUARES = normal(6, 3, 16, 24), normal(6, 3, 16, 16)
STILL = {**SHORT, "learning_rate": 1e-30}


def hugging_face(family, kind="ForImageClassification", **options):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "num_labels": 3}
    sizes |= {"image_size": 16, "patch_size": 8, "intermediate_size": 32}
    config = getattr(transformers, f"{family}Config")(**sizes | options)
    return shaken(built(lambda: getattr(transformers, family + kind)(config)))


def torchvision_vit():
    return shaken(
        built(lambda: torchvision.models.VisionTransformer(16, 8, 2, 2, 16, 32, num_classes=3))
    )


def untrained(model, images, **options):
    return ViTShapley(model, **options).fit(images, surrogate_settings=STILL, **STILL, **QUIET)


VITS = {
    "timm": (tiny_vit, IMAGES),
    "timm, mean": (lambda: tiny_vit(global_pool="avg", class_token=False), IMAGES),
    "timm, CLIP": (lambda: tiny_vit(pre_norm=True, act_layer="quick_gelu", qkv_bias=False), IMAGES),
    "timm, DINO": (lambda: tiny_vit(reg_tokens=2, no_embed_class=True, init_values=0.5), IMAGES),
    "timm, any size": (lambda: tiny_vit(32, dynamic_img_size=True), IMAGES),
    "timm, distilled": (lambda: tiny_vit(kind=VisionTransformerDistilled), IMAGES),
    "torchvision": (torchvision_vit, SQUARES),
    "ViT": (lambda: hugging_face("ViT", image_size=(16, 24)), IMAGES),
    "DeiT": (lambda: hugging_face("DeiT", "ForImageClassificationWithTeacher"), SQUARES),
    "DINOv2": (lambda: hugging_face("Dinov2", image_size=32), IMAGES),
}


@pytest.mark.filterwarnings(BRIEF)
@pytest.mark.parametrize("name", VITS)
def test_the_surrogate_starts_as_the_model(name):
    make, images = VITS[name]
    model = make()
    before = copy.deepcopy(model.state_dict())
    new = normal(*images.shape, seed=1)
    result, outputs = untrained(model, images).explain(new), model(new)
    assert result.values.shape == (6, 3, images[0, 0].numel() // 64)
    wanted = getattr(outputs, "logits", outputs).softmax(1).detach()
    torch.testing.assert_close(result.output.float(), wanted, atol=1e-5, rtol=0)
    assert result.base_value.isfinite().all()
    assert all(torch.equal(own, before[key]) for key, own in model.state_dict().items())


@pytest.fixture(scope="module")
def copied():
    with pytest.warns(UserWarning, match="validation error"):
        return untrained(tiny_vit(), IMAGES, link="identity")


@given(st.lists(st.lists(st.booleans(), min_size=6, max_size=6), min_size=1, max_size=6))
def test_dropping_patches_equals_masking_their_attention(copied, masks):
    vit, masks = tiny_vit(), torch.tensor(masks)
    images = IMAGES[: len(masks)]
    wanted = vit.forward_head(attention_masked(vit, images, masks))
    found = copied._trained.removal.surrogate(images, masks)
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=0)


def test_the_game_is_attention_masking_with_patches_row_by_row(copied):
    vit, image = tiny_vit(), IMAGES[:1]
    value = lambda z: vit.forward_head(attention_masked(vit, image.expand(len(z), -1, -1, -1), z))  # noqa: E731
    result = copied.refine(image, n_samples=64)
    torch.testing.assert_close(result.values[0], exact_shapley(value, 6), atol=1e-5, rtol=0)
    assert copied.feature_mask[0, 2, ::8, ::8].tolist() == [[0, 1, 2], [3, 4, 5]]


def blocks(count, seed):
    """Images whose patches each have one brightness."""
    return 0.1 * normal(count, 1, 2, 3, seed=seed).repeat_interleave(8, 2).repeat_interleave(8, 3)


def test_ones_own_fine_tuned_vit_with_an_ordinary_loader():
    images, new = blocks(300, 0), blocks(20, 1)
    labels = (images.mean((1, 2, 3)) > 0).long()
    model = tiny_vit(in_chans=1, depth=1)
    model.head = built(lambda: nn.Sequential(nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 2)))
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(25):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
    loader = DataLoader(TensorDataset(images, labels), 32, shuffle=True)
    settings = {"epochs": 2, "min_steps": 36, "learning_rate": 5e-3}
    explainer = ViTShapley(model).fit(loader, surrogate_settings=settings, **settings, **QUIET)
    check = explainer.check(new, target=1)
    assert check.error < 0.3
    assert check.surrogate_error < 0.5
    brightness = new[:, 0, ::8, ::8].flatten(1)
    assert (
        torch.corrcoef(torch.stack([check.predicted.values.flatten(), brightness.flatten()]))[0, 1]
        > 0.8
    )


def test_another_black_box_teaches_a_vit_of_another_grid():
    """The mean brightness of independent patches: a patch is worth a sixth of its own."""
    backbone, new = tiny_vit(32, in_chans=1, depth=1), blocks(20, 1)
    explainer = ViTShapley(lambda x: x.mean((1, 2, 3)), backbone=backbone, link="identity")
    settings = {"epochs": 3, "min_steps": 40, "learning_rate": 5e-3}
    explainer.fit(blocks(500, 0), surrogate_settings=settings, **settings, **QUIET)
    assert relative_error(explainer.explain(new).values, new[:, 0, ::8, ::8].flatten(1) / 6) < 0.15


@pytest.mark.filterwarnings(BRIEF)
def test_frozen_blocks_stay_and_their_cache_changes_nothing(monkeypatch):
    def fit():
        settings = {**SHORT, "epochs": 3, "frozen_blocks": 1, "learning_rate": 1e-2}
        return ViTShapley(vit).fit(images, images, surrogate_settings=settings, **settings, **QUIET)

    vit, images = tiny_vit(), normal(20, 3, 16, 24)
    explainer = fit()
    own = explainer._trained.network.backbone.blocks
    same = [torch.equal(own[i].mlp.fc1.weight, vit.blocks[i].mlp.fc1.weight) for i in range(2)]
    assert same == [True, False]
    monkeypatch.setattr("shap_adapters.learned.objectives.MAX_CACHED", 0)
    torch.testing.assert_close(
        fit().attribute(images), explainer.attribute(images), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("make", "images", "settings", "message"),
    [
        (lambda: nn.Flatten(), IMAGES, {}, "backbone="),
        (lambda: tiny_vit(qk_norm=True), IMAGES, {}, "not supported"),
        (lambda: hugging_face("Dinov2", use_swiglu_ffn=True), IMAGES, {}, "not supported"),
        (lambda: hugging_face("ViT", hidden_act="tanh"), SQUARES, {}, "not supported"),
        (tiny_vit, IMAGES[..., :20], {}, "whole 8 x 8 patches"),
        (tiny_vit, IMAGES[:, :1], {}, r"\(3, height, width\)"),
        (tiny_vit, IMAGES, {"frozen_blocks": 3}, "the ViT has 2"),
        (tiny_vit, IMAGES, {"width": 3}, "no effect"),
    ],
)
def test_refusals(make, images, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ViTShapley(make()).fit(images, **settings)
