"""Tokenising a text once, and giving each token to a player."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.options import one_of
from captum_gefa.games.text.players import (
    UNITS,
    Players,
    Span,
    TextPlayers,
    cut,
    joined,
    split,
    stripped,
)

FIXED = -1


@dataclass(frozen=True)
class TokenizedText:
    """One text's ids, without padding, and its players."""

    ids: Tensor  # (tokens,) long
    owners: Tensor  # (tokens,) long: each token's player, or FIXED
    #: The model's other inputs, such as `token_type_ids`: (tokens,) each.
    extras: dict[str, Tensor]
    players: TextPlayers


@dataclass(frozen=True)
class Part:
    """A region of a text that is cut by its own unit."""

    span: Span
    #: One of `UNITS`, or None for a player that is the whole region.
    unit: str | None
    #: Players are in this order, and then in the text's. Whole regions of one rank are one player.
    rank: tuple[int, int]


@dataclass(frozen=True)
class Parts:
    """Regions in the order of the text. All else is fixed."""

    parts: list[Part]


def tokenize(
    tokenizer: Any,
    text: str,
    players: Players | TextPlayers | Parts = "words",
    *,
    pair: str | None = None,
    regions: Sequence[Span] | None = None,
    add_special_tokens: bool = True,
    limit: int | None = None,
    truncation: bool | None = None,
    name: str = "text",
) -> TokenizedText:
    """Encode a text with a Hugging Face tokenizer. Special tokens belong to no player.

    Words, sentences or tokens are taken from `regions` of the text, by default all of it. A text
    of more than `limit` tokens is an error that calls it `name`, unless `truncation` allows a cut.
    That is None where the user has no such choice.
    """
    whole, parts = joined(text, pair)
    if isinstance(players, str):
        one_of("players", players, UNITS)
    elif not isinstance(players, TextPlayers | Parts):
        players = split(text, players, pair)
    encoding = _encode(tokenizer, text, pair, add_special_tokens, limit if truncation else None)
    ids = encoding["input_ids"]
    if limit is not None and len(ids) > limit:
        advice = ", or pass truncation=True to explain only the tokens that fit"
        raise ValueError(
            f"{name} has {len(ids):,} tokens and the model takes {limit:,}; shorten it"
            + ("" if truncation is None else advice)
        )
    added = encoding["special_tokens_mask"]
    offsets = encoding.get("offset_mapping") or _aligned(tokenizer, ids, added, whole)
    places = _places(tokenizer, ids, added, offsets, whole)
    if isinstance(players, str):
        regions = parts if regions is None else regions
        players, owners = _by_unit(whole, places, [players] * len(regions), regions)
    elif isinstance(players, Parts):
        players, owners = _by_part(whole, places, players.parts)
    else:
        owners = _by_span(players, places)
    if truncation and len(ids) == limit:
        read = [span for span, is_added in zip(offsets, added, strict=True) if not is_added]
        players = replace(players, unread=_unread(whole, parts, read))
    extras = {
        key: torch.tensor(values, dtype=torch.long)
        for key, values in encoding.items()
        if key not in ("input_ids", "attention_mask", "offset_mapping", "special_tokens_mask")
    }
    as_long = [torch.tensor(values, dtype=torch.long) for values in (ids, owners)]
    return TokenizedText(as_long[0], as_long[1], extras, players)


def untokenized(text: str, parts: Parts) -> TextPlayers:
    """The players of these regions, where no tokens need to stay whole."""
    places: list[Span | None] = []
    for part in (part for part in parts.parts if part.span[0] < part.span[1]):
        places += [part.span] if part.unit is None else cut(text, part.unit, [part.span])
    return _by_part(text, places, parts.parts)[0]


def _encode(tokenizer: Any, text: str, pair: str | None, special: bool, cut_at: int | None) -> Any:
    # A batch of one: alone, an empty second text would be taken for no pair.
    batch = tokenizer(
        [text],
        None if pair is None else [pair],
        add_special_tokens=special,
        padding=False,
        truncation=cut_at is not None,
        max_length=cut_at,
        return_offsets_mapping=getattr(tokenizer, "is_fast", False),
        return_special_tokens_mask=True,
        verbose=False,
    )
    encoding = {key: rows[0] for key, rows in batch.items()}
    if "offset_mapping" in encoding and pair is not None:
        shift = joined(text, pair)[1][1][0]
        encoding["offset_mapping"] = [
            (start + shift, end + shift) if part else (start, end)
            for (start, end), part in zip(
                encoding["offset_mapping"], batch.sequence_ids(0), strict=True
            )
        ]
    return encoding


def _unread(text: str, parts: list[Span], read: list[Span]) -> tuple[Span, ...]:
    """What each part holds before its first token and after its last: either may be cut."""
    gaps = []
    for start, end in parts:
        own = [span for span in read if start <= span[0] < end] or [(start, start)]
        gaps += [(start, own[0][0]), (own[-1][1], end)]
    return tuple(stripped(text, *gap) for gap in gaps if text[slice(*gap)].strip())


def _places(
    tokenizer: Any, ids: list[int], added: list[int], offsets: list[Span], text: str
) -> list[Span | None]:
    """Each token's characters, without outer white space; None for a special token."""
    special = set(tokenizer.all_special_ids)
    special |= {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
    unknown, unknown_id = tokenizer.unk_token, tokenizer.unk_token_id
    places: list[Span | None] = []
    for token, is_added, (start, end) in zip(ids, added, offsets, strict=True):
        if start == end and text[start - 1 : start].isspace():  # offsets that were trimmed
            start -= 1
        # The unknown token is a player where it stands for the user's characters.
        stands_in = token == unknown_id and text[start:end].strip() != unknown
        fixed = is_added or (token in special and not stands_in)
        places.append(None if fixed else stripped(text, start, end))
    return places


def _aligned(tokenizer: Any, ids: list[int], added: list[int], text: str) -> list[Span]:
    """Offsets for a tokenizer that gives none. Tokens not found in the text share the gap."""
    lower = "".join(character.lower()[0] for character in text)
    tokens = tokenizer.convert_ids_to_tokens(ids)
    offsets = [(0, 0)] * len(ids)
    cursor, waiting = 0, []
    for index in (i for i, is_added in enumerate(added) if not is_added):
        waiting.append(index)
        # A character may be spelled by up to four byte tokens.
        for count in range(1, min(len(waiting), 4) + 1):
            piece = tokenizer.convert_tokens_to_string([tokens[i] for i in waiting[-count:]])
            piece = (piece.strip() or piece).removeprefix("##").lower()
            start = lower.find(piece, cursor, cursor + len(piece) + 64 * len(waiting))
            if piece and start >= 0 and (count < len(waiting) or not text[cursor:start].strip()):
                for rank, i in enumerate(reversed(waiting)):
                    offsets[i] = (start, start + len(piece)) if rank < count else (cursor, start)
                cursor, waiting = start + len(piece), []
                break
    for index in waiting:
        offsets[index] = (cursor, len(text))
    return offsets


def _by_unit(
    text: str, places: list[Span | None], kinds: Sequence[str | None], regions: Sequence[Span]
) -> tuple[TextPlayers, list[int]]:
    """Players that each own whole tokens: units that share a token or a character are merged."""
    inside = [overlapped(regions, place) for place in places]
    units = [
        place
        for place, own in zip(places, inside, strict=True)
        if place and place[0] < place[1] and any(kinds[i] == "tokens" for i in own)
    ]
    for kind, region in zip(kinds, regions, strict=True):
        if kind != "tokens":
            units += [region] if kind is None else cut(text, kind, [region])
    units = _merged(units)
    hits = [overlapped(units, place) for place in places]
    spans = _merged([(units[hit[0]][0], units[hit[-1]][1]) for hit in hits if hit])
    owners = [
        _nearest(spans, place, regions[own[0]]) if place and own else FIXED
        for place, own in zip(places, inside, strict=True)
    ]
    return TextPlayers.in_order(text, spans), owners


def _by_part(
    text: str, places: list[Span | None], parts: list[Part]
) -> tuple[TextPlayers, list[int]]:
    """As `_by_unit`, in the order of the ranks. An empty whole region is a player too."""
    filled = [part for part in parts if part.span[0] < part.span[1]]
    regions = [part.span for part in filled]
    found, owners = _by_unit(text, places, [part.unit for part in filled], regions)
    keys = []
    for start, end, _ in found.spans:
        part = filled[overlapped(regions, (start, end))[0]]
        keys.append((part.rank, 0 if part.unit is None else start))
    empty = [(part.rank, 0) for part in parts if part.unit is None and part.span[0] == part.span[1]]
    numbers = {key: number for number, key in enumerate(sorted({*keys, *empty}))}
    spans = tuple((start, end, numbers[keys[i]]) for start, end, i in found.spans)
    owners = [FIXED if owner == FIXED else numbers[keys[owner]] for owner in owners]
    return TextPlayers(text, spans, len(numbers)), owners


def _by_span(players: TextPlayers, places: list[Span | None]) -> list[int]:
    """A token goes to the first span that it overlaps."""
    spans = [(start, end) for start, end, _ in players.spans if start < end]
    numbers = [player for start, end, player in players.spans if start < end]
    hits = [overlapped(spans, place) for place in places]
    owning = {hit[0] for hit in hits if hit}
    for hit in hits:
        for index in hit[1:]:
            if index not in owning:
                first, second = (players.text[slice(*spans[i])] for i in (hit[0], index))
                raise ValueError(
                    f"the players {first!r:.40} and {second!r:.40} share a token, which leaves "
                    "the second with none; join them into one"
                )
    return [numbers[hit[0]] if hit else FIXED for hit in hits]


def overlapped(spans: Sequence[Span], place: Span | None) -> range:
    """The numbers of the ordered spans that a token overlaps. An empty token looks ahead."""
    if place is None:
        return range(0)
    start, last = place[0], max(place[1] - 1, place[0])
    return range(
        bisect_right(spans, start, key=lambda span: span[1]),
        bisect_right(spans, last, key=lambda span: span[0]),
    )


def _nearest(spans: list[Span], place: Span, region: Span) -> int:
    """A token's player. White space goes with the next player of its region, or else the last."""
    following = bisect_right(spans, place[0], key=lambda span: span[1])
    for player in (following, following - 1):
        if 0 <= player < len(spans) and overlapped([region], spans[player]):
            return player
    return FIXED


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
