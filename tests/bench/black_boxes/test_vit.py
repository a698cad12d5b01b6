from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from shap_adapters import ViTShapley
from shapley_bench import black_boxes
from shapley_bench.black_boxes import head, vit
from shapley_bench.datasets import Split, load


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for channel, name in enumerate(("red", "green", "blue")):
        (folder / name).mkdir()
        for i in range(12):
            pixels = random.integers(0, 128, (32, 32, 3), np.uint8)
            pixels[..., channel] += 100
            Image.fromarray(pixels).save(folder / name / f"{i}.png")
    return load(folder, image_size=32)


def shallow(name="vit_tiny_patch16_224", **options):
    """The default's architecture and normalisation, with two blocks of random weights."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return timm.create_model(name, img_size=32, depth=2, **options).eval()


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "deit_tiny_distilled_patch16_224"])
def test_for_imagenet_it_is_the_host_on_normalised_images(colours, name):
    host, x = shallow(name), colours.test.x[:]
    model = vit(replace(colours, class_names=["tench", *map(str, range(999))]), backbone=host)
    mean, spread = (
        torch.tensor(host.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    torch.testing.assert_close(model(x), host((x - mean) / spread), atol=1e-4, rtol=0)
    assert model.patch_size == 16


def test_a_backbone_without_an_imagenet_head_is_refused(colours):
    imagenet = replace(colours, class_names=["tench", *map(str, range(999))])
    with pytest.raises(ValueError, match="no ImageNet head"):
        vit(imagenet, backbone=shallow(num_classes=0))


def test_the_default_is_timms_pretrained_vit_tiny(colours, monkeypatch, tmp_path):
    host, asked = shallow(), []
    monkeypatch.setattr(timm, "create_model", lambda *a, **k: asked.append((a, k)) or host)
    before = torch.get_rng_state()
    model, x = vit(colours), colours.test.x[:]
    assert asked == [(("vit_tiny_patch16_224",), {"pretrained": True})]
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(model(x).argmax(1), colours.test.y)
    black_boxes.save(model, tmp_path / "vit.safetensors")
    assert torch.equal(black_boxes.load(tmp_path / "vit.safetensors")(x), model(x))


@pytest.mark.filterwarnings("ignore:the network's validation error")
def test_vit_shapley_starts_from_the_very_same_network(colours):
    model, x = vit(colours, backbone=shallow()), colours.test.x[:]
    before = model(x)
    settings = {"epochs": 1, "min_steps": 0, "batch_size": 8, "validation_coalitions": 4}
    explainer = ViTShapley(model).fit(
        colours.train.x[:],
        seed=0,
        surrogate_settings={**settings, "learning_rate": 1e-12},
        coalitions=2,
        **settings,
    )
    everyone = torch.ones(len(x), 4, dtype=torch.bool)
    surrogate = explainer._trained.removal.surrogate
    torch.testing.assert_close(surrogate(x, everyone), before, atol=1e-3, rtol=0)
    assert torch.equal(model(x), before)


def test_the_head_is_scikit_learns_logistic_regression(monkeypatch):
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    monkeypatch.setattr(head, "PENALTIES", (100.0, 0.01))
    x = torch.randn(300, 4, generator=torch.Generator().manual_seed(0))
    data = Split(x * 5 + 9, (x[:, :3] + x[:, 3:] * x[:, :3].flip(1)).argmax(1))
    weight, bias = head.fitted_head(data, data, 3)
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (0.01 * 300), tol=1e-8))
    wanted = peer.fit(data.x, data.y).predict_proba(data.x)
    np.testing.assert_allclose((data.x @ weight.T + bias).softmax(1), wanted, atol=2e-3)


def test_a_head_for_regression():
    x = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    data = Split(x, 100 + x @ torch.tensor([20.0, -10, 0]))
    weight, bias = head.fitted_head(data, data, None)
    np.testing.assert_allclose([*weight[0], *bias], [20, -10, 0, 100], atol=0.05)


def test_dinov2_on_imagenette(shared, pretrained):
    from transformers import AutoModel

    name = pretrained("facebook/dinov2-small")
    dataset = load("imagenette", folder=shared / "data", image_size=84)
    model = vit(dataset, backbone=name, max_images=60)
    x, y = dataset.test.x[:20], dataset.test.y[:20]
    assert (model(x).argmax(1) == y).sum() >= 12
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    tokens = AutoModel.from_pretrained(name)((x[:2] - mean) / spread).last_hidden_state
    wanted = model.head(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    torch.testing.assert_close(model(x[:2]), wanted, atol=1e-3, rtol=0)


def test_the_default_is_bones_vit_tiny_with_its_own_features(shared, pretrained):
    name = pretrained("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k")
    dataset = load("imagenette", folder=shared / "data", image_size=112)
    model, x = vit(dataset, max_images=60), dataset.test.x[:20]
    assert (model(x).argmax(1) == dataset.test.y[:20]).sum() >= 12
    theirs = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0)
    # timm antialiases the positions that it resizes; we do not.
    positions = timm.layers.resample_abs_pos_embed(theirs.pos_embed, [7, 7], antialias=False)
    theirs.set_input_size((112, 112))
    theirs.pos_embed.data = positions
    torch.testing.assert_close(
        model(x[:2]), model.head(theirs.eval()(2 * x[:2] - 1)), atol=1e-2, rtol=0
    )


def test_bad_arguments(colours):
    with pytest.raises(TypeError, match="dataset must be images"):
        vit(load("monks"))
    with pytest.raises(OSError, match="backbone 'no_such_vit' could not be loaded"):
        vit(colours, backbone="no_such_vit")
    with pytest.raises(ValueError, match="image_size that is a multiple"):
        vit(load(colours.test.x.paths[0].parents[1], image_size=30), backbone=shallow())
    with pytest.raises(TypeError, match="backbone must be or contain a ViT"):
        vit(colours, backbone=torch.nn.Linear(2, 2))


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(colours):
    x, host = colours.test.x[:], shallow()
    on_gpu = vit(colours, backbone=host, device="cuda")(x.cuda()).softmax(1).cpu()
    torch.testing.assert_close(on_gpu, vit(colours, backbone=host)(x).softmax(1), atol=0.02, rtol=0)
