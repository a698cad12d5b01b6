"""A language model behind OpenAI's API, and how its replies are read."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from captum_gefa._extras import require
from captum_gefa.models.secrets import Secrets

MAX_CONCURRENCY = 1024
#: What `explain_generation` decides.
_RESERVED = ("model", "prompt", "messages", "stream", "n", "echo", "logprobs", "tools")
_LIMITS = ("max_tokens", "max_completion_tokens")
#: Options that say how any request travels, and their names in the client's `post`.
_TRANSPORT = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
#: Statuses that may blame one prompt, or else the whole account.
REJECTIONS = (400, 403, 413, 422, 451)
_FILTERED = re.compile(
    r"content[ _-]?(filter|policy|management|moderation)|usage polic|flagged|guardrail", re.I
)

#: Text or token ids to continue, or a chat: its `messages`, and its template's keywords.
Request = str | list[int] | dict[str, Any]


class Unanswered(Exception):
    """The model has refused this prompt, at a cost of so many tokens."""

    def __init__(self, why: str, n_tokens: int = 0) -> None:
        super().__init__(why)
        self.n_tokens = n_tokens


@dataclass(frozen=True)
class Reply:
    """One request's answer. The counts are None if the server gives none."""

    text: str
    n_read: int | None = None
    n_written: int | None = None
    #: It ended at the limit on its length.
    is_cut: bool = False
    calls_tools: bool = False
    #: Each token's text and log-probability: those of the prompt, if echoed, and those written.
    echoed: list[tuple[str, float]] = field(default_factory=list)
    written: list[tuple[str, float]] = field(default_factory=list)


class Served:
    """A language model behind an OpenAI-compatible API, to pass to `explain_generation`.

    If the server gives the log-probabilities of a prompt's own tokens, the answer is scored.
    Otherwise the model answers each masked prompt again. Needs the `openai` extra.

    Parameters
    ----------
    client : openai.OpenAI
        It holds the address and the key, and does all retrying: set its `max_retries` and
        `timeout`. A Result holds nothing of it.
    name : str
        The model's name on the server.
    concurrency : int, default 8
        The most requests in flight, up to 1,024.
    scores : bool, optional
        Whether the server can score a given answer. By default two requests try that. False always
        answers again, and True makes it an error if the server cannot.
    **options
        The client's keywords for each request for an answer, such as `stop`, `reasoning_effort` or
        `extra_body`; `timeout` and the `extra_` ones go with all requests. `temperature` is 0 by
        default, if the server allows it. The limit on tokens and `tools` are refused here:
        `explain_generation` takes `max_new_tokens` and `chat_template_kwargs`.

    Examples
    --------
    >>> from openai import OpenAI
    >>> from captum_gefa import Served, explain_generation
    >>> model = Served(OpenAI(base_url="http://127.0.0.1:8000/v1", api_key="none"), "my-model")
    >>> cost = explain_generation(model, "It rains. Ann is in. Who is in?", dry_run=True)
    """

    def __init__(
        self,
        client: Any,
        name: str,
        *,
        concurrency: int = 8,
        scores: bool | None = None,
        **options: Any,
    ) -> None:
        _check_client(client)
        if not isinstance(name, str) or not name:
            raise TypeError("name must be the model's name on the server, as a string")
        if isinstance(concurrency, bool) or not isinstance(concurrency, Integral):
            raise TypeError(f"concurrency must be an integer, not {concurrency!r}")
        if not 1 <= concurrency <= MAX_CONCURRENCY:
            raise ValueError(
                f"concurrency must be from 1 to {MAX_CONCURRENCY:,}, not {concurrency}"
            )
        if not isinstance(scores, bool | None):
            raise TypeError(f"scores must be True, False or None, not {scores!r}")
        _check_options(client, options)
        self._client: Any = client
        self._options: dict[str, Any] = options
        self.name: str = name
        self.concurrency: int = int(concurrency)
        self.scores: bool | None = scores

    def __repr__(self) -> str:
        return f"Served({self.name!r}, concurrency={self.concurrency})"


class Server:
    """One call's requests to a `Served` model. Any thread may make them."""

    def __init__(self, served: Served) -> None:
        self.served, self._client, options = served, served._client, served._options
        self._secrets = Secrets(self._client, options)
        self._transport = {name: options[name] for name in _TRANSPORT if name in options}
        #: What decides the answers, without anything that may hold a key.
        self.options = {name: own for name, own in options.items() if name not in _TRANSPORT}
        #: What the first request has shown the server to need.
        self.habits = {"limit": _LIMITS[0], "greedy": True, "chat": False}

    def generate(self, request: Request, limit: int) -> Reply:
        if isinstance(request, str) and self.habits["chat"]:
            request = {"messages": [{"role": "user", "content": request}]}
        greedy = {"temperature": 0} if self.habits["greedy"] else {}
        return self._send(request, greedy | self.options | {str(self.habits["limit"]): limit})

    def echo(self, request: Request) -> Reply:
        """Ask for the log-probabilities of the prompt's own tokens, and for one more token."""
        options = {"max_tokens": 1, "temperature": 0, "extra_body": self.options.get("extra_body")}
        if isinstance(request, dict):  # vLLM's extension
            return self._send(request, options | {"logprobs": True}, {"prompt_logprobs": 0})
        return self._send(request, options | {"echo": True, "logprobs": 1})

    def adapts_to(self, error: Exception, request: Request) -> bool:
        """Take up what a refused first request asks for, if that is something new."""
        status, before = status_of(error), dict(self.habits)
        if status not in (400, 404, 405, 422, 501):
            return False
        if _LIMITS[1] in str(error) and (self.habits["chat"] or isinstance(request, dict)):
            self.habits["limit"] = _LIMITS[1]
        if self.habits == before and "temperature" in str(error):
            self.habits["greedy"] = False
        if self.habits == before and isinstance(request, str):
            self.habits["chat"] = True
        return self.habits != before

    def _send(
        self, request: Request, options: dict[str, Any], extra: dict[str, Any] | None = None
    ) -> Reply:
        create: Callable[..., Any] = self._complete
        options = options | self._transport
        if isinstance(request, dict):
            options, create = _with_chat(options, request, extra or {}), self._chat
        else:
            options["prompt"] = request
        try:
            return self._read(create(model=self.served.name, **options))
        except Exception as error:
            self._secrets.hide_in(error)
            if status_of(error) and is_filtered(error):
                raise Unanswered(f"{error!s:.300}") from None
            raise

    def _chat(self, **options: Any) -> Any:
        return self._client.chat.completions.create(**options)

    def _complete(self, extra_body: Any = None, **body: Any) -> Any:
        """The client's own method is deprecated, as OpenAI's models take only chats."""
        options = {own: body.pop(name) for name, own in _TRANSPORT.items() if name in body}
        kind, body = require("openai.types", "openai").Completion, body | dict(extra_body or {})
        return self._client.post("/completions", cast_to=kind, body=body, options=options)

    def _read(self, response: Any) -> Reply:
        if not getattr(response, "choices", None):
            raise ValueError(f"the server's reply has no choices: {response}")
        choice, usage = response.choices[0], response.usage
        n_read, n_written = (getattr(usage, f"{n}_tokens", None) for n in ("prompt", "completion"))
        message = getattr(choice, "message", None)
        if choice.finish_reason == "content_filter" or getattr(message, "refusal", None):
            raise Unanswered("the server's content filter", (n_read or 0) + (n_written or 0))
        if choice.finish_reason in ("abort", "error"):  # vLLM's and SGLang's, with status 200
            raise ConnectionError(f"the server broke off its answer ({choice.finish_reason})")
        calls = [own.function for own in getattr(message, "tool_calls", None) or ()]
        lines = [message.content if message else choice.text]
        lines += [f"{call.name}({call.arguments})" for call in calls]
        text = self._secrets.hidden_in_answer("\n".join(filter(None, lines)))
        logs = _chat_logs(response) if message else _text_logs(choice, n_read, n_written)
        return Reply(text, n_read, n_written, choice.finish_reason == "length", bool(calls), *logs)


def status_of(error: BaseException) -> int | None:
    return getattr(error, "status_code", None)


def is_filtered(error: BaseException) -> bool:
    """Whether its words blame the prompt's content, and not a service that is down."""
    is_down = isinstance(error, OSError) and not hasattr(error, "response")
    blamed = status_of(error) in (None, *REJECTIONS) and not is_down
    return blamed and bool(_FILTERED.search(str(error)))


def _with_chat(
    options: dict[str, Any], chat: dict[str, Any], extra: dict[str, Any]
) -> dict[str, Any]:
    """Tools have a parameter. Open servers take the template's other keywords in the body."""
    own = {name: chat[name] for name in ("messages", "tools") if name in chat}
    body = dict(options.get("extra_body") or {}) | extra
    if keywords := {name: value for name, value in chat.items() if name not in own}:
        body["chat_template_kwargs"] = body.get("chat_template_kwargs", {}) | keywords
    if extra and chat["messages"][-1]["role"] == "assistant":
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    return options | own | {"extra_body": body}


def _text_logs(choice: Any, n_read: int | None, n_written: int | None) -> tuple[Any, Any]:
    """A server that ignores `echo` lists only what it wrote, so the entries are counted."""
    logs = getattr(choice, "logprobs", None)
    tokens, numbers = (getattr(logs, name, None) or () for name in ("tokens", "token_logprobs"))
    entries = [(token, _number(own)) for token, own in zip(tokens, numbers, strict=False)]
    if not n_read or not n_read <= len(entries) <= n_read + (n_written or 1):
        return [], []
    return entries[:n_read], entries[n_read:]


def _chat_logs(response: Any) -> tuple[Any, Any]:
    """Each place of `prompt_logprobs` lists the prompt's own token first; the first has none."""
    places = getattr(response, "prompt_logprobs", None) or ()
    if len(places) != getattr(response.usage, "prompt_tokens", None):
        return [], []
    own: list[Any] = [next(iter(place.values())) if place else {} for place in places]
    written = getattr(getattr(response.choices[0], "logprobs", None), "content", None) or ()
    return (
        [(entry.get("decoded_token") or "", _number(entry.get("logprob"))) for entry in own],
        [(entry.token, _number(entry.logprob)) for entry in written],
    )


def _number(value: Any) -> float:
    return math.nan if value is None else float(value)


def _check_client(client: Any) -> None:
    create = getattr(getattr(getattr(client, "chat", None), "completions", None), "create", None)
    if create is None or inspect.iscoroutinefunction(inspect.unwrap(create)):
        raise TypeError(
            f"client must be an openai.OpenAI, not {type(client).__name__}; the extra "
            '"captum-gefa[openai]" installs it'
        )


def _check_options(client: Any, options: Mapping[str, Any]) -> None:
    known = inspect.signature(client.chat.completions.create).parameters
    takes_any = any(own.kind is own.VAR_KEYWORD for own in known.values())
    for name in options:
        if name in (*_RESERVED, *_LIMITS):
            raise ValueError(
                f"Served cannot set {name}; explain_generation does, and takes max_new_tokens "
                "and chat_template_kwargs"
            )
        if name not in known and not takes_any:
            raise TypeError(f"Served got {name!r}, which the client does not take; use extra_body")
