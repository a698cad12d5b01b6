import copy
import sys

import psutil
import pytest
import torch
import transformers
from torch.testing import assert_close

from captum_gefa import Result, explain_text
from tests.reference import exact_shapley, relative_error
from tests.text_models import LIMIT, build, classifier, recorded_calls, wordpiece

LONG = "the film was not good but the acting is great"


def looped(model, tokenizer, text, pair=None, absence="remove"):
    """The game over tokens, one unpadded row at a time, and its number of players."""
    encoding = tokenizer(text, pair, return_special_tokens_mask=True, return_tensors="pt")
    places = (encoding.pop("special_tokens_mask")[0] == 0).nonzero()[:, 0]
    ids = encoding.input_ids
    if model.config.model_type != "bert":
        encoding.pop("token_type_ids", None)

    def one(mask):
        keep = torch.ones(ids.shape[1], dtype=torch.bool).index_put((places,), mask)
        inputs = dict(encoding)
        if absence == "remove":
            inputs = {key: rows[:, keep] for key, rows in inputs.items()}
            if not keep.any():
                inputs = {"input_ids": torch.tensor([[tokenizer.bos_token_id]])}
        elif absence == "mask":
            inputs["input_ids"] = ids.where(keep, tokenizer.mask_token_id)
        else:
            vectors = model.get_input_embeddings()(inputs.pop("input_ids"))
            inputs["inputs_embeds"] = vectors * keep[:, None]
        return model(**inputs).logits[0].softmax(0)

    return torch.no_grad()(lambda masks: torch.stack([one(mask) for mask in masks])), len(places)


@pytest.mark.parametrize(
    ("architecture", "absence"),
    [
        *((name, "remove") for name in ("distilbert", "convbert", "roberta", "bart", "gpt2")),
        *((name, "zero") for name in ("bert", "roberta", "llama")),
        *((name, "remove") for name in ("electra", "xlm-roberta", "llama")),
        ("bert", "mask"),
    ],
)
def test_equals_enumeration_of_a_plain_loop(architecture, absence):
    model, tokenizer = classifier(architecture)
    text = " the film was dull"
    result = explain_text(model, text, tokenizer, players="tokens", absence=absence)
    truth = exact_shapley(*looped(model, tokenizer, text, absence=absence))
    assert truth.abs().max() > 1e-3
    assert_close(result.values[0], truth, atol=1e-6, rtol=0)
    assert result.player_names == [["the", "film", "was", "dull"]]
    assert result.output_names == ["sad", "flat", "glad"]
    assert result.exact.all()


class MeanHead(torch.nn.Module):
    def forward(self, states):
        return states.mean(1)[:, :3]


@pytest.mark.parametrize(
    "architecture", ["bert", "distilbert", "electra", "roberta", "xlm-roberta"]
)
def test_a_stock_encoder_works_only_on_positions_that_are_read(architecture):
    model, tokenizer = copy.deepcopy(classifier(architecture))
    masks, counts = [], []
    model.register_forward_pre_hook(
        lambda _, __, given: masks.append(given["attention_mask"]), with_kwargs=True
    )

    class Widening(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.nn.functional.linear and len(args[1]) == 32:
                counts.append(args[0].shape[:-1].numel())
            return func(*args, **kwargs or {})

    with Widening():
        explain_text(model, " the film was dull", tokenizer)
    assert not masks[-1].all()
    assert counts[-2:] == [int(masks[-1].sum()), len(masks[-1])]


def own_head(model):
    model.classifier = MeanHead().eval()


def in_chunks(model):
    for layer in model.base_model.encoder.layer:
        layer.chunk_size_feed_forward = 1


def compiled_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")


@pytest.mark.parametrize("change", [own_head, in_chunks, compiled_forward])
def test_a_changed_encoder_keeps_its_outputs(change):
    model, tokenizer = copy.deepcopy(classifier("roberta"))
    change(model)
    text, plain = " very good film", model if change is own_head else classifier("roberta")[0]
    result = explain_text(model, text, tokenizer, batch_size=1 if change is own_head else 3)
    assert_close(result.values[0], exact_shapley(*looped(plain, tokenizer, text)))


def test_zeroing_hides_tokens_from_a_decoder_too():
    model, tokenizer = classifier("bart")
    result = explain_text(model, [" good film", " dull plot"], tokenizer, absence="zero")
    assert_close(result.base_value[0], result.base_value[1])
    assert (result.output[0] - result.output[1]).abs().max() > 1e-3


def test_a_pair_keeps_its_token_types():
    model, tokenizer = classifier()
    result = explain_text(model, "good film", tokenizer, text_pair="not dull")
    truth = exact_shapley(*looped(model, tokenizer, "good film", "not dull"))
    assert_close(result.values[0], truth)


@pytest.mark.parametrize(
    ("players", "groups"),
    [
        ("words", [0, 1, 1, 2, 3, 4]),
        ("sentences", [0, 0, 0, 0, 1, 1]),
        ([(12, 20), (5, 10)], [-1, 1, 1, -1, 0, 0]),
    ],
)
def test_a_player_takes_all_its_tokens(players, groups):
    model, tokenizer = classifier()
    text = "good films. bad plot"
    value, _ = looped(model, tokenizer, text)

    def grouped(masks):
        return value(torch.nn.functional.pad(masks, (0, 1), value=True)[:, groups])

    result = explain_text(model, text, tokenizer, players=players)
    assert_close(result.values[0], exact_shapley(grouped, max(groups) + 1))


def test_start_and_end_markers_stay_and_the_replacement_is_explicit():
    model, tokenizer = classifier()
    calls, hook = recorded_calls(model)
    with hook:
        explain_text(model, "good film", tokenizer, absence="mask", mask_token="the")
    rows = {" ".join(tokenizer.convert_ids_to_tokens(row)) for ids in calls for row in ids}
    assert rows == {f"[CLS] {a} {b} [SEP]" for a in ("good", "the") for b in ("film", "the")}
    model, tokenizer = classifier("llama")
    with pytest.raises(ValueError, match="needs mask_token"):
        explain_text(model, "good film", tokenizer, absence="mask")


def test_unequal_empty_and_unspaced_texts():
    model, tokenizer = classifier()
    texts, targets = ["good", "", "好坏 👍🏽", "not a bad film"], ["glad", 0, -1, "flat"]
    result = explain_text(model, texts, tokenizer, target=targets)
    assert result.player_names == [["good"], [], ["好", "坏", "👍🏽"], ["not", "a", "bad", "film"]]
    assert result.values.shape == (4, 4)
    assert [result[i].output_names for i in (0, 1)] == [["glad"], ["sad"]]
    for i, label in ((0, 2), (2, 2), (3, 1)):
        assert_close(result[i].values[0], exact_shapley(*looped(model, tokenizer, texts[i]))[label])
    assert result.base_value[1] == result.output[1]
    assert not result.values[1].any()


@pytest.mark.parametrize("architecture", ["bert", "gpt2"])
def test_empty_text_alone(architecture):
    model, tokenizer = classifier(architecture)
    result = explain_text(model, "", tokenizer)
    assert result.values.shape == (1, 3, 0)
    assert result.output.sum() == pytest.approx(1)


def test_sampling_keeps_the_budget_and_tokenises_once(monkeypatch):
    model, tokenizer = classifier()
    encodings, encode = [], type(tokenizer).__call__
    monkeypatch.setattr(
        type(tokenizer), "__call__", lambda *a, **k: encodings.append(a) or encode(*a, **k)
    )
    calls, hook = recorded_calls(model)
    with hook:
        result = explain_text(model, LONG, tokenizer, n_samples=400, seed=0)
    assert len(encodings) == 1
    assert 360 <= sum(map(len, calls)) == result.n_queries.item() <= 400
    assert len(calls) < 40
    exact = explain_text(model, LONG, tokenizer, n_samples=1024)
    assert exact.exact.all()
    assert 0 < relative_error(result.values, exact.values) < 0.1
    small = explain_text(model, LONG, tokenizer, n_samples=400, seed=0, batch_size=7)
    assert_close(small.values, result.values, atol=1e-5, rtol=0)


def test_resuming_from_a_file(tmp_path):
    model, tokenizer = classifier()
    explain_text(model, LONG, tokenizer, n_samples=40, seed=0).save(tmp_path / "first")
    first = Result.load(tmp_path / "first")
    calls, hook = recorded_calls(model)
    with hook:
        explain_text(model, LONG, tokenizer, n_samples=60, resume=first)
    assert sum(map(len, calls)) == 20 + 8
    for change in ({"absence": "mask"}, {"scale": "logit"}, {"target": 1}):
        with pytest.raises(ValueError, match=next(iter(change))):
            explain_text(model, LONG, tokenizer, n_samples=60, resume=first, **change)


@pytest.mark.parametrize(("architecture", "room"), [("bert", LIMIT - 2), ("roberta", LIMIT - 4)])
def test_long_text_is_never_cut_silently(architecture, room):
    model, tokenizer = classifier(architecture)
    with pytest.raises(ValueError, match=rf"text 1 has {room + 3} tokens.*truncation=True"):
        explain_text(model, ["good", " bad" * (room + 1)], tokenizer)
    result = explain_text(model, " bad" * 999, tokenizer, truncation=True, n_samples=2)
    assert result.values.shape == (1, 3, room)


def test_the_tokenizers_limit_counts_too():
    with pytest.raises(ValueError, match="the model takes 5"):
        explain_text(classifier()[0], LONG, wordpiece(limit=5))


@pytest.mark.parametrize(
    "settings",
    [
        {"num_labels": 3},
        {"num_labels": 1},
        {"num_labels": 3, "problem_type": "multi_label_classification"},
        {"num_labels": 1, "problem_type": "regression"},
    ],
)
def test_outputs_are_the_pipelines(settings):
    model, tokenizer = build(transformers.AutoModelForSequenceClassification, "bert", **settings)
    pipeline = transformers.pipeline(
        "text-classification", model, tokenizer=tokenizer, device="cpu"
    )
    scores = {row["label"]: row["score"] for row in pipeline("good film", top_k=None)}
    result = explain_text(pipeline, "good film")
    own = dict(zip(result.output_names, result.output[0].tolist(), strict=True))
    assert own == pytest.approx(scores, abs=1e-6)


def test_scales():
    model, tokenizer = classifier()
    logits = model(**tokenizer("good film", return_tensors="pt")).logits.detach()
    for scale, expected in (("logit", logits), ("log_probability", logits.log_softmax(1))):
        assert_close(explain_text(model, "good film", tokenizer, scale=scale).output, expected)


def test_a_model_without_an_attention_mask_is_never_padded():
    tokenizer = wordpiece()
    table = torch.arange(len(tokenizer), dtype=torch.float64) + 1
    result = explain_text(lambda ids: table[ids].sum(1), "not good", tokenizer, scale="logit")
    assert_close(result.values[0], table[tokenizer.convert_tokens_to_ids(["not", "good"])])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokenizer": None}, "needs its tokenizer"),
        ({"tokenizer": "bert-base-uncased"}, "tokenizer must be"),
        ({"text": []}, "empty list"),
        ({"text": ["good", float("nan")]}, "text 1 must be a string"),
        ({"text": [("good", "bad")]}, "text_pair"),
        ({"text": "bad \ud83d"}, "text .*not valid Unicode"),
        ({"text_pair": ["a", "b"]}, "text_pair has 2"),
        ({"text": ["a", "b"], "players": [(0, 1)]}, "one list of spans for each"),
        ({"absence": "drop"}, "absence must be"),
        ({"mask_token": "[MASK]"}, "only with absence='mask'"),
        ({"absence": "mask", "mask_token": "zebra"}, "one known token"),
        ({"absence": "mask", "mask_token": "good film"}, "one known token"),
        ({"target": "happy"}, "its labels are"),
        ({"target": 3}, "out of range"),
        ({"target": [0, 1]}, "one entry for each"),
        ({"scale": "odds"}, "scale must be"),
        ({"truncation": "only_first"}, "truncation must be"),
        ({"batch_size": 0}, "batch_size"),
        ({"n_samples": 1}, "n_samples"),
    ],
)
def test_bad_input_fails_before_any_call(arguments, message):
    model, tokenizer = classifier()
    calls, hook = recorded_calls(model)
    with hook, pytest.raises((TypeError, ValueError), match=message):
        explain_text(model, **{"text": "good film", "tokenizer": tokenizer, **arguments})
    assert not calls


@pytest.mark.parametrize(
    ("auto_class", "message"),
    [(transformers.AutoModel, "no logits"), (transformers.AutoModelForMaskedLM, "one row")],
)
def test_the_wrong_head_is_named(auto_class, message):
    model, tokenizer = build(auto_class, "bert")
    with pytest.raises((TypeError, ValueError), match=message):
        explain_text(model, "good film", tokenizer)


@pytest.mark.gpu
@pytest.mark.parametrize("absence", ["remove", "zero"])
def test_gpu_agrees_with_cpu(absence):
    model, tokenizer = classifier()
    settings = {"absence": absence, "n_samples": 100, "seed": 0, "control_variate": "linear"}
    on_gpu = explain_text(copy.deepcopy(model).cuda(), LONG, tokenizer, **settings)
    assert_close(on_gpu.values.cpu(), explain_text(model, LONG, tokenizer, **settings).values)


def test_another_models_tokenizer_is_named():
    model, tokenizer = classifier()
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.add_tokens([f"new{k}" for k in range(600)])
    with pytest.raises(ValueError, match=r"tokenizer .* past the model's vocabulary"):
        explain_text(model, "the new599", tokenizer)


@pytest.mark.skipif(sys.platform != "linux", reason="the address space is glibc's")
def test_many_short_texts_take_little_address_space():
    model, tokenizer = copy.deepcopy(classifier())
    process, sizes = psutil.Process(), []
    before = process.memory_info().vms
    model.register_forward_hook(lambda *_: sizes.append(process.memory_info().vms))
    explain_text(model, ["the film was good"] * 200, tokenizer=tokenizer, n_samples=16)
    assert max(sizes) - before < 2**30
