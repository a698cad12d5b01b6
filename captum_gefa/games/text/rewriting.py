"""Prompts with some players absent, for a model that is sent text or token ids."""

import json
from typing import Any

from captum_gefa.games.text.players import TextPlayers, would_fuse
from captum_gefa.games.text.prompts import Prompt
from captum_gefa.games.text.sources import split_prompt
from captum_gefa.games.text.tokens import FIXED, TokenizedText, overlapped
from captum_gefa.models.served import Request
from captum_gefa.storage.fingerprints import digest

#: English takes about 4, and Chinese 3.
_BYTES_PER_TOKEN = 3
#: A server's chat template, with its own system prompt, adds at most about this many tokens.
_TEMPLATE_TOKENS = 256


class TextPrompts:
    """A player takes the white space before it along, as its tokens would."""

    def __init__(self, prompt: Prompt, players: Any, mask_token: str | None) -> None:
        self.chat, self.mask_token = prompt.chat, mask_token
        self.players: TextPlayers = split_prompt(prompt, players)
        self._pieces = self._cut(prompt)
        self.whole = self.request([True] * self.players.n_players)
        greeting = {"messages": [{"role": "user", "content": "."}]}
        self.blank: Request = "\n" if self.chat is None else greeting
        #: The most tokens that masks add to the whole prompt's.
        self.n_added = len(self.players.spans) * len((mask_token or "").encode())

    def request(self, present: list[bool]) -> Request:
        texts = [self._written(pieces, present) for pieces in self._pieces]
        if self.chat is None:
            return texts[0]
        chat = self.chat.with_texts(texts)
        return {"messages": chat.messages} | chat.options

    def fingerprint(self) -> dict[str, str]:
        own = {"prompt": digest(self.whole), "players": digest(self.players.spans)}
        return own | {"mask_token": digest(self.mask_token)}

    def _cut(self, prompt: Prompt) -> list[list[tuple[str, int]]]:
        """Each of its texts, as pieces and their players."""
        text, regions, places = prompt.joined()
        filled = [(own.start, own.end) for own in regions if own.start < own.end]
        pieces: list[list[tuple[str, int]]] = [[] for _ in places]
        cursors = [start for start, _ in places]
        for start, end, player in self.players.spans:
            k = overlapped(places, (start, end))[0]
            floor = max(filled[overlapped(filled, (start, end))[0]][0], cursors[k])
            start = floor + len(text[floor:start].rstrip())
            start -= start > cursors[k] and text[start - 1] == " " and not text[start].isspace()
            pieces[k] += [(text[cursors[k] : start], FIXED), (text[start:end], player)]
            cursors[k] = end
        tails = [(text[start:end], FIXED) for start, (_, end) in zip(cursors, places, strict=True)]
        return [[*own, tail] for own, tail in zip(pieces, tails, strict=True)]

    def _written(self, pieces: list[tuple[str, int]], present: list[bool]) -> str:
        written, skipped = [""], False
        for piece, player in pieces:
            if player != FIXED and not present[player]:
                skipped = True
                if self.mask_token is None:
                    continue
                piece = piece[: len(piece) - len(piece.lstrip())] + self.mask_token
            if piece:
                written.append(" " * (skipped and would_fuse(written[-1], piece)) + piece)
                skipped = False
        return "".join(written)


class IdPrompts:
    """The rows that a local model would get, for a server that scores them."""

    n_added = 0

    def __init__(self, tokenizer: Any, tokens: TokenizedText, mask_id: int | None) -> None:
        self.tokenizer, self.players, self._mask_id = tokenizer, tokens.players, mask_id
        self._tokens = list(zip(tokens.ids.tolist(), tokens.owners.tolist(), strict=True))
        starts = (tokenizer.bos_token_id, tokenizer.eos_token_id, 0)
        self.blank: list[int] = [next(own for own in starts if own is not None)]
        self.whole = self.request([True] * self.players.n_players)

    def request(self, present: list[bool]) -> Request:
        ids = (i if own == FIXED or present[own] else self._mask_id for i, own in self._tokens)
        return [i for i in ids if i is not None] or self.blank

    def fingerprint(self) -> dict[str, str]:
        own = {"prompt": digest(self.whole), "players": digest(self._tokens)}
        return own | {"mask_token": digest(self._mask_id)}


def likely_tokens(request: Request) -> int:
    """Exact for ids, and otherwise a generous guess."""
    return len(request) if isinstance(request, list) else _size(request) // _BYTES_PER_TOKEN + 1


def most_tokens(request: Request) -> int:
    """No token is shorter than a byte."""
    return len(request) if isinstance(request, list) else _size(request) + _TEMPLATE_TOKENS


def _size(request: Request) -> int:
    spelt = (
        request
        if isinstance(request, str)
        else json.dumps(request, ensure_ascii=False, default=str)
    )
    return len(spelt.encode())
