"""What the games of a language model's answer share, wherever the model runs."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from captum_gefa.engine.queries.meter import Meter
from captum_gefa.games.base import ModelGame
from captum_gefa.games.text.outputs import Outputs
from captum_gefa.storage.fingerprints import digest

#: The limit of a generated answer, unless the model or a cap on tokens leaves less room.
MAX_NEW_TOKENS = 1024


@dataclass(frozen=True)
class Wanted:
    """The user's checked arguments about the answer, and about its cost."""

    answer: Any
    max_new_tokens: int | None
    outputs: Outputs
    token_budget: int | None

    def fingerprint(self) -> dict[str, str]:
        return {} if self.outputs == "tokens" else {"outputs": digest(self.outputs)}


class AnswerGame(ModelGame):
    """It is played once `prepared` has found the answer. `n_tokens` is a query's most."""

    meter: Meter
    #: The most requests that preparing takes, each at most as large as a query.
    n_preparing: int
    #: The tokens of the whole prompt, as far as they are known.
    n_prompt: int
    #: The most tokens that it generates, and whether the answer was cut short.
    limit: int = 0
    is_cut: bool = False

    @property
    @abstractmethod
    def is_prepared(self) -> bool: ...

    @abstractmethod
    def prepared(self) -> "AnswerGame":
        """Itself, or the game to play instead."""

    @abstractmethod
    def n_tokens(self) -> int: ...

    def example_name(self, example: int) -> str:
        return "prompt"

    def affordable(self, limit: int) -> int:
        """A limit on the answer that leaves `token_budget` room for the two end points."""
        if (cap := self.meter.cap) is None:
            return limit
        return max(min(limit, cap // (self.n_preparing + 2) - self.n_prompt), 1)
