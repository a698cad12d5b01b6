"""What a language model's queries cost besides their number, kept in the log with them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

TOKENS, REFUSED, FAILED = "tokens", "refused prompts", "failed prompts"


class Meter:
    """A game counts here, from any thread, and the log copies that after each batch."""

    def __init__(self, cap: int | None = None) -> None:
        self.cap = cap
        #: The players present in each prompt that was refused.
        self.refused: list[list[int]] = []
        #: Digests of the prompts on which a server has failed.
        self.failed: list[str] = []
        #: The queries that earlier calls paid for.
        self.n_earlier = 0
        self._earlier = self._own = self._held = 0
        self._lock = threading.Lock()

    @property
    def tokens(self) -> int:
        return self._earlier + self._own

    def add(self, n_tokens: int) -> None:
        with self._lock:
            self._own += n_tokens

    @contextmanager
    def holding(self, most: int) -> Iterator[None]:
        """Keep room under the cap for a request in flight. A budget is planned to leave it."""
        with self._lock:
            if self.cap is not None and self.tokens + self._held + most > self.cap:
                raise ValueError(
                    f"token_budget={self.cap:,} cannot pay for a request of up to {most:,} tokens "
                    f"after {self.tokens + self._held:,}; raise it"
                )
            self._held += most
        try:
            yield
        finally:
            with self._lock:
                self._held -= most

    def restore(self, notes: dict[str, Any], n_queries: int) -> None:
        self._earlier, self.n_earlier = notes.get(TOKENS, 0), n_queries
        self.refused, self.failed = list(notes.get(REFUSED, ())), list(notes.get(FAILED, ()))

    def changes(self, notes: dict[str, Any]) -> dict[str, Any]:
        now = {TOKENS: self.tokens, REFUSED: list(self.refused), FAILED: list(self.failed)}
        return {name: own for name, own in now.items() if notes.get(name) != own}
