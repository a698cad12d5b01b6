"""A prompt, as a string or a chat, with its fields filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from captum_gefa.games.text.chats import DOCUMENTS, Chat, Filled, rendered
from captum_gefa.games.text.players import Span, check_text, cut, stripped
from captum_gefa.games.text.templates import (
    DOCUMENT_SEPARATOR,
    Field,
    Region,
    filled,
    read_fields,
    title_of,
)

Messages = Sequence[Any]
Fields = Mapping[str, Any]

THOUGHT_END = "</think>"


@dataclass(frozen=True)
class Prompt:
    """Only the regions of its texts can hold players: the fields, or else the messages."""

    #: None for a string, which is then the only text.
    chat: Chat | None
    texts: Filled
    #: With a chat template's documents, which count as a field.
    fields: dict[str, Field] | None

    @classmethod
    def read(cls, prompt: Any, fields: Fields | None, options: Any = None) -> "Prompt":
        if not isinstance(options, Mapping | None):
            raise TypeError(f"chat_template_kwargs must be a dict, not {type(options).__name__}")
        if isinstance(prompt, str):
            check_text("prompt", prompt)
            if options:
                raise ValueError("chat_template_kwargs needs a prompt that is a list of messages")
            chat, texts = None, [(prompt, ("", 0))]
        else:
            chat = Chat.read(prompt, options or {})
            texts = [(holder[key], source) for holder, key, source in chat.slots()]
        own = None if fields is None else read_fields(fields)
        whole = cls(chat, [_with_regions(text, source, own) for text, source in texts], own)
        if unused := [name for name in own or () if name not in whole._names()]:
            raise ValueError(f"fields has {unused[0]!r}, but prompt has no {{{unused[0]}}}")
        return whole._with_documents() if chat and chat.options.get(DOCUMENTS) else whole

    def without_question(self) -> "Prompt":
        """Of a prompt with no fields: tools' results, or else all but the user's last question."""
        if "tool" in self._names():
            return self._only("tool")
        texts = list(self.texts)
        for k, (text, regions) in reversed(list(enumerate(texts))):
            if regions[0].source[0] in ("user", ""):
                asked = [
                    own for own in cut(text, "sentences", [(0, len(text))]) if _asks(text, own)
                ]
                if asked:
                    start, end = asked[-1]
                    around = replace(regions[0], end=start), replace(regions[0], start=end)
                    texts[k] = text, [*around]
                    break
        rest = (text[own.start : own.end].strip() for text, regions in texts for own in regions)
        return replace(self, texts=texts) if any(rest) else self

    def rendered(self, tokenizer: Any, prefix: str = "") -> tuple[str, list[Region]]:
        """What a model of token ids reads. Only a string takes a pipeline's prefix."""
        if self.chat is None:
            text, regions = self.texts[0]
            return prefix + text, [own.moved(len(prefix)) for own in regions]
        text, regions = rendered(self.chat, tokenizer, self.texts, self.fields is None)
        shown = {own.source[0] for own in regions}
        for name, field in (self.fields or {}).items():
            if name not in shown and any(map(str.strip, field.documents)):
                raise ValueError(
                    f"the chat template leaves out {name!r}; make it a field of a user's message"
                )
        return text, regions

    def joined(self) -> tuple[str, list[Region], list[Span]]:
        """Its texts one after the other, their regions, and where each text lies."""
        gap = len(DOCUMENT_SEPARATOR)
        starts = accumulate((len(text) + gap for text, _ in self.texts), initial=0)
        placed = list(zip(starts, self.texts, strict=False))
        return (
            DOCUMENT_SEPARATOR.join(text for text, _ in self.texts),
            [own.moved(start) for start, (_, regions) in placed for own in regions],
            [(start, start + len(text)) for start, (text, _) in placed],
        )

    def _names(self) -> set[str]:
        return {own.source[0] for _, regions in self.texts for own in regions}

    def _only(self, name: str) -> "Prompt":
        texts = [(text, [r for r in own if r.source[0] == name]) for text, own in self.texts]
        return replace(self, texts=texts)

    def _with_documents(self) -> "Prompt":
        assert self.chat is not None
        if DOCUMENTS in (self.fields or ()):
            raise ValueError(f"fields and chat_template_kwargs both have {DOCUMENTS!r}; rename one")
        titles = [*map(title_of, self.chat.options[DOCUMENTS])]
        field = Field([text for text, _ in self.texts[: len(titles)]], titles, True)
        kept = self._only(DOCUMENTS) if self.fields is None else self
        return replace(kept, fields={DOCUMENTS: field} | (self.fields or {}))


def _with_regions(
    text: str, source: tuple[str, int], fields: dict[str, Field] | None
) -> tuple[str, list[Region]]:
    """Earlier reasoning holds no players, as templates move or drop it."""
    if fields is not None and source[0] != DOCUMENTS:
        return filled(text, fields)
    if source[0] == "assistant" and THOUGHT_END in text:
        said = stripped(text, text.rindex(THOUGHT_END) + len(THOUGHT_END), len(text))
        return text, [Region(*said, source)]
    return text, [Region(0, len(text), source)]


def _asks(text: str, sentence: Span) -> bool:
    return text[slice(*sentence)].rstrip("\"')\u201d").endswith(("?", "\uff1f", "\u061f"))
