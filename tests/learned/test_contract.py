"""GEFA, FastSHAP and ViT-Shapley through the Captum, SHAP and Quantus faces."""

import inspect
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pytest
import quantus
import shap
import torch
from captum.attr import NoiseTunnel, PerturbationAttribution
from captum.metrics import sensitivity_max

from captum_gefa import GEFA, Result
from quantus_metrics import NAOPC, explain_func
from shap_adapters import FastSHAP, GEFAExplainer, ViTShapley
from tests.conftest import ROOT
from tests.learned.helpers import BRIEF, QUIET, SHORT, built, classifier, normal, tiny_vit

pytestmark = pytest.mark.filterwarnings(BRIEF)
LEARNED = ["FastSHAP baseline", "FastSHAP marginal", "FastSHAP surrogate", "FastSHAP U-Net", "ViT"]


@dataclass
class Case:
    model: Any
    x: torch.Tensor
    captum: Any
    shap: Any
    #: The elements of one player.
    size: int = 1


@pytest.fixture(scope="module")
def cases():
    model, rows, images, vit = classifier(5, 3), normal(40, 5), normal(12, 3, 16, 24), tiny_vit()
    both = {**QUIET, **SHORT, "surrogate_settings": SHORT}
    body = built(lambda: torch.nn.Sequential(torch.nn.Conv2d(3, 3, (16, 24)), torch.nn.Flatten()))
    tables = {
        "FastSHAP baseline": FastSHAP(model, baselines=0.5).fit(rows, **QUIET, **SHORT),
        "FastSHAP marginal": FastSHAP(model, rows[:3]).fit(rows, **QUIET, **SHORT),
        "FastSHAP surrogate": FastSHAP(model).fit(rows, **both),
    }
    pictures = {
        "FastSHAP U-Net": FastSHAP(vit, groups=8, surrogate=body).fit(images, width=4, **both),
        "ViT": ViTShapley(vit).fit(images, **both),
    }
    return {
        "GEFA": Case(model, rows[-4:], GEFA(model), GEFAExplainer(model, np.zeros((1, 5), "f"))),
        **{name: Case(model, rows[-4:], own, own) for name, own in tables.items()},
        **{name: Case(vit, images[:4], own, own, 3 * 8 * 8) for name, own in pictures.items()},
    }


@pytest.fixture(params=["GEFA", *LEARNED])
def case(request, cases):
    return cases[request.param]


@pytest.fixture(params=LEARNED)
def learned(request, cases):
    return cases[request.param]


def test_it_is_a_captum_attribution_with_gefas_signatures(case):
    assert isinstance(case.captum, PerturbationAttribution)
    assert case.captum.get_name() in ("GEFA", "FastSHAP", "ViTShapley")
    for name in ("attribute", "explain"):
        ours, gefas = (inspect.signature(getattr(own, name)) for own in (case.captum, GEFA(len)))
        assert ours == gefas


@pytest.mark.parametrize("n_samples", [None, 400])
def test_a_dry_run_bounds_the_cost(case, n_samples):
    cost = case.captum.explain(case.x, n_samples=n_samples, dry_run=True)
    result = case.captum.explain(case.x, n_samples=n_samples)
    assert result.n_queries.sum() + result.n_background_queries <= cost.model_rows
    assert cost.queries <= len(case.x) * (n_samples or 20 * case.x[0].numel()) + 8


def test_targets_and_tuples(case):
    x, attribute, before = case.x, case.captum.attribute, case.x.clone()
    whole = attribute(x)
    assert (whole.shape, whole.dtype) == ((4, 3, *x.shape[1:]), torch.float32)
    assert whole.is_contiguous()
    assert not whole.requires_grad
    torch.testing.assert_close(attribute(x, target=2), whole[:, 2])
    for target in ([0, 2, 1, 0], torch.tensor([0, 2, 1, 0])):
        torch.testing.assert_close(attribute(x, target=target), whole[range(4), [0, 2, 1, 0]])
    (alone,) = attribute((x[1:2],), target=0, perturbations_per_eval=3, seed=1)
    torch.testing.assert_close(alone, whole[1:2, 0])
    assert torch.equal(x, before)
    with pytest.raises(ValueError, match="target 3"):
        attribute(x, target=3)


def test_results_add_up_save_and_draw(case, tmp_path):
    result = case.captum.explain(case.x, target=1)
    torch.testing.assert_close(result.values.sum(1), result.output - result.base_value)
    spread = result.attributions.flatten(1).sum(1) / case.size
    torch.testing.assert_close(spread, result.values.sum(1).float())
    result.save(tmp_path / "result")
    assert torch.equal(Result.load(tmp_path / "result").attributions, result.attributions)
    assert "4 examples" in repr(result)
    assert bool(result.plot().images) == (case.size > 1)
    plt.close("all")


def test_captums_wrappers(case):
    tunnel = NoiseTunnel(case.captum).attribute(case.x, nt_samples=2, stdevs=0.0, target=1)
    torch.testing.assert_close(tunnel, case.captum.attribute(case.x, target=1))
    change = sensitivity_max(case.captum.attribute, case.x, perturb_radius=1e-6, target=1)
    assert change.shape == (4,)
    assert change.max() < 0.01


def test_shap_calls(case):
    x, result = case.x.numpy(), case.captum.explain(case.x)
    explanation = case.shap(x, silent=True)
    assert isinstance(explanation, shap.Explanation)
    wanted = result.attributions.movedim(1, -1).numpy() / case.size
    np.testing.assert_allclose(explanation.values, wanted, atol=1e-6)
    np.testing.assert_allclose(explanation.base_values, result.base_value, atol=1e-6)
    np.testing.assert_allclose(case.shap.expected_value, result.base_value[0], atol=1e-6)
    np.testing.assert_array_equal(explanation.data, x)
    np.testing.assert_allclose(case.shap.shap_values(x, silent=True), wanted, atol=1e-6)
    np.testing.assert_allclose(case.shap.shap_values(x[1], silent=True), wanted[1], atol=1e-6)
    assert len(case.shap.result) == 1
    for outputs in (2, [2, 0]):
        chosen = case.shap(x, outputs=outputs, silent=True, batch_size=3)
        np.testing.assert_allclose(chosen.values, wanted[..., outputs], atol=1e-6)
    top = case.shap(x, outputs=shap.Explanation.argsort.flip[:1], silent=True).values[..., 0]
    np.testing.assert_allclose(top, wanted[range(4), ..., result.output.argmax(1)], atol=1e-6)


def test_shap_plots(case):
    explanation = case.shap(case.x.numpy(), outputs=1, silent=True)
    if case.size == 1:
        shap.plots.waterfall(explanation[0], show=False)
        assert plt.gcf().axes[0].patches
        plt.figure()
        assert shap.plots.beeswarm(explanation, show=False).collections
    else:
        values, images = (np.moveaxis(own, 1, -1) for own in (explanation.values, explanation.data))
        shap.plots.image(values, 1 / (1 + np.exp(-images)), show=False)
        assert plt.gcf().axes[1].images
    plt.close("all")


def test_quantus(case):
    x, y = case.x.numpy(), np.array([0, 1, 2, 1])
    given = {"explainer": GEFA if isinstance(case.captum, GEFA) else case.captum}
    values = explain_func(case.model, x, y, **given)
    np.testing.assert_allclose(values, case.captum.attribute(case.x, target=y.tolist()), atol=1e-6)
    batch = {"model": case.model, "x_batch": x, "y_batch": y, "channel_first": True}
    for metric in (quantus.Sparseness(disable_warnings=True), NAOPC(features_in_step=case.size)):
        live = metric(**batch, a_batch=None, explain_func=explain_func, explain_func_kwargs=given)
        assert np.isfinite(live).all()
        np.testing.assert_allclose(live, metric(**batch, a_batch=values), rtol=1e-5)


def test_a_budget_is_spent_and_gives_error_bars(case):
    result = case.captum.explain(case.x, target=0, n_samples=24, seed=0, control_variate="linear")
    assert result.kind == "shapley"
    assert 12 < result.n_queries.min() <= result.n_queries.max() <= 24
    assert (result.std_error >= 0).all()
    explanation = case.shap(case.x.numpy(), max_evals=16, error_bounds=True, silent=True, seed=0)
    assert (explanation.lower_bounds < explanation.values).any()


def test_the_networks_own_result_carries_its_validation_error(learned):
    result = learned.captum.explain(learned.x)
    assert result.kind == "predicted"
    assert (result.std_error > 0).all()
    assert not (result.exact | result.converged).any()
    explanation = learned.shap(learned.x, error_bounds=True)
    assert np.allclose(explanation.upper_bounds - explanation.values, 1.96 * explanation.error_std)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("baselines", lambda x: 0.25),
        ("baselines", lambda x: x),
        ("background", lambda x: x[:3] + 1),
        ("feature_mask", lambda x: torch.zeros_like(x[:1], dtype=torch.long)),
        ("additional_forward_args", lambda x: x),
        ("frozen", lambda x: x > 0),
        ("control_variate", lambda x: "none"),
        ("sampling", lambda x: "bernoulli"),
        ("stochastic", lambda x: True),
        ("n_samples", lambda x: 1),
        ("seed", lambda x: -1),
        ("perturbations_per_eval", lambda x: 0),
    ],
)
def test_what_cannot_be_honoured_is_refused(learned, name, make):
    with pytest.raises(ValueError, match=name):
        learned.captum.attribute(learned.x, **{name: make(learned.x)})


def test_other_refusals(learned):
    x, explainer = learned.x, learned.captum
    with pytest.raises(ValueError, match="feature_mask"):  # values would be in another order
        explainer.attribute(x, feature_mask=-explainer.feature_mask)
    for bad, message in ((x[:, 1:], "must have shape"), ((x, x), "one input"), (x / 0, "finite")):
        with pytest.raises(ValueError, match=message):
            explainer.attribute(bad)
    with pytest.raises(ValueError, match="main_effects"):
        explainer(x, main_effects=True)
    with pytest.raises(TypeError, match="masker"):
        explainer(x, masker=x)
    with pytest.raises(ValueError, match="outputs"):
        explainer(x, outputs=7)
    with pytest.raises(ValueError, match="baselines"):
        explain_func(learned.model, x.numpy(), np.zeros(4, int), explainer=explainer, baselines=2)


def test_the_arguments_of_training_are_accepted(cases):
    for name, options in {
        "FastSHAP baseline": {"baselines": torch.full((4, 5), 0.5)},
        "FastSHAP marginal": {"background": normal(40, 5)[:3]},
        "ViT": {"feature_mask": 3 * cases["ViT"].captum.feature_mask[0, 0] + 1},
    }.items():
        attribute, x = cases[name].captum.attribute, cases[name].x
        assert torch.equal(attribute(x, **options), attribute(x))


def test_a_saved_explainer_answers_the_same(learned, tmp_path):
    explainer, path = learned.captum, tmp_path / "explainer.safetensors"
    explainer.save(path)
    modules = {}
    if learned.size > 1 and isinstance(explainer, FastSHAP):
        with pytest.raises(ValueError, match=r"surrogate: .* module of your own"):
            FastSHAP.load(path)
        layers = torch.nn.Conv2d(3, 3, (16, 24)), torch.nn.Flatten()
        modules = {"surrogate": torch.nn.Sequential(*layers)}
    loaded = type(explainer).load(path, learned.model, **modules)
    assert torch.equal(loaded.attribute(learned.x), explainer.attribute(learned.x))
    options = {"target": 0, "n_samples": 16, "seed": 0, "control_variate": "linear"}
    one, other = (own.refine(learned.x, **options) for own in (loaded, explainer))
    assert torch.equal(one.values, other.values)
    assert (loaded.history, repr(loaded)) == (explainer.history, repr(explainer))


def test_captum_needs_no_extras(cases, tmp_path):
    cases["ViT"].captum.save(tmp_path / "vit")
    script = f"""
import sys
import torch
from shap_adapters import FastSHAP, ViTShapley
x = torch.ones(4, 3)
explainer = FastSHAP(lambda x: x.sum(1), baselines=0).fit(x, epochs=1, min_steps=0)
print(explainer.attribute(x, n_samples=8).sum().round().item())
print(ViTShapley.load({str(tmp_path / "vit")!r}).attribute(torch.ones(1, 3, 16, 24)).shape[1])
assert not set(sys.modules).intersection(["pandas", "shap", "quantus", "timm", "torchvision"])
sys.modules["shap"] = None
explainer(x)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert run.stdout.split() == ["12.0", "3"], run.stderr
    assert "captum-gefa[shap]" in run.stderr
