"""What a poor network says of itself, and inputs as users have them."""

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from torch.testing import assert_close

from captum_gefa import explain_image
from shap_adapters import FastSHAP, ViTShapley
from shap_adapters.learned import pictures
from shap_adapters.learned.vit import Shape, ViTSurrogate
from tests.engine.games import randn
from tests.reference import exact_shapley

QUIET = {"seed": 0, "show_progress": False}
SHORT = {"epochs": 1, "min_steps": 0, **QUIET}
NAMES = ["cat", "dog", "owl"]
pytestmark = pytest.mark.filterwarnings("ignore:the network's validation error")


def sure(rows):
    return (3 * rows @ randn(12, 3).float()).softmax(1)


@pytest.mark.parametrize("settings", [SHORT, SHORT | {"learning_rate": 3.0}, QUIET | {"epochs": 3}])
def test_the_validation_error_is_the_true_one_and_no_worse_than_an_even_splits(settings, tmp_path):
    rows, held = randn(300, 12, seed=1).float(), randn(9, 12, seed=2).float()
    explainer = FastSHAP(sure, baselines=0).fit(rows, held, **settings)
    truth = torch.stack(
        [exact_shapley(lambda masks, row=row: sure(row * masks), 12) for row in held]
    )
    explainer.save(tmp_path / "file")
    result = FastSHAP.load(tmp_path / "file", sure).explain(held)
    misses = result.values - truth
    assert explainer.validation_error == pytest.approx(float(misses.norm() / truth.norm()), rel=0.2)
    assert float(result.std_error.norm() / misses.norm()) == pytest.approx(1, rel=0.2)
    assert misses.norm() <= 1.0001 * (truth - truth.mean(2, keepdim=True)).norm()


def test_loading_a_poor_network_warns(tmp_path):
    FastSHAP(sure, baselines=0).fit(randn(40, 12).float(), **SHORT).save(tmp_path / "file")
    with pytest.warns(UserWarning, match="validation error is"):
        FastSHAP.load(tmp_path / "file", sure)


@pytest.mark.parametrize("shape", [{}, {"prefix": 2, "read": 1, "mean": True, "norm_pooled": True}])
def test_lone_patches_are_the_surrogates_own_coalitions(shape):
    surrogate = ViTSurrogate(vars(Shape(3, [4, 4], [2, 3], 8, 2, 2, 16, **shape)), 4).eval()
    images = randn(2, 3, 8, 12).float()
    masks = torch.cat([torch.eye(6), torch.zeros(1, 6), torch.ones(1, 6)]).bool()
    plain = torch.stack([surrogate(images, mask.expand(2, -1)) for mask in masks], 1)
    assert_close(surrogate.alone(images), plain)


@pytest.fixture
def vit():
    sizes = {"img_size": 16, "patch_size": 8, "embed_dim": 12, "depth": 1, "num_classes": 3}
    model = timm.create_model("vit_tiny_patch16_224", **sizes).eval()
    model.pretrained_cfg = model.pretrained_cfg | {"label_names": NAMES}
    return model


@pytest.fixture
def paths(tmp_path):
    rng, paths = np.random.default_rng(0), [tmp_path / f"{k}.png" for k in range(12)]
    for k, path in enumerate(paths):
        Image.fromarray(rng.integers(0, 256, (20 + k, 30, 3), np.uint8)).convert(
            "RGBL"[k % 2 * 3 :][:3]
        ).save(path)
    return paths


@pytest.mark.parametrize("held", [2**28, 0], ids=["held", "streamed"])
def test_paths_photographs_and_class_names_are_read_as_by_explain_image(
    vit, paths, held, monkeypatch
):
    monkeypatch.setattr(pictures, "_HELD", held)
    explainer = FastSHAP(vit, baselines=0, groups=8, link="softmax").fit(
        list(map(str, paths)), **SHORT
    )
    result = explainer.explain(paths[:2], target=["dog", "owl"])
    for k, name in enumerate(["dog", "owl"]):
        expected = explain_image(vit, paths[k], target=name, n_samples=2).output
        assert_close(result.output[k], expected[0], atol=1e-5, rtol=0)
    photo = Image.open(paths[0])
    for one in (photo, np.array(photo), paths[0]):
        assert_close(explainer.explain(one, target="dog").values, result.values[:1])
    assert explainer(paths[0], outputs="dog").values.shape == (1, 3, 16, 16)
    assert explainer.check(paths[:2], "cat").reference.output_names == ["cat"]
    with pytest.raises(ValueError, match="dgo"):
        explainer.explain(photo, target="dgo")


def test_a_file_asks_for_the_preprocess_that_it_cannot_hold(vit, paths, tmp_path):
    def small(image):
        return torch.from_numpy(np.array(image.resize((16, 16)))).permute(2, 0, 1) / 99

    explainer = ViTShapley(vit, preprocess=small).fit(
        paths, surrogate_settings={"epochs": 1}, **SHORT
    )
    explainer.save(tmp_path / "file")
    with pytest.raises(ValueError, match="pass that to load"):
        ViTShapley.load(tmp_path / "file", vit).explain(paths[0])
    with pytest.raises(ValueError, match="otherwise than that of training"):
        ViTShapley.load(tmp_path / "file", preprocess=lambda image: 2 * small(image))
    loaded = ViTShapley.load(tmp_path / "file", preprocess=small)
    assert_close(
        loaded.explain(paths[0], target="owl").values, explainer.explain(paths[0], target=2).values
    )


def test_photographs_are_refused_where_training_had_other_units(paths):
    explainer = FastSHAP(lambda x: x.mean((2, 3)), baselines=0, groups=10)
    with pytest.raises(ValueError, match="not pixels from 0 to 1"):
        explainer.fit(randn(12, 3, 20, 30).float(), **SHORT).explain(paths[0])


def test_an_unseen_category_marks_only_its_own_row():
    frame = pd.DataFrame({"size": np.arange(40.0), "town": ["a", "b"] * 20})
    explainer = FastSHAP(lambda x: (x["size"] * (x.town == "a")).to_numpy(), frame[:2])
    explainer.fit(frame, **SHORT)
    new = frame[:4].assign(town=["z", "b", "a", "b"])
    calls = [explainer.explain, lambda rows: explainer.refine(rows, n_samples=16), explainer]
    for call in calls:
        with pytest.warns(UserWarning, match=r"1 of 4 rows .* NaN: rows \[0\]"):
            values = np.asarray(call(new).values)
        assert np.isnan(values[0]).all()
        assert np.allclose(values[1:], np.asarray(call(new[1:]).values), atol=1e-5)
    with pytest.warns(UserWarning, match="1 of 4 rows"):
        result = explainer.explain(new)
    assert_close(result.importance().values, result[1:].importance().values)
