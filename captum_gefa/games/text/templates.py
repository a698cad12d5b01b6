"""Filling a template's fields, and noting where each document went."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from string import Formatter
from typing import Any

from captum_gefa.games.text.players import check_text

DOCUMENT_SEPARATOR = "\n\n"
#: The entries of a document that is a dict: the first that it has is its text, or its title.
TEXT_KEYS = ("text", "content", "page_content", "body")
_TITLE_KEYS = ("title", "name", "source", "url", "id", "doc_id")
_PLACEHOLDER = re.compile(r"\{([^{}!:]*)([!:][^{}]*)?\}")

#: Literal text, and the name of the field that follows it, if any.
_Piece = tuple[str, str | None]


@dataclass(frozen=True)
class Region:
    """Text that the user wrote: a field's value, a document, or a whole message."""

    start: int
    end: int
    #: A field's name and a document's position in it, or a message's role and position.
    source: tuple[str, int]

    def moved(self, by: int) -> "Region":
        return replace(self, start=self.start + by, end=self.end + by)


@dataclass(frozen=True)
class Field:
    """One text, or a list of documents."""

    documents: list[str]
    titles: list[str | None]
    is_list: bool


def read_fields(fields: Any) -> dict[str, Field]:
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields must be a dict from names to texts, not {type(fields).__name__}")
    read = {}
    for name, value in fields.items():
        value = value.tolist() if hasattr(value, "tolist") else value
        items = value if (is_list := isinstance(value, list | tuple)) else [value]
        documents = [_as_text(item) for item in items]
        for document in documents:
            check_text(f"fields[{name!r}], or each document in it,", document)
        read[name] = Field(documents, [*map(title_of, items)], is_list)
    return read


def title_of(document: Any) -> str | None:
    keys = _TITLE_KEYS if isinstance(document, Mapping) else ()
    return next((str(document[key]) for key in keys if document.get(key) not in (None, "")), None)


def filled(template: str, fields: dict[str, Field]) -> tuple[str, list[Region]]:
    """The template with its fields. A document brings the separator before it."""
    text, regions = "", []
    for literal, name in _formatted(template, fields) or _around_names(template, fields):
        text += literal
        if name is None:
            continue
        first = len(text)
        for number, document in enumerate(fields[name].documents or [""]):
            start = len(text)
            text += (DOCUMENT_SEPARATOR if start > first and document else "") + document
            regions.append(Region(start, len(text), (name, number)))
    return text, regions


def _as_text(document: Any) -> Any:
    """A dict becomes a line of `key: value` for each entry, with its text as it is."""
    if isinstance(document, int | float):
        return str(document)
    if not isinstance(document, Mapping):
        return document
    main = next((key for key in TEXT_KEYS if isinstance(document.get(key), str)), None)
    entries = ((key, value) for key, value in document.items() if value is not None)
    return "\n".join(own if key == main else f"{key}: {spelt(own)}" for key, own in entries)


def spelt(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _formatted(template: str, fields: dict[str, Field]) -> list[_Piece] | None:
    """As `str.format` reads it, if it holds only fields and doubled braces."""
    try:
        parsed = list(Formatter().parse(template))
    except ValueError:
        return None
    if any(own[1] is not None and (own[1] not in fields or own[2] or own[3]) for own in parsed):
        return None
    return [(literal, name) for literal, name, *_ in parsed]


def _around_names(template: str, fields: dict[str, Field]) -> list[_Piece]:
    """Other braces are text, as in JSON. Beside a field, a lone unknown name is a slip."""
    found = list(_PLACEHOLDER.finditer(template))
    known = [match for match in found if match[1] in fields]
    for match in found if known else ():
        if match[2] if match[1] in fields else match[1].isidentifier() and not match[2]:
            raise ValueError(
                f"prompt has the placeholder {match[0][1:-1]!r:.40}, but each must be a bare name "
                f"among the fields, {list(fields)}; put text with such braces in a field"
            )
    starts = [0, *(match.end() for match in known)]
    pieces: list[_Piece] = [
        (template[start : match.start()], match[1])
        for start, match in zip(starts, known, strict=False)
    ]
    return [*pieces, (template[starts[-1] :], None)]
