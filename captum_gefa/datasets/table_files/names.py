"""The names of columns."""

import itertools
import re
import unicodedata
from typing import Any


def folded(name: Any) -> str:
    """A name without the differences that people do not see or mean."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", str(name)).casefold()).strip()


def unique_names(names: list[str]) -> list[str]:
    """Number repeated names as pandas does: a, a.1, a.2."""
    taken, result = set(names), dict[str, None]()
    for name in names:
        free = (f"{name}.{i}" for i in itertools.count(1) if f"{name}.{i}" not in taken)
        result[own := next(free) if name in result else name] = None
        taken.add(own)
    return list(result)


def numbered(n_columns: int) -> list[str]:
    return [f"x{i + 1}" for i in range(n_columns)]
