"""Table 3: its edits, its training and its intervals."""

import json

import numpy as np
import pytest
import torch
import torchvision
from scipy import stats
from torch import nn

from quantus_metrics import KEAR, ROAR
from quantus_metrics.masks_alone import mask_accuracy
from shapley_bench.cli import main
from shapley_bench.paper import retraining
from shapley_bench.paper.intervals import interval
from shapley_bench.paper.retraining_network import SplitTrainer, starting_network


@pytest.fixture
def untrained(monkeypatch):
    """torchvision's architectures with random weights. It lists the weights that were asked for."""
    asked, build = [], torchvision.models.get_model

    def get_model(name, weights):
        asked.append(torchvision.models.get_model_weights(name).verify(weights))
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return build(name)

    monkeypatch.setattr(torchvision.models, "get_model", get_model)
    return asked


@pytest.mark.parametrize(
    ("protocol", "metric", "options", "expected"),
    [
        ("KEAR %", KEAR, {}, [8, 9]),
        ("ROAR %", ROAR, {}, [-10, -9]),
        ("ROAR-abs %", ROAR, {"abs": True}, [-1, 0]),
    ],
)
def test_the_edits_are_those_of_the_quantus_metrics(protocol, metric, options, expected):
    generator = torch.Generator().manual_seed(0)
    scores = torch.stack([torch.randperm(20, generator=generator) - 9.9 for _ in range(6)])
    kept, seen = retraining.kept_pixels(scores, protocol, seed=0), []
    assert scores[kept].view(6, 2).sort().values.round().tolist() == [expected] * 6

    def train(x, y, seed):
        seen.append(x.copy())
        return lambda rows: torch.ones(len(rows), 2)

    judge = metric(train, repeats=1, held_out=np.arange(6) > 3, **options)
    x, y = np.ones((6, 20), np.float32), np.arange(6) % 2
    judge(model=nn.Linear(20, 2).eval(), x_batch=x, y_batch=y, a_batch=scores.numpy())
    np.testing.assert_array_equal(seen[0], kept[:4])


@pytest.mark.parametrize("n_validation", [0, 3])
def test_the_validation_rows_are_the_last_and_are_not_trained_on(n_validation):
    seen = {True: set(), False: set()}

    def watch(layer, inputs):
        if layer.training or not torch.is_grad_enabled():
            seen[layer.training].update(inputs[0].flatten().tolist())

    network = nn.Linear(1, 2)
    network.register_forward_pre_hook(watch)
    trainer = SplitTrainer(network, pretrained=True, epochs=2, n_validation=n_validation)
    trainer(torch.arange(12.0)[:, None], torch.arange(12) % 2, seed=0)
    assert seen == {True: set(range(12 - n_validation)), False: set(range(12 - n_validation, 12))}


def test_the_small_preset_trains_the_later_layers_only(pretrained):
    settings = retraining.PRESETS["small"]
    start = starting_network(pretrained(settings.model), 2, settings.frozen, torch.device("cpu"))
    x = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    trained = SplitTrainer(start, pretrained=True, epochs=2)(x, torch.arange(4) % 2, seed=0)
    pairs = zip(start.named_parameters(), trained.parameters(), strict=True)
    changed = {name.split(".")[0] for (name, old), new in pairs if not torch.equal(old, new)}
    assert changed == {"layer3", "layer4", "fc"}


def test_masks_that_lie_by_class_give_the_class_away():
    labels, tested = torch.arange(200) % 2, torch.arange(200) >= 100
    anywhere = torch.rand(200, 32 * 32, generator=torch.Generator().manual_seed(0)) < 0.2
    by_class = anywhere & (torch.arange(32 * 32) // 512 == labels[:, None])
    assert mask_accuracy(by_class, labels, tested, (32, 32)) == 1
    assert mask_accuracy(by_class, labels ^ tested, tested, (32, 32)) == 0
    assert 0.35 < mask_accuracy(anywhere, labels, tested, (32, 32)) < 0.65


def test_identical_repeats_leave_the_interval_of_the_images():
    scores = np.random.default_rng(0).normal(size=30)
    low, high = stats.ttest_1samp(scores, 0).confidence_interval()
    assert interval(np.tile(scores, (3, 1))).margin == pytest.approx((high - low) / 2)
    assert interval(np.tile(scores, (3, 1)).T).margin == pytest.approx((high - low) / 2)
    assert interval(np.ones((3, 5))) == (1, 0)
    assert interval(scores[None]).margin == np.inf


@pytest.mark.parametrize("between_repeats", [0, 0.1, 1])
def test_the_interval_covers_the_mean_whichever_noise_leads(between_repeats):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        noise = rng.normal(size=(3, 160)) + rng.normal(size=160)
        mean, margin = interval(noise + between_repeats * rng.normal(size=(3, 1)))
        covered += abs(mean) <= margin
    assert 0.9 <= covered / 300 <= 0.99


def test_the_paper_preset_runs_efficientnet_and_goes_on(
    shared, tmp_path, untrained, monkeypatch, capsys
):
    counts = {"size": 32, "black-box-images": 4, "train": 2, "validation": 1, "test": 2}
    counts |= {"queries": 4, "ig-steps": 2, "epochs": 1, "repeats": 1}
    command = ["paper", "retraining", "--preset", "paper", "--data-folder", str(shared / "data")]
    command += ["--output", str(tmp_path), "--device", "cpu", "--quiet"]
    command += [f"--{name}={count}" for name, count in counts.items()]
    assert main(command) == 0, capsys.readouterr().err
    assert untrained == [torchvision.models.EfficientNet_B0_Weights.IMAGENET1K_V1]
    first = json.loads((tmp_path / "table.json").read_text())
    assert [measure["name"] for measure in first["measures"]] == list(retraining.PUBLISHED)
    assert [measure["lower_wins"] for measure in first["measures"]] == [True, True, False, False]
    controls = [measure["methods"][-1] for measure in first["measures"][:3]]
    assert controls[0] == controls[1] == controls[2]
    assert np.shape(controls[0]["scores"]) == (1, 2)

    monkeypatch.setattr(SplitTrainer, "__call__", None)
    assert main(command) == 0
    assert json.loads((tmp_path / "table.json").read_text()) == first


def test_more_images_than_a_split_has_are_refused(shared, tmp_path, capsys):
    command = ["paper", "retraining", "--data-folder", str(shared / "data")]
    assert main([*command, "--output", str(tmp_path), "--test", "401"]) == 2
    assert "--test is 401, and that split has only 400" in capsys.readouterr().err
