"""The game of a server that scores a given answer, which is that of a local model."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from captum_gefa.games.text.answer_game import MAX_NEW_TOKENS, AnswerGame, Wanted
from captum_gefa.games.text.answers import Answer, answer_ids
from captum_gefa.games.text.outputs import LOG_PROBABILITY, AnswerParts
from captum_gefa.games.text.remote import RemoteGame
from captum_gefa.games.text.requests import Replies, ServerChannel
from captum_gefa.games.text.rewriting import IdPrompts, TextPrompts, likely_tokens, most_tokens
from captum_gefa.models.served import Reply, Request, Unanswered, status_of

#: How a server says that it has no such endpoint or parameter.
_UNSUPPORTED = (400, 403, 404, 405, 422, 501)
#: A template may end a prompt in so many tokens that it leaves out before an answer.
_MOST_REDONE = 8
_NOT_PLAIN = re.compile(r"<0x[0-9A-F]{2}>|[^A-Za-z0-9]")


class CannotScore(Exception):
    """Why not."""


class ScoringGame(RemoteGame):
    """Outputs are the whole answer's log-probability, then those of its parts.

    `instead` is the game to play if the server cannot score, or else what forbids that.
    """

    scale, n_preparing = LOG_PROBABILITY, 3
    channel: ServerChannel

    def __init__(
        self,
        channel: ServerChannel,
        prompts: TextPrompts | IdPrompts,
        wanted: Wanted,
        instead: AnswerGame | str,
    ) -> None:
        super().__init__(channel, prompts, wanted, writes=False)
        self.instead = instead
        #: As it is sent, and as the server spells its tokens.
        self.answer: Any = wanted.answer and self._encoded(wanted.answer)
        self._tokens: list[str] = []
        self._floor: list[float] | None = None
        self.limit = self.affordable(wanted.max_new_tokens or MAX_NEW_TOKENS)

    def n_tokens(self) -> int:
        """With the one that it must write."""
        if self._tokens:
            return self.n_prompt + len(self._tokens) + 1
        own = self.n_prompt + (likely_tokens(self.answer) if self.answer else self.limit) + 1
        return own if isinstance(self.instead, str) else max(own, self.instead.n_tokens())

    def prepared(self) -> AnswerGame:
        try:
            if not self.is_prepared:
                self._try_scoring()
        except CannotScore as why:
            if isinstance(self.instead, str):
                raise ValueError(
                    f"{self.instead} needs a server that scores a given answer, but {why}"
                ) from None
            return self.instead.prepared()
        return self

    def findings(self) -> dict[str, Any]:
        return {"answer": self.answer, "tokens": self._tokens}

    def take_up(self, findings: dict[str, Any]) -> None:
        self.answer, self._tokens = findings["answer"], findings["tokens"]
        if isinstance(self.prompts, IdPrompts):
            pieces = Answer(self.answer, []).pieces(self.prompts.tokenizer)
            self.parts = AnswerParts.of_tokens(pieces, self.wanted.answer, self.wanted.outputs)
        else:
            self.parts = AnswerParts.of_spelling(self._tokens, self.answer, self.wanted.outputs)

    def replies(self, masks: list[list[bool]]) -> Replies:
        def request(row: int) -> Request:
            return self._with_answer(self.prompts.request(masks[row]))

        echo = self.channel.server.echo
        for rows, replies in self.channel.replies(echo, request, len(masks), self.n_tokens()):
            if replies[0] and not any(masks[rows.start]):
                self._floor = self.outputs(replies[0])
            yield rows, replies

    def outputs(self, reply: Reply | None) -> list[float]:
        if reply is None:
            return self._with_no_source()
        assert self.parts is not None
        entries = reply.echoed[-len(self._tokens) :]
        # The first token may have joined the prompt's last character.
        if not entries or [token for token, _ in entries[1:]] != self._tokens[1:]:
            raise ValueError(
                "the server has not scored the answer's tokens as it did at first; pass "
                "tokenizer= to send token ids, or start again with Served(..., scores=False)"
            )
        logs, members = np.array([number for _, number in entries]), self.parts.members
        return [logs.sum(), *logs] if members is None else (logs @ members).tolist()

    def _with_no_source(self) -> list[float]:
        """What stands in for a refused prompt: the empty coalition, or else a blank prompt."""
        empty = self.prompts.request([False] * self.n_players)
        for prompt in (empty, self.prompts.blank) if self._floor is None else ():
            request = self._with_answer(prompt)
            if reply := self.channel.ask(self.channel.server.echo, request, self.n_tokens()):
                self._floor = self.outputs(reply)
                break
        if self._floor is None:
            raise ValueError("the server refuses to score the answer, even after a blank prompt")
        return self._floor

    def _try_scoring(self) -> None:
        whole = self.prompts.whole
        opening = self._probe(whole)
        self.measure(opening)
        self.answer = self.answer or self._generated()
        scored = self._probe(self._with_answer(whole)).echoed
        pairs = enumerate(zip(opening.echoed, scored, strict=False))
        start = next((k for k, (a, b) in pairs if a[0] != b[0]), len(opening.echoed))
        tokens = [token for token, _ in scored[start:]]
        if not tokens or start < len(opening.echoed) - _MOST_REDONE or not self._spells(tokens):
            raise CannotScore("it lists other tokens than the answer's")
        if not all(number <= 1e-3 for _, number in scored[start:]):
            raise CannotScore("it gives no log-probabilities for the answer's tokens")
        if start == len(opening.echoed) and opening.written:
            self._compare(opening.written[0], scored[start])
        self.take_up({"answer": self.answer, "tokens": tokens})

    def _probe(self, request: Request) -> Reply:
        try:
            reply = self.channel.pay(self.channel.server.echo, request, most_tokens(request) + 1)
        except Unanswered as refusal:
            raise ValueError(f"prompt is refused as a whole: {refusal}") from None
        except Exception as error:
            named = status_of(error) == 500 and re.search("echo|logprob", str(error))
            if status_of(error) in _UNSUPPORTED or named:
                raise CannotScore(f"it answers: {error!s:.300}") from None
            raise
        numbers = {number for _, number in reply.echoed[1:]}
        if not reply.echoed or (isinstance(request, list) and len(reply.echoed) != len(request)):
            raise CannotScore("it does not list the prompt's tokens")
        if len(numbers) == 1 and len(reply.echoed) > 3:
            raise CannotScore("it gives all of the prompt's tokens one log-probability")
        return reply

    def _compare(self, written: tuple[str, float], read: tuple[str, float]) -> None:
        """It wrote its likeliest token where the answer begins, so no other is read as likelier."""
        echoed = read[1] if read[0] == written[0] else max(read[1], written[1])
        if not math.isnan(written[1]) and not self.assumptions.confirm_echo(written[1], echoed):
            raise CannotScore("it scores a token differently when it writes it")

    def _generated(self) -> Any:
        usual = self.wanted.max_new_tokens is None
        reply, self.limit = self.channel.first_answer(self.prompts.whole, self.limit, usual)
        if reply.calls_tools or self.channel.habits["chat"]:
            raise CannotScore("its answer is not the text that follows the prompt")
        if not reply.text.strip():
            advice = f" within {self.limit:,} tokens; raise max_new_tokens" * reply.is_cut
            raise ValueError(f"the model gives no answer to prompt{advice}")
        self.is_cut = reply.is_cut
        return self._encoded(reply.text)

    def _encoded(self, answer: Any) -> Any:
        if not isinstance(self.prompts, IdPrompts):
            return answer
        return answer_ids(self.prompts.tokenizer, self.prompts.players.text, answer, None)

    def _with_answer(self, request: Any) -> Request:
        if isinstance(request, dict):
            said = {"role": "assistant", "content": self.answer}
            return request | {"messages": [*request["messages"], said]}
        return (request or self.prompts.blank) + self.answer  # a first token gets no score

    def _spells(self, tokens: list[str]) -> bool:
        """By their letters and digits, since servers differ in how they show all else."""
        if not isinstance(self.prompts, IdPrompts):
            return _plain("".join(tokens)).endswith(_plain(self.answer))
        decode: Callable[[list[int]], str] = self.prompts.tokenizer.decode
        for token, i in zip(tokens, self.answer, strict=True):
            if _plain(token) not in ("", _plain(decode([i])), f"tokenid{i}"):
                raise ValueError(
                    f"tokenizer is not the served model's: the id {i} is {decode([i])!r} here, "
                    f"and {token!r} there"
                )
        return True


def _plain(text: str) -> str:
    return _NOT_PLAIN.sub("", text)
