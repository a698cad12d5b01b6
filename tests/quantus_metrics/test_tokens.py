"""Token ids, and Hugging Face models as they are."""

import numpy as np
import pytest
import torch

pytest.importorskip("quantus")
pytest.importorskip("transformers")

import transformers

from quantus_metrics import KEAR, NAOPC, ExclusionAUC, Trainer, explain_func
from tests import text_models
from tests.quantus_metrics.helpers import (
    Bag,
    looped_batch,
    looped_naopc,
    normal,
    probability,
    recorded,
    seeded,
)
from tests.reference import exact_shapley

IDS = np.array([[5, 6, 7, 8, 9], [3, 4, 0, 0, 0], [11, 12, 13, 0, 0]])
A = normal(3, 5) + 9 * (IDS == 0)  # padding would go first if it counted
TEXTS = ["the film was not good", "very dull", "i like it"]


@pytest.mark.parametrize("baseline", [0.0, 1, "remove", "zero_embedding"])
def test_padding_is_neither_removed_nor_counted(baseline):
    model = seeded(Bag)

    def value(ids, gone):
        stays = ~np.isin(range(5), gone)
        if baseline == "remove":
            return probability(model, np.pad(ids[stays], (0, len(gone))), 1)
        if baseline == "zero_embedding":
            vectors = model.embedding.weight.detach().numpy()[ids] * stays[:, None]
            return probability(model.from_vectors, vectors, 1)
        return probability(model, np.where(stays, ids, int(baseline)), 1)

    want = [
        looped_naopc(lambda gone, ids=ids: value(ids, gone), a[ids > 0], step=2)
        for ids, a in zip(IDS, A, strict=True)
    ]
    calls, metric = recorded(model), NAOPC(2, baseline)
    assert metric(model, IDS, [1] * 3, A) == pytest.approx(want, abs=1e-5)
    assert [len(curve.values) for curve in metric.curves] == [4, 2, 3]
    assert {(call.dtype, call.shape[1]) for call in calls} == {(torch.long, 5)}


def test_a_function_is_told_its_padding():
    model = seeded(Bag)
    hidden = model.forward.__call__
    want = NAOPC(1, "remove")(model, IDS, [1] * 3, A)
    assert NAOPC(1, "remove", pad_id=0)(hidden, IDS, [1] * 3, A) == want


@pytest.mark.parametrize(
    ("baseline", "message"), [(0.5, "never truncated"), ("mean", "no meaning for token ids")]
)
def test_ids_stay_ids(baseline, message):
    with pytest.raises(ValueError, match=message):
        NAOPC(1, baseline)(seeded(Bag), IDS, [1] * 3, A)


def encoded(architecture):
    model, tokenizer = text_models.classifier(architecture)
    rows = [tokenizer(text)["input_ids"] for text in TEXTS]
    pad = model.config.pad_token_id
    pad = 1 if pad is None else pad
    ids = np.array([row + [pad] * (max(map(len, rows)) - len(row)) for row in rows])
    return model, tokenizer, rows, ids, pad


@pytest.mark.parametrize(
    ("architecture", "baseline"),
    [
        ("bert", "remove"),
        ("bert", "zero_embedding"),
        ("bert", 4),
        ("roberta", "remove"),
        ("convbert", "remove"),
        ("gpt2", "zero_embedding"),
        ("gpt2", 4),
        ("llama", 4),
    ],
)
def test_transformers_match_a_loop_over_unpadded_texts(architecture, baseline):
    model, tokenizer, rows, ids, pad = encoded(architecture)
    a, special = normal(*ids.shape), tokenizer.all_special_ids

    @torch.no_grad()
    def value(row, places, gone):
        row, stays = torch.tensor([row]), ~torch.tensor(np.isin(range(len(row)), places[gone]))
        if baseline == "zero_embedding":
            output = model(inputs_embeds=model.get_input_embeddings()(row) * stays[:, None])
        else:
            output = model(row[:, stays] if baseline == "remove" else row.where(stays, baseline))
        return output.logits.softmax(1)[0, 2].item()

    want = []
    for row, scores in zip(rows, a, strict=True):
        places = np.flatnonzero(~np.isin(row, special))
        want.append(looped_naopc(lambda g, r=row, p=places: value(r, p, g), scores[places]))
    metric = NAOPC(1, baseline, special_ids=special, pad_id=pad if architecture == "gpt2" else None)
    assert metric(model, ids, [2] * 3, a) == pytest.approx(want, abs=1e-6)


def test_a_tokenizers_other_outputs_follow_the_tokens():
    model, tokenizer = text_models.classifier()
    batch = dict(tokenizer(TEXTS, TEXTS[::-1], padding=True, return_tensors="np"))
    ids, metric = batch.pop("input_ids"), NAOPC(1, "remove")
    metric(model, ids, [0] * 3, normal(*ids.shape), model_predict_kwargs=batch, batch_size=2)
    tensors = {name: torch.tensor(rows) for name, rows in batch.items()}
    want = model(torch.tensor(ids), **tensors).logits.softmax(1)[:, 0].tolist()
    assert [curve.values[0] for curve in metric.curves] == pytest.approx(want)
    assert [len(curve.values) - 1 for curve in metric.curves] == list(
        batch["attention_mask"].sum(1)
    )


def test_explain_func_plays_the_removal_game():
    model, tokenizer, rows, ids, _ = encoded("bert")
    got = explain_func(model, ids, [0, 1, 2], special_ids=tokenizer.all_special_ids, softmax=True)

    @torch.no_grad()
    def value(masks):
        kept = [torch.tensor(rows[2])[torch.tensor([True, *mask, True])] for mask in masks.tolist()]
        return torch.stack([model(row[None]).logits.softmax(1)[0, 2] for row in kept])

    assert got[2] == pytest.approx([0, *exact_shapley(value, 3).tolist(), 0, 0, 0], abs=1e-6)
    with pytest.raises(TypeError, match="does not take sigma"):
        explain_func(model, ids, [0, 1, 2], sigma=1)


def test_a_vision_transformer():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=8, patch_size=4, intermediate_size=8, initializer_range=0.5, **sizes
    )
    model = seeded(lambda: transformers.ViTForImageClassification(config))
    x, patches = normal(2, 3, 8, 8), np.arange(8)[:, None] // 4 * 2 + np.arange(8) // 4
    a = explain_func(model, x, [0, 1], feature_mask=patches)
    want = looped_batch(
        lambda x: model(x).logits, x, [0, 1], a[:, 0, ::4, ::4].reshape(2, 4), patches
    )
    assert NAOPC(feature_mask=patches)(model, x, [0, 1], a) == pytest.approx(want, abs=1e-5)


def test_a_regressor_has_a_curve_and_no_classes():
    auto = transformers.AutoModelForSequenceClassification
    model, _ = text_models.build(auto, "bert", num_labels=1, problem_type="regression")
    (metric := NAOPC())(model, IDS, [0] * 3, A)
    ids = torch.as_tensor(IDS)
    want = model(ids, attention_mask=(ids != model.config.pad_token_id).long()).logits[:, 0]
    assert [curve.values[0] for curve in metric.curves] == pytest.approx(want.tolist(), abs=1e-5)
    for other in (ExclusionAUC(), NAOPC(regression=False)):
        with pytest.raises(ValueError, match="regressor"):
            other(model, IDS, [0] * 3, A)


def test_distilbert_loses_its_verdict_with_gefas_words(pretrained):
    name = pretrained("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(["the plot is dull", "it stinks"], padding=True, return_tensors="np").input_ids
    special = {"special_ids": tokenizer.all_special_ids}
    a = explain_func(model, ids, [0, 0], softmax=True, **special)
    for metric in (
        NAOPC(1, "remove", **special),
        ExclusionAUC(perturb_baseline="remove", **special),
    ):
        good, bad = (np.mean(metric(model, ids, [0, 0], order)) for order in (a, -a))
        assert (good > bad + 0.3) if isinstance(metric, NAOPC) else (good < bad - 0.3)


def test_retraining_gets_closed_up_ids():
    seen = []

    def train(x, y, seed):
        seen.append(x)
        return seeded(Bag)

    ids, a = np.tile(IDS, (2, 1)), np.tile(np.arange(5), (6, 1))
    given = {"keep": 0.4, "repeats": 1, "held_out": np.arange(6) >= 3}
    KEAR(train, perturb_baseline="remove", **given)(seeded(Bag), ids, [0, 1] * 3, a)
    assert seen[0].tolist() == [[8, 9, 0, 0, 0], [4, 0, 0, 0, 0], [13, 0, 0, 0, 0]]
    with pytest.raises(ValueError, match="holds ids"):
        KEAR(train, perturb_baseline="zero_embedding", **given)(seeded(Bag), ids, [0, 1] * 3, a)


def test_the_default_training_fits_a_transformer():
    model, _ = text_models.classifier()
    rng = np.random.default_rng(0)
    y, ids = rng.integers(2, size=90), np.pad(rng.integers(10, 20, (90, 5)), ((0, 0), (0, 2)))
    ids[np.arange(90), rng.integers(5, size=90)] = 5 + y
    metric = KEAR(Trainer(model, epochs=12), 0.2, 1, "remove")
    assert metric(model, ids, y, 1.0 * (ids < 10)) == [1]
    assert metric.report.random_mean[0] < 0.85
