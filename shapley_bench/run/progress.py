"""One bar for the step in hand, and lines that stay."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tqdm.auto import tqdm

from captum_gefa._bar import progress_bar
from shapley_bench.report._text import visible

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    shown: bool
    prefix: str = ""

    def over(self, items: Sequence[T], label: str) -> Iterable[T]:
        """A log file gets the lines and no bars."""
        hidden = False if "ipykernel" in sys.modules else None  # None: unless it is a terminal
        label = visible(self.prefix + label)
        return progress_bar(self.shown and not hidden, items, label, leave=False)

    def say(self, text: str) -> None:
        if self.shown:
            tqdm.write(visible(self.prefix + text), file=sys.stderr)
