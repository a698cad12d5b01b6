"""The metrics and `explain_func` inside Quantus, and the package without it."""

import copy
import functools
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from matplotlib import pyplot

pytest.importorskip("quantus")

import quantus

from captum_gefa import GEEX, GEFA
from quantus_metrics import KEAR, NAOPC, ROAR, ExclusionAUC, InclusionAUC, explain_func
from tests.quantus_metrics.helpers import logistic, mlp, normal, planted, recorded

KINDS = [NAOPC, InclusionAUC, ExclusionAUC, KEAR, ROAR]


def build(kind, **options):
    return kind(logistic, [0.2, 0.5], 2, **options) if kind in (KEAR, ROAR) else kind(**options)


@pytest.mark.parametrize("kind", KINDS)
def test_the_contract(kind, tmp_path, capsys, monkeypatch):
    for name in ("GITHUB_ACTIONS", "PYTEST"):  # Quantus hides its bars under these
        monkeypatch.delenv(name, raising=False)
    matplotlib.use("Agg")
    x, y, model, a = planted(70, 6)
    metric = build(kind, return_aggregate=True, aggregate_func=np.median, display_progressbar=True)
    assert isinstance(metric, quantus.Metric)
    assert quantus.AVAILABLE_METRICS[metric.evaluation_category.value][metric.name] is kind
    assert metric.name in quantus.available_metrics()["Faithfulness"]
    with pytest.raises(ValueError, match="nothing to plot"):
        metric.plot(show=False)
    each = build(kind)(model=model, x_batch=x, y_batch=y, a_batch=a)
    assert not capsys.readouterr().err
    assert all(type(score) is float for score in each)
    for _ in range(2):
        assert metric(model, x, y, a) == metric.evaluation_scores == [np.median(each)]
    assert metric.all_evaluation_scores == [np.median(each)] * 2
    assert "70/70" in capsys.readouterr().err
    assert metric.get_params["perturb_baseline"] == 0
    assert not {"curves", "report"} & set(metric.get_params)
    metric.interpret_scores()
    assert f"{metric.score_direction.value} is better" in capsys.readouterr().out.lower()
    metric.plot(show=False)
    drawn = [line.get_ydata() for line in pyplot.gca().lines]
    mean = each if kind in (KEAR, ROAR) else np.mean([c.values for c in metric.curves], 0)
    assert any(len(line) == len(mean) and np.allclose(line.astype(float), mean) for line in drawn)
    pyplot.close("all")


def test_evaluate_batch_takes_quantuss_wrapper():
    x, y, model, a = planted(5, 4)
    wrapped = quantus.helpers.utils.get_wrapped_model(model, channel_first=True, softmax=True)
    metric = NAOPC(return_aggregate=True)
    assert metric.evaluate_batch(wrapped, x, y, a, s_batch=None) == NAOPC()(model, x, y, a)
    assert not metric.all_evaluation_scores


@pytest.mark.parametrize("kind", [*KINDS, functools.partial(ROAR, abs=True)])
def test_true_attributions_beat_random_ones(kind):
    x, y, model, _ = planted(200)
    # Both planted features argue for the label; the paper's trap is tested with KEAR.
    x[:, :2] = np.abs(x[:, :2]) * (2 * y[:, None] - 1)
    model = torch.nn.Sequential(model, torch.nn.Linear(2, 2)).eval()
    model[1].weight.data = torch.eye(2)
    true = np.abs(x) * (np.arange(20) < 2)
    metric = kind() if kind in KINDS[:3] else kind(logistic, 0.3, 1)
    gain = 0
    for bias in (0.1, -0.1):  # an empty row falls to either class in turn
        model[1].bias.data = torch.tensor([bias, 0])
        good, bad = (np.mean(metric(model, x, y, a)) for a in (true, normal(200, 20, seed=1)))
        gain += (good - bad) / 2 * (1 if metric.score_direction.value == "higher" else -1)
    assert gain > 0.1


def test_evaluate_beside_built_in_metrics(capsys):
    x, y, model, a = planted(70, 6)
    metrics = {kind.name: build(kind) for kind in KINDS} | {"Sparseness": quantus.Sparseness()}
    methods = {"GEFA": explain_func, "GEEX": explain_func, "true": a, "negative": -1 - np.abs(a)}
    with_given = {name: methods.pop(name) for name in ("true", "negative")}
    table = quantus.evaluate(metrics, methods, model, x, y, explain_func_kwargs={"n_samples": 64})
    del metrics["Sparseness"]  # it refuses all-negative values
    table |= quantus.evaluate(metrics, with_given, model, x, y)
    assert "Error" not in capsys.readouterr().out
    gefa = explain_func(model, x, y, n_samples=64)
    assert table["GEFA"]["Sparseness"] == pytest.approx(quantus.Sparseness()(model, x, y, gefa))
    for kind in KINDS:
        assert table["GEFA"][kind.name] == build(kind)(model, x, y, gefa)
        assert table["true"][kind.name] == build(kind)(model, x, y, a)
        alone = build(kind)(model, x, y, explain_func=explain_func, batch_size=70)
        assert table["GEFA"][kind.name] == pytest.approx(alone, abs=1e-6)
    assert np.mean(table["negative"]["nAOPC"]) < np.mean(table["true"]["nAOPC"])
    assert len(metrics["KEAR"].all_reports) == 4


X, Y = normal(4, 1, 4, 4), np.array([0, 1, 2, 1])
BUILT_IN = {
    "faithfulness": lambda: quantus.FaithfulnessCorrelation(
        nr_runs=20, subset_size=3, perturb_baseline=0.0
    ),
    "robustness": lambda: quantus.MaxSensitivity(nr_samples=2, lower_bound=1e-3),
    "complexity": quantus.Complexity,
    "randomisation": lambda: quantus.MPRT(
        return_last_correlation=True, similarity_func=quantus.correlation_spearman
    ),
    "random logit": lambda: quantus.RandomLogit(
        num_classes=3, similarity_func=quantus.correlation_spearman
    ),
}
EXPECTED = {
    "faithfulness": (0.8, 1),
    "robustness": (0, 0.02),
    "complexity": (1.5, np.log(16)),
    "randomisation": (-0.8, 0.8),
    "random logit": (-0.9, 0.95),
}


@pytest.mark.parametrize("method", ["GEFA", "GEEX"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_metrics(name, method):
    given = {"explain_func": explain_func, "explain_func_kwargs": {"method": method}}
    with torch.random.fork_rng():
        scores = BUILT_IN[name]()(model=mlp(16), x_batch=X, y_batch=Y, device="cpu", **given)
    low, high = EXPECTED[name]
    assert low < np.mean(scores) < high


@pytest.mark.parametrize(("method", "kind"), [("ours", GEFA), ("gefa-50", GEFA), ("Geex", GEEX)])
def test_explain_func_is_the_captum_call(method, kind):
    model, mask = mlp(16), np.arange(16).reshape(1, 4, 4) // 2
    given = {"n_samples": 60, "seed": 3}
    got = explain_func(
        model, X.astype(float), Y, method=method, baselines=X[::-1], feature_mask=mask, **given
    )
    x, target, mask = torch.tensor(X), torch.tensor(Y), torch.tensor(mask)
    want = kind(model).attribute(x, x.flip(0), target, feature_mask=mask, **given)
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_large_images_go_by_patches_and_a_few_at_a_time():
    model, x = mlp(3 * 224 * 224), normal(8, 3, 224, 224)
    calls = recorded(model)
    with pytest.warns(UserWarning, match="196 players"):
        a = explain_func(model, x, [0] * 8, n_samples=8, baselines="mean", softmax=True)
    assert max(map(len, calls)) < 8
    patches = a[:, 0, ::16, ::16]
    assert (a == patches.repeat(16, 1).repeat(16, 2)[:, None]).all()
    flat = torch.tensor(0 * x + x.mean((1, 2, 3), keepdims=True))
    gap = (model(torch.tensor(x)).softmax(1) - model(flat).softmax(1))[:, 0]
    assert patches.sum((1, 2)) == pytest.approx(gap.tolist(), abs=1e-4)


def test_a_nan_names_its_example_in_any_batch():
    x = normal(8, 3, 224, 224)
    x[7] = np.nan
    halves = np.broadcast_to(np.arange(224) // 112, (8, 224, 224))
    with pytest.raises(ValueError, match="NaN for example 7;"):
        explain_func(mlp(x[0].size), x, 0, feature_mask=halves)


def test_a_captum_class_is_built_on_the_model():
    model = mlp(16)
    want = IntegratedGradients(model).attribute(torch.tensor(X), target=torch.tensor(Y))
    got = explain_func(model, X, Y, method="IntegratedGradients", explainer=IntegratedGradients)
    np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"method": "Saliency"}, "neither GEFA nor GEEX"),
        ({"method": "ViT-Shapley"}, "neither GEFA nor GEEX"),
        ({"method": "GEFA", "explainer": IntegratedGradients}, "does not name the explainer"),
        ({"explainer": "FastSHAP"}, "must be a Captum attribution"),
        ({"n_sample": 9}, "n_sample"),
    ],
)
def test_explain_func_ignores_nothing(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explain_func(mlp(16), X, Y, **given)


class Trained:
    """Stands for an explainer that was trained, and loaded with or without its model."""

    def __init__(self, model):
        self.forward_func = model

    def attribute(self, inputs, target):
        return inputs * (1 + target).view(-1, 1, 1, 1)


@pytest.mark.parametrize("knows_model", [True, False])
def test_a_trained_explainer_refuses_a_changed_model(knows_model):
    model = mlp(16)
    explain = functools.partial(explain_func, explainer=Trained(model if knows_model else None))
    for same in (model, copy.deepcopy(model), None):
        np.testing.assert_allclose(explain(same, X, Y), X * (1 + Y[:, None, None, None]), 1e-6)
    with torch.random.fork_rng(), pytest.raises(ValueError, match="other weights"):
        quantus.MPRT()(model=model, x_batch=X, y_batch=Y, explain_func=explain)
    model[1].weight.data += 1
    with pytest.raises(ValueError, match="other weights"):
        explain(model, X, Y)


def test_a_trained_explainer_sees_through_wrappers():
    model = mlp(16)
    for own, given in [(torch.nn.Sequential(model), model), (model, torch.nn.Sequential(model))]:
        assert explain_func(given, X, Y, explainer=Trained(own)).shape == X.shape
        with pytest.raises(ValueError, match="other weights"):
            explain_func(mlp(16, seed=1), X, Y, explainer=Trained(own))


def test_fastshap_serves_metrics_but_not_randomisation():
    from shap_adapters.learned import FastSHAP

    x, y, model, _ = planted(300, 6)
    fast = FastSHAP(model, baselines=0.0).fit(
        torch.tensor(x), seed=0, epochs=15, show_progress=False
    )
    explain = functools.partial(explain_func, explainer=fast)
    want = fast.attribute(torch.tensor(x), target=torch.tensor(y))
    np.testing.assert_allclose(explain(model, x, y), want, atol=1e-5)
    metrics = {"nAOPC": NAOPC(), "Complexity": quantus.Complexity()}
    methods = {"FastSHAP": explain, "random": normal(300, 6, seed=1)}
    table = quantus.evaluate(metrics, methods, model, x, y, None, np.mean, {})
    assert table["FastSHAP"]["nAOPC"] > table["random"]["nAOPC"] + 0.05
    with torch.random.fork_rng(), pytest.raises(ValueError, match="other weights"):
        quantus.MPRT()(model=model, x_batch=x, y_batch=y, explain_func=explain)


WITHOUT_QUANTUS = """
import sys
sys.modules.update(dict.fromkeys(["quantus", "shap", "scipy", "sklearn", "pandas"]))
import torch, quantus_metrics as ours
print(ours.l1_distance([1, 2], [0, 0]), ours.kendall_tau([1, 2], [4, 3]))
print(ours.explain_func(lambda x: x, [[1.0, 2.0]], [1]))
from quantus_metrics import NAOPC
"""


def test_without_quantus():
    done = subprocess.run([sys.executable, "-c", WITHOUT_QUANTUS], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["3.0 -1.0", "[[0. 2.]]"]
    assert done.stderr.splitlines()[-1].startswith("ImportError: quantus is not installed")
    assert "captum-gefa[quantus]" in done.stderr
