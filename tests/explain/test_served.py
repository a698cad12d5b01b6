import math
import socket
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager
from functools import partial

import openai
import pytest
from torch.testing import assert_close

from captum_gefa import Result, Served, explain_generation
from tests.explain.test_citations import ANSWER, FIELDS, PROMPT, cited, reader
from tests.stand_in_server import KEY, Rejected, serving
from tests.text_models import language_model

TEXT = "it is{notes} but{question}"
CHAT = [{"role": "system", "content": "very good"}, {"role": "user", "content": TEXT}]
SMALL = {"notes": [" the film. a plot.", " not good", " who was 好"], "question": " who?"}
SCORED = {"fields": SMALL, "answer": " a dull film. it is 好 bad!", "outputs": "sentences"}
NOTES = {"fields": FIELDS, "players": {"notes": "sentences"}, "seed": 0}


def local(prompt=TEXT, **arguments):
    model, tokenizer = language_model("llama")
    return explain_generation(model, prompt, tokenizer, **SCORED | arguments)


def served(server, prompt=TEXT, tokenizer=None, settings=None, **arguments):
    model = Served(server.client, "small", **settings or {})
    return explain_generation(model, prompt, tokenizer, **arguments)


def test_an_answer_that_the_server_breaks_off_is_a_failure_and_is_not_logged():
    with serving("openai", write=reader) as server:
        answer, calls = server._answer, []

        def breaking(*arguments):
            calls.append(reply := answer(*arguments))
            if len(calls) == 9:
                reply["choices"][0] |= {"finish_reason": "abort", "message": {"content": ""}}
            return reply

        server._answer, chat = breaking, [{"role": "user", "content": PROMPT}]
        with pytest.raises(ConnectionError, match="broke off") as raised:
            served(server, chat, **NOTES)
        resumed = served(server, chat, resume=raised.value.partial_result, **NOTES)
        assert cited(resumed) == cited(served(server, chat, **NOTES))


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("prompt", "arguments"),
    [
        (TEXT, {"players": {"notes": "sentences"}}),
        (CHAT, {"outputs": "tokens"}),
        (CHAT, {"outputs": [(0, 7), (3, 24)], "absence": "mask", "mask_token": "?"}),
    ],
)
def test_with_the_tokenizer_it_is_the_local_game(kind, prompt, arguments):
    with serving(kind) as server:
        result = served(server, prompt, server.tokenizer, **SCORED | arguments)
    expected = local(prompt, **arguments)
    assert_close(result.values, expected.values)
    assert (result.output_names, result.exact) == (expected.output_names, True)
    assert result.n_tokens == server.n_tokens


@pytest.mark.parametrize(("kind", "prompt"), [("vllm", TEXT), ("sglang", TEXT), ("vllm", CHAT)])
def test_so_it_is_without_one_where_the_text_keeps_its_tokens(kind, prompt):
    arguments = {"answer": "a dull film. it is 好 bad!", "players": {"notes": "sentences"}}
    with serving(kind) as server:
        result = served(server, prompt, **SCORED | arguments)
    assert_close(result.values, local(prompt, **arguments).values)
    assert result.output_names[1:] == ["a dull film.", "it is 好 bad!"]


@pytest.mark.filterwarnings("ignore:the model had not finished")
def test_a_servers_own_answer_is_scored_within_its_context():
    with serving(write=lambda _: " a dull film. it is bad") as server:
        server.context = 200
        result = served(server, fields=SMALL)
    assert result.answer == " a dull film. it is bad"
    assert_close(result.values, local(answer=result.answer).values)


@pytest.mark.parametrize("kind", ["ignores", "sharpened", "flat", "openai", "reasoning"])
def test_a_server_that_does_not_really_score_answers_again(kind):
    with serving(kind, reader) as server:
        result = served(server, PROMPT, fields=FIELDS)
        with pytest.raises(ValueError, match="scores=True needs a server that scores"):
            served(server, PROMPT, settings={"scores": True}, fields=FIELDS)
    assert_close(result.values, explain_generation(batched, PROMPT, fields=FIELDS).values)
    assert "survival" in repr(result)


def batched(prompts):
    return [*map(reader, prompts)]


def test_a_server_that_stops_scoring_or_has_another_tokenizer_is_refused():
    def gate(number, _):
        server.kind = "ignores" if number > 6 else "vllm"

    with serving(gate=gate) as server, pytest.raises(ValueError, match="has not scored"):
        served(server, **SCORED)
    with serving() as server, pytest.raises(ValueError, match="tokenizer is not the served"):
        served(server, TEXT, language_model("t5")[1], **SCORED)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_requests_run_side_by_side_and_the_client_retries_429():
    def gate(number, _):
        if number > 12:  # past the check, they pile up until the limit is reached
            wait_until(lambda: server.most_in_flight >= 5, seconds=10)
        if number % 10 == 0:
            raise Rejected(429, "slow down")

    with serving("openai", reader, gate, latency=0.002, max_retries=4) as server:
        result = served(server, PROMPT, settings={"concurrency": 5}, **NOTES)
    assert server.most_in_flight == 5
    assert server.n_answered == result.n_queries.item() <= 128
    assert len(server.requests) > server.n_answered + 10
    assert cited(result) == [[(0, True)], [(2, True)], []]


@pytest.mark.parametrize("kind", ["sglang", "openai"])
def test_a_failure_costs_one_request(kind, tmp_path):
    def gate(number, _):
        if number == 30:
            raise Rejected(503, "gone")

    arguments = NOTES | {"n_samples": 60, "checkpoint": tmp_path / "run.gefa"}
    with serving(kind, reader, gate, latency=0.003) as server:
        with pytest.raises(openai.InternalServerError) as caught:
            served(server, PROMPT, **arguments)
        n_preparing = 3 * (kind == "sglang")
        assert caught.value.partial_result.n_queries.item() == server.n_answered - n_preparing
        assert Result.load(tmp_path / "run.gefa").n_tokens == server.n_tokens
        result = served(server, PROMPT, **arguments)
    assert server.n_answered == result.n_queries.item() + result.n_resume_queries + n_preparing
    assert result.n_tokens == server.n_tokens
    with serving(kind, reader) as server:
        assert_close(result.values, served(server, PROMPT, n_samples=60, **NOTES).values)


@pytest.mark.parametrize("kind", ["sglang", "openai"])
@pytest.mark.parametrize("error", [(400, "No.", "content_filter"), (403, "No."), (500, "No.")])
def test_a_prompt_that_is_always_refused_is_reported(kind, error, tmp_path):
    def gate(_, text):
        if "museum" in text and "ferry" not in text and "Buses" not in text:
            raise Rejected(*error)

    arguments = {"fields": FIELDS, "checkpoint": tmp_path / "run.gefa"}
    with serving(kind, reader, gate) as server:
        if error[0] == 500:  # at first it may be an outage
            with pytest.raises(openai.InternalServerError):
                served(server, PROMPT, **arguments)
        with pytest.warns(UserWarning, match="no answer to 1 of the prompts"):
            result = served(server, PROMPT, **arguments)
    assert result.refused == Result.load(tmp_path / "run.gefa").refused == [[0]]
    assert "refused 1 of the prompts" in repr(result)
    assert result.values.isfinite().all()
    assert not result.exact


@pytest.mark.parametrize("n_failing", [1, math.inf])
def test_a_passing_or_a_general_rejection_is_no_refusal(n_failing):
    def gate(number, _):
        if 5 <= number < 5 + n_failing:
            raise Rejected(400, "Your balance is too low")

    with serving("openai", reader, gate) as server:
        if n_failing == 1:
            assert served(server, PROMPT, fields=FIELDS).refused == []
            return
        with pytest.raises(openai.BadRequestError) as caught:
            served(server, PROMPT, fields=FIELDS)
    assert caught.value.partial_result.refused == []


@pytest.mark.parametrize("first", [1, 8])
def test_no_key_reaches_a_message_or_a_file(first, tmp_path):
    other = "another-secret-0123456789"

    def gate(number, _):
        if number >= first:
            raise Rejected(401, f"Incorrect API key provided: {KEY} or {other}")

    settings = {"extra_headers": {"X-Api-Key": other}}
    with serving("openai", lambda text: f"{reader(text)} {KEY}", gate) as server:
        with pytest.raises(openai.AuthenticationError) as caught:
            served(server, PROMPT, settings=settings, checkpoint=tmp_path / "run.gefa", **NOTES)
        shown = [repr(Served(server.client, "small", **settings)), repr(vars(caught.value))]
    shown += [*traceback.format_exception(caught.value), repr(caught.value)]
    shown += [file.read_bytes().decode("latin-1") for file in tmp_path.iterdir()]
    assert "Incorrect API key" in str(caught.value)
    assert (caught.value.partial_result is None) == (first == 1) == (not [*tmp_path.iterdir()])
    assert not any(KEY in own or other in own for own in shown)


@pytest.mark.parametrize("kind", ["sglang", "openai"])
def test_a_cap_on_tokens_is_never_passed(kind):
    with serving(kind, reader) as server:
        cost = served(server, PROMPT, token_budget=9000, dry_run=True, **NOTES)
        with pytest.raises(ValueError, match="token_budget=100 is too small"):
            served(server, PROMPT, token_budget=100, **NOTES)
        assert not server.requests
        first = served(server, PROMPT, token_budget=9000, **NOTES)
        assert 2000 < first.n_tokens == server.n_tokens <= cost.tokens <= 9000
        more = served(server, PROMPT, token_budget=16000, resume=first, **NOTES)
    assert first.n_tokens < more.n_tokens == server.n_tokens <= 16000
    assert first.n_queries < more.n_queries
    assert more.answer == ANSWER


def test_chats_reach_the_server_whole():
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": '{"a": 1}'}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    chat = [
        {"role": "user", "content": [image, {"type": "text", "text": "When is it closed?"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": FIELDS["notes"][0]},
    ]
    options = {"tools": [{"type": "function", "function": {"name": "look"}}], "thinks": False}
    with serving("ignores", reader) as server:
        result = served(server, chat, settings={"stop": ["#"]}, chat_template_kwargs=options)
    assert result.player_origins == [("tool", 2, None)] * 3
    assert server.requests[1]["messages"] == chat
    for request in server.requests[1:]:
        assert request["messages"][:2] == chat[:2]
        assert (request["tools"], request["stop"]) == (options["tools"], ["#"])
        assert request["chat_template_kwargs"] == {"thinks": False}


def test_a_cut_answer_says_so_and_another_model_is_not_resumed():
    with serving("openai", reader) as server:
        with pytest.warns(UserWarning, match="had not finished"):
            result = served(server, PROMPT, fields=FIELDS, max_new_tokens=9)
        assert "cut short" in repr(result)
        other = Served(server.client, "large")
        with pytest.raises(ValueError, match="different model"):
            explain_generation(other, PROMPT, fields=FIELDS, max_new_tokens=9, resume=result)


def test_bad_input_fails_before_any_request():
    with serving() as server:
        for settings, arguments, message in [
            ({"concurrency": 0}, {}, "concurrency"),
            ({"max_tokens": 5}, {}, "max_new_tokens"),
            ({"top_q": 5}, {}, "top_q"),
            ({"scores": False}, {"outputs": "tokens"}, "needs a server that scores"),
            ({}, {"absence": "zero"}, "local model"),
            ({}, {"answer": [1, 2]}, "answer must be"),
            ({}, {"players": "tokens"}, "needs a tokenizer"),
            ({}, {"batch_size": 4}, "concurrency"),
            ({}, {"n_samples": 1}, "n_samples"),
            ({}, {"scorer": 3}, "scorer must be"),
        ]:
            with pytest.raises((TypeError, ValueError), match=message):
                served(server, settings=settings, fields=SMALL, **arguments)
        with pytest.raises(TypeError, match="model is a client"):
            explain_generation(server.client, "a")
        with pytest.raises(TypeError, match="client must be"):
            Served(openai.AsyncOpenAI(base_url=server.client.base_url, api_key=KEY), "small")
    assert not server.requests


@contextmanager
def transformers_serve(name, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", name]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            wait_until(lambda: process.poll() is not None or "Uvicorn running" in log.read_text())
            assert process.poll() is None, log.read_text()
            yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused")
        finally:
            process.kill()


@pytest.mark.filterwarnings("ignore:the model had not finished")
def test_a_real_server_answers_as_the_model_does(tmp_path):
    pytest.importorskip("transformers.cli.serve")
    model, tokenizer = language_model("llama")
    for own in (model, tokenizer):
        own.save_pretrained(name := str(tmp_path / "model"))

    def locally(prompts):
        if not isinstance(prompts[0], str):
            options = {"tokenize": False, "add_generation_prompt": True}
            prompts = tokenizer.apply_chat_template(prompts, **options)
        rows = [tokenizer(prompt, return_tensors="pt") for prompt in prompts]
        written = (model.generate(**own, max_new_tokens=6)[0, -6:] for own in rows)
        return [tokenizer.decode(ids, skip_special_tokens=True) for ids in written]

    def scorer(part, answer):
        return sum(map(ord, answer)) % 100

    arguments = {"fields": SMALL, "answer": "a"}
    with transformers_serve(name, tmp_path / "log") as client:
        served = partial(explain_generation, Served(client, name), max_new_tokens=6, **arguments)
        assert "survival" in repr(served(TEXT))  # it ignores `echo`
        for prompt in (TEXT, CHAT):
            expected = explain_generation(locally, prompt, scorer=scorer, **arguments).values
            assert expected.abs().min() > 0
            assert_close(served(prompt, scorer=scorer).values, expected)
