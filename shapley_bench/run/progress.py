"""One bar for the step in hand, and lines that stay."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    shown: bool
    prefix: str = ""

    def over(self, items: Sequence[T], label: str) -> Iterable[T]:
        """A log file gets the lines and no bars."""
        hidden = not self.shown or not (_is_terminal() or "ipykernel" in sys.modules)
        return tqdm(items, self._line(label), leave=False, disable=hidden)

    def say(self, text: str) -> None:
        if self.shown:
            tqdm.write(self._line(text), file=sys.stderr)

    def _line(self, text: str) -> str:
        return "".join(c if c.isprintable() else " " for c in f"{self.prefix}{text}")


def _is_terminal() -> bool:
    return bool(sys.stderr) and sys.stderr.isatty()
