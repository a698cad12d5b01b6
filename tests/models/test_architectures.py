"""Transformers on which a shortcut is wrong, against one plain forward pass for each coalition."""

import copy

import peft
import pytest
import torch
import transformers
from torch.testing import assert_close

from captum_gefa import explain_generation, explain_text
from tests.reference import exact_shapley
from tests.text_models import build, classifier, language_model

TEXT, ANSWER = " the film was dull", " not good"
CLASSIFIER = transformers.AutoModelForSequenceClassification


@torch.no_grad()
def plain_values(score, tokenizer, text=TEXT):
    """`score` gets the text's ids, (1, length), and which of them are present."""
    encoding = tokenizer(text, return_special_tokens_mask=True, return_tensors="pt")
    ids, places = encoding.input_ids, (encoding.special_tokens_mask[0] == 0).nonzero()[:, 0]

    def one(mask):
        return score(ids, torch.ones(ids.shape[1], dtype=torch.bool).index_put((places,), mask))

    return exact_shapley(lambda masks: torch.stack([*map(one, masks)]), len(places))


def class_values(model, tokenizer):
    def score(ids, keep):
        return copy.deepcopy(model)(input_ids=ids[:, keep]).logits[0].softmax(0)

    return plain_values(score, tokenizer)


def answer_score(model, ids, answer):
    logits = model(input_ids=torch.cat([ids, answer], 1)).logits[0, -answer.shape[1] - 1 : -1]
    return logits.log_softmax(1).gather(1, answer.T).sum()


def answer_ids(tokenizer):
    return tokenizer(ANSWER, add_special_tokens=False, return_tensors="pt").input_ids


@pytest.mark.parametrize("architecture", ["xlnet", "fnet", "convbert"])
@pytest.mark.parametrize("n_samples", [None, 16, 30])
def test_a_classifier_that_padding_changes(architecture, n_samples):
    model, tokenizer = build(CLASSIFIER, architecture, num_labels=3)
    result = explain_text(model, TEXT, tokenizer, n_samples=n_samples)
    assert result.exact.all()
    assert_close(result.values[0], class_values(model, tokenizer), atol=1e-6, rtol=0)


def test_big_bird_keeps_its_sparse_attention():
    model, tokenizer = build(CLASSIFIER, "big_bird", block_size=2, num_random_blocks=1)
    text, layers = TEXT * 5, dict(model.named_modules())
    inputs = tokenizer(text, return_tensors="pt")
    before = model(**inputs).logits.softmax(1)
    result = explain_text(model, text, tokenizer, n_samples=64, seed=0)
    assert_close(result.output, before.detach())
    assert model.bert.attention_type == "block_sparse"
    assert dict(model.named_modules()) == layers
    assert_close(model(**inputs).logits.softmax(1), before)


@pytest.mark.parametrize("place", ["intermediate", "output.dense", "attention.self.query"])
def test_a_users_hook_sees_every_position(place):
    model, tokenizer = copy.deepcopy(classifier())
    layer = model.bert.encoder.layer[-1].get_submodule(place)
    layer.register_forward_hook(lambda _, __, output: output + output[:, -1:, :].sum(2, True) * 0.0)
    result = explain_text(model, TEXT, tokenizer)
    assert_close(result.values[0], class_values(model, tokenizer), atol=1e-6, rtol=0)
    assert len(layer._forward_hooks) == 1


@pytest.mark.parametrize(
    "config",
    [
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
        peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
        peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False),
    ],
    ids=["prompt", "prefix", "lora"],
)
@pytest.mark.parametrize("n_samples", [None, 16])
def test_a_tuned_language_model(config, n_samples):
    model, tokenizer = copy.deepcopy(language_model("llama"))
    model, answer = peft.get_peft_model(model, config).double().eval(), answer_ids(tokenizer)

    def score(ids, keep):
        return answer_score(model, ids[:, keep] if keep.any() else 0 * ids[:, :1], answer)

    result = explain_generation(model, TEXT, tokenizer, answer=ANSWER, n_samples=n_samples)
    assert_close(result.values[0, 0], plain_values(score, tokenizer), atol=1e-5, rtol=0)


def zeroed_values(model, tokenizer, score):
    """Every table that is looked up by token gives zeros at the absent places."""
    tables = [
        layer
        for layer in model.modules()
        if isinstance(layer, torch.nn.Embedding) and layer.num_embeddings == len(tokenizer)
    ]

    def with_zeros(ids, keep):
        def zero(_, __, vectors):
            vectors[:, : len(keep)] *= keep[:, None]

        hooks = [table.register_forward_hook(zero) for table in tables]
        output = score(ids)
        for hook in hooks:
            hook.remove()
        return output

    return plain_values(with_zeros, tokenizer)


@pytest.mark.parametrize("architecture", ["gemma3n_text", "gemma4_text"])
def test_zeros_for_a_model_with_embeddings_in_each_layer(architecture):
    if architecture not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this version of transformers has no {architecture}")
    size = len(language_model()[1])
    model, tokenizer = build(
        transformers.AutoModelForCausalLM, architecture, vocab_size_per_layer_input=size
    )
    answer = answer_ids(tokenizer)
    expected = zeroed_values(model, tokenizer, lambda ids: answer_score(model, ids, answer))
    result = explain_generation(model, TEXT, tokenizer, answer=ANSWER, absence="zero")
    assert expected.abs().max() > 0.01
    assert_close(result.values[0, 0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("in_place", [False, True])
def test_zeros_for_a_compiled_model_that_has_run(in_place):
    model, tokenizer = copy.deepcopy(classifier())
    expected = zeroed_values(model, tokenizer, lambda ids: model(ids).logits[0].softmax(0))
    compiled = model if in_place else torch.compile(model, backend="eager")
    if in_place:
        model.compile(backend="eager")
    with torch.no_grad():
        compiled(**tokenizer(TEXT, return_tensors="pt"))
    result = explain_text(compiled, TEXT, tokenizer, absence="zero")
    assert_close(result.values[0], expected, atol=1e-6, rtol=0)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="transformers runs T5Gemma from torch 2.6")
def test_t5_gemma_with_a_given_answer():
    tokenizer = language_model("t5")[1]
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": len(tokenizer)}
    part = sizes | {"initializer_range": 0.4}
    config = transformers.T5GemmaConfig(encoder=part, decoder=part, vocab_size=len(tokenizer))
    model, answer = (
        transformers.T5GemmaForConditionalGeneration(config).eval(),
        answer_ids(tokenizer),
    )

    def score(ids, keep):
        return -model(input_ids=ids[:, keep], labels=answer).loss * answer.shape[1]

    result = explain_generation(model, TEXT, tokenizer, answer=ANSWER)
    assert_close(result.values[0, 0], plain_values(score, tokenizer).double(), atol=1e-4, rtol=0)
