"""Real chats: the model must read what the template itself gives for the whole."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

from captum_gefa import explain_generation
from captum_gefa.games.text.templates import filled, read_fields
from tests.explain.test_generation import asked
from tests.text_models import language_model

#: With the habits of Qwen's, Llama's and Granite's templates.
TEMPLATE = (
    "{% for t in tools or [] %}{{ t.function.name }}{% endfor %}"
    "{% for d in documents or [] %}[{{ d.title }}]{{ d.text }}{% endfor %}"
    "{% for m in messages %}<|start|>"
    "{% if m.role == 'tool' %}{{ m.content | tojson }}"
    "{% elif m.content is string %}{{ m.content.split('</think>')[-1].lstrip() }}"
    "{% else %}{% for part in m.content or [] %}({{ part.text }}){% endfor %}{% endif %}"
    "{% for c in m.tool_calls or [] %}{% for k, v in c.function.arguments.items() %}"
    "{{ k }}={{ v }}{% endfor %}{% endfor %}<|end|>{% endfor %}"
    "{% if enable_thinking is false %}<think></think>{% endif %}"
)
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": '{"q": 7}'}}
PARTS = [{"role": "user", "content": [{"type": "text", "text": t} for t in ("who is", "it")]}]


def read(chat, template=TEMPLATE, **arguments):
    """The players, and the longest and the shortest text that the model read."""
    model, tokenizer = language_model()
    tokenizer, before = copy.deepcopy(tokenizer), copy.deepcopy(chat)
    tokenizer.chat_template = template or tokenizer.chat_template
    result, texts = asked(model, tokenizer, chat, **arguments)
    assert chat == before
    return result.player_names[0], max(texts, key=len), min(texts, key=len)


def test_parts_reach_a_template_that_reads_them_and_are_joined_for_others():
    names = ["who", "is", "it"]
    assert read(PARTS) == (names, "<|start|>(who is)(it)<|end|>", "<|start|>()()<|end|>")
    for template in ("{{ messages[0].content }}", "{{ '' + messages[0].content }}"):
        assert read(PARTS, template) == (names, "who is\nit", "\n")


def test_tool_calls_and_their_results():
    chat = [
        {"role": "user", "content": "who. is it?"},
        ChatCompletionMessage(role="assistant", content=None, tool_calls=[CALL]),
        {"role": "tool", "tool_call_id": "1", "content": 'a "film". not good.'},
    ]
    options = {"tools": [{"type": "function", "function": {"name": "look"}}]}
    names, whole, empty = read(chat, outputs="sentences", chat_template_kwargs=options)
    assert names == [r"a \"film\".", "not good."]
    assert empty == 'look<|start|>who. is it?<|end|><|start|>q=7<|end|><|start|>""<|end|>'
    assert whole == empty.replace('""', json.dumps(chat[2]["content"]))
    chat[2]["content"] = {"a": [1]}
    assert '{"a": [1]}' in read(chat, None, outputs="sentences")[1]


def test_thinking_and_its_option():
    chat = [
        {"role": "assistant", "content": "<think>dull plot</think>\n\ngood"},
        {"role": "user", "content": "who"},
    ]
    names, whole, _ = read(chat, chat_template_kwargs={"enable_thinking": False})
    assert names == ["good", "who"]
    assert whole == "<|start|>good<|end|><|start|>who<|end|><think></think>"


def test_a_message_that_the_template_rewrites_stays():
    chat = [{"role": "system", "content": "good"}, {"role": "user", "content": "who"}]
    template = "{{ messages[0].content[:2] }} {{ messages[1].content }}"
    assert read(chat, template) == (["who"], "go who", "go")


def test_documents_as_dicts():
    documents = [{"title": "A", "text": "good", "year": 7}, {"title": "B", "text": "bad"}]
    chat = [{"role": "user", "content": "who"}]
    names, _, empty = read(chat, chat_template_kwargs={"documents": documents})
    assert (names, empty) == (["good", "bad"], "[A][B]<|start|>who<|end|>")
    with pytest.raises(ValueError, match="leaves out 'documents'"):
        read(chat, None, chat_template_kwargs={"documents": documents})
    names, *_ = read([{"role": "user", "content": "{d}"}], fields={"d": documents})
    assert names == ["title: A\ngood\nyear: 7", "title: B\nbad"]


def test_json_beside_fields():
    chat = [
        {"role": "system", "content": 'Say {"a": {"b": 1}} or {x} {'},
        {"role": "user", "content": '{"q": {"d": "{d}"}}'},
    ]
    _, whole, _ = read(chat, fields={"d": "{d}}"})
    assert (
        whole == '<|start|>Say {"a": {"b": 1}} or {x} {<|end|><|start|>{"q": {"d": "{d}}"}}<|end|>'
    )


@given(st.recursive(st.integers(), lambda inner: st.dictionaries(st.text("ab"), inner, min_size=1)))
def test_any_json_stays_as_it_is(value):
    text = json.dumps(value)
    assert filled(f"{text} {{d}} {text}", read_fields({"d": "x"}))[0] == f"{text} x {text}"


@pytest.mark.parametrize(
    ("chat", "options", "message"),
    [
        ([{"role": "user", "content": [{"type": "image_url"}]}], None, "type 'image_url'"),
        ([{"role": "user", "content": [{"type": "text", "text": 3}]}], None, "message 0"),
        ([{"role": "user"}], None, "message 0"),
        ("who", {"tools": [1]}, "list of messages"),
        (PARTS, {"tokenize": True}, "cannot set tokenize"),
        (PARTS, {"documents": [{"title": "A"}]}, "document 0 has no"),
        (PARTS, [], "must be a dict"),
    ],
)
def test_bad_chats_are_refused(chat, options, message):
    model, tokenizer = language_model()
    with pytest.raises((TypeError, ValueError), match=message):
        explain_generation(model, chat, tokenizer, chat_template_kwargs=options)
