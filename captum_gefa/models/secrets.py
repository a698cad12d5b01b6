"""Keeping a client's keys out of errors and answers, where a server may repeat them."""

import re
from collections.abc import Mapping
from typing import Any

#: Shorter keys are placeholders, such as "EMPTY", and would match ordinary words.
_IN_ERRORS, _IN_ANSWERS = 6, 16
_SECRET_NAME = re.compile("auth|key|token|secret|sig|cookie", re.IGNORECASE)
_HIDDEN = "[hidden]"


class Secrets:
    """Read anew each time, since a client may refresh its key."""

    def __init__(self, client: Any, options: Mapping[str, Any]) -> None:
        self._client, self._options = client, options

    def hidden_in_answer(self, text: str) -> str:
        return _without(text, self._keys(_IN_ANSWERS))

    def hide_in(self, error: BaseException | None) -> None:
        """In place, and in its causes, so that it keeps its type."""
        keys, seen = self._keys(_IN_ERRORS), set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            error.args = _without(error.args, keys)
            vars(error).update(_without(vars(error), keys))
            error = error.__cause__ or error.__context__

    def _keys(self, shortest: int) -> list[str]:
        client = self._client
        tables = [getattr(client, name, None) for name in ("default_headers", "default_query")]
        tables += [self._options.get(name) for name in ("extra_headers", "extra_query")]
        url = getattr(client, "base_url", None)
        keys = [getattr(client, "api_key", None), getattr(url, "password", None)]
        for table in filter(None, tables):
            keys += [own for name, own in table.items() if _SECRET_NAME.search(name)]
        words = {key.split()[-1] for key in keys if isinstance(key, str) and key.strip()}
        return sorted((key for key in words if len(key) >= shortest), key=len, reverse=True)


def _without(value: Any, keys: list[str]) -> Any:
    if isinstance(value, str):
        return re.sub("|".join(map(re.escape, keys)), _HIDDEN, value) if keys else value
    if type(value) is dict:
        return {name: _without(own, keys) for name, own in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_without(own, keys) for own in value)
    return value
