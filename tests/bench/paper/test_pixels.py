"""Table 2 and the methods that it shares with Table 3."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from captum_gefa.games.image.blur import blur
from shapley_bench.cli import main
from shapley_bench.paper import pixels
from shapley_bench.paper import pixels_methods as methods
from shapley_bench.paper.job import Job
from shapley_bench.paper.pixels_literal import GridBlobs, literal_gefa
from shapley_bench.paper.pixels_models import BlackBox, normalised
from shapley_bench.paper.pixels_scoring import deletion_score, explain

SIDE = 14


def small_network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.AdaptiveAvgPool2d(2)]
        network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3))
        network(3 * torch.randn(8, 3, SIDE, SIDE) + 1)  # gives batch norm something to fold
    return network.eval()


class Corner(nn.Module):
    """Class 1 is for a bright top left quarter, and against a bright bottom right one."""

    def forward(self, images):
        half = SIDE // 2
        score = images[..., :half, :half].mean((1, 2, 3)) - images[..., half:, half:].mean(
            (1, 2, 3)
        )
        return torch.stack([0 * score, score], 1)


def case_of(network, queries=60, seed=0):
    image = 1 + torch.rand(3, SIDE, SIDE, generator=torch.Generator().manual_seed(1))
    return methods.Case(BlackBox(network, "cpu"), image, image / 4, 1, queries, 20, seed)


def probability(network, case, mask):
    with torch.no_grad():
        image = torch.where(mask.view(SIDE, SIDE), case.image, case.baseline)
        return float(network(image[None]).softmax(1)[0, case.target])


@pytest.fixture
def job(tmp_path):
    return Job("pixels", pixels.PRESETS["small"], tmp_path, "cpu")


def test_the_black_box_is_the_network_and_counts_rows():
    network, images = small_network(), case_of(Corner()).image.expand(5, -1, -1, -1)
    model = BlackBox(network, "cpu")
    torch.testing.assert_close(model(images), network(images))
    assert model.queries == 5
    assert all(weight.requires_grad for weight in network.parameters())


@given(st.integers(4, 60), st.integers(0, 100))
def test_literal_gefa_is_the_formula_in_a_plain_loop(n_queries, seed):
    network = small_network()
    case = case_of(network)
    game = case.pixel_game()
    game.smooth(1.5)
    blobs, rows = GridBlobs(game, torch.arange(SIDE**2), seed), []
    for pair in range(n_queries // 2):
        mask, gamma = blobs.mask(pair), (pair % 11 + 1) / 12
        assert abs(int(mask.sum()) - gamma * SIDE**2) <= 0.5
        for z, share in ((mask, gamma), (~mask, 1 - gamma)):
            weights = z.numpy() / share - ~z.numpy() * 1 / (1 - share)
            rows.append((probability(network, case, z), z.numpy().mean() - 0.5, weights))
    v, h, weights = map(np.array, zip(*rows, strict=True))
    beta = np.polyfit(h, v, 1)[0]
    plain, controlled = literal_gefa(game, n_queries, seed)
    np.testing.assert_allclose(plain, v @ weights / len(v), atol=2e-6)
    np.testing.assert_allclose(controlled, (v - beta * h) @ weights / len(v), atol=2e-6)


@pytest.mark.parametrize("method", methods.BLACK_BOX)
def test_queries_are_counted_at_the_model_and_within_the_budget(job, method):
    rows, budget = [], 211
    case = case_of(small_network(), budget)
    case.model.network.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    for column in explain(job, case, method, "image 0").values():
        assert column.queries == sum(rows) <= budget
        assert column.queries >= 0.95 * budget or method is methods.ranking  # it may finish early


@pytest.mark.parametrize("method", pixels._METHODS[:-1])
def test_every_method_finds_the_evidence_for_and_against(job, method):
    for column in explain(job, case_of(Corner(), 600), method, "image 0").values():
        plane = column.scores.view(SIDE, SIDE)
        assert plane[:7, :7].mean() > plane[:7, 7:].mean() > plane[7:, 7:].mean()


@pytest.mark.parametrize("method", [methods.integrated_gradients, methods.partition_shap])
def test_complete_methods_share_out_the_same_game(method):
    network = small_network()
    case, everyone = case_of(network), torch.ones(SIDE**2, dtype=torch.bool)
    gap = probability(network, case, everyone) - probability(network, case, ~everyone)
    (values,) = method(case).values()
    assert float(values.sum()) == pytest.approx(gap, rel=1e-3)


def test_the_default_shares_out_that_game_among_patches():
    network = small_network()
    case, everyone = case_of(network, 120), torch.ones(SIDE**2, dtype=torch.bool)
    gap = probability(network, case, everyone) - probability(network, case, ~everyone)
    assert float(methods.default(case)[methods.DEFAULT][::2, ::2].sum()) == pytest.approx(gap, 1e-3)


def test_partition_shap_leaves_the_global_generator_alone():
    before = np.random.get_state()[1:3]  # noqa: NPY002
    methods.partition_shap(case_of(Corner()))
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def test_the_deletion_score_is_that_of_a_plain_loop(job):
    network = small_network()
    case = case_of(network)
    scores = methods.random(case)[methods.RANDOM].flatten()
    mask, curve = torch.ones(SIDE**2, dtype=torch.bool), []
    whole = probability(network, case, mask)
    for step in scores.argsort(descending=True).split(7):
        mask[step] = False
        curve.append(1 - probability(network, case, mask) / whole)
    assert deletion_score(job, case, scores, 7) == pytest.approx(np.mean(curve), abs=1e-6)


@pytest.mark.parametrize("method", pixels._METHODS[:-1])
def test_a_nan_from_the_model_names_the_image(job, method):
    network = small_network()
    network[-1].bias.data[0] = torch.nan
    with pytest.raises(ValueError, match="image 7"):
        explain(job, case_of(network, 200), method, "image 7")


@pytest.mark.gpu
@pytest.mark.parametrize("method", [m for m in pixels._METHODS if m is not methods.ranking])
def test_a_gpu_agrees_with_the_cpu(tmp_path, method):
    found = {}
    image = torch.rand(1, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    for device in ("cpu", "cuda"):
        settings = replace(pixels.PRESETS["small"], queries=60, ig_steps=4)
        job = Job("pixels", settings, tmp_path / device, device)
        case = pixels.blurred_case(job, BlackBox(small_network(), device), image)
        *_, column = explain(job, case, method, "image 0").values()
        found[device] = (column.scores, deletion_score(job, case, column.scores, 49))
    if method is not methods.geex:  # whose noise is drawn by the device
        torch.testing.assert_close(found["cuda"], found["cpu"], atol=1e-3, rtol=0)


def test_the_baseline_at_299_pixels_is_the_reference_blur(tmp_path):
    image = torch.rand(1, 3, 299, 299, generator=torch.Generator().manual_seed(0))
    job = Job("pixels", pixels.PRESETS["paper"], tmp_path, "cpu")
    case = pixels.blurred_case(job, BlackBox(small_network(), "cpu"), image)
    expected = torchvision.transforms.functional.gaussian_blur(normalised(image)[0], 31, 5.0)
    torch.testing.assert_close(case.baseline, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(case.baseline, blur(case.image))


def test_the_paper_preset_runs_inception_and_goes_on(shared, tmp_path, monkeypatch, capsys):
    asked, build = [], torchvision.models.get_model

    def untrained(name, weights):
        asked.append(torchvision.models.get_model_weights(name).verify(weights))
        with torch.random.fork_rng():
            torch.manual_seed(len(asked) // 3)
            return build(name, init_weights=False, transform_input=True)

    monkeypatch.setattr(torchvision.models, "get_model", untrained)
    command = ["paper", "pixels", "--preset", "paper", "--data-folder", str(shared / "data")]
    command += ["--output", str(tmp_path), "--device", "cpu", "--images", "1", "--queries", "4"]
    command += ["--ig-steps", "2", "--step", "89401", "--quiet"]
    assert main(command) == 0, capsys.readouterr().err
    assert asked == [torchvision.models.Inception_V3_Weights.IMAGENET1K_V1]
    first = json.loads((tmp_path / "table.json").read_text())
    cells = {cell["method"]: cell for cell in first["measures"][0]["methods"]}
    assert first["settings"]["size"] == 299
    assert set(cells) > set(pixels.PUBLISHED)
    assert cells[methods.LITERAL_CV]["published"] == 0.8747
    assert cells[methods.PARTITION]["queries"] == 4

    monkeypatch.setattr(BlackBox, "probabilities", None)
    monkeypatch.setattr(methods.Case, "pixel_game", None)
    assert main(command) == 0
    assert json.loads((tmp_path / "table.json").read_text()) == first
    assert main(command) == 2  # the third network has other weights
    assert "whose weights differ" in capsys.readouterr().err


def test_too_many_images_are_refused(shared, tmp_path, capsys):
    command = ["paper", "pixels", "--data-folder", str(shared / "data"), "--output", str(tmp_path)]
    assert main([*command, "--images", "1001"]) == 2
    assert "--images is 1,001" in capsys.readouterr().err
