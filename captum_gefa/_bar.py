"""When a progress bar is shown."""

import os
import sys
from typing import Any

from tqdm.auto import tqdm

#: Seconds before a bar that nobody asked for appears.
DELAY = 2.0


def is_shown(show_progress: bool | None) -> bool:
    """None means wherever a person is watching: on a terminal, or in a notebook."""
    if os.environ.get("TQDM_DISABLE"):
        return False
    if show_progress is None:
        return "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    return bool(show_progress)


def progress_bar(show_progress: bool | None, *args: Any, **options: Any) -> tqdm:
    """Takes tqdm's arguments."""
    unasked = {"delay": DELAY, "leave": None} if show_progress is None else {}
    return tqdm(*args, disable=not is_shown(show_progress), **unasked | options)
