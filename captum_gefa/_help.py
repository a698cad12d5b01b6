"""Parameters that are described once, and shown in full by the `help()` of each call."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound=Callable[..., Any])


def documented(*sources: Any, keywords: str = "") -> Callable[[T], T]:
    """Complete the "Parameters" of a docstring, in the order of the signature.

    A parameter that it lacks is taken from the first source that has it: a text of entries in
    NumPy's style, or something with a docstring. A line `{name}` stands for that entry's
    description. `keywords` names those that `**options` takes. A class that is a source also gives
    its "Attributes".
    """

    def complete(thing: T) -> T:
        if not thing.__doc__:  # python -OO
            return thing
        summary, sections = _parts(thing.__doc__)
        shared: dict[str, str] = {}
        for source in sources:
            known = {"Parameters": source} if isinstance(source, str) else _parts(source.__doc__)[1]
            shared = _entries(known["Parameters"]) | shared
            if "Attributes" in known:
                sections = {"Attributes": known["Attributes"]} | sections

        def described(line: re.Match[str]) -> str:
            return shared.get(line[1], f"\n{line[0]}").partition("\n")[2]

        own = _entries(re.sub(r"(?m)^    \{(\w+)\}$", described, sections.pop("Parameters", "")))
        names, found = [*inspect.signature(thing).parameters, *keywords.split(), *own], shared | own
        entries = dict.fromkeys(found[name] for name in names if name in found)
        sections = {"Parameters": "\n".join(entries)} | sections
        titled = (f"{title}\n{'-' * len(title)}\n{text}" for title, text in sections.items())
        thing.__doc__ = "\n\n".join([summary, *titled])
        if not (init := inspect.getattr_static(thing, "__init__")).__doc__:
            init.__doc__ = "The class's docstring has the parameters."  # not a base class's
        return thing

    return complete


def _parts(docstring: str) -> tuple[str, dict[str, str]]:
    """The summary, and the sections by their titles."""
    summary, *rest = map(str.strip, re.split(r"(?m)^(\w+)\n-+$", inspect.cleandoc(docstring)))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def _entries(text: str) -> dict[str, str]:
    """By name. One entry may have several."""
    entries = re.split(r"\n+(?=\S)", text.strip())
    return {n: own for own in entries for n in re.findall(r"\w+", re.split("[:\n]", own)[0])}
