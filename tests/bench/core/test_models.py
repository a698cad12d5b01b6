"""Users' models, of tables, images and text."""

import copy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

from shapley_bench import datasets
from shapley_bench.datasets import Dataset, Split
from tests import text_models
from tests.reference import exact_shapley


def frame_truth(task, predict):
    rows = task.dataset.frame(task.inputs)
    row, base = rows.iloc[0], task.dataset.frame(task.background).iloc[0]
    target = predict(rows)[0].argmax()

    def value(masks):
        mixed = pd.DataFrame([row.where(mask, base) for mask in masks.numpy()])
        return predict(mixed.infer_objects())[:, target]

    return exact_shapley(value, task.n_players).numpy()


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.predict_proba, "function"])
def test_a_pipeline_gets_frames_with_its_own_categories(bench, frame, wrap):
    data = frame[["a", "c", "label"]].assign(town=["Bern", "Köln", "Köln"] * 40)
    columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    fitted = make_pipeline(columns, LogisticRegression()).fit(data[["a", "c", "town"]], data.label)
    model = (lambda rows: fitted.predict_proba(rows)) if wrap == "function" else wrap(fitted)
    made = bench(["GEFA", "DASP"], dataset=data, model=model)
    own = made.run()[0]
    expected = frame_truth(made.tasks()[0], fitted.predict_proba)
    np.testing.assert_allclose(own.truth.values[0], expected, atol=1e-6)
    assert (own.scale, own.cell("dasp").status) == ("probability", "cannot play")
    assert set(own.classes) <= {"yes", "no"}


def test_an_estimator_of_arrays_sees_missing_values_as_missing(bench, frame):
    data = frame[["a", "b", "c", "label"]].copy()
    data.loc[data.label == "yes", "a"] = np.nan
    model = HistGradientBoostingClassifier(max_iter=5).fit(data.to_numpy()[:, :3], data.label)
    own = bench(dataset=data, model=model, num_samples=10).run()[0]
    assert "right on 10 of the 10" in own.model


def test_a_linear_regression_has_its_closed_form_and_no_curves(bench, frame):
    x = frame[list("abc")].to_numpy("float64")
    model = LinearRegression().fit(x, y := x @ [1.0, -2, 3])
    made = bench(dataset=(x, y), model=model, metrics=["l2", "naopc"])
    own, task = made.run()[0], made.tasks()[0]
    expected = (task.inputs - task.background).numpy() * [1, -2, 3]
    np.testing.assert_allclose(own.truth.values, expected, atol=1e-5)
    assert own.scale == "value"
    assert "naopc" not in own.cells[0].scores
    assert "regression" in own.notes[0]
    with pytest.raises(ValueError, match="needs a classifier"):
        bench(dataset=(x, y), model=model, scale="logit").run()


@pytest.mark.parametrize("form", ["logit", "flat", "double", "script", "sigmoid", "function"])
def test_a_lone_output_stands_for_the_second_class(bench, form):
    layer = nn.Linear(7, 1, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.tensor([[3.0, -2, 1, 0, 1, 2, -1]]))
    weight = layer.weight[0].clone()
    model = {
        "logit": lambda: layer,
        "flat": lambda: nn.Sequential(layer, nn.Flatten(0)),
        "double": layer.double,
        "script": lambda: torch.jit.trace(layer, torch.zeros(1, 7)),
        "sigmoid": lambda: nn.Sequential(layer, nn.Sigmoid()),
        "function": lambda: lambda rows: 1 / (1 + np.exp(-rows @ weight.numpy())),
    }[form]()
    made = bench(["Exact"], model=model, scale="probability", num_samples=6)
    own, task = made.run()[0], made.tasks()[0]
    signs = (task.inputs @ weight).sign()
    assert task.targets.tolist() == (signs > 0).tolist()
    assert set(task.targets.tolist()) == {0, 1}
    for row, sign, found in zip(task.inputs, signs, own.truth.values, strict=True):

        def value(masks, row=row, sign=sign):
            return (sign * torch.where(masks, row, task.background) @ weight).sigmoid()

        np.testing.assert_allclose(found, exact_shapley(value, 7), atol=1e-6)
    assert own.cells[0].scores["queries"].mean == 128


class Answering(nn.Module):
    def __init__(self, network, shape):
        super().__init__()
        self.network, self.shape = network, shape

    def forward(self, rows):
        return self.shape(self.network(rows))


@pytest.mark.parametrize("is_module", [True, False])
@pytest.mark.parametrize(
    "shape",
    [
        lambda y: {"logits": y},
        lambda y: SimpleNamespace(logits=y),
        lambda y: (y, y.repeat(1, 3)),
        lambda y: y.unbind(1),
        lambda y: list(y.split(1, 1)),
        torch.squeeze,
    ],
)
def test_ordinary_answers(bench, network, shape, is_module):
    module, names = Answering(network, shape), ["GEFA", "Vanilla gradient"][: 1 + is_module]
    own = bench(names, model=module if is_module else lambda x: module(x), num_samples=1).run()[0]
    plain = bench(names, num_samples=1).run()[0]
    np.testing.assert_allclose(own.truth.values, plain.truth.values, atol=1e-6)
    for cell, expected in zip(own.cells, plain.cells, strict=True):
        np.testing.assert_allclose(cell.values, expected.values, atol=1e-4)


class Service:
    def __init__(self, network):
        self.parts = [network]

    def predict(self, rows):
        return self.parts[0](rows)


@pytest.mark.parametrize("hold", [lambda n: n, Service, lambda n: Service(n).predict])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_model_in_training_mode_is_evaluated_and_left_alone(bench, network, hold, dtype):
    model = nn.Sequential(nn.BatchNorm1d(7), nn.Dropout(), network).train().to(dtype)
    before = copy.deepcopy(model).eval()
    own = bench(model=hold(model)).run()[0]
    np.testing.assert_allclose(
        own.truth.values, bench(model=before).run()[0].truth.values, atol=1e-6
    )
    assert not own.notes
    assert all(layer.training for layer in model.modules())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_a_model_that_cannot_be_used_is_refused_at_once(bench):
    with pytest.raises(ValueError, match=r"cannot score the inputs of seven.*\(2, 7\)"):
        bench(model=nn.Linear(3, 2)).run()
    with pytest.raises(ValueError, match="not fitted"):
        bench(model=LogisticRegression()).run()
    with pytest.raises(TypeError, match="it is the class"):
        bench(model=LogisticRegression).run()
    with pytest.raises(ValueError, match="NaN for held-out input 0"):
        bench(model=lambda rows: np.full((len(rows), 2), np.nan)).run()


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for name in ("dark", "light"):
        (folder / name).mkdir()
        for i in range(10):
            pixels = random.integers(0, 128, (8, 12, 3)) + 120 * (name == "light")
            Image.fromarray(pixels.astype("uint8")).save(folder / name / f"{i}.png")
    return datasets.load(folder, image_size=(8, 12))


class LikeKeras:
    input_shape = (None, 8, 12, 3)

    def __init__(self, network):
        self.network = network

    def __call__(self, images):
        return self.network(torch.tensor(images).permute(0, 3, 1, 2)).numpy()


@pytest.mark.parametrize("keras", [False, True])
def test_the_players_of_an_image_are_patches_row_by_row(bench, pictures, keras):
    network = nn.Sequential(nn.Flatten(), nn.Linear(288, 2)).requires_grad_(False)
    model = LikeKeras(network) if keras else network
    made = bench(["Integrated Gradients"], dataset=pictures, model=model, patch=4, num_samples=2)
    own, task = made.run()[0], made.tasks()[0]
    weights = network[1].weight.view(2, 3, 8, 12)[task.targets]
    pixels = (weights * (task.inputs - task.background)).view(2, 3, 2, 4, 3, 4)
    np.testing.assert_allclose(own.truth.values, pixels.sum((1, 3, 5)).flatten(1), atol=1e-6)
    assert (own.grid, own.thumbnails.shape) == ((2, 3), (2, 8, 12, 3))
    cell = own.cells[0]
    assert cell.status == "cannot play" if keras else cell.scores["l1"].mean < 1e-5


def texts(*lines):
    nothing = Split([], torch.zeros(0, dtype=torch.long))
    test = Split(list(lines), torch.ones(len(lines), dtype=torch.long))
    return Dataset("texts", "text", nothing, nothing, test, class_names=["bad", "good"])


def test_texts_have_their_own_players_and_budgets(bench):
    asked = []

    def counting(batch):
        asked.extend(batch)
        return [[0.0, 2.0 * text.count("good") - text.count("dull")] for text in batch]

    data = texts("good but dull and long by far", " ", "a good good film for us all to see")
    own = bench(["GEFA", "FastSHAP"], dataset=data, model=counting, metrics=None).run()[0]
    expected = [[2, 0, -1, 0, 0, 0, 0, 0, 0], [0, 2, 2, 0, 0, 0, 0, 0, 0]]
    np.testing.assert_allclose(own.truth.values, expected, atol=1e-9)
    assert own.player_names[0][:3] == ["good", "but", "dull"]
    assert own.cell("gefa").scores["queries"].mean == 4 * (7 + 9) / 2
    assert own.cell("fastshap").status == "cannot play"
    assert own.cell("gefa").curves["deletion"].mean[0] == 1
    assert "right on 2 of the 2" in own.model


def test_a_hub_classifier_plays_on_tokens(bench, pretrained):
    from transformers import pipeline

    name = pretrained("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    settings = {"dataset": texts("unwatchable mess"), "seeds": 1, "scale": "probability"}
    own = bench(model=name, **settings).run()[0]
    whole, empty = pipeline("text-classification", name)(["unwatchable mess", ""], top_k=None)
    chances = [{own["label"]: own["score"] for own in row}["NEGATIVE"] for row in (whole, empty)]
    assert "".join(own.player_names[0]) == "unwatchablemess"
    assert own.n_players > 2
    assert own.truth.values.sum() == pytest.approx(chances[0] - chances[1], abs=1e-4)


def reported(answers, label):
    return [next(own["score"] for own in row if own["label"] == label) for row in answers]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"function_to_apply": "sigmoid"},
        {"function_to_apply": "none"},
        {"truncation": True, "max_length": 5},
        {"padding": "max_length", "max_length": 12},
    ],
)
def test_a_text_pipeline_is_scored_as_it_answers(bench, settings):
    from transformers import pipeline

    model, tokenizer = text_models.classifier()
    model = pipeline("text-classification", model, tokenizer=tokenizer, top_k=None, **settings)
    own = bench(dataset=texts("the film was not good"), model=model).run()[0]
    answers = model(["the film was not good", ""])
    whole, empty = reported(answers, answers[0][0]["label"])
    assert own.truth.values.sum() == pytest.approx(whole - empty, abs=1e-5)


def test_an_image_pipeline_is_scored_as_it_answers(bench, pictures):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=8, patch_size=4, initializer_range=0.5, **sizes)
    model = transformers.pipeline(
        "image-classification",
        transformers.ViTForImageClassification(config),
        image_processor=transformers.ViTImageProcessor(size={"height": 8, "width": 8}),
    )
    made = bench(dataset=pictures, model=model, patch=4, num_samples=1)
    own, task = made.run()[0], made.tasks()[0]
    ends = torch.cat([task.inputs, task.background]).mul(255).round().byte().movedim(1, 3)
    answers = model([Image.fromarray(end.numpy()) for end in ends])
    whole, empty = reported(answers, answers[0][0]["label"])
    assert own.truth.values.sum() == pytest.approx(whole - empty, abs=1e-5)
    for data in ({}, {"dataset": texts("a film")}):
        with pytest.raises(TypeError, match="explain_image"):
            bench(model=model, **data).run()


@pytest.mark.parametrize("hides_padding", [True, False])
def test_texts_are_padded_only_if_that_changes_nothing(bench, hides_padding):
    def before(_, args, kwargs):
        padded.append(not kwargs["attention_mask"].all())
        return None if hides_padding else (args, {"input_ids": kwargs["input_ids"]})

    model, tokenizer = text_models.classifier()
    model, padded = copy.deepcopy(model).train(), []
    model.register_forward_pre_hook(before, with_kwargs=True)
    task = bench(dataset=texts("the film was not good"), model=(model, tokenizer)).tasks()[0]
    game, masks = task.game(0), torch.ones(5, 5, dtype=torch.bool).tril()
    alone = torch.cat([game(mask[None]) for mask in masks])
    padded.clear()
    torch.testing.assert_close(game(masks), alone, rtol=0, atol=1e-4)
    assert any(padded) == hides_padding
    assert model.training


def test_a_category_that_the_model_never_saw_is_pointed_out(bench, frame):
    data = frame[["a", "label"]].assign(town=["Bern", "Köln"] * 60)
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["town"]))
    model = make_pipeline(columns, LogisticRegression())
    model.fit(data[["a", "town"]], data.label)
    assert not bench(dataset=data, model=model).run()[0].notes
    model.fit(data[["a"]].assign(town=" " + data.town), data.label)
    assert "in the column 'town'" in bench(dataset=data, model=model).run()[0].notes[0]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda rows: rows[:, :3].argmax(1), "explained as a number"),
        (lambda rows: rows[:, :5], "5 outputs, and the data 3 classes"),
        (lambda rows: 1 / (1 + np.exp(rows[:, :3])), "each is taken for a probability"),
        (lambda rows: rows[:, :3] + np.random.default_rng().random(3), "differently each time"),
    ],
)
def test_doubtful_outputs_are_pointed_out(bench, frame, model, words):
    data = frame.assign(label=["x", "y", "z"] * 40)
    assert words in bench(dataset=data, model=model).run()[0].notes[0]


def test_a_regression_of_several_outputs_is_refused(bench, frame):
    x = frame[list("abc")].to_numpy()
    with pytest.raises(ValueError, match="3 outputs for a regression"):
        bench(dataset=(x, x[:, 0]), model=LinearRegression().fit(x, x)).run()


def test_a_noisy_model_has_no_exact_ground_truth(bench):
    def noisy(rows):
        return torch.as_tensor(rows)[:, :2] + 0.3 * torch.randn(len(rows), 2)

    truth = bench(model=noisy, metrics=["l2"], truth_queries=400).run()[0].truth
    assert truth.kind != "exact"
    assert truth.std_error.min() > 0
