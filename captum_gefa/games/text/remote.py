"""Games of a language model that runs elsewhere, and may refuse a prompt."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.queries.game import Queries, Rows
from captum_gefa.games.base import REMOVABLE, Description
from captum_gefa.games.text.answer_game import AnswerGame, Wanted
from captum_gefa.games.text.outputs import AnswerParts
from captum_gefa.games.text.requests import Channel, Replies
from captum_gefa.games.text.rewriting import IdPrompts, TextPrompts, likely_tokens
from captum_gefa.models.assumptions import SeparateRequests
from captum_gefa.models.served import Reply
from captum_gefa.storage.fingerprints import digest

#: Text that closes up around a gap may take a few more tokens.
_SPARE_TOKENS = 4


class RemoteGame(AnswerGame):
    """Replies arrive in `batches`, in any order, and `evaluate` only reads them."""

    recalls = True
    assumptions: SeparateRequests
    #: What its outputs measure.
    scale: str
    parts: AnswerParts | None = None

    def __init__(
        self, channel: Channel, prompts: TextPrompts | IdPrompts, wanted: Wanted, writes: bool
    ) -> None:
        self.channel, self.prompts, self.wanted = channel, prompts, wanted
        self.meter, self.stochastic = channel.meter, channel.stochastic
        self.n_players, self.assumptions = prompts.players.n_players, SeparateRequests(writes)
        self.n_prompt = likely_tokens(prompts.whole) + prompts.n_added
        lengths = [end - start for start, end, _ in prompts.players.spans]
        share = sum(lengths) / max(len(prompts.players.text), 1)
        self.removable_cost = REMOVABLE * share * (not prompts.n_added)
        self._arrived: list[Reply | None] = []

    @abstractmethod
    def replies(self, masks: list[list[bool]]) -> Replies:
        """Some rows and their replies, as they come; None where one is refused."""

    @abstractmethod
    def outputs(self, reply: Reply | None) -> list[float]: ...

    @abstractmethod
    def findings(self) -> dict[str, Any]:
        """What preparing has found, as JSON."""

    @abstractmethod
    def take_up(self, findings: dict[str, Any]) -> None:
        """Set `parts`, among other things."""

    @property
    def is_prepared(self) -> bool:
        return self.parts is not None

    def measure(self, reply: Reply) -> None:
        """From the reply to the whole prompt."""
        if reply.n_read and not isinstance(self.prompts, IdPrompts):
            self.n_prompt = reply.n_read + self.prompts.n_added + _SPARE_TOKENS

    def batches(self, queries: Queries) -> Iterator[Rows]:
        for rows, replies in self.replies(queries.masks.tolist()):
            self._arrived = replies
            yield rows

    def evaluate(self, queries: Queries) -> Tensor:
        for mask, reply in zip(queries.masks, self._arrived, strict=True):
            if reply is None and (own := mask.nonzero()[:, 0].tolist()) not in self.meter.refused:
                self.meter.refused.append(own)
        return torch.tensor([*map(self.outputs, self._arrived)], dtype=torch.float64)

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        active = torch.zeros(len(examples), self.n_players, dtype=torch.bool)
        active[:, [player for *_, player in self.prompts.players.spans]] = True
        return active

    def keys(self, queries: Queries) -> list[Hashable]:
        return [digest(self.prompts.request(present)) for present in queries.masks.tolist()]

    def fingerprint(self) -> dict[str, str]:
        wanted = self.wanted
        own = {"answer": digest(wanted.answer), "max_new_tokens": digest(wanted.max_new_tokens)}
        own |= {"model": digest(self.channel.identity), "scorer": digest(self.scale)}
        return self.prompts.fingerprint() | own | wanted.fingerprint()

    def describe(self) -> Description:
        assert self.parts is not None
        players, notes = self.prompts.players, self.parts.notes(self.scale, self.is_cut)
        notes["findings"] = self.findings() | {"n_prompt": self.n_prompt}
        return Description(players.names, self.parts.names, notes=players.notes | notes)

    def remember(self, earlier: Description) -> None:
        notes = earlier.notes
        if not self.is_prepared and notes.get("scale") == self.scale and "findings" in notes:
            self.n_prompt, self.is_cut = notes["findings"]["n_prompt"], notes["answer_is_cut"]
            self.take_up(notes["findings"])
