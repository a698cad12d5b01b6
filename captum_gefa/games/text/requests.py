"""Paying for a server's or a function's replies, and telling a refusal from a failure."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from captum_gefa.engine.queries.meter import Meter
from captum_gefa.games.text.rewriting import likely_tokens, most_tokens
from captum_gefa.models import Model
from captum_gefa.models.concurrency import as_answered
from captum_gefa.models.forms import as_given
from captum_gefa.models.served import (
    REJECTIONS,
    Reply,
    Request,
    Served,
    Server,
    Unanswered,
    is_filtered,
    status_of,
)
from captum_gefa.storage.fingerprints import digest

Replies = Iterator[tuple[slice, list[Reply | None]]]
Send = Callable[[Request], Reply]

_TOO_LONG = re.compile(r"context|max(imum)?.model.len|too (large|long)|at most", re.IGNORECASE)
_GREETING = "Hi"


class ServerChannel:
    """Requests to a `Served` model, side by side."""

    def __init__(self, served: Served, stochastic: bool | None, meter: Meter) -> None:
        if stochastic not in (None, True, False):
            raise TypeError(f"stochastic must be True, False or None, not {stochastic!r}")
        self.server, self.stochastic, self.meter = Server(served), stochastic, meter
        self.identity = served.name, self.server.options

    @property
    def habits(self) -> dict[str, Any]:
        return self.server.habits

    def first_answer(self, request: Request, limit: int, may_lower: bool) -> tuple[Reply, int]:
        """The answer to the whole prompt, and the limit that the server has room for."""
        while True:
            send = partial(self.server.generate, limit=limit)
            try:
                return self.pay(send, request, most_tokens(request) + limit), limit
            except Unanswered as refusal:
                raise ValueError(f"prompt is refused as a whole: {refusal}") from None
            except Exception as error:
                if status_of(error) == 400 and _TOO_LONG.search(str(error)):
                    if not (may_lower and (limit := limit // 2)):
                        raise
                elif not self.server.adapts_to(error, request):
                    raise

    def written(self, request: Callable[[int], Request], n: int, limit: int, most: int) -> Replies:
        return self.replies(partial(self.server.generate, limit=limit), request, n, most)

    def replies(self, send: Send, request: Callable[[int], Request], n: int, most: int) -> Replies:
        """To `n` requests of at most `most` tokens each."""
        limit = self.server.served.concurrency
        for row, reply in as_answered(lambda k: self.ask(send, request(k), most), n, limit):
            yield slice(row, row + 1), [reply]

    def ask(self, send: Send, request: Request, most: int) -> Reply | None:
        """None if this prompt is refused: by a filter, or twice while another is answered."""
        for is_last in (False, True):
            try:
                return self.pay(send, request, most)
            except Unanswered:
                break
            except Exception as error:
                if not self._may_be_refusal(error, request):
                    raise
                if not is_last:
                    greeting = {"messages": [{"role": "user", "content": _GREETING}]}
                    self.pay(send, greeting if isinstance(request, dict) else _GREETING, most)
        return None

    def pay(self, send: Send, request: Request, most: int) -> Reply:
        with self.meter.holding(most):
            try:
                reply = send(request)
            except Unanswered as refusal:
                self.meter.add(refusal.n_tokens)
                raise
            n_written = likely_tokens(reply.text) if reply.n_written is None else reply.n_written
            self.meter.add((reply.n_read or likely_tokens(request)) + n_written)
        return reply

    def _may_be_refusal(self, error: Exception, request: Request) -> bool:
        """An internal error is raised, unless an earlier call has met it on this prompt too."""
        if status_of(error) != 500:
            return status_of(error) in REJECTIONS
        if not (known := digest(request) in self.meter.failed):
            self.meter.failed.append(digest(request))
        return known


class FunctionChannel:
    """A function from a list of prompts to a list of answers. Only its prompts count as tokens."""

    identity = None

    def __init__(self, function: Any, stochastic: bool | None, meter: Meter) -> None:
        self.model, self.meter = Model(function, stochastic, first=as_given, strict=True), meter
        self.stochastic, self.batch_size = self.model.stochastic, 1
        self.habits: dict[str, Any] = {}

    def first_answer(self, request: Request, limit: int, may_lower: bool) -> tuple[Reply, int]:
        if (reply := self._ask([request])[0]) is None:
            raise ValueError("prompt is refused as a whole, so there is no answer to explain")
        return reply, limit

    def written(self, request: Callable[[int], Request], n: int, limit: int, most: int) -> Replies:
        for start in range(0, n, self.batch_size):
            rows = slice(start, min(start + self.batch_size, n))
            yield rows, self._ask([*map(request, range(n)[rows])])

    def _ask(self, requests: list[Request]) -> list[Reply | None]:
        """A content filter's error spoils a batch, whose prompts are then asked one by one."""
        prompts = [own["messages"] if isinstance(own, dict) else own for own in requests]
        n_tokens = sum(map(likely_tokens, requests))
        with self.meter.holding(n_tokens):
            try:
                answers = self.model.answer(prompts)
            except Exception as error:
                if not is_filtered(error):
                    error.add_note(
                        "With no tokenizer, the model is given a list of prompts, and returns a "
                        "string for each, or None for one that is refused."
                    )
                    raise
            else:
                self.meter.add(n_tokens)
                return _read(answers, len(prompts))
        return [self._ask([own])[0] for own in requests] if len(requests) > 1 else [None]


Channel = ServerChannel | FunctionChannel


def _read(answers: Any, n: int) -> list[Reply | None]:
    listed = list(answers) if isinstance(answers, Iterable) and not isinstance(answers, str) else []
    if len(listed) != n or not all(isinstance(own, str | None) for own in listed):
        kinds = ", ".join(sorted({type(own).__name__ for own in listed})) or type(answers).__name__
        raise TypeError(
            f"model was given {n} prompts, and must return a list of as many strings, not "
            f"{len(listed) or 'a'} {kinds}; a model of token ids needs its tokenizer"
        )
    return [None if own is None else Reply(str(own)) for own in listed]
