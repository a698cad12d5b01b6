"""Devices and precisions: every face against the CPU, and what makes a GPU wait."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from captum_gefa import (
    GEEX,
    GEFA,
    Result,
    asymmetric_shapley_values,
    explain_generation,
    explain_image,
    explain_image_text,
    explain_text,
    shapley_values,
)
from tests.reference import exact_shapley
from tests.simulated_gpu import excusing_models, simulated_gpus
from tests.small_clip import small_clip
from tests.text_models import classifier, language_model

PHOTO = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
TEXT = "the film was good but the story was not very good and the end was bad"


def seeded(make):
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return make()


def mlp(n=14):
    return seeded(lambda: nn.Sequential(nn.Linear(n, 16), nn.Tanh(), nn.Linear(16, 3))).eval()


def cnn():
    def layers():
        return nn.Conv2d(3, 4, 3, stride=2), nn.Tanh(), nn.Flatten(), nn.Linear(196, 3)

    return seeded(lambda: nn.Sequential(*layers())).double().eval()


def rows(n, width=14, seed=0):
    return torch.randn(n, width, generator=torch.Generator().manual_seed(seed))


def on_tensors(device, budget=120, **options):
    options = {k: v.to(device) if torch.is_tensor(v) else v for k, v in options.items()}
    options = {"target": [0, 2, 1], "perturbations_per_eval": 2, "seed": 0} | options
    model, x = mlp().double().to(device), rows(3).double().to(device)
    return GEFA(model).explain(x, n_samples=budget, **options)


def on_image(device, budget=60, **options):
    model = cnn().to(device)
    return explain_image(model, PHOTO, n_samples=budget, batch_size=2, seed=0, **options)


def on_text(device, budget=60, **options):
    model, tokenizer = classifier()
    model = copy.deepcopy(model).double().to(device)
    return explain_text(model, TEXT, tokenizer, n_samples=budget, batch_size=2, seed=0, **options)


def on_prompt(device, budget=60):
    model, tokenizer = language_model()
    model = copy.deepcopy(model).double().to(device)
    options = {"n_samples": budget, "batch_size": 2, "seed": 0, "control_variate": "linear"}
    return explain_generation(model, TEXT, tokenizer, answer="very good", **options)


def on_image_and_text(device):
    model, processor = small_clip()
    model = model.double().to(device)
    return explain_image_text(model, PHOTO, "a grey cat", processor, patch_size=8, seed=0)


def on_function(device, explain=shapley_values, **options):
    model = mlp().double().to(device)
    return explain(lambda z: model(z.double()), 14, n_samples=90, seed=0, device=device, **options)


def with_geex(device, budget, copies=2):
    model, x = mlp().double().to(device), rows(3).double().to(device)
    return GEEX(model).attribute(x, None, 1, None, None, budget, copies, seed=0)


CALLS = {
    "learned": on_tensors,
    "logit": lambda d: GEFA(nn.Sequential(mlp(), nn.Softmax(1)).double().to(d)).explain(
        rows(20).double().to(d), target=0, seed=0
    ),
    "linear": lambda d, n=120: on_tensors(d, n, control_variate="linear"),
    "size": lambda d: on_tensors(d, control_variate="size"),
    "literal": lambda d, n=120: on_tensors(d, n, sampling="bernoulli"),
    "all outputs": lambda d: on_tensors(d, target=None, control_variate="linear"),
    "background": lambda d, n=300: on_tensors(
        d, n, background=rows(6, seed=1), control_variate="linear"
    ),
    "exact groups": lambda d: on_tensors(
        d, feature_mask=torch.arange(14) // 3, frozen=torch.arange(14) == 0
    ),
    "precision": lambda d: on_tensors(d, 400, precision=0.01, control_variate="linear"),
    "stochastic": lambda d: on_tensors(d, stochastic=True, control_variate="linear"),
    "patches": lambda d, n=60: on_image(d, n, patch_size=4, control_variate="linear"),
    "superpixels": lambda d: on_image(d, players="superpixels", n_superpixels=4),
    "pixels": lambda d, n=150: on_image(d, n, players="pixels"),
    "text": lambda d, n=60: on_text(d, n, control_variate="linear"),
    "generation": on_prompt,
    "image and text": on_image_and_text,
    "function": on_function,
    "asymmetric": lambda d: on_function(
        d, asymmetric_shapley_values, order=[list(range(4)), list(range(4, 14))]
    ),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_a_gpu_agrees_with_the_cpu_and_keeps_the_values(name):
    here, there = CALLS[name]("cpu").values, CALLS[name]("cuda").values
    assert there.device.type == "cuda"
    assert_close(there.cpu(), here, rtol=0, atol=2e-3 * float(here.abs().max()))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["learned", "background", "exact groups", "image and text"])
def test_interactions_the_top_and_importance_follow_on_a_gpu(name):
    here, there = (CALLS[name](device).with_interactions() for device in ("cpu", "cuda"))
    assert there.interactions.device.type == "cuda"
    assert (there.interactions.cpu() - here.interactions).norm() < 0.05 * here.interactions.norm()
    assert torch.equal(there.top(1).players.cpu(), here.top(1).players)
    assert_close(there.importance().values.cpu(), here.importance().values, rtol=0.05, atol=1e-3)


@pytest.mark.gpu
def test_geex_on_a_gpu_draws_other_noise_to_the_same_end():
    here, there = with_geex("cpu", 20_000, 500), with_geex("cuda", 20_000, 500)
    assert there.device.type == "cuda"
    assert (there.cpu() - here).norm() < 0.15 * here.norm()


@pytest.mark.parametrize(
    "name", ["linear", "literal", "background", "patches", "pixels", "text", "generation", "GEEX"]
)
def test_the_host_does_not_wait_for_each_batch(name):
    waits = []
    for budget in (300, 700):  # 200 more batches
        with simulated_gpus() as simulation, excusing_models(simulation):
            CALLS.get(name, with_geex)("cuda", budget)
        waits.append(simulation.waits)
    assert waits[1] - waits[0] < 200 / 3


@pytest.mark.parametrize(("n_players", "budget"), [(14, 280), (49, 200)])
def test_the_learned_controls_operations_do_not_grow_with_the_examples(n_players, budget):
    counts = []
    for n_examples in (2, 48):
        with simulated_gpus() as simulation:
            model, x = mlp(n_players).to("cuda"), rows(n_examples, n_players).to("cuda")
            GEFA(model).explain(x, target=0, n_samples=budget, control_variate="learned", seed=0)
        counts.append(simulation.operations)
    assert counts[1] < 1.1 * counts[0]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x, torch.zeros(len(x))]),
        lambda x: torch.arange(3)[x.long()],
        lambda x: x * x.to("cuda:1"),
        lambda x: x.numpy(),
    ],
)
def test_the_simulation_catches_a_tensor_on_the_wrong_device(mistake):
    with simulated_gpus(), pytest.raises((RuntimeError, TypeError), match="cuda"):
        mistake(torch.ones(3, device="cuda"))


def test_the_simulation_counts_waits():
    with simulated_gpus() as simulation:
        x = torch.ones(3, device="cuda")
        x = (x * 2 + torch.tensor(1.0)).cumsum(0)
        assert simulation.waits == 0
        assert (float(x[0]), x.cpu().tolist(), len(x[x > 4])) == (3, [3, 6, 9], 2)
        assert simulation.waits == 3


def explain_spread_model(second):
    first, _, last = mlp().to("cuda:0")
    last = last.to(second)
    gefa = GEFA(lambda x: last(first(x).tanh().to(second)))
    options = {"target": [0, 2, 1], "n_samples": 120, "seed": 0, "control_variate": "linear"}
    values = gefa.attribute(rows(3).to("cuda:0"), **options)
    assert values.device == torch.device("cuda:0")
    assert_close(values.cpu(), GEFA(mlp()).attribute(rows(3), **options), atol=1e-4, rtol=0)


@pytest.mark.gpu
def test_a_model_may_end_on_the_cpu():
    explain_spread_model("cpu")


@pytest.mark.gpu(cards=2)
def test_a_model_may_be_spread_over_two_cards():
    explain_spread_model("cuda:1")


def test_a_model_may_be_spread_over_two_simulated_cards():
    with simulated_gpus():
        explain_spread_model("cuda:1")


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("call", [on_tensors, lambda *a, **k: on_image(*a, players="pixels", **k)])
def test_a_saved_run_goes_on_on_another_device(call, first, second, tmp_path):
    call(first, 70, control_variate="size").save(tmp_path / "run")
    resumed = call(second, 200, control_variate="size", resume=Result.load(tmp_path / "run"))
    whole = call("cpu", 70, control_variate="size")
    whole = call("cpu", 200, control_variate="size", resume=whole)
    assert_close(resumed.values.cpu(), whole.values, atol=2e-3 * whole.values.abs().max(), rtol=0)


@pytest.mark.gpu
def test_a_nan_on_a_gpu_names_its_example():
    x = torch.ones(3, 14, device="cuda")
    x[2] = -1
    with pytest.raises(ValueError, match="NaN for example 2"):
        GEFA(lambda x: (x.sum(1) * (x.sum(1) > -14) + 3).sqrt()).attribute(x)


@pytest.mark.gpu
def test_a_metric_on_a_gpu_agrees_with_the_cpu():
    from quantus_metrics import NAOPC

    batch = {
        "x_batch": rows(3).numpy(),
        "y_batch": np.arange(3),
        "a_batch": rows(3, seed=1).numpy(),
    }
    on_gpu = NAOPC()(model=mlp().cuda(), device="cuda", **batch)
    assert_close(on_gpu, NAOPC()(model=mlp(), **batch), atol=1e-4, rtol=0)


DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu(cards=1))]


def small_truth():
    return exact_shapley(lambda masks: mlp(10)(rows(1, 10) * masks)[:, 1], 10)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_model_is_summed_in_full_precision(device, dtype):
    model, x = mlp(10).to(device, dtype), rows(1, 10).to(device, dtype)
    result = GEFA(model).explain(x, target=1, seed=0, perturbations_per_eval="auto")
    assert_close(result.values[0].cpu(), small_truth(), atol=0.01, rtol=0)
    assert_close(result.values.sum(1), result.output - result.base_value, atol=1e-6, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_reaches_the_model_and_not_the_estimator(device):
    model, x, dtypes = mlp(10).to(device), rows(1, 10).to(device), set()
    model.register_forward_hook(lambda _, __, output: dtypes.add(output.dtype))
    options = {"target": 1, "seed": 0, "perturbations_per_eval": "auto"}
    with torch.autocast(device, torch.bfloat16):
        around = GEFA(model).explain(x, **options)
    within = GEFA(torch.autocast(device, torch.bfloat16)(model.__call__)).explain(x, **options)
    assert dtypes == {torch.bfloat16}
    assert_close(around.values, within.values)
    assert_close(around.values[0].cpu(), small_truth(), atol=0.01, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("n_examples", [1, 3])
def test_a_compiled_model_sees_four_batch_shapes(device, n_examples):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    model, x = mlp(300).to(device), rows(n_examples, 300).to(device)
    compiled = torch.compile(lambda x: model(x), backend=backend, dynamic=False)
    options = {"n_samples": 25_000, "perturbations_per_eval": 96, "control_variate": "size"}
    values = GEFA(compiled).attribute(x, target=1, seed=0, **options)
    assert len(graphs) <= 4  # the end points, their check, whole batches, and the last one
    assert_close(values, GEFA(model).attribute(x, target=1, seed=0, **options))
