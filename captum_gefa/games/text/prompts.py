"""Prompts: filling a template's fields, applying a chat template, and finding the players."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from string import Formatter
from typing import Any

from captum_gefa.engine.options import one_of
from captum_gefa.games.text.players import UNITS, Span, TextPlayers, check_text, split, stripped
from captum_gefa.games.text.tokens import Part, Parts, TokenizedText, tokenize

Messages = Sequence[Mapping[str, Any]]
Fields = Mapping[str, Any]

DOCUMENT_SEPARATOR = "\n\n"
#: A field's name, and the position of a document in it.
_Source = tuple[str, int]


@dataclass(frozen=True)
class _Region:
    """Text that the user wrote: a field's value, a document, or a whole message."""

    start: int
    end: int
    source: _Source


def tokenize_prompt(
    tokenizer: Any, prompt: Any, fields: Fields | None, players: Any, reading: Mapping[str, Any]
) -> TokenizedText:
    """Render a string or a chat. Only the fields, or else the messages, can hold players.

    `reading` has a pipeline's `prefix` and `add_special_tokens`, neither of which a chat takes.
    """
    is_chat = not isinstance(prompt, str)
    contents = _contents(prompt)
    if fields is None:
        filled = [(text, [_Region(0, len(text), ("", 0))]) for text in contents]
    else:
        values = _values(fields)
        filled = [_filled(text, values) for text in contents]
        _check_used(values, [region for _, regions in filled for region in regions])
    text, regions = _chat(tokenizer, prompt, filled) if is_chat else filled[0]
    if n := 0 if is_chat else len(reading.get("prefix") or ""):
        text = reading["prefix"] + text
        regions = [replace(own, start=own.start + n, end=own.end + n) for own in regions]
    if players is None:
        players = "words" if fields is None else "fields"
    if isinstance(players, str):
        one_of("players", players, (*UNITS, "fields"))
    if isinstance(players, Mapping):
        if fields is None:
            raise ValueError("players is a dict of fields and their units, so it needs fields")
        players = _own_units(text, regions, values, players)
    elif fields is not None and not (isinstance(players, str) and players in UNITS):
        players = _field_players(text, regions, values, players)
    elif isinstance(players, str) and players == "fields":
        raise ValueError("players='fields' needs fields, and a prompt with a {name} for each")
    elif not isinstance(players, str):
        if is_chat:
            raise ValueError("players cannot be spans of a chat; mark the parts as fields instead")
        spans = tuple((start + n, end + n, i) for start, end, i in split(prompt, players).spans)
        players = TextPlayers(text, spans, len(spans))
    special = not is_chat and reading.get("add_special_tokens") is not False
    places = [(own.start, own.end) for own in regions if own.start < own.end]
    return tokenize(tokenizer, text, players, regions=places, add_special_tokens=special)


def _contents(prompt: Any) -> list[str]:
    if isinstance(prompt, str):
        check_text("prompt", prompt)
        return [prompt]
    is_chat = isinstance(prompt, Sequence) and all(
        isinstance(message, Mapping) and {"role", "content"} <= message.keys() for message in prompt
    )
    if not is_chat or not prompt:
        raise TypeError(
            "prompt must be one string, or one chat: a list of {'role': ..., 'content': ...} "
            f"messages, not {prompt!r:.80}"
        )
    for number, message in enumerate(prompt):
        check_text(f"the content of message {number} in prompt", message["content"])
    return [message["content"] for message in prompt]


def _values(fields: Any) -> dict[str, list[str]]:
    """Each field as a list of documents."""
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields must be a dict from names to texts, not {type(fields).__name__}")
    values = {}
    for name, value in fields.items():
        value = value.tolist() if hasattr(value, "tolist") else value
        items = value if isinstance(value, list | tuple) else [value]
        values[name] = [str(item) if isinstance(item, int | float) else item for item in items]
        for item in values[name]:
            check_text(f"fields[{name!r}], or each document in it,", item)
    return values


def _filled(template: str, values: dict[str, list[str]]) -> tuple[str, list[_Region]]:
    """The template with its fields. A document brings the separator before it."""
    try:
        parsed = list(Formatter().parse(template))
    except ValueError as error:
        raise ValueError(f"prompt: {error}; write a literal brace as {{{{ or }}}}") from None
    text, regions = "", []
    for literal, name, spec, conversion in parsed:
        text += literal
        if name is None:
            continue
        if name not in values or spec or conversion:
            raise ValueError(
                f"prompt has the placeholder {name!r:.40}, but each must be a bare name among the "
                f"fields, {list(values)}; write a literal brace as {{{{ or }}}}"
            )
        first = len(text)
        for number, document in enumerate(values[name] or [""]):
            start = len(text)
            text += (DOCUMENT_SEPARATOR if start > first and document else "") + document
            regions.append(_Region(start, len(text), (name, number)))
    return text, regions


def _check_used(values: dict[str, list[str]], regions: list[_Region]) -> None:
    used = {region.source[0] for region in regions}
    for name in values:
        if name not in used:
            raise ValueError(f"fields has {name!r}, but prompt has no {{{name}}}")


def _field_players(
    text: str, regions: list[_Region], values: dict[str, list[str]], chosen: Any
) -> TextPlayers:
    """One player for each field or document, in the order of the names, wherever it occurs."""
    listed = chosen if isinstance(chosen, Iterable) else [chosen]
    names = list(values if isinstance(chosen, str) else listed)
    if not all(isinstance(name, str) and name in values for name in names):
        raise ValueError(
            f"with fields, players must be one of {', '.join(map(repr, ('fields', *UNITS)))}, "
            f"a list of names among {list(values)} or a dict of their units, not {chosen!r:.80}"
        )
    sources = [(name, i) for name in dict.fromkeys(names) for i in range(len(values[name]))]
    numbers = {source: number for number, source in enumerate(sources)}
    spans = [(r.start, r.end, numbers[r.source]) for r in regions if r.source in numbers]
    return TextPlayers(text, tuple(span for span in spans if span[0] < span[1]), len(numbers))


def _own_units(
    text: str, regions: list[_Region], values: dict[str, list[str]], units: Mapping[Any, Any]
) -> TextPlayers | Parts:
    """Each named field cut by its own unit, in the order of the names."""
    if not units:
        raise ValueError(f"players is an empty dict; give a unit for some of {list(values)}")
    for name, unit in units.items():
        if name not in values:
            raise ValueError(f"players has {name!r}, which is not among the fields, {list(values)}")
        one_of(f"players[{name!r}]", unit, (*UNITS, "fields"))
    if set(units.values()) == {"fields"}:
        return _field_players(text, regions, values, list(units))

    def part(source: _Source, span: Span) -> Part:
        name, document = source
        whole, place = units[name] == "fields", list(units).index(name)
        return Part(span, None if whole else units[name], (place, document if whole else 0))

    # A chat has no regions for its blank documents.
    sources = {(name, i) for name in units for i in range(len(values[name]))}
    blank = [part(source, (0, 0)) for source in sorted(sources - {r.source for r in regions})]
    return Parts(blank + [part(r.source, (r.start, r.end)) for r in regions if r.source in sources])


def _chat(
    tokenizer: Any, messages: Any, filled: list[tuple[str, list[_Region]]]
) -> tuple[str, list[_Region]]:
    """Render the chat, and once more with marks around the regions to see where they go."""
    if not getattr(tokenizer, "chat_template", None):
        raise ValueError("prompt is a chat, but the tokenizer has no chat template; pass a string")
    text = _rendered(tokenizer, messages, [content for content, _ in filled])
    mark = next(chr(code) for code in count(0xF0000) if chr(code) not in text)
    known: list[_Region] = []
    marked = [_marked(content, regions, mark, known) for content, regions in filled]
    # Pieces repeat as: the template's own text, a region's number, the region's text.
    pieces = re.split(
        rf"{mark}(\d+){mark}([^{mark}]*){mark}", _rendered(tokenizer, messages, marked)
    )
    rebuilt, regions = pieces[0], []
    for number, inside, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        regions.append(replace(known[int(number)], start=len(rebuilt), end=len(rebuilt + inside)))
        rebuilt += inside + after
    if rebuilt != text:
        raise ValueError(
            "the chat template rewrites the messages of prompt, so their text cannot be found; "
            "render it with tokenizer.apply_chat_template, and pass the string and spans"
        )
    return text, regions


def _marked(content: str, regions: list[_Region], mark: str, known: list[_Region]) -> str:
    """Marks stay inside a message's outer white space, which many templates trim."""
    low, high = stripped(content, 0, len(content))
    pieces, cursor = [], 0
    for region in regions:
        start, end = max(region.start, low), min(region.end, high)
        if start < end and content[start:end].strip():
            pieces += [content[cursor:start], f"{mark}{len(known)}{mark}", content[start:end], mark]
            known.append(region)
            cursor = end
    return "".join(pieces) + content[cursor:]


def _rendered(tokenizer: Any, messages: Messages, contents: list[str]) -> str:
    """A chat that ends with the assistant's words is continued, as in Hugging Face pipelines."""
    begun = messages[-1]["role"] == "assistant"
    chat = [{**message, "content": text} for message, text in zip(messages, contents, strict=True)]
    return tokenizer.apply_chat_template(
        chat, tokenize=False, add_generation_prompt=not begun, continue_final_message=begun
    )
