"""Chats: the texts inside their messages, and where a chat template puts those."""

import copy
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from captum_gefa.games.text.players import check_text, stripped
from captum_gefa.games.text.templates import TEXT_KEYS, Region, spelt

DOCUMENTS = "documents"
#: What rendering a prompt decides for itself.
_RESERVED = ("tokenize", "add_generation_prompt", "continue_final_message", "conversation")

#: Each text of a chat, and its regions.
Filled = list[tuple[str, list[Region]]]


@dataclass(frozen=True)
class Chat:
    """Messages, and the template's keywords, such as `tools` and `documents`."""

    messages: list[dict[str, Any]]
    options: dict[str, Any]

    @classmethod
    def read(cls, prompt: Any, options: Mapping[str, Any]) -> "Chat":
        given = prompt if isinstance(prompt, Sequence) else ()
        messages = [_plain(message) for message in given]
        if not messages or not all(isinstance(own, dict) and "role" in own for own in messages):
            raise TypeError(
                "prompt must be one string, or one chat: a list of {'role': ..., 'content': ...} "
                f"messages, not {prompt!r:.80}"
            )
        if taken := [name for name in _RESERVED if name in options]:
            raise ValueError(f"chat_template_kwargs cannot set {taken[0]}")
        chat = cls([*map(_checked, messages, count())], _plain(options))
        for holder, key, (role, number) in chat.slots():
            what = "document" if role == DOCUMENTS else "the content of message"
            check_text(f"{what} {number} in prompt", holder[key])
        return chat

    def slots(self) -> Iterator[tuple[Any, Any, tuple[str, int]]]:
        """Where each text is kept, as a holder and a key, and whose it is."""
        documents = self.options.get(DOCUMENTS) or []
        for number, document in enumerate(documents):
            if not isinstance(document, dict):
                yield documents, number, (DOCUMENTS, number)
            elif key := next((key for key in TEXT_KEYS if key in document), None):
                yield document, key, (DOCUMENTS, number)
            else:
                raise ValueError(f"chat_template_kwargs: document {number} has no 'text'")
        for number, message in enumerate(self.messages):
            content, source = message.get("content"), (message["role"], number)
            if isinstance(content, list):
                yield from ((part, "text", source) for part in content if "text" in part)
            elif content is not None or not message.get("tool_calls"):
                yield message, "content", source

    def with_texts(self, texts: Sequence[str]) -> "Chat":
        chat = copy.deepcopy(self)
        for (holder, key, _), text in zip(chat.slots(), texts, strict=True):
            holder[key] = text
        return chat

    @property
    def is_begun(self) -> bool:
        """It ends with the assistant's words, which are continued, as in Hugging Face pipelines."""
        return self.messages[-1]["role"] == "assistant" and not self.messages[-1].get("tool_calls")


def rendered(
    chat: Chat, tokenizer: Any, filled: Filled, droppable: bool
) -> tuple[str, list[Region]]:
    """The template's text, and the regions in it. It gets lists of parts if it can read them.

    Where regions are `droppable`, one that the template rewrites is left out, and so stays fixed.
    """
    if not getattr(tokenizer, "chat_template", None):
        raise ValueError("prompt is a chat, but the tokenizer has no chat template; pass a string")
    _check_text_only(chat)
    found: list[tuple[str, list[Region]]] = []
    errors = []
    plain = all(isinstance(own.get("content"), str) for own in chat.messages)
    for flat in (True,) if plain else (False, True):
        try:
            found.append(_Renderer(chat, tokenizer, flat).locate(filled, droppable))
        except Exception as error:  # a template is the user's code
            errors.append(error)
    if not found:
        raise errors[-1]
    return max(found, key=lambda own: len(own[1]))


class _Renderer:
    """Renders a chat, and once more with marks around the regions to see where they go."""

    def __init__(self, chat: Chat, tokenizer: Any, flat: bool) -> None:
        self.chat, self.tokenizer, self.flat = chat, tokenizer, flat

    def locate(self, filled: Filled, droppable: bool) -> tuple[str, list[Region]]:
        text = self._render([content for content, _ in filled])
        regions = self._find(text, filled)
        if regions is None and droppable:
            alone = (self._find(text, _only(filled, k)) or [] for k in range(len(filled)))
            regions = sorted((own for some in alone for own in some), key=lambda r: r.start) or None
        if regions is None:
            raise ValueError(
                "the chat template rewrites the messages of prompt, so their text cannot be found; "
                "render it with tokenizer.apply_chat_template, and pass the string and spans"
            )
        return text, regions

    def _find(self, text: str, filled: Filled) -> list[Region] | None:
        mark = next(chr(code) for code in count(0xF0000) if chr(code) not in text)
        known: list[Region] = []
        marked = self._render([_marked(content, own, mark, known) for content, own in filled])
        # Pieces repeat as: the template's own text, a region's number, the region's text.
        pieces = re.split(rf"{mark}(\d+){mark}([^{mark}]*){mark}", marked)
        rebuilt, regions = pieces[0], []
        for number, inside, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            start = len(rebuilt)
            regions.append(replace(known[int(number)], start=start, end=start + len(inside)))
            rebuilt += inside + after
        return regions if rebuilt == text else None

    def _render(self, texts: list[str]) -> str:
        chat = self.chat.with_texts(texts)
        for message in chat.messages:
            _parse_arguments(message)
            if self.flat and not isinstance(content := message.get("content"), str):
                message["content"] = "\n".join(part["text"] for part in content or ())
        return self.tokenizer.apply_chat_template(
            chat.messages,
            tokenize=False,
            add_generation_prompt=not chat.is_begun,
            continue_final_message=chat.is_begun,
            **chat.options,
        )


def _plain(value: Any) -> Any:
    """A copy in dicts and lists, also of the objects that the `openai` client returns."""
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(exclude_none=True)
    if isinstance(value, Mapping):
        return {key: _plain(own) for key, own in value.items()}
    return [*map(_plain, value)] if isinstance(value, list | tuple) else value


def _checked(message: dict[str, Any], number: int) -> dict[str, Any]:
    """A tool's result may be any JSON value."""
    content = message.get("content")
    has_parts = isinstance(content, list) and all(
        isinstance(part, dict) and "type" in part for part in content
    )
    if has_parts or (content is None and message.get("tool_calls")):
        return message
    if message["role"] == "tool" and content is not None:
        content = spelt(content)
    check_text(f"the content of message {number} in prompt, unless it is a list of parts,", content)
    return message | {"content": content}


def _check_text_only(chat: Chat) -> None:
    for number, message in enumerate(chat.messages):
        for part in content if isinstance(content := message.get("content"), list) else ():
            if "text" not in part:
                raise ValueError(
                    f"message {number} in prompt has a part of the type {part['type']!r}, which a "
                    "tokenizer cannot read; only a Served model without one, or a function, can"
                )


def _parse_arguments(message: dict[str, Any]) -> None:
    """OpenAI's tool calls hold their arguments as JSON, and templates expect a dict."""
    for call in message.get("tool_calls") or ():
        function = call.get("function", call)
        if isinstance(function.get("arguments"), str):
            with suppress(ValueError):
                function["arguments"] = json.loads(function["arguments"])


def _only(filled: Filled, chosen: int) -> Filled:
    return [(text, regions if k == chosen else []) for k, (text, regions) in enumerate(filled)]


def _marked(content: str, regions: list[Region], mark: str, known: list[Region]) -> str:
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
