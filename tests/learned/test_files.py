"""Our format, and files in the layouts of the papers' code."""

import sys
import types
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from timm.models.vision_transformer import Block
from torch import nn

from captum_gefa.storage.files import read_tree, write_tree
from shap_adapters import FastSHAP, ViTShapley
from shap_adapters.learned.storage import FORMAT
from tests.learned.helpers import (
    MaskLayer,
    attention_masked,
    built,
    classifier,
    normal,
    shaken,
    tiny_vit,
)
from tests.reference import exact_shapley

HERE = Path(__file__).parent
ROWS, IMAGES = normal(5, 4), normal(3, 3, 16, 16)
STATED = {"link": "softmax", "normalisation": "additive"}


def weighted(rows):
    return rows @ torch.tensor([1.0, -2.0, 3.0])


def test_a_file_of_version_1_still_loads():
    explainer = FastSHAP.load(HERE / "fastshap-v1.safetensors", weighted)
    values = explainer.attribute(torch.tensor([[1.0, 1.0, -0.5]]))
    assert values[0].tolist() == pytest.approx([1, -2, -1.5], abs=0.15)


def test_files_that_cannot_be_used_say_why(tmp_path):
    good, other = HERE / "fastshap-v1.safetensors", tmp_path / "other"
    for load, message in (
        (lambda: FastSHAP.load(good), "pass model="),
        (lambda: FastSHAP.load(good, lambda x: weighted(x) + 1), "not the one"),
        (lambda: FastSHAP.load(good, weighted, network=nn.Identity()), "not needed"),
        (lambda: ViTShapley.load(good, weighted), "holds a FastSHAP"),
    ):
        with pytest.raises(ValueError, match=message):
            load()
    other.write_bytes(good.read_bytes()[:-20])
    with pytest.raises(ValueError, match="cut short"):
        FastSHAP.load(other, weighted)
    write_tree(other, FORMAT, 3, read_tree(good, FORMAT, 1)[1])
    with pytest.raises(ValueError, match="version 3"):
        FastSHAP.load(other, weighted)
    with pytest.raises(RuntimeError, match="loaded explainer"):
        FastSHAP.load(good, weighted).fit(ROWS)


def additive(raw, total):
    """Of (rows, players, outputs)."""
    return raw + (total - raw.sum(1))[:, None] / raw.shape[1]


def table_modules(n_players=4):
    network = built(lambda: nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, n_players * 3)))
    return network, built(lambda: nn.Sequential(MaskLayer(), nn.Linear(8, 3)))


def test_fastshaps_pickles_load_on_request_only(tmp_path):
    network, surrogate = table_modules()
    torch.save(network, one := tmp_path / "census_explainer.pt")
    torch.save(surrogate, other := tmp_path / "census_surrogate.pt")
    with pytest.raises(ValueError, match="allow_pickle=True"):
        FastSHAP.from_reference(one, ROWS, surrogate=other, **STATED)
    explainer = FastSHAP.from_reference(one, ROWS, surrogate=other, allow_pickle=True, **STATED)
    full, empty = (surrogate((ROWS, torch.full((5, 4), z))).softmax(1) for z in (1.0, 0.0))
    wanted = additive(network(ROWS).reshape(5, 4, 3), full - empty).mT
    torch.testing.assert_close(explainer.attribute(ROWS), wanted)

    with pytest.raises(ValueError, match=r"validate\(rows\)"):
        explainer.refine(ROWS)
    assert explainer.validate(ROWS) == explainer.validation_error > 0.5
    explainer.save(tmp_path / "ours")
    blank = [shaken(module) for module in table_modules()]
    loaded = FastSHAP.load(tmp_path / "ours", network=blank[0], surrogate=blank[1])
    torch.testing.assert_close(loaded.attribute(ROWS), wanted)
    truth = exact_shapley(
        lambda z: surrogate((ROWS[:1].expand(len(z), -1), z.float())).softmax(1), 4
    )
    torch.testing.assert_close(loaded.refine(ROWS[:1]).values[0], truth, atol=1e-6, rtol=0)


def test_a_pickle_names_the_code_that_it_needs(tmp_path, monkeypatch):
    module = types.ModuleType("unet")
    module.UNet = type("UNet", (nn.Identity,), {"__module__": "unet"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "unet", module)
        torch.save(module.UNet(), path := tmp_path / "explainer.pt")
    with pytest.raises(ImportError, match="'unet' importable"):
        FastSHAP.from_reference(path, ROWS, surrogate=path, allow_pickle=True, **STATED)


@pytest.mark.parametrize("normalisation", ["none", "multiplicative"])
def test_fastshaps_groups_and_other_games(normalisation):
    model, network = classifier(4, 3), table_modules(2)[0]
    options = {"link": "identity", "normalisation": normalisation, "model": model, "baselines": 0}
    explainer = FastSHAP.from_reference(network, ROWS, groups=[[2, 3], [0, 1]], **options)
    wanted = network(ROWS).reshape(5, 2, 3)
    if normalisation == "multiplicative":
        wanted = wanted * ((model(ROWS) - model(0 * ROWS)) / wanted.sum(1))[:, None]
    torch.testing.assert_close(explainer.attribute(ROWS), wanted[:, [1, 1, 0, 0]].mT)
    with pytest.raises(ValueError, match="4 players and 3 outputs"):
        FastSHAP.from_reference(network, ROWS, **options)


def test_fastshaps_image_modules():
    images = normal(2, 3, 8, 12)
    network = built(lambda: nn.Conv2d(3, 5, 4, 4))
    surrogate = built(lambda: nn.Sequential(MaskLayer(), nn.Conv2d(4, 5, (8, 12)), nn.Flatten()))
    explainer = FastSHAP.from_reference(
        network, images, surrogate=surrogate, link="log_softmax", normalisation="none"
    )
    result = explainer.explain(images)
    torch.testing.assert_close(result.attributions[:, :, 1, ::4, ::4], network(images))
    full = surrogate((images, torch.ones(2, 8, 12))).log_softmax(1)
    torch.testing.assert_close(result.output.float(), full)


class PaperViT(nn.Module):
    """A surrogate, or an explainer, from timm's parts under the paper's names."""

    def __init__(self, explains):
        super().__init__()
        self.backbone = tiny_vit(16, embed_dim=128)
        self.backbone.head = nn.Identity()
        if explains:
            self.attention_blocks = nn.ModuleList(
                [Block(128, 2, qkv_bias=True, norm_layer=nn.LayerNorm)]
            )
            self.attention_blocks[0].norm1 = nn.Identity()
            inner = nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU()
            self.mlps = nn.Sequential(nn.LayerNorm(128), *inner, nn.Linear(512, 3))
        else:
            self.head = nn.Linear(128, 3)

    def forward(self, images, masks=None):
        if masks is not None:
            return self.head(attention_masked(self.backbone, images, masks)[:, 0]).softmax(1)
        tokens = self.attention_blocks[0](self.backbone.forward_features(images))
        return self.mlps(tokens)[:, 1:].tanh()


class AttributeDict(dict):
    pass


class Noted:
    """Unpickling it would leave a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture(scope="module")
def paper():
    return shaken(built(lambda: PaperViT(True))), built(lambda: PaperViT(False))


@pytest.mark.parametrize("layout", ["lightning", "bare", "safetensors", "dict"])
def test_vit_shapleys_checkpoints(paper, layout, tmp_path):
    (network, surrogate), sources = paper, []
    for name, module in zip(("explainer", "surrogate"), paper, strict=True):
        state, path = module.state_dict(), tmp_path / f"{name}.{layout}"
        if layout == "lightning":  # its hyperparameters hold whole modules
            extras = AttributeDict(surrogate=surrogate, other=Noted(tmp_path / "ran"), seen={1})
            torch.save({"epoch": 9, "state_dict": state, "hyper_parameters": extras}, path)
        elif layout != "dict":
            (torch.save if layout == "bare" else save_file)(state, path)
        sources.append(state if layout == "dict" else path)
    explainer = ViTShapley.from_reference(*sources)
    assert not (tmp_path / "ran").exists()
    full, empty = (surrogate(IMAGES, torch.full((3, 4), z)) for z in (True, False))
    wanted = additive(network(IMAGES), full - empty).mT
    explainer.save(tmp_path / "ours")
    for own in (explainer, ViTShapley.load(tmp_path / "ours")):
        torch.testing.assert_close(own.explain(IMAGES).values.float(), wanted, atol=1e-4, rtol=0)


def test_vit_shapleys_checkpoints_load_strictly(paper, tmp_path):
    network, surrogate = (module.state_dict() for module in paper)
    changed = OrderedDict(network, **{"mlps.7.bias": torch.ones(3), "mlps.5.bias": torch.ones(4)})
    del changed["attention_blocks.0.norm2.bias"]
    keys = ("attention_blocks.0.norm2.bias", "mlps.7.bias", "mlps.5.bias")
    with pytest.raises(ValueError, match=".*".join(["(?s)network does not fit", *keys])):
        ViTShapley.from_reference(changed, surrogate)
    with pytest.raises(ValueError, match=r"surrogate does not fit.*head\.weight"):
        ViTShapley.from_reference(surrogate, network)
    for name, value in (("heads", 5), ("grid", (1, 3)), ("model", nn.Flatten())):
        with pytest.raises(ValueError, match=name):
            ViTShapley.from_reference(network, surrogate, **{name: value})
    for content in (b"", b"not a checkpoint"):
        (tmp_path / "bad.ckpt").write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            ViTShapley.from_reference(tmp_path / "bad.ckpt", surrogate)
