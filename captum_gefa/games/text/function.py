"""The game of a plain function from strings to scores, which pays for a string only once."""

import hashlib
from collections.abc import Hashable
from typing import Any

from torch import Tensor

from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.base import REMOVABLE, Description, ModelGame, set_batch_size
from captum_gefa.games.text.classifier import Labels, check_names
from captum_gefa.games.text.players import Players, Span, joined, split, would_fuse
from captum_gefa.models import Model
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.storage.fingerprints import digest

Question = str | tuple[str, str]

_AUTO_TEXTS = 64


class FunctionGame(ModelGame):
    """One text, or one pair."""

    recalls = True

    def __init__(
        self,
        model: Model,
        text: str,
        pair: str | None,
        players: Players,
        *,
        assumptions: Assumptions | None = None,
        mask_token: str | None = None,
        target: Any = None,
        batch_size: int | str = "auto",
        name: str = "text",
        output_names: list[str] | None = None,
    ) -> None:
        self.model, self.mask_token, self.stochastic = model, mask_token, model.stochastic
        self.assumptions = assumptions or Assumptions(model)
        self.players = split(text, players, pair)
        self.n_players = self.players.n_players
        self.target, self.removable_cost = target, REMOVABLE * (mask_token is None)
        #: What some pipelines' outputs are is known only after their first answer.
        self._waits, self._given = model.finds_outputs and not output_names, output_names
        names = output_names or model.output_names
        self.labels = Labels.choose(None if self._waits else target, names)
        self.name, self._culprit = name, ""
        self._parts = [self._pieces(part) for part in joined(text, pair)[1]]
        set_batch_size(self, batch_size, "batch_size", row_size=1, most=_AUTO_TEXTS)

    def evaluate(self, queries: Queries) -> Tensor:
        scores = self._send([self.question(mask) for mask in queries.masks.tolist()])
        check_names(self._given, scores.shape[1:].numel())
        if self._waits and self.model.output_names:
            self.labels, self._waits = Labels.choose(self.target, self.model.output_names), False
        return self.labels.select(scores, queries)

    def keys(self, queries: Queries) -> list[Hashable]:
        """Hashes, so that long texts are not kept."""
        questions = (ascii(self.question(mask)).encode() for mask in queries.masks.tolist())
        return [(self.model, repr(self.target), hashlib.sha256(own).digest()) for own in questions]

    def question(self, present: list[bool]) -> Question:
        """The text, or the pair of texts, with only these players."""
        texts = [self._written(pieces, present) for pieces in self._parts]
        return texts[0] if len(texts) == 1 else (texts[0], texts[1])

    def example_name(self, example: int) -> str:
        return self.name + self._culprit

    def fingerprint(self) -> dict[str, str]:
        return {
            "text": digest(self.question([True] * self.n_players)),
            "players": digest(self.players.spans),
            "absence": digest("remove" if self.mask_token is None else "mask"),
            "mask_token": digest(self.mask_token),
            "target": digest(self.target if self.model.finds_outputs else self.labels.index),
        }

    def describe(self) -> Description:
        return Description(self.players.names, self.labels.shown, notes=self.players.notes)

    def remember(self, earlier: Description) -> None:
        if self._waits:  # it must find them again, and has nothing to choose from until then
            self.labels = Labels(earlier.output_names, None)

    def _send(self, batch: list[Question]) -> Tensor:
        try:
            scores = self.model(batch).detach().cpu()
        except (AttributeError, TypeError) as error:
            error.add_note("The model is given a list of texts, and returns a score for each.")
            raise
        if len(bad := (~scores.isfinite()).nonzero()):
            self._culprit = f", when asked {batch[bad[0, 0]]!r:.120}"
        return scores

    def _pieces(self, part: Span) -> list[tuple[str, str, int]]:
        """(white space before it, text, player or -1) for everything in a part, then its tail."""
        text, (cursor, stop) = self.players.text, part
        pieces = []
        spans = [(max(a, cursor), min(b, stop), player) for a, b, player in self.players.spans]
        for start, end, player in [*(own for own in spans if own[0] < own[1]), (stop, stop, -1)]:
            between = text[cursor:start]
            fixed = between.strip()
            if fixed:
                pieces.append((between[: between.index(fixed[0])], fixed, -1))
            pieces.append((between[len(between.rstrip()) :], text[start:end], player))
            cursor = end
        return pieces

    def _written(self, pieces: list[tuple[str, str, int]], present: list[bool]) -> str:
        """Absent pieces leave one gap: no double spaces, and no words run together."""
        written = [pieces[0][0]]
        skipped: list[str] = []
        for gap, piece, player in pieces[:-1]:
            if player >= 0 and not present[player]:
                if self.mask_token is None:
                    skipped.append(gap)
                    continue
                piece = self.mask_token
            if len(written) > 1:
                written.append(_gap(written[-1], skipped, gap, piece) if skipped else gap)
            written.append(piece)
            skipped = []
        return "".join(written) + (pieces[-1][0] if len(pieces) > 1 else "")


def _gap(left: str, skipped: list[str], own: str, right: str) -> str:
    """What stands between two pieces that were not neighbours. Line breaks survive."""
    gap = max([own, *skipped], key=lambda gap: gap.count("\n"))
    if not gap and right[:1].isalnum():
        gap = next(filter(None, skipped), " " if would_fuse(left, right) else "")
    return gap
