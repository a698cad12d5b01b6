"""The game of a model that can only write: how much of its answer does it write again?"""

import math
from collections.abc import Callable
from typing import Any

from captum_gefa.games.base import set_batch_size
from captum_gefa.games.text.answer_game import MAX_NEW_TOKENS, AnswerGame, Wanted
from captum_gefa.games.text.outputs import SCORE, SURVIVAL, AnswerParts
from captum_gefa.games.text.prompts import THOUGHT_END
from captum_gefa.games.text.remote import RemoteGame
from captum_gefa.games.text.requests import Channel, FunctionChannel, Replies
from captum_gefa.games.text.rewriting import TextPrompts, likely_tokens
from captum_gefa.games.text.survival import Survival
from captum_gefa.models.served import Reply

Scorer = Callable[[str, str], float]

_AUTO_PROMPTS = 16
#: A new answer may be so many times as long as the first, and so many tokens more.
_LONGER, _MORE = 3, 64


class RegenerationGame(RemoteGame):
    """Outputs are the mean score of the answer's parts, then each part's."""

    def __init__(
        self,
        channel: Channel,
        prompts: TextPrompts,
        wanted: Wanted,
        scorer: Scorer | None,
        batch_size: int | str,
    ) -> None:
        super().__init__(channel, prompts, wanted, writes=True)
        self.scorer, self.scale = scorer, SURVIVAL if scorer is None else SCORE
        self._first: Reply | None = None
        if isinstance(channel, FunctionChannel):
            set_batch_size(self, batch_size, "batch_size", row_size=1, most=_AUTO_PROMPTS)
            self.n_preparing, channel.batch_size = 1, self.batch_size
            return
        self.n_preparing = 3  # with a try at scoring
        usual = MAX_NEW_TOKENS if wanted.answer is None else _room(likely_tokens(wanted.answer))
        self.limit = self.affordable(wanted.max_new_tokens or usual)

    def n_tokens(self) -> int:
        return self.n_prompt + self.limit

    def prepared(self) -> AnswerGame:
        if self.is_prepared:
            return self
        given, usual = self.wanted.answer, self.wanted.max_new_tokens is None
        first, limit = self.channel.first_answer(self.prompts.whole, self.limit, usual)
        if not (said := _said(first)).strip() and (given is None or first.is_cut):
            advice = f" within {limit:,} tokens; raise max_new_tokens" * first.is_cut
            raise ValueError(f"the model gives no answer to prompt{advice}")
        if given is None:
            n_written, self.is_cut = first.n_written or likely_tokens(first.text), first.is_cut
            limit = min(limit, _room(n_written)) if usual else limit
        self.measure(first)
        self.take_up({"text": given or said, "limit": limit, "habits": self.channel.habits})
        # A random model's answer is no fair draw of how well it repeats itself.
        self._first = None if self.stochastic and given is None else first
        return self

    def findings(self) -> dict[str, Any]:
        text = self.parts and self.parts.text
        return {"text": text, "limit": self.limit, "habits": self.channel.habits}

    def take_up(self, findings: dict[str, Any]) -> None:
        self.parts = AnswerParts.of_text(findings["text"], self.wanted.outputs)
        self.limit, self._originals = findings["limit"], self.parts.names[1:]
        self._survival = Survival(self._originals, self.prompts.players)
        self.channel.habits.update(findings["habits"])

    def replies(self, masks: list[list[bool]]) -> Replies:
        first, self._first = self._first, None
        if first and len(masks) == 1 and all(masks[0]):
            yield slice(0, 1), [first]
            return
        written = self.channel.written(
            lambda k: self.prompts.request(masks[k]), len(masks), self.limit, self.n_tokens()
        )
        for rows, replies in written:  # one that was cut while reasoning has said nothing
            yield rows, [None if r and r.is_cut and not _said(r).strip() else r for r in replies]

    def outputs(self, reply: Reply | None) -> list[float]:
        said = "" if reply is None else _said(reply)
        if self.scorer is None:
            scores = self._survival(said)
        else:
            scores = [_checked(self.scorer(original, said)) for original in self._originals]
        return [sum(scores) / len(scores), *scores]


def _room(n_tokens: int) -> int:
    return _LONGER * n_tokens + _MORE


def _said(reply: Reply) -> str:
    """Without its reasoning."""
    text = reply.text.rpartition(THOUGHT_END)[2]
    return "" if text.lstrip().startswith("<think>") else text


def _checked(score: Any) -> float:
    if not hasattr(score, "__float__"):
        raise TypeError(f"scorer must return a number, not {type(score).__name__}")
    if not math.isfinite(score := float(score)):
        raise ValueError(f"scorer returned {score}; its scores must be finite")
    return score
