"""The training loop: seeds, loaders, stopping, checkpoints and precision."""

import copy
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

from captum_gefa import training
from shap_adapters import FastSHAP, ViTShapley
from shap_adapters.learned import objectives
from shap_adapters.learned.data import Data
from shap_adapters.learned.rows import Codec
from tests.learned.helpers import BRIEF, QUIET, SHORT, Counted, built, classifier, normal, tiny_vit

pytestmark = pytest.mark.filterwarnings(BRIEF)
ROWS, IMAGES = normal(60, 8), normal(20, 1, 4, 4)
FEW = {**SHORT, "epochs": 3}


class Noisy(TensorDataset):
    """Augments with torch's global generator, and yields dicts."""

    def __getitem__(self, index):
        return {"label": 0, "pixel_values": self.tensors[0][index] + torch.randn(1, 4, 4) / 10}


def image_explainer(model=lambda x: x.flatten(1)[:, :3].softmax(1)):
    layers = lambda: [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten()]  # noqa: E731
    body = built(lambda: nn.Sequential(*layers(), nn.Linear(16, 3)))
    return FastSHAP(model, groups=2, surrogate=body)


def fit_images(data, **options):
    sizes = {} if isinstance(data, DataLoader) else {"batch_size": 6}
    settings = {"surrogate_settings": FEW | sizes, "width": 2, **FEW, **sizes, **QUIET}
    return image_explainer().fit(data, **settings | options)


SOURCES = {
    "array": lambda: IMAGES,
    "loader": lambda: DataLoader(Noisy(IMAGES), 6, shuffle=True),
    "own generator": lambda: DataLoader(IMAGES, 6, shuffle=True, generator=torch.Generator()),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_seed_repeats_and_leaves_the_global_generator_alone(source):
    data, state = SOURCES[source](), torch.get_rng_state()
    first = fit_images(data).attribute(IMAGES)
    assert torch.equal(torch.get_rng_state(), state)
    with torch.random.fork_rng(), torch.inference_mode():
        torch.manual_seed(5)
        assert torch.equal(fit_images(data).attribute(IMAGES), first)
    assert not torch.equal(fit_images(data, seed=1).attribute(IMAGES), first)


@pytest.mark.parametrize("source", ["array", "loader"])
def test_an_interrupted_run_goes_on_to_the_same_network(source, tmp_path, monkeypatch):
    steps, losses = [], {}

    def interrupting(kind):
        def interrupt(self, batch, rng, training):
            found = losses[kind](self, batch, rng, training)  # batch norm's buffers have moved
            if training:
                steps.append(kind)
                if len(steps) % 6 == 0:
                    raise KeyboardInterrupt
            return found

        return interrupt

    whole = fit_images(SOURCES[source]())
    for kind in (objectives.SurrogateObjective, objectives.ExplainerObjective):
        losses[kind] = kind.losses
        monkeypatch.setattr(kind, "losses", interrupting(kind))
    resumed, attempts = None, 0
    while resumed is None and attempts < 9:
        try:
            resumed = fit_images(
                SOURCES[source](), checkpoint=tmp_path, seed=None if attempts else 0
            )
        except KeyboardInterrupt:
            attempts += 1
    assert attempts in (3, 4)
    assert resumed.history == whole.history
    assert torch.equal(resumed.attribute(IMAGES), whole.attribute(IMAGES))


def test_checkpoints_are_written_while_training_runs(tmp_path, monkeypatch):
    """A process that is killed has no chance to save."""
    monkeypatch.setattr(training, "SAVE_EVERY", 0.0)
    seen = []

    def model(rows):
        seen.append((tmp_path / "explainer.safetensors").exists())
        return rows.sum(1)

    FastSHAP(model, baselines=0).fit(ROWS, checkpoint=tmp_path, **QUIET, **FEW)
    assert seen[0] is False
    assert seen[-1] is True


def test_a_checkpoint_belongs_to_one_run(tmp_path):
    def fit(model=None, baselines=0, rows=ROWS, **options):
        explainer = FastSHAP(model or classifier(), baselines=baselines)
        return explainer.fit(rows, checkpoint=tmp_path, **QUIET | FEW | options)

    first, counted = fit(), Counted(classifier())
    assert torch.equal(fit(counted).attribute(ROWS[:1]), first.attribute(ROWS[:1]))
    assert counted.rows < 160  # checks and probes; one epoch would take 864
    for name, change in {
        "seed": {"seed": 1},
        "data": {"rows": ROWS + 1},
        "game": {"baselines": 1},
        "setting": {"learning_rate": 0.1},
        "model": {"model": lambda x: classifier()(-x)},
    }.items():
        with pytest.raises(ValueError, match=f"checkpoint: .* different {name}"):
            fit(**change)


def fit_line(model, checkpoint):
    rows = torch.arange(60.0).view(20, 3) % 7
    settings = {"epochs": 8, "min_steps": 5, "width": 4, "depth": 1, "validation_coalitions": 4}
    return FastSHAP(model, baselines=0).fit(rows, checkpoint=checkpoint, **settings, **QUIET)


def test_a_checkpoint_of_version_1_still_resumes(tmp_path):
    """It was interrupted about halfway."""
    shutil.copytree(Path(__file__).parent / "checkpoint-v1", tmp_path / "folder")
    models = [Counted(lambda x: x[:, 0] - x[:, 1]) for _ in range(2)]
    resumed, whole = fit_line(models[0], tmp_path / "folder"), fit_line(models[1], None)
    assert 0.3 < models[0].rows / models[1].rows < 0.7
    assert resumed.history["explainer"] == pytest.approx(whole.history["explainer"], rel=1e-3)


def test_it_stops_early_and_restores_the_best_state_with_its_buffers(monkeypatch):
    script, states = iter([5.0, 4.0, 2.0, 3.0, 3.0, 3.0, 0.0]), []

    def scripted(self):
        states.append(copy.deepcopy(self.network.state_dict()))
        return next(script)

    monkeypatch.setattr(objectives.Objective, "validation_loss", scripted)
    explainer = FastSHAP(lambda x: x.sum((1, 2, 3)), baselines=0, groups=2)
    explainer.fit(IMAGES, **QUIET, **SHORT | {"epochs": 50}, patience=3, width=2)
    assert explainer.history == {"explainer": [5, 4, 2, 3, 3, 3]}
    final, key = explainer._trained.network.state_dict(), "down.0.1.running_mean"
    assert all(torch.equal(final[name], states[2][name]) for name in final)
    assert not torch.equal(final[key], states[-1][key])


@pytest.mark.parametrize("schedule", ["plateau", "cosine"])
def test_learning_rates(schedule, monkeypatch):
    rates, step = [], torch.optim.AdamW.step

    def recording(self):
        rates.append(self.param_groups[0]["lr"])
        return step(self)

    monkeypatch.setattr(torch.optim.AdamW, "step", recording)
    monkeypatch.setattr(objectives.Objective, "validation_loss", lambda self: 1.0)
    settings = {"epochs": 4, "patience": 4, "warmup_steps": 2, "learning_rate": 0.1}
    FastSHAP(classifier(), baselines=0).fit(ROWS, **QUIET, **SHORT | settings, schedule=schedule)
    wanted = {"plateau": [0.05, 0.1, 0.05, 0.05], "cosine": [0.05, 0.0854, 0.05, 0.0146]}
    assert rates == pytest.approx(wanted[schedule], abs=1e-4)


def test_rows_held_out_of_a_loader_are_never_trained_on():
    rows = torch.arange(100.0)[:, None]
    loader = DataLoader(TensorDataset(rows), 8, sampler=SubsetRandomSampler(range(40, 90)))
    data = Data(loader, None, Codec.of(rows), seed=0)
    trained_on = torch.cat([batch.rows for batch in data.epoch(0, 0, seed=1)])
    assert len(data.validation) == 5
    assert torch.cat([trained_on, data.validation]).flatten().sort()[0].equal(rows[40:90, 0])


def test_a_stream_needs_validation_rows():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(ROWS)

    explainer, loader = FastSHAP(classifier(), baselines=0), DataLoader(Stream(), 16)
    with pytest.raises(ValueError, match="validation"):
        explainer.fit(loader)
    losses = explainer.fit(loader, loader, **QUIET, **FEW).history["explainer"]
    assert losses[-1] < losses[0]


def test_progress_is_shown_on_request_only(capsys):
    FastSHAP(classifier()).fit(ROWS, surrogate_settings=SHORT, **SHORT, **QUIET)
    assert capsys.readouterr().err == ""
    FastSHAP(classifier()).fit(ROWS, surrogate_settings=SHORT, **SHORT)
    shown = capsys.readouterr().err
    assert all(words in shown for words in ("Surrogate: 100%", "Explainer: 100%", "validation="))


def test_the_users_model_and_rows_are_left_alone():
    model = built(lambda: nn.Sequential(nn.BatchNorm1d(8), nn.ReLU(inplace=True))).train()
    before, rows = copy.deepcopy(model.state_dict()), ROWS.clone()
    FastSHAP(model).fit(rows, surrogate_settings=SHORT, **SHORT, **QUIET)
    assert model.training
    assert all(torch.equal(own, before[key]) for key, own in model.state_dict().items())
    assert all(parameter.grad is None for parameter in model.parameters())
    FastSHAP(lambda x: x.relu_(), baselines=0).fit(rows, **SHORT, **QUIET).attribute(rows)
    assert torch.equal(rows, ROWS)


def test_a_pretrained_surrogate_keeps_its_statistics():
    layers = lambda: [nn.Conv2d(1, 3, 4), nn.BatchNorm2d(3), nn.BatchNorm2d(3)]  # noqa: E731
    body, seen = built(lambda: nn.Sequential(*layers())), set()
    body[1].running_var *= 2
    for index in (1, 2):
        body[index].register_forward_hook(lambda norm, *_, i=index: seen.add((i, norm.training)))
    explainer = FastSHAP(lambda x: x[:, 0, 0, :3], groups=2, surrogate=body)
    explainer.fit(IMAGES, surrogate_settings=SHORT, width=2, **SHORT, **QUIET)
    assert seen == {(1, False), (2, False), (2, True)}
    assert body[0].in_channels == 1


def test_mixed_precision_is_for_our_networks_only():
    def model(rows):
        assert not torch.is_autocast_enabled("cpu")
        return classifier()(rows)

    def losses(mixed):
        settings = {**FEW, "min_steps": 5, "width": 16, "mixed_precision": mixed}
        return FastSHAP(model).fit(ROWS, surrogate_settings=settings, **settings, **QUIET).history

    low, full = losses(True), losses(False)
    for name in full:
        assert low[name] != full[name]
        assert low[name] == pytest.approx(full[name], rel=0.1)


@pytest.mark.parametrize("method", ["U-Net", "ViT"])
def test_image_networks_train_in_mixed_precision(method):
    mixed = {**SHORT, "mixed_precision": True}
    if method == "ViT":
        images, mixed = normal(4, 3, 16, 24), {**mixed, "frozen_blocks": 1}
        explainer = ViTShapley(tiny_vit()).fit(images, surrogate_settings=mixed, **mixed, **QUIET)
    else:
        explainer = fit_images(IMAGES, surrogate_settings=mixed, **mixed)
    assert all(0 < abs(after / before - 1) < 0.5 for before, after in explainer.history.values())


def test_the_papers_recipes_run():
    one = {"preset": "paper", "epochs": 1, **QUIET}
    table = FastSHAP(classifier()).fit(ROWS, surrogate_settings={"epochs": 1}, **one)
    linears = [m for m in table._trained.network.modules() if isinstance(m, nn.Linear)]
    assert [layer.out_features for layer in linears] == [128, 128, 8 * 5]
    image = FastSHAP(lambda x: x[:, 0, 0], baselines=0, groups=2, link="log_softmax")
    config = image.fit(IMAGES, **one)._trained.network.config
    untempered = replace(image._trained, trust=1.0)
    values = untempered.predict(IMAGES, full := untempered.removal.full(IMAGES), "auto")
    assert (config["width"], config["down"], config["up"]) == (64, 2, 1)
    assert not torch.allclose(values.sum(2), full - untempered.removal.base, atol=0.01)
    vit = ViTShapley(tiny_vit()).fit(normal(4, 3, 16, 24), surrogate_settings={"epochs": 1}, **one)
    assert [len(losses) for losses in vit.history.values()] == [2, 2]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [FastSHAP, ViTShapley])
def test_a_gpu_trains_what_the_cpu_then_agrees_with(kind, tmp_path):
    images, model = normal(9, 3, 16, 24), tiny_vit().cuda()
    layers = lambda: [nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.Conv2d(4, 3, (2, 3))]  # noqa: E731
    small = {"groups": 8, "surrogate": built(lambda: nn.Sequential(*layers()))}
    explainer = kind(model, **small if kind is FastSHAP else {})
    explainer.fit(images, surrogate_settings=FEW, **FEW, **QUIET)
    explainer.save(tmp_path / "file")
    values = explainer.attribute(images.cuda(), target=0)
    assert values.is_cuda
    modules = {"surrogate": small["surrogate"]} if kind is FastSHAP else {}
    on_cpu = kind.load(tmp_path / "file", tiny_vit(), **modules).attribute(images, target=0)
    torch.testing.assert_close(values.cpu(), on_cpu, atol=2e-3, rtol=0)
    assert explainer.refine(images[:2].cuda(), 0, 40).std_error.is_cuda
