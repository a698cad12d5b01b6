"""Cutting a text into players: words, sentences or given spans. No tokenizer is involved."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import regex

from captum_gefa.engine.options import one_of, whole_number

Span = tuple[int, int]
#: "words", "sentences", "tokens", or (start, end) characters, one span per player.
Players = str | Sequence[Span]

UNITS = ("words", "sentences", "tokens")
MAX_CHARACTERS = 2**24
PAIR_SEPARATOR = "\n"

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_LETTERS = rf"(?:(?!{_UNSPACED})(?=[\p{{L}}\p{{N}}_])\X)++"
# \X is one character as a reader sees it, so accents, flags and joined emoji stay whole.
_WORD = regex.compile(
    rf"{_LETTERS}(?:(?:['\u2019-]|(?<=\d)[.,](?=\d)){_LETTERS})*+|\.++|(?=\S)\X",
)
_CLOSERS = r"[\p{Pe}\p{Pf}\"']*+"
_ABBREVIATION = r"\b(?:Mrs?|Ms|Dr|Prof|St|vs|e\.g|i\.e|\p{Lu})"
_SENTENCE_END = regex.compile(
    rf"(?:(?<!{_ABBREVIATION})(?<!\.)\.++{_CLOSERS}(?=\s)"
    rf"|(?<![!?])[!?]++{_CLOSERS}(?=\s)"
    rf"|[\p{{Sentence_Terminal}}--[.!?]]++{_CLOSERS}"
    r"|\n)",
    regex.VERSION1,
)
_SURROGATE = regex.compile(r"\p{Cs}")
_SPACED_LETTER = regex.compile(rf"(?!{_UNSPACED})\w")


@dataclass(frozen=True)
class TextPlayers:
    """A text, and where its players lie. What no span covers is always present."""

    text: str
    #: (start, end, player) in characters, ordered and not overlapping. A player may own several.
    spans: tuple[tuple[int, int, int], ...]
    n_players: int
    #: What truncation kept from the model. A player may reach into it.
    unread: tuple[Span, ...] = ()
    #: For each player of a prompt: its field or role, its document or message, and a title.
    origins: tuple[tuple[str | None, int | None, str | None], ...] = ()

    @classmethod
    def in_order(cls, text: str, spans: Iterable[Span]) -> "TextPlayers":
        """One player for each of these ordered spans."""
        numbered = tuple((start, end, player) for player, (start, end) in enumerate(spans))
        return cls(text, numbered, len(numbered))

    @property
    def names(self) -> list[str]:
        """Each player's text, from its first span."""
        names = [""] * self.n_players
        for start, end, player in reversed(self.spans):
            names[player] = self.text[start:end].strip() or self.text[start:end]
        return names

    @property
    def notes(self) -> dict[str, Any]:
        """What a picture of the text needs, for `Description.notes`."""
        notes = {"text": self.text, "spans": [list(span) for span in self.spans]}
        others: dict[str, Any] = {"unread": self.unread, "origins": self.origins}
        return notes | {name: [*map(list, own)] for name, own in others.items() if own}


def split(text: str, players: Players = "words", pair: str | None = None) -> TextPlayers:
    """The players of a text, or of a pair joined by `PAIR_SEPARATOR`, which given spans index."""
    whole, parts = joined(text, pair)
    if not isinstance(players, str):
        return _given(whole, players)
    one_of("players", players, UNITS)
    return TextPlayers.in_order(whole, cut(whole, players, parts))


def joined(text: str, pair: str | None = None) -> tuple[str, list[Span]]:
    """The text as it is shown, and where its one or two parts lie."""
    check_text("text", text)
    if pair is None:
        return text, [(0, len(text))]
    check_text("text_pair", pair)
    whole = text + PAIR_SEPARATOR + pair
    return whole, [(0, len(text)), (len(whole) - len(pair), len(whole))]


def check_text(name: str, text: object) -> None:
    """Refuse what is not a string of valid Unicode, or is past the size limit."""
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a string, not {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"{name} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    if half := _SURROGATE.search(text):
        raise ValueError(
            f"{name} is not valid Unicode: character {half.start()} is half of a surrogate pair, "
            "as when an emoji is cut in two"
        )


def cut(text: str, unit: str, regions: Iterable[Span]) -> list[Span]:
    """The words or sentences inside these regions of a text."""
    if unit == "tokens":
        raise ValueError("players='tokens' needs a tokenizer; use 'words', 'sentences' or spans")
    find = _words if unit == "words" else _sentences
    return [
        (offset + start, offset + end)
        for offset, stop in regions
        for start, end in find(text[offset:stop])
    ]


def stripped(text: str, start: int, end: int) -> Span:
    """A span without its outer white space. A blank span is left as it is."""
    piece = text[start:end]
    if not piece.strip():
        return start, end
    return end - len(piece.lstrip()), start + len(piece.rstrip())


def would_fuse(left: str, right: str) -> bool:
    """Whether two pieces, written together, would read as one word."""
    return bool(_SPACED_LETTER.match(left[-1:]) and _SPACED_LETTER.match(right[:1]))


def _words(text: str) -> list[Span]:
    return [match.span() for match in _WORD.finditer(text)]


def _sentences(text: str) -> list[Span]:
    ends = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    return [stripped(text, start, end) for start, end in pairwise(ends) if text[start:end].strip()]


def _given(text: str, spans: Any) -> TextPlayers:
    spans = spans.tolist() if hasattr(spans, "tolist") else spans
    try:
        pairs = [(start, end) for start, end in spans]
    except (TypeError, ValueError):
        raise TypeError(
            f"players must be one of {', '.join(map(repr, UNITS))} or a list of (start, end) "
            f"character positions, not {spans!r:.80}"
        ) from None
    numbered = sorted(
        (whole_number("a start in players", start), whole_number("an end in players", end), player)
        for player, (start, end) in enumerate(pairs)
    )
    for start, end, _ in numbered:
        if not 0 <= start < end <= len(text):
            raise ValueError(
                f"players has the span ({start}, {end}); a span needs "
                f"0 <= start < end <= {len(text)}, the length of the text"
            )
    for first, second in pairwise(numbered):
        if second[0] < first[1]:
            raise ValueError(f"players has spans that overlap: {first[:2]} and {second[:2]}")
    return TextPlayers(text, tuple(numbered), len(numbered))
