"""The same models through every entry point: all give enumeration's values, and stay unchanged."""

import copy
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

import captum_gefa as gefa
import shapley_bench
from quantus_metrics import NAOPC, explain_func
from shap_adapters import FastSHAP, GEFAExplainer, classical
from tests import text_models
from tests.attr.models import randn, truth
from tests.reference import exact_shapley

#: With the first row and a baseline of zeros, a coalition is its own input.
X = torch.tensor([[1.0, 1.0, 1.0], [2.0, -1.0, 1.5]])
ZEROS, TRAIN = torch.zeros(1, 3), randn(40, 3)
FITTED = LogisticRegression().fit(TRAIN.numpy(), (TRAIN @ torch.tensor([1, -0.5, 2]) > 0).long())
WEIGHTS, BIAS = (torch.tensor(own).float() for own in (FITTED.coef_[0], FITTED.intercept_))


def probabilities(rows):
    second = (torch.as_tensor(rows).float() @ WEIGHTS + BIAS).sigmoid()
    return torch.stack([1 - second, second], 1)


TRUTH = truth(probabilities, X, ZEROS)[:, 1].numpy()


class Network(nn.Module):
    """`probabilities`, but only in evaluation mode."""

    def __init__(self, answer=lambda scores: scores):
        super().__init__()
        self.layers, self.answer = nn.Sequential(nn.BatchNorm1d(3, eps=1e-9), nn.Dropout()), answer

    def forward(self, rows):
        return self.answer(probabilities(self.layers(rows)))

    def predict(self, rows):
        return probabilities(self.layers(rows))


class Service:
    def __init__(self, network):
        self.parts = {"network": network}

    def predict(self, rows):
        return self.parts["network"](torch.as_tensor(rows).float())


def answering(answer):
    def with_answer(network):
        network.answer = answer
        return network

    return with_answer


MODELS = {
    "module": lambda network: network,
    "module's method": lambda network: network.predict,
    "closure": lambda network: lambda rows: network(torch.as_tensor(rows).float()),
    "object's method": lambda network: Service(network).predict,
    "function of arrays": lambda _: lambda rows: FITTED.predict_proba(np.asarray(rows)),
    "function of lists": lambda _: lambda rows: probabilities(rows).tolist(),
    "estimator": lambda _: FITTED,
    "bound method": lambda _: FITTED.predict_proba,
    "estimator pipeline": lambda _: make_pipeline(FITTED),
    "dict": answering(lambda y: {"loss": y.sum(), "logits": y}),
    "object": answering(lambda y: SimpleNamespace(logits=y)),
    "with hidden states": answering(lambda y: (y, y.repeat(1, 4))),
    "tuple of heads": answering(lambda y: y.unbind(1)),
    "list of columns": answering(lambda y: list(y.split(1, 1))),
    "squeezed array": answering(lambda y: y.numpy().squeeze()),
}


def dataset(model, data, folder, **options):
    gefa.explain_dataset(model, data, folder, show_progress=False, **options)
    return np.stack(pd.read_parquet(folder)["values"])


def trained(model, _):
    explainer = FastSHAP(model, baselines=0).fit(TRAIN, epochs=1, seed=0, show_progress=False)
    return explainer.refine(X, target=1, n_samples=16).values


def causal(model, _):
    result = gefa.causal_shapley_values(model, X[0], lambda x, fixed, _: x * fixed, 4000, seed=0)
    return result.values[:, 1]


def benchmark(model, _):
    rows = X[:1].repeat(10, 1).numpy()
    data, baseline = (rows, np.arange(10) % 2), ZEROS.numpy()
    bench = shapley_bench.Benchmark(
        dataset=data, model=model, explainers=["GEFA"], metrics=["l2"], background=baseline
    )
    return bench.run()[0].truth.values[:1]


ENTRIES = {
    "GEFA": lambda model, _: gefa.GEFA(model).attribute(X, target=1),
    "GEFA, one row": lambda model, _: gefa.GEFA(model).attribute(X[:1], target=1),
    "GEFA, batches": lambda m, _: gefa.GEFA(m).attribute(X, 0, 1, perturbations_per_eval="auto"),
    "SHAP": lambda model, _: GEFAExplainer(model, ZEROS.numpy())(X.numpy()).values[..., 1],
    "shapley_values": lambda model, _: gefa.shapley_values(model, 3).values[:, 1],
    "asymmetric": lambda m, _: gefa.asymmetric_shapley_values(m, 3, [[0, 1, 2]]).values[:, 1],
    "causal": causal,
    "classical": lambda model, _: classical.exact(model, 3).values[:, 1],
    "dataset": lambda model, folder: dataset(model, X, folder, target=1),
    "FastSHAP": trained,
    "Quantus": lambda model, _: explain_func(model, X.numpy(), [1, 1], baselines=0),
    "benchmark": benchmark,
}
#: These give no Shapley values, so they are compared with a plain function's.
OTHERS = {
    "GEEX": lambda model: gefa.GEEX(model).attribute(X, target=1, n_samples=40, seed=0),
    "nAOPC": lambda model: NAOPC(perturb_baseline=0)(model, X.numpy(), [1, 1], TRUTH),
}


def assert_as_new(network):
    torch.testing.assert_close(network.state_dict(), Network().state_dict(), atol=0, rtol=0)
    for layer in network.modules():
        assert layer.training
        assert not layer._forward_hooks
        assert not layer._forward_pre_hooks
    assert not nn.modules.module._global_forward_pre_hooks


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("entry", ENTRIES)
def test_every_model_through_every_entry_point(entry, kind, tmp_path):
    network = Network()
    values = np.asarray(ENTRIES[entry](MODELS[kind](network), tmp_path))
    assert_allclose(values, TRUTH[: len(values)], atol=5e-3 if entry == "causal" else 1e-5)
    assert_as_new(network)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("entry", OTHERS)
def test_every_model_reads_as_a_plain_function(entry, kind):
    network = Network()
    assert_allclose(OTHERS[entry](MODELS[kind](network)), OTHERS[entry](probabilities), atol=1e-5)
    assert_as_new(network)


@pytest.mark.parametrize("kind", ["module", "object's method"])
@pytest.mark.parametrize("entry", [name for name in ENTRIES if name != "benchmark"])
def test_the_model_is_put_back_after_an_interruption(entry, kind, tmp_path):
    calls = []

    def answer(scores):
        calls.append(len(scores))
        if len(calls) >= 2:
            raise KeyboardInterrupt
        return scores

    network = Network(answer)
    with pytest.raises(KeyboardInterrupt):
        ENTRIES[entry](MODELS[kind](network), tmp_path)
    assert_as_new(network)


@pytest.mark.parametrize("shape", [lambda y: y[:, 1:], lambda y: y[:, 1].numpy().squeeze()])
def test_a_column_or_a_squeezed_one(shape, tmp_path):
    model = Network(shape)
    for values in (
        gefa.GEFA(model).attribute(X[:1]),
        gefa.shapley_values(model, 3, batch_size=1).values,
        GEFAExplainer(model, ZEROS.numpy())(X[:1].numpy(), batch_size=1).values,
        dataset(model, X[:1], tmp_path),
    ):
        assert_allclose(np.ravel(values), TRUTH[0], atol=1e-5)


WORDS = ["not", "good", "film"]


@cache
def text_truth():
    model, tokenizer = text_models.classifier()

    def one(mask):
        text = " ".join(word for word, kept in zip(WORDS, mask, strict=True) if kept)
        return model(**tokenizer(text, return_tensors="pt")).logits[0].softmax(0)[2].detach()

    return exact_shapley(lambda masks: torch.stack([*map(one, masks)]), 3).numpy()


@pytest.mark.parametrize("kind", ["model", "pipeline", "function"])
@pytest.mark.parametrize("entry", ["explain_text", "dataset", "SHAP"])
def test_text_models(entry, kind, tmp_path):
    network, tokenizer = copy.deepcopy(text_models.classifier())
    pipeline = transformers.pipeline("text-classification", network, tokenizer=tokenizer)
    network.train()

    def function(texts):
        return network(**tokenizer(list(texts), padding=True, return_tensors="pt")).logits.softmax(
            1
        )

    model = {"model": network, "pipeline": pipeline, "function": function}[kind]
    text, given = " ".join(WORDS), {"tokenizer": tokenizer} if kind == "model" else {}
    if entry == "explain_text":
        values = gefa.explain_text(model, text, target=2, **given).values[0]
    elif entry == "dataset":
        values = dataset(model, [text], tmp_path, target=2, **given)[0]
    else:
        masker = pytest.importorskip("shap").maskers.Text(tokenizer, mask_token="")
        model = function if kind == "model" else model  # SHAP takes a bare model for a generator
        values = GEFAExplainer(model, masker)([text]).values[0][1:-1, 2]
    assert_allclose(values, text_truth(), atol=1e-5)
    assert all(layer.training for layer in network.modules())


@pytest.mark.parametrize("kind", ["model", "pipeline"])
@pytest.mark.parametrize("entry", ["explain_image", "dataset"])
def test_image_models(entry, kind, tmp_path):
    sizes = {"hidden_sizes": [8], "depths": [1], "embedding_size": 8, "num_labels": 3}
    network = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes)).eval()
    processor = transformers.ViTImageProcessor(do_resize=False, do_normalize=False)
    pixels = np.random.default_rng(0).integers(0, 255, (16, 32, 3), np.uint8)
    halves = torch.arange(32) // 16

    def value(masks):
        image = torch.tensor(pixels).permute(2, 0, 1) / 255
        return network(image * masks[:, halves][:, None, None]).logits.softmax(1)[:, 1].detach()

    expected = exact_shapley(value, 2)
    pipeline = transformers.pipeline("image-classification", network, image_processor=processor)
    before = copy.deepcopy(network.train().state_dict())
    model, image = pipeline if kind == "pipeline" else network, Image.fromarray(pixels)
    options = {"patch_size": 16, "baseline": 0, "target": 1}
    options |= {"preprocess": processor} if kind == "model" else {}
    if entry == "dataset":
        values = dataset(model, [image], tmp_path, **options)
    else:
        values = gefa.explain_image(model, image, **options).values
    assert_allclose(np.ravel(values), expected, atol=1e-6)
    torch.testing.assert_close(network.state_dict(), before)
