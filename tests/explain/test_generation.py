import copy

import pytest
import torch
import transformers
from torch.testing import assert_close

from captum_gefa import Result, explain_generation
from captum_gefa.games.text.prompts import Prompt
from captum_gefa.games.text.sources import tokenize_prompt
from tests.reference import exact_shapley
from tests.text_models import LIMIT, byte_level, classifier, language_model, recorded_calls

LONG = " the film was not good but the acting is great"
DOCUMENTS = {"documents": [" the film", " a plot"], "question": " who"}


@torch.no_grad()
def token_by_token(model, prompt, answer, keep=None):
    """[total, *log-probabilities], from one unpadded call per answer token."""
    logs = []
    for known in range(len(answer)):
        if model.config.is_encoder_decoder:
            lead = {"t5": [0], "bart": [2, 0]}[model.config.model_type]
            read, extra = prompt, {"decoder_input_ids": torch.tensor([lead + answer[:known]])}
        else:
            read, extra = (prompt or [0]) + answer[:known], {}
        reader = model.get_encoder() if extra else model
        vectors = reader.get_input_embeddings()(torch.tensor([read]))
        if keep is not None:
            vectors[0, : len(keep)] *= keep[:, None]
        logits = model(inputs_embeds=vectors, **extra).logits
        logs.append(logits[0, -1].log_softmax(0)[answer[known]])
    return torch.stack([sum(logs), *logs])


def asked(model, tokenizer, prompt, **arguments):
    """The Result, and the texts that the model read with a one-token answer."""
    calls, hook = recorded_calls(model)
    unchecked = {"answer": [9], "batch_size": 1, "stochastic": False}
    with hook:
        result = explain_generation(model, prompt, tokenizer, **unchecked | arguments)
    return result, {tokenizer.decode(ids[0]) for ids in calls}


@pytest.mark.parametrize("absence", ["remove", "mask", "zero"])
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "t5", "bart"])
def test_equals_enumeration_of_a_token_by_token_loop(architecture, absence):
    model, tokenizer = language_model(architecture)
    prompt, answer = " the film was", " not good"
    encoding = tokenizer(prompt, return_special_tokens_mask=True, return_tensors="pt")
    ids, places = encoding.input_ids[0], (encoding.special_tokens_mask[0] == 0).nonzero()[:, 0]
    answer_ids = tokenizer.encode(answer, add_special_tokens=False)

    def one(mask):
        keep = torch.ones(len(ids), dtype=torch.bool).index_put((places,), mask)
        if absence == "zero":
            return token_by_token(model, ids.tolist(), answer_ids, keep)
        stand_in = tokenizer.convert_tokens_to_ids("?")
        row = ids[keep] if absence == "remove" else ids.where(keep, stand_in)
        return token_by_token(model, row.tolist(), answer_ids)

    mask_token = "?" if absence == "mask" else None
    result = explain_generation(
        model, prompt, tokenizer, answer=answer, absence=absence, mask_token=mask_token
    )
    truth = exact_shapley(lambda masks: torch.stack([one(mask) for mask in masks]), 3)
    assert truth.abs().max() > 1e-2
    assert_close(result.values[0], truth, atol=1e-5, rtol=0)
    assert [name.strip() for name in result.output_names] == ["(whole answer)", "not", "good"]


def test_a_200_token_prompt_and_a_20_token_answer():
    model, tokenizer = language_model()
    prompt, answer = LONG * 20, LONG * 2
    shapes = []
    calls, hook = recorded_calls(model)
    head = model.lm_head.register_forward_hook(lambda _, __, logits: shapes.append(logits.shape))
    with hook, head:
        result = explain_generation(model, prompt, tokenizer, answer=answer, n_samples=300, seed=0)
    assert result.values.shape == (1, 21, 200)
    assert sum(map(len, calls)) == result.n_queries.item() == 300
    assert len(calls) < 60
    assert sum(shape[0] for shape in shapes if shape[1] != 20) == 2  # the check's plain calls
    assert_close(result.values[0, 1:].sum(0), result.values[0, 0], atol=1e-10, rtol=0)
    assert_close(result.values.sum(2), result.output - result.base_value)
    assert not model.lm_head._forward_pre_hooks


def test_with_a_learned_control_tokens_add_up_and_errors_hold():
    model, tokenizer = language_model()
    settings = {"answer": " i like it", "control_variate": "learned"}
    truth = explain_generation(model, LONG, tokenizer, n_samples=1024, **settings)
    assert truth.exact.all()
    inside = []
    for seed in range(4):
        result = explain_generation(model, LONG, tokenizer, n_samples=200, seed=seed, **settings)
        assert_close(result.values[0, 1:].sum(0), result.values[0, 0], atol=1e-10, rtol=0)
        assert_close(result.values.sum(2), result.output - result.base_value)
        inside.append((result.values - truth.values).abs() < 1.96 * result.std_error)
    inside = torch.cat(inside).double()
    assert inside[:, 0].mean() > 0.8
    assert inside[:, 1:].mean() > 0.85


@pytest.mark.parametrize("architecture", ["llama", "t5"])
def test_the_default_answer_is_the_models_own(architecture):
    model, tokenizer = language_model(architecture)
    inputs = tokenizer(" who is it", return_tensors="pt")
    written = model.generate(
        **inputs, max_new_tokens=4, output_logits=True, return_dict_in_generate=True
    )
    ids = written.sequences[0, -4:]
    logs = torch.cat(written.logits).log_softmax(1)[range(4), ids]
    result = explain_generation(model, " who is it", tokenizer, max_new_tokens=4)
    assert_close(result.output[0, -2:], logs[-2:].double(), atol=1e-4, rtol=0)
    assert tokenizer.decode(ids).endswith("".join(result.output_names[1:]))


def test_the_end_token_is_left_out_unless_it_is_the_whole_answer():
    model, tokenizer = copy.deepcopy(language_model("llama"))
    inputs = tokenizer(" who is it", return_tensors="pt")
    first, second = model.generate(**inputs, max_new_tokens=2)[0, -2:].tolist()
    assert first != second
    for end in (first, second):
        model.generation_config.eos_token_id = [end]
        result = explain_generation(model, " who is it", tokenizer)
        assert result.output_names[1:] == [tokenizer.decode([first])]


def test_answer_names_spell_characters_that_take_several_tokens():
    model, tokenizer = language_model()
    result = explain_generation(model, "", tokenizer, answer=" good好!")
    assert result.output_names[1:] == [" good", "", "", "好", "!"]


def test_a_chat_templates_own_text_stays():
    model, tokenizer = language_model()
    chat = [{"role": "system", "content": " user \n"}, {"role": "user", "content": "who is"}]
    result, texts = asked(model, tokenizer, chat)
    assert result.player_names == [["user", "who", "is"]]
    assert tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True) in texts
    assert texts == {
        f"<|start|>system\n{a}<|end|>\n<|start|>user\n{b}{c}<|end|>\n<|start|>assistant\n"
        for a in ("", "user")
        for b in ("", "who")
        for c in ("", " is")
    }


def test_fields_and_documents_are_players():
    model, tokenizer = language_model()
    result, texts = asked(
        model, tokenizer, "{{{documents}}}{question}?{question}", fields=DOCUMENTS
    )
    assert result.player_names == [["the film", "a plot", "who"]]
    assert texts == {
        f"{{{a}{b}}}{c}?{c}"
        for a in ("", " the film")
        for b in ("", "\n\n a plot")
        for c in ("", " who")
    }


@pytest.mark.parametrize(
    ("players", "names"),
    [
        (None, ["the film", "a plot", "who"]),
        (["question"], ["who"]),
        ("words", ["the", "film", "a", "plot", "who"]),
    ],
)
def test_fields_in_a_chat(players, names):
    model, tokenizer = language_model()
    chat = [{"role": "user", "content": "{documents} Q:{question}"}]
    result, texts = asked(model, tokenizer, chat, fields=DOCUMENTS, players=players)
    assert result.player_names == [names]
    assert all("Q:" in text and text.endswith("assistant\n") for text in texts)
    assert len(texts) == 2 ** len(names)


def test_an_empty_document_gets_zero_at_no_cost():
    model, tokenizer = language_model()
    result, _ = asked(
        model,
        tokenizer,
        "Q{d}",
        fields={
            "d": ["", " film", ""],
        },
    )
    assert result.player_names == [["", "film", ""]]
    assert (result.values[0, 0] != 0).tolist() == [False, True, False]
    assert result.n_queries.item() == 2 + 2  # the end points, and their check


def test_a_begun_answer_is_continued_and_a_rewriting_template_is_refused():
    tokenizer = byte_level()
    chat = [{"role": "user", "content": "who"}, {"role": "assistant", "content": "it is"}]
    players = tokenize_prompt(tokenizer, Prompt.read(chat, None), None, {}).players
    assert players.text.endswith("assistant\nit is")
    assert players.names == ["who", "it", "is"]
    tokenizer.chat_template = "{{ messages[0]['content'][:2] }}"
    with pytest.raises(ValueError, match="rewrites"):
        tokenize_prompt(tokenizer, Prompt.read(chat[:1], None), None, {})


def test_a_pipeline_and_a_bare_function_of_ids():
    model, tokenizer = language_model()
    expected = explain_generation(model, " a film", tokenizer, answer=" is good").values
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
    assert_close(explain_generation(pipeline, " a film", answer=" is good").values, expected)
    bare = explain_generation(
        lambda ids: model(ids).logits, " a film", tokenizer, answer=" is good"
    )
    assert_close(bare.values, expected)


def test_resuming_keeps_the_generated_answer(tmp_path):
    model, tokenizer = language_model()
    first = explain_generation(model, LONG, tokenizer, max_new_tokens=3, n_samples=30, seed=0)
    first.save(tmp_path / "first")
    first = Result.load(tmp_path / "first")
    calls, hook = recorded_calls(model)
    with hook:
        more = explain_generation(
            model, LONG, tokenizer, max_new_tokens=3, n_samples=50, resume=first
        )
    assert sum(map(len, calls)) == 20 + 8
    assert more.output_names == first.output_names
    with pytest.raises(ValueError, match="answer"):
        explain_generation(model, LONG, tokenizer, answer=" bad", n_samples=50, resume=first)


def test_the_limit_counts_the_answer():
    model, tokenizer = language_model()
    prompt = " bad" * (LIMIT - 1)
    fits = explain_generation(model, prompt, tokenizer, answer=" a film", n_samples=2)
    assert fits.values.shape == (1, 3, LIMIT - 1)
    with pytest.raises(ValueError, match=f"answer has 3, but the model takes {LIMIT}"):
        explain_generation(model, prompt, tokenizer, answer=" a bad film")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokenizer": None}, "tokenizer must be"),
        ({"prompt": ["one", "two"]}, "one string, or one chat"),
        ({"prompt": [{"role": "user", "content": None}]}, "content of message 0"),
        ({"prompt": [{"role": "user", "content": "a"}], "players": [(0, 1)]}, "spans of a chat"),
        ({"prompt": "{a} {b}", "fields": {"a": "x"}}, "placeholder 'b'"),
        ({"prompt": "{a:>3}", "fields": {"a": "x"}}, "bare name"),
        ({"prompt": "{a}", "fields": {"a": "x", "b": "y"}}, "has no {b}"),
        ({"prompt": "{a}", "fields": {"a": [b"x"]}}, "must be a string"),
        ({"prompt": "{a}", "fields": {"a": "x"}, "players": ["b"]}, "list of names"),
        ({"players": "fields"}, "needs fields"),
        ({"answer": ""}, "no tokens"),
        ({"answer": [10**6]}, "vocabulary"),
        ({"answer": "a", "max_new_tokens": 3}, "max_new_tokens is for"),
        ({"max_new_tokens": 0}, "at least 1"),
        ({"max_new_tokens": LIMIT}, "the model takes"),
        ({"absence": "mask"}, "needs mask_token"),
        ({"n_samples": 1}, "n_samples"),
    ],
)
def test_bad_input_fails_before_any_call(arguments, message):
    model, tokenizer = language_model()
    calls, hook = recorded_calls(model)
    with hook, pytest.raises((TypeError, ValueError), match=message):
        explain_generation(model, **{"prompt": " a film", "tokenizer": tokenizer, **arguments})
    assert not calls


def test_a_classifier_is_sent_to_explain_text():
    model, tokenizer = classifier()
    with pytest.raises(ValueError, match="use explain_text"):
        explain_generation(model, "a film", tokenizer, answer="good")


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", ["llama", "t5"])
def test_gpu_agrees_with_cpu(architecture):
    model, tokenizer = language_model(architecture)
    settings = {"max_new_tokens": 3, "n_samples": 100, "seed": 0, "control_variate": "linear"}
    on_gpu = explain_generation(copy.deepcopy(model).cuda(), LONG, tokenizer, **settings)
    on_cpu = explain_generation(model, LONG, tokenizer, **settings)
    assert_close(on_gpu.values.cpu(), on_cpu.values, atol=1e-4, rtol=0)
