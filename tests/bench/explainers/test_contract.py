"""Every built-in explainer on the same games."""

import copy
import random
from functools import cache

import numpy as np
import pytest
import timm
import torch
from torch import nn

from captum_gefa.training import seeded
from shapley_bench import explainers
from shapley_bench.datasets import Dataset, Split
from shapley_bench.explainers import gradients, learned
from shapley_bench.explainers.hosts import best_of
from shapley_bench.setup.tasks import fresh, make_task
from tests.reference import exact_shapley, relative_error

# Training is cut short here, and shap names each layer that it has no rule for.
pytestmark = [
    pytest.mark.filterwarnings("ignore:the network's validation error"),
    pytest.mark.filterwarnings("ignore:unrecognized nn.Module"),
]

NAMES = explainers.names()
CONVERGENT = ["GEFA", "GEFA literal", "KernelSHAP", "Unbiased KernelSHAP", "Monte Carlo", "shapiq"]
WHITE_BOX = {"DASP", "DeepExplainer", "GradientExplainer", "Integrated Gradients"}
WHITE_BOX |= {"Vanilla gradient", "ViT-Shapley"}
UNITS = torch.tensor([1, 1000, 0.01, 1, 30, 1])
#: For each kind of task, those that cannot play it.
MARKED = {
    "table": {"ViT-Shapley"},
    "pool of probabilities": {"ViT-Shapley", "DASP"},
    "binary": {"ViT-Shapley", "DASP"},
    "regression": {"ViT-Shapley"},
    "one column": {"ViT-Shapley"},
    "function": WHITE_BOX,
    "convolutional": {"ViT-Shapley"},
    "vit": {"DASP"},
    "text": WHITE_BOX | {"GEEX", "FastSHAP"},
}


def dataset(kind, x, classes=3):
    y = torch.arange(len(x)) % (classes or 1)
    splits = [Split(x[rows], y[rows]) for rows in (slice(24, None), slice(8, 24), slice(8))]
    columns = [f"x{i}" for i in range(x.shape[1])] if kind == "table" else []
    return Dataset("toy", kind, *splits, columns, classes and list("abc"[:classes]))


def table(rows=600, classes=3):
    return dataset("table", (torch.randn(rows, 6) + 1) * UNITS, classes)


def first_layer(width):
    layer = nn.Linear(6, width, bias=False)
    layer.weight.data = (layer.weight.data - layer.weight.data.mean(1, keepdim=True)) * 4 / UNITS
    return layer


def mlp(outputs=3):
    return nn.Sequential(first_layer(16), nn.ReLU(inplace=True), nn.Linear(16, outputs, bias=False))


def sentiment(texts):
    scores = [("good" in t) * (1 - 2 * ("not" in t)) + 0.1 * len(t.split()) for t in texts]
    return np.array([[-score, 2 * score] for score in scores])


@cache
def problem(kind):
    """A task, and the user's own model."""
    with seeded(0):
        data, model, options = table(), mlp(), {}
        images = dataset("image", torch.rand(48, 3, 8, 12))
        if kind == "pool of probabilities":
            options = {"scale": "probability", "background": 3}
        elif kind == "binary":
            data, model, options = table(classes=2), mlp(1), {"scale": "probability"}
        elif kind == "regression":
            data, model = table(classes=None), first_layer(1)
        elif kind == "one column":
            data, model = dataset("table", torch.randn(200, 1)), nn.Linear(1, 3)
        elif kind == "linear":
            model = nn.Sequential(first_layer(3))
        elif kind == "function":
            network = model.requires_grad_(False)
            model = lambda rows: network(torch.from_numpy(rows)).softmax(1).numpy()  # noqa: E731
        elif kind == "convolutional":
            layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(60, 3)
            data, model, options = images, nn.Sequential(*layers), {"patch": 4}
        elif kind == "linear image":
            model = nn.Sequential(nn.Flatten(), nn.Linear(288, 3, bias=False))
            model[1].weight.data -= model[1].weight.data.mean(1, keepdim=True)
            data, options = images, {"patch": 5}
        elif kind == "vit":
            sizes = {"img_size": (8, 12), "patch_size": 2, "embed_dim": 12, "depth": 1}
            model = timm.create_model("vit_tiny_patch16_224", num_classes=3, **sizes)
            data, options = images, {"patch": 4}
        elif kind == "text":
            texts = Split(["it is not so good , really"], torch.zeros(1).long())
            data, model = Dataset("toy", "text", texts, texts, texts, [], ["no", "yes"]), sentiment
        return make_task(data, model, num_samples=4, **options), model


def truth(task):
    return torch.stack([exact_shapley(task.game(k), task.n_players) for k in range(len(task))])


def quick(name):
    explainer = explainers.get(name)
    if isinstance(explainer, explainers.FastSHAP | explainers.ViTShapley):
        return type(explainer)(epochs=1, min_steps=0, rows=16)
    return explainer


def run(explainer, task, budget, seed=0):
    """The values, and the rows that reached the model after training."""
    task = fresh(task)
    explainer.fit(task, seed)
    before = task._box.counter.rows
    values = explainer.explain(task, budget if explainer.budgeted else None, seed)
    values = values if isinstance(values, torch.Tensor) else torch.tensor(np.array(values))
    return values.double(), task._box.counter.rows - before


def generators():
    state = np.random.get_state()  # noqa: NPY002
    return torch.get_rng_state().tolist(), state[1].tolist(), state[2:], random.getstate()


@pytest.mark.parametrize("kind", MARKED)
@pytest.mark.parametrize("name", NAMES)
def test_contract(name, kind):
    (task, model), explainer = problem(kind), quick(name)
    reason = explainer.cannot_play(fresh(task))
    assert bool(reason) == (name in MARKED[kind])
    if reason:
        return
    weights = copy.deepcopy(model.state_dict()) if isinstance(model, nn.Module) else None
    before, budget = generators(), 4 * task.n_players + 1
    values, rows = run(explainer, task, budget)
    assert values.shape == (len(task), task.n_players)
    assert values.isfinite().all()
    if not explainer.enumerates:
        assert rows <= budget * len(task) * task.rows_per_query
    if explainer.budgeted and task.n_players > 1:
        assert rows >= 0.7 * budget * len(task) * task.rows_per_query
    assert torch.equal(values, run(quick(name), task, budget)[0])
    assert generators() == before
    if weights is not None:
        torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
        assert model.training
        assert all(own.grad is None for own in model.parameters())


@pytest.mark.parametrize("kind", ["table", "pool of probabilities", "vit", "text"])
@pytest.mark.parametrize("name", ["Exact", *CONVERGENT])
def test_those_without_a_caveat_approach_the_exact_values(name, kind):
    task = problem(kind)[0][:2]
    explainer, budget = explainers.get(name), 40_000 if name == "GEFA literal" else 4000
    if name == "GEFA literal" and kind not in ("table", "text"):
        # Outputs far from zero, beside small values: only its control variate copes with that.
        explainer = explainers.GEFA(sampling="bernoulli", control_variate="size")
        budget = 4000
    assert explainer.caveat(task) is None
    bound = 1e-9 if name in ("Exact", "GEFA", "KernelSHAP", "shapiq") else 0.03
    assert relative_error(run(explainer, task, budget)[0], truth(task)) < bound


@pytest.mark.parametrize("name", [*CONVERGENT, "GEEX", "GradientExplainer", "FastSHAP", "Random"])
def test_another_seed_gives_other_values(name):
    task = problem("table")[0]
    assert not torch.equal(run(quick(name), task, 24, 0)[0], run(quick(name), task, 24, 1)[0])


@pytest.mark.parametrize("kind", ["linear", "linear image"])
@pytest.mark.parametrize(
    "name",
    ["DASP", "DeepExplainer", "GradientExplainer", "Integrated Gradients", "PartitionSHAP", "GEEX"],
)
def test_the_others_agree_on_a_linear_model(name, kind):
    """So they have the game's class, baseline and players, and sum a patch's pixels."""
    task, explainer = problem(kind)[0], explainers.get(name)
    assert len(task.targets.unique()) > 1
    assert explainer.caveat(task)
    budget, bound = (10_000, 0.15) if name == "GEEX" else (100, 1e-9)
    assert relative_error(run(explainer, task, budget)[0], truth(task)) < bound


def test_the_vanilla_gradient_is_the_weights_summed_per_patch():
    task, model = problem("linear image")
    weights = model[1].weight.detach().view(3, 3, 8, 12)[task.targets]
    cuts = [(top, left) for top in (0, 5) for left in (0, 5, 10)]
    sums = [weights[..., top : top + 5, left : left + 5].sum((1, 2, 3)) for top, left in cuts]
    values, rows = run(explainers.VanillaGradient(), task, None)
    torch.testing.assert_close(values.float(), torch.stack(sums, 1))
    assert rows == len(task)


@pytest.mark.parametrize("kind", ["table", "pool of probabilities", "binary"])
@pytest.mark.parametrize(
    "name", ["DeepExplainer", "GradientExplainer", "Integrated Gradients", "PartitionSHAP"]
)
def test_complete_methods_add_up_on_the_games_scale(name, kind, monkeypatch):
    monkeypatch.setattr(gradients, "_ELEMENTS_PER_CALL", 1500)
    task = problem(kind)[0][:2]
    error = relative_error(run(explainers.get(name), task, 600)[0].sum(1), truth(task).sum(1))
    assert error < (0.02 if name == "GradientExplainer" else 1e-4)


@pytest.mark.parametrize("name", ["PartitionSHAP", "GEEX", "FastSHAP"])
def test_a_large_constant_column(name):
    task, model = problem("table")
    rows = task.dataset.train.x.clone()
    rows[:, 1] = 2**40
    task = make_task(dataset("table", rows), model, num_samples=2)
    assert run(quick(name), task, 24)[0].isfinite().all()


def test_max_steps_caps_the_passes():
    task = problem("table")[0]
    assert run(explainers.IntegratedGradients(max_steps=5), task, 100)[1] == 5 * len(task)
    assert run(explainers.GradientExplainer(max_steps=5), task, 100)[1] == 6 * len(task)


@pytest.mark.parametrize("kind", ["table", "pool of probabilities"])
def test_fastshap_learns_the_game_that_is_judged(kind):
    task = problem(kind)[0]
    values, rows = run(explainers.FastSHAP(epochs=3), task, None)
    assert relative_error(values, truth(task)) < 0.05
    assert rows == len(task) + 8  # and the probes of the model


@pytest.mark.parametrize(
    ("name", "kind"), [("FastSHAP", "table"), ("FastSHAP", "convolutional"), ("ViT-Shapley", "vit")]
)
def test_a_trained_explainer_is_kept(name, kind, tmp_path):
    task, first, second = problem(kind)[0], quick(name), quick(name)
    with pytest.raises(RuntimeError, match="has not been trained"):
        second.explain(task, None, 0)
    values = run(first, task, None)[0]
    first.save(tmp_path)
    second.load(fresh(task), tmp_path)
    torch.testing.assert_close(second.explain(task, None, 0), values)


@pytest.mark.parametrize("scale", ["logit", "probability", "log_probability"])
def test_vit_shapley_is_on_the_games_scale_and_sums_its_patches(scale):
    task, model = problem("vit")
    task = make_task(task.dataset, model, num_samples=3, scale=scale, patch=4)
    explainer = quick("ViT-Shapley")
    values = run(explainer, task, None)[0]
    own = explainer._explainer.explain(task.inputs, target=task.targets)
    torch.testing.assert_close(values, own.values.view(3, 2, 2, 3, 2).sum((2, 4)).flatten(1))
    whole = task.model(task.inputs).detach()[torch.arange(3), task.targets]
    torch.testing.assert_close(own.output.float(), whole, atol=0.02, rtol=0)
    assert "surrogate" in explainer.caveat(task)


@pytest.mark.parametrize("name", ["FastSHAP", "ViT-Shapley"])
def test_many_images_are_read_batch_by_batch(name, monkeypatch):
    monkeypatch.setattr(learned, "_HELD_ELEMENTS", 100)
    assert run(quick(name), problem("vit")[0], None)[0].isfinite().all()


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in NAMES if name != "ViT-Shapley"])
def test_a_model_on_a_gpu_agrees_with_the_cpu(name):
    task, model = problem("convolutional")
    there = make_task(task.dataset, copy.deepcopy(model).cuda(), num_samples=4, patch=4)
    values = run(quick(name), there, 24)[0]
    assert not values.is_cuda
    assert values.isfinite().all()
    if name not in ("GEEX", "FastSHAP"):  # these draw on the device
        assert relative_error(values, run(quick(name), task, 24)[0]) < 1e-3


def test_reasons():
    task = problem("table")[0]
    assert "2^6 queries" in explainers.Exact(max_players=5).cannot_play(task)
    assert "scale is probability" in explainers.DASP().cannot_play(problem("binary")[0])
    assert "VisionTransformer" in explainers.DASP().cannot_play(problem("vit")[0])
    holed = fresh(task)
    holed.inputs[0, 0] = torch.nan
    assert "missing values" in explainers.GEEX().cannot_play(holed)
    logs = make_task(task.dataset, problem("table")[1], scale="log_probability")
    assert "no rule" in explainers.DeepExplainer().cannot_play(logs)


def test_names():
    assert len(NAMES) == 17
    assert all(explainers.get(name.upper()).name.startswith(name) for name in NAMES)
    assert explainers.get("vit_shapley").name == "ViT-Shapley"
    assert explainers.get(explainers.Shapiq().name).name == explainers.Shapiq().name
    with pytest.raises(ValueError, match="no explainer 'LIME'; the names are Exact, GEFA"):
        explainers.get("LIME")


def test_shapiq_is_optional_and_its_best_is_chosen(monkeypatch):
    class Newer:
        KernelSHAP = LeverageSHAP = OddSHAP = None

    assert [best_of(Newer, queries) for queries in (4, 16)] == ["LeverageSHAP", "OddSHAP"]
    for module in (explainers.registry, explainers.hosts):
        monkeypatch.setattr(module, "find_spec", lambda name: None)
    assert "shapiq" not in explainers.names()
    with pytest.raises(ImportError, match="pip install shapiq"):
        explainers.get("shapiq")


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (explainers.FastSHAP, {"epoch": 3}, "'epoch' is not a training setting"),
        (explainers.FastSHAP, {"epochs": 0}, "epochs must be at least 1"),
        (explainers.ViTShapley, {"rows": 1}, "rows must be at least 2"),
        (explainers.ViTShapley, {"preset": "long"}, "preset must be one of"),
        (explainers.GEFA, {"sampling": "uniform"}, "sampling must be one of"),
        (explainers.GEEX, {"sigma": 0}, "sigma must be a positive"),
        (explainers.Exact, {"max_players": 0}, "max_players must be at least 1"),
        (explainers.IntegratedGradients, {"max_steps": 1}, "max_steps must be at least 2"),
        (explainers.Shapiq, {"approximator": "Best"}, "shapiq has no 'Best'"),
    ],
)
def test_bad_settings_are_refused_at_once(kind, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kind(**settings)
