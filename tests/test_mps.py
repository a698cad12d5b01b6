"""Every face on a simulated Apple MPS device, against the CPU."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import quantus_metrics
from captum_gefa import (
    GEEX,
    GEFA,
    Result,
    asymmetric_shapley_values,
    causal_shapley_values,
    deletion_ranking,
    explain_generation,
    explain_image,
    explain_image_text,
    explain_text,
    shapley_values,
)
from shap_adapters import FastSHAP, ViTShapley, classical
from tests.learned.helpers import BRIEF, QUIET, SHORT, built, normal, tiny_vit
from tests.reference import exact_shapley
from tests.simulated_gpu import excusing_models, simulated_gpus

PHOTO = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
TEXT = "the film was good but the story was not very good and the end was bad"
ROWS, BACKGROUND = normal(3, 14), normal(6, 14, seed=1)


def mlp(device, n=14):
    return built(lambda: nn.Sequential(nn.Linear(n, 16), nn.Tanh(), nn.Linear(16, 3))).to(device)


def cnn(device):
    def make():
        return nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(196, 3))

    return built(make).to(device)


def on_tensors(device, n_samples=120, **options):
    options = {"target": [0, 2, 1], "perturbations_per_eval": "auto", "seed": 0} | options
    return GEFA(mlp(device)).explain(ROWS.to(device), n_samples=n_samples, **options)


def on_function(device, explain=shapley_values, n=14, **options):
    model = mlp(device, n)
    return explain(lambda masks: model(masks.float())[:, 1], n, device=device, **options)


def on_image(device, n_samples=60, **options):
    return explain_image(cnn(device), PHOTO, n_samples=n_samples, seed=0, **options)


def on_text(device, explain=explain_text, kind="classifier", **options):
    pytest.importorskip("transformers")
    from tests import text_models

    model, tokenizer = getattr(text_models, kind)()
    model = copy.deepcopy(model).float().to(device)
    return explain(model, TEXT, tokenizer, n_samples=60, seed=0, **options)


def on_image_and_text(device):
    pytest.importorskip("transformers")
    from tests.small_clip import small_clip

    model, processor = small_clip()
    return explain_image_text(model.to(device), PHOTO, "a cat", processor, patch_size=8, seed=0)


def on_superpixels(device):
    pytest.importorskip("skimage")
    return on_image(device, players="superpixels", n_superpixels=4)


def by_intervention(device):
    def sampler(x, fixed, _):
        return torch.where(fixed.cpu(), x.cpu(), 0).double()

    return causal_shapley_values(mlp(device), ROWS[0].double().numpy(), sampler, 60, 0, target=1)


SAMPLES = {"n_samples": 90, "seed": 0}
CALLS = {
    "function": lambda d: on_function(d, **SAMPLES),
    "tensors": on_tensors,
    "linear": lambda d: on_tensors(d, target=None, control_variate="linear"),
    "literal": lambda d: on_tensors(d, sampling="bernoulli"),
    "stochastic": lambda d: on_tensors(d, stochastic=True, control_variate="linear"),
    "groups": lambda d: on_tensors(d, feature_mask=torch.arange(14) // 3, frozen=ROWS > 1),
    "float64 baselines": lambda d: on_tensors(d, baselines=BACKGROUND[:1].double()),
    "background": lambda d: on_tensors(d, 300, background=BACKGROUND.double()),
    "precision": lambda d: on_tensors(d, 400, precision=0.01, control_variate="linear"),
    "ranking": lambda d: on_function(d, deletion_ranking, **SAMPLES),
    "asymmetric": lambda d: on_function(
        d, asymmetric_shapley_values, order=[range(4), range(4, 14)], **SAMPLES
    ),
    "causal": by_intervention,
    "patches": lambda d: on_image(d, patch_size=4),
    "superpixels": on_superpixels,
    "pixels": lambda d: on_image(d, 150, players="pixels"),
    "text": on_text,
    "generation": lambda d: on_text(d, explain_generation, "language_model", answer="very good"),
    "own answer": lambda d: on_text(d, explain_generation, "language_model", max_new_tokens=2),
    "image and text": on_image_and_text,
    **{
        method.__name__: lambda d, method=method: on_function(d, method, 6, seed=0)
        for method in (classical.kernel_shap, classical.unbiased_kernel_shap, classical.monte_carlo)
    },
    "exact": lambda d: on_function(d, classical.exact, 6),
    "residuals": lambda d: on_function(d, classical.shapley_residuals, 6),
}


@pytest.fixture
def mps():
    with simulated_gpus():
        yield "mps"


def assert_agrees(there, here, share=1e-3):
    assert (there.device.type, there.dtype) == ("mps", torch.float32)
    assert_close(there.cpu(), here.float(), rtol=0, atol=share * float(here.abs().max()))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: torch.zeros(1, dtype=torch.float64, device=x.device),
        lambda x: torch.as_tensor(np.ones(1), device=x.device),
        lambda x: torch.ones(1, dtype=torch.float64).to(x.device),
        lambda x: x.double(),
        lambda x: x.sum(dtype=torch.float64),
        lambda x: x.to("cpu", torch.float64),
        lambda x: x.to(torch.ones(1, dtype=torch.float64)),
        lambda x: torch.ones(2, dtype=torch.float64).copy_(x),
        lambda x: torch.special.ndtri(x),
        lambda x: torch.cholesky_inverse(x.diag()),
        lambda x: x.long().index_add_(0, x.long(), x.long()),
    ],
)
def test_the_simulation_knows_the_limits(mistake, mps):
    mistake(torch.ones(2, device="cuda"))
    with pytest.raises((TypeError, NotImplementedError), match="mps"):
        mistake(torch.ones(2, device=mps))


def test_the_simplest_call_gives_the_exact_values(mps):
    truth = exact_shapley(lambda masks: mlp("cpu", 6)(masks.float())[:, 1], 6)
    assert_agrees(on_function(mps, n=6).values[0], truth, 1e-5)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_agrees_with_the_cpu(name):
    here = CALLS[name]("cpu")
    with simulated_gpus():
        assert_agrees(CALLS[name]("mps").values, here.values)


def test_a_result_is_shown_and_spread(mps):
    there, here = (on_tensors(device, control_variate="linear") for device in (mps, "cpu"))
    assert str(there).splitlines()[0] == str(here).splitlines()[0]
    assert_agrees(there.attributions, here.attributions)
    assert_agrees(there[1].std_error, here[1].std_error)
    assert there.n_queries.device == there.values.device
    assert there.n_queries.tolist() == [120] * 3


def test_the_host_does_not_wait_for_each_batch():
    waits = []
    for budget in (300, 700):  # 200 more batches
        with simulated_gpus() as simulation, excusing_models(simulation):
            on_tensors("mps", budget, perturbations_per_eval=2, control_variate="linear")
        waits.append(simulation.waits)
    assert waits[1] - waits[0] < 200 / 3


@pytest.mark.parametrize(("first", "second"), [("mps", "mps"), ("mps", "cpu"), ("cpu", "mps")])
@pytest.mark.parametrize("call", [on_tensors, lambda *a, **k: on_image(*a, players="pixels", **k)])
def test_a_saved_run_goes_on(call, first, second, mps, tmp_path):
    begun = call(first, 70, control_variate="size")
    begun.save(tmp_path / "run")
    loaded = Result.load(tmp_path / "run", device=mps)
    assert_agrees(loaded.values, begun.values.cpu())
    resumed = call(second, 200, control_variate="size", resume=loaded)
    whole = call("cpu", 200, control_variate="size", resume=call("cpu", 70, control_variate="size"))
    assert_agrees(resumed.values.float().to(mps), whole.values)


@pytest.mark.parametrize("options", [{}, {"noise_blur": 0.7}])
def test_geex_agrees_with_the_cpu(options, mps):
    """The simulated generator draws what the CPU's does."""
    images = normal(2, 3, 16, 16)
    there, here = (
        GEEX(cnn(device)).attribute(images.to(device), target=1, n_samples=40, seed=0, **options)
        for device in (mps, "cpu")
    )
    assert_agrees(there, here)


def test_dasp_agrees_with_the_cpu(mps):
    model = built(lambda: nn.Sequential(nn.Linear(14, 8), nn.ReLU(), nn.Linear(8, 1)))
    here = classical.dasp(model, ROWS).values
    assert_agrees(classical.dasp(model.to(mps), ROWS.to(mps)).values, here)


@pytest.mark.parametrize("options", [{}, {"link": "logit"}])
@pytest.mark.parametrize("kind", ["array", "tensor"])
def test_the_shap_face_agrees_with_the_cpu(kind, options, mps):
    pytest.importorskip("shap")
    from shap_adapters import GEFAExplainer

    def values(device):
        model = mlp(device, 6).append(nn.Sigmoid())
        wrap = (lambda x: x.to(device)) if kind == "tensor" else lambda x: x.double().numpy()
        return GEFAExplainer(model, wrap(BACKGROUND[:, :6]), **options)(wrap(ROWS[:, :6])).values

    assert_close(values(mps), values("cpu"), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["NAOPC", "InclusionAUC", "ExclusionAUC"])
@pytest.mark.parametrize("options", [{}, {"perturb_baseline": "blur"}])
def test_a_metric_agrees_with_the_cpu(name, options, mps):
    pytest.importorskip("quantus")
    images = normal(2, 3, 16, 16).double().numpy()
    batch = {"x_batch": images, "y_batch": np.arange(2), "a_batch": images[:, :1]}
    metric = getattr(quantus_metrics, name)(**options)
    there, here = (metric(model=cnn(device), device=device, **batch) for device in (mps, "cpu"))
    assert_close(there, here, rtol=0, atol=1e-4)


def test_retraining_with_explain_func_agrees_with_the_cpu(mps):
    pytest.importorskip("quantus")
    x = normal(60, 4).double().numpy()
    y = (x[:, 0] > 0).astype(int)

    def score(device):
        train = quantus_metrics.Trainer(nn.Linear(4, 2).to(device), epochs=5)
        batch = {"x_batch": x, "y_batch": y, "explain_func": quantus_metrics.explain_func}
        return quantus_metrics.KEAR(train, keep=0.25, repeats=1)(model=train(x, y, seed=0), **batch)

    assert score(mps) == score("cpu")


def test_a_dataset_agrees_with_the_cpu(mps, tmp_path):
    pytest.importorskip("pyarrow")
    from tests.datasets.helpers import explained, values

    rows = ROWS.clone()
    rows[1, 0] = torch.nan
    with pytest.warns(UserWarning, match="1 of 3 rows"):
        there, here = (
            explained(mlp(device), rows, tmp_path / device, target="predicted", n_samples=80)
            for device in (mps, "cpu")
        )
    assert there.error[1] == here.error[1]
    assert_close(values(there.drop(index=1)), values(here.drop(index=1)), rtol=0, atol=1e-5)


GAMES = {
    "surrogate": {},
    "baselines": {"baselines": 0.0},
    "background": {"background": BACKGROUND[:, :6]},
    "background and link": {"background": BACKGROUND[:, :6], "link": "softmax"},
}


@pytest.mark.filterwarnings(BRIEF)
@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("kind", ["tensor", "float64 array"])
def test_fastshap_trains_what_the_cpu_then_agrees_with(game, kind, mps, tmp_path):
    rows = normal(24, 6)
    data = rows.to(mps) if kind == "tensor" else rows.double().numpy()
    trained = FastSHAP(mlp(mps, 6), **GAMES[game]).fit(data, **SHORT, **QUIET)
    trained.save(tmp_path / "file")
    on_cpu = FastSHAP.load(tmp_path / "file", mlp("cpu", 6))
    x = rows[:2]
    for explainer in (trained, FastSHAP.load(tmp_path / "file", mlp(mps, 6))):
        assert_agrees(explainer.attribute(x.to(mps), target=0), on_cpu.attribute(x, target=0))
    options = {"target": 0, "n_samples": 400, "seed": 0}
    assert_agrees(trained.refine(x.to(mps), **options).values, on_cpu.refine(x, **options).values)
    checked, expected = (explainer.check(x, **options) for explainer in (trained, on_cpu))
    assert checked.sign_agreement == pytest.approx(expected.sign_agreement)


@pytest.mark.filterwarnings(BRIEF)
@pytest.mark.parametrize("kind", [FastSHAP, ViTShapley])
def test_an_explainer_of_images_trains_what_the_cpu_then_agrees_with(kind, mps, tmp_path):
    pytest.importorskip("timm")
    images = normal(8, 3, 16, 24)
    trained = kind(tiny_vit().to(mps)).fit(images, surrogate_settings=SHORT, **SHORT, **QUIET)
    trained.save(tmp_path / "file")
    here = kind.load(tmp_path / "file").attribute(images, target=0)
    assert_agrees(trained.attribute(images.to(mps), target=0), here, 1e-2)
