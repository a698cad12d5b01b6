"""A server on loopback that answers OpenAI's API as other servers do, going by their source.

| kind | Scoring |
|---|---|
| vllm | `echo` on completions, with ids or text, and `prompt_logprobs` on chats |
| sglang | `echo` on completions, with `logprobs` from 1. Gives no offsets |
| ignores | As llama.cpp: answers as usual, and lists only the tokens that it wrote |
| sharpened, flat | Pretends: the prompt's log-probabilities are scaled, or all 0 |
| openai | Chats only, and no unknown parameters |
| reasoning | That, and neither `max_tokens` nor `temperature` |
"""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import torch

from tests.text_models import LIMIT, language_model

KEY = "sk-test-0123456789abcdefghij"


class Rejected(Exception):
    def __init__(self, status, message, code=None):
        self.status, self.body = status, {"error": {"message": message, "code": code}}


class StandIn:
    """`write` maps a prompt's text to an answer, in place of the model's own.

    `gate` gets each request's number and text, and may raise `Rejected`.
    """

    def __init__(self, kind="vllm", write=None, gate=None, latency=0.0, loaded=None):
        self.kind, self.write, self.gate, self.latency = kind, write, gate, latency
        self.model, self.tokenizer = loaded or language_model("llama")
        self.context = LIMIT if loaded is None and write is None else 10**6
        self.requests, self.n_answered, self.n_tokens = [], 0, 0
        self.in_flight = self.most_in_flight = 0
        self.lock = threading.Lock()

    def handle(self, path, body):
        with self.lock:
            self.requests.append(body)
            number, self.in_flight = len(self.requests), self.in_flight + 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            time.sleep(self.latency * (1 + number % 3))
            with self.lock:
                self._check(path, body)
                text, ids = self._prompt(body)
            if self.gate:
                self.gate(number, text)
            with self.lock:
                return self._answer(body, text, ids)
        finally:
            with self.lock:
                self.in_flight -= 1

    def _check(self, path, body):
        if self.kind in ("openai", "reasoning"):
            if "chat" not in path:
                raise Rejected(404, "This is a chat model")
            if "prompt_logprobs" in body:
                raise Rejected(400, "Unknown parameter: prompt_logprobs")
        if self.kind == "reasoning" and "max_tokens" in body:
            raise Rejected(400, "'max_tokens' is not supported. Use 'max_completion_tokens'")
        if self.kind == "reasoning" and "temperature" in body:
            raise Rejected(400, "'temperature' does not support 0 with this model")

    def _prompt(self, body):
        if isinstance(prompt := body.get("prompt"), list):
            return self.tokenizer.decode(prompt), prompt
        if prompt is None:
            messages = [own | {"content": _flat(own.get("content"))} for own in body["messages"]]
            begun = self.kind == "vllm" and body.get("continue_final_message", False)
            prompt = self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=not begun,
                continue_final_message=begun,
                **body.get("chat_template_kwargs", {}),
            )
        return prompt, self.tokenizer.encode(prompt, add_special_tokens="prompt" in body)

    def _answer(self, body, text, ids):
        limit = body.get("max_tokens") or body.get("max_completion_tokens")
        if not ids or len(ids) + limit > self.context:
            raise Rejected(400, f"The maximum context length is {self.context} tokens")
        scores = body.get("logprobs")
        written = self._written(None if scores else self.write, text, ids, limit)
        finish = "length" if len(written) >= limit else "stop"
        written, said = written[:limit], self.tokenizer.decode(written[:limit], True)
        entries = self._entries(ids + written) if scores else []
        choice, reply = {"index": 0, "finish_reason": finish}, {}
        if "messages" in body:
            choice["message"] = {"role": "assistant", "content": said}
            own = [{"token": t, "logprob": n, "top_logprobs": []} for t, n in entries[len(ids) :]]
            choice["logprobs"] = {"content": own} if scores else None
            if self.kind == "vllm" and "prompt_logprobs" in body:
                places = zip(ids[1:], entries[1:], strict=False)
                own = [{i: {"logprob": n, "decoded_token": t}} for i, (t, n) in places]
                reply["prompt_logprobs"] = [None, *own]
        else:
            echoes = body.get("echo") and self.kind != "ignores"
            choice["text"] = text * bool(echoes) + said
            if scores:
                tokens, numbers = zip(*(entries if echoes else entries[len(ids) :]), strict=True)
                offsets = [len("".join(tokens[:k])) for k in range(len(tokens))]
                choice["logprobs"] = {"tokens": tokens, "token_logprobs": numbers}
                choice["logprobs"]["text_offset"] = [
                    -1 if self.kind == "sglang" else own for own in offsets
                ]
        self.n_answered += 1
        self.n_tokens += len(ids) + len(written)
        usage = {"prompt_tokens": len(ids), "completion_tokens": len(written)}
        return reply | {"choices": [choice], "usage": usage}

    def _written(self, write, text, ids, limit):
        if write:
            return self.tokenizer.encode(write(text), add_special_tokens=False)
        row = torch.tensor([ids])
        given = {"attention_mask": torch.ones_like(row), "max_new_tokens": limit}
        return self.model.generate(row, **given, do_sample=False)[0, len(ids) :].tolist()

    @torch.no_grad()
    def _entries(self, ids):
        logs = self.model(torch.tensor([ids])).logits[0].log_softmax(1)
        numbers = [None, *logs[range(len(ids) - 1), ids[1:]].tolist()]
        if self.kind == "sharpened":
            numbers = [None, *(own / 20 for own in numbers[1:-1]), numbers[-1]]
        if self.kind == "flat":
            numbers = [None] + [0.0] * (len(ids) - 1)
        return [(self.tokenizer.decode([i]), n) for i, n in zip(ids, numbers, strict=True)]


def _flat(content):
    parts = content if isinstance(content, list) else [{"text": content or ""}]
    return "\n".join(part.get("text", "") for part in parts)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, reply = 200, self.server.stand_in.handle(self.path, body)
        except Rejected as rejected:
            status, reply = rejected.status, rejected.body
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(data))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        """Nothing is printed."""


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(*arguments, max_retries=0, **settings):
    """A `StandIn`, with its `client`."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.stand_in = own = StandIn(*arguments, **settings)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            with openai.OpenAI(base_url=url, api_key=KEY, max_retries=max_retries) as own.client:
                yield own
        finally:
            server.shutdown()
