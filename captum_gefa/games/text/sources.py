"""A prompt's players: which parts they are, and which document each lies in."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from captum_gefa.engine.options import one_of
from captum_gefa.games.text.players import UNITS, Span, TextPlayers, cut, split
from captum_gefa.games.text.prompts import Prompt
from captum_gefa.games.text.templates import Field, Region
from captum_gefa.games.text.tokens import (
    Part,
    Parts,
    TokenizedText,
    overlapped,
    tokenize,
    untokenized,
)

_QUESTIONS = ("question", "query")


def for_citing(prompt: Prompt, players: Any) -> tuple[Prompt, Any]:
    """Keep the question out of the players, unless they name it.

    The sources are the lists of documents, or else the sentences of the other fields.
    """
    if prompt.fields is None:
        return (prompt.without_question(), "sentences") if players is None else (prompt, players)
    is_unit = isinstance(players, str) and players in UNITS
    if not prompt.fields or not (players is None or is_unit):
        return prompt, players
    if lists := [name for name, field in prompt.fields.items() if field.is_list]:
        return prompt, dict.fromkeys(lists, players or "fields")
    others = [name for name in prompt.fields if str(name).lower() not in _QUESTIONS]
    return prompt, dict.fromkeys(others or prompt.fields, players or "sentences")


def tokenize_prompt(
    tokenizer: Any, prompt: Prompt, players: Any, reading: Mapping[str, Any]
) -> TokenizedText:
    """`reading` has a pipeline's `prefix` and `add_special_tokens`, which no chat takes."""
    text, regions = prompt.rendered(tokenizer, reading.get("prefix") or "")
    special = prompt.chat is None and reading.get("add_special_tokens") is not False
    chosen = _chosen(prompt, text, regions, players)
    tokens = tokenize(tokenizer, text, chosen, regions=_spans(regions), add_special_tokens=special)
    return replace(tokens, players=_placed(tokens.players, prompt, regions))


def split_prompt(prompt: Prompt, players: Any) -> TextPlayers:
    """The players of `prompt.joined()`, for a model that takes text."""
    text, regions, _ = prompt.joined()
    chosen = _chosen(prompt, text, regions, players)
    if isinstance(chosen, str):
        chosen = TextPlayers.in_order(text, cut(text, chosen, _spans(regions)))
    elif isinstance(chosen, Parts):
        chosen = untokenized(text, chosen)
    return _placed(chosen, prompt, regions)


def _spans(regions: list[Region]) -> list[Span]:
    return [(own.start, own.end) for own in regions if own.start < own.end]


def _chosen(
    prompt: Prompt, text: str, regions: list[Region], players: Any
) -> str | TextPlayers | Parts:
    fields = prompt.fields
    if players is None:
        players = "words" if fields is None else "fields"
    if isinstance(players, str):
        one_of("players", players, (*UNITS, "fields"))
        if players in UNITS:
            return players
    if fields is not None:
        choose = _own_units if isinstance(players, Mapping) else _field_players
        return choose(text, regions, fields, players)
    if isinstance(players, Mapping):
        raise ValueError("players is a dict of fields and how to cut each, so it needs fields")
    if isinstance(players, str):
        raise ValueError("players='fields' needs fields, and a prompt with a {name} for each")
    if prompt.chat is not None:
        raise ValueError("players cannot be spans of a chat; mark the parts as fields instead")
    given, n = split(prompt.texts[0][0], players), regions[0].start
    return TextPlayers(text, tuple((a + n, b + n, i) for a, b, i in given.spans), given.n_players)


def _field_players(
    text: str, regions: list[Region], fields: dict[str, Field], chosen: Any
) -> TextPlayers:
    """One player for each field or document, in the order of the names, wherever it occurs."""
    listed = chosen if isinstance(chosen, Iterable) else [chosen]
    names = list(fields if isinstance(chosen, str) else listed)
    if not all(isinstance(name, str) and name in fields for name in names):
        raise ValueError(
            f"with fields, players must be one of {', '.join(map(repr, ('fields', *UNITS)))}, "
            f"a list of names among {list(fields)} or a dict of how to cut each, not {chosen!r:.80}"
        )
    numbers = {source: number for number, source in enumerate(_documents(fields, names))}
    spans = [(r.start, r.end, numbers[r.source]) for r in regions if r.source in numbers]
    return TextPlayers(text, tuple(span for span in spans if span[0] < span[1]), len(numbers))


def _own_units(
    text: str, regions: list[Region], fields: dict[str, Field], units: Mapping[Any, Any]
) -> TextPlayers | Parts:
    """Each named field cut by its own unit, in the order of the names."""
    if not units:
        raise ValueError(f"players is an empty dict; say how to cut some of {list(fields)}")
    for name, unit in units.items():
        if name not in fields:
            raise ValueError(f"players has {name!r}, which is not among the fields, {list(fields)}")
        one_of(f"players[{name!r}]", unit, (*UNITS, "fields"))
    if set(units.values()) == {"fields"}:
        return _field_players(text, regions, fields, list(units))

    def part(source: tuple[str, int], span: Span) -> Part:
        name, document = source
        whole, place = units[name] == "fields", list(units).index(name)
        return Part(span, None if whole else units[name], (place, document if whole else 0))

    # A chat has no regions for its blank documents.
    sources = set(_documents(fields, units))
    blank = [part(source, (0, 0)) for source in sorted(sources - {r.source for r in regions})]
    return Parts(blank + [part(r.source, (r.start, r.end)) for r in regions if r.source in sources])


def _documents(fields: dict[str, Field], names: Iterable[str]) -> list[tuple[str, int]]:
    return [(name, i) for name in dict.fromkeys(names) for i in range(len(fields[name].documents))]


def _placed(players: TextPlayers, prompt: Prompt, regions: list[Region]) -> TextPlayers:
    """With the origin of each player that has any text."""
    if prompt.fields is None and prompt.chat is None:
        return players
    regions = [own for own in regions if own.start < own.end]
    spans = _spans(regions)
    origins: list[Any] = [(None, None, None)] * players.n_players
    for start, end, player in reversed(players.spans):
        name, number = regions[overlapped(spans, (start, end))[0]].source
        field = (prompt.fields or {}).get(name)
        listed = field is None or field.is_list
        origins[player] = name, number if listed else None, field and field.titles[number]
    return replace(players, origins=tuple(origins))
