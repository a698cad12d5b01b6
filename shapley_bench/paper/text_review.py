"""One review: the games over its tokens, their answers so far, and its deletion curves."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.checks import settle
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.text.classifier import ClassifierGame
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.games.text.tokens import FIXED, tokenize
from captum_gefa.models import borrowing
from captum_gefa.models.scales import scaled
from quantus_metrics.ranking import rank

#: The paper's two kinds of deletion, and the absence that each is.
DELETIONS = {"Embedding reset": "zero", "Token removal": "remove"}


class Review:
    """Tokens are the players. Methods share the model's answers, so none is computed twice."""

    def __init__(self, model: Any, tokenizer: Any, text: str, name: str = "review") -> None:
        self.model, self.tokenizer, self.text = model, tokenizer, text
        self.tokens = tokenize(tokenizer, text, "tokens")
        self.n_players = self.tokens.players.n_players
        self._games = {
            absence: ClassifierGame(
                TokenModel(model, tokenizer, absence, None), self.tokens, scale="logit", name=name
            )
            for absence in DELETIONS.values()
        }
        self._answers: dict[str, dict[bytes, Tensor]] = {absence: {} for absence in self._games}

    @property
    def target(self) -> int:
        """The class that the model predicts for the whole review."""
        return int(self.logits(torch.ones(1, self.n_players, dtype=torch.bool)).argmax())

    def logits(self, masks: Tensor, absence: str = "remove") -> Tensor:
        """(n, classes), on the CPU."""
        game, known = self._games[absence], self._answers[absence]
        keys = [row.tobytes() for row in np.packbits(masks.numpy(), axis=1)]
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            with borrowing():
                if game.assumptions.untried:
                    settle(game)
                outputs = ask(game, Queries.of(masks[list(new.values())].to(game.device)))
            known.update(zip(new, outputs.cpu(), strict=True))
        return torch.stack([known[key] for key in keys])

    def value(self, masks: Tensor, scale: str = "probability", absence: str = "remove") -> Tensor:
        """(n,): the target's score."""
        return scaled(self.logits(masks, absence), scale)[:, self.target]

    def answers(self, masks: Tensor) -> dict[str, Tensor]:
        """The removal game at these coalitions, to save and `remember`."""
        packed = torch.from_numpy(np.packbits(masks.numpy(), axis=1))
        return {"coalitions": packed, "logits": self.logits(masks)}

    def remember(self, answers: dict[str, Tensor]) -> None:
        keys = (row.tobytes() for row in answers["coalitions"].numpy())
        self._answers["remove"].update(zip(keys, answers["logits"], strict=True))

    def curve(self, scores: Tensor, absence: str, seed: int) -> Tensor:
        """The target's probability as tokens go, best first; ties fall at random."""
        ranks = rank(scores[None], seed, 0)
        return self.value(ranks >= torch.arange(self.n_players + 1)[:, None], absence=absence)

    def by_player(self, scores: Tensor) -> Tensor:
        """From a score for each token, special ones included, to one for each player."""
        owners, scores = self.tokens.owners, scores.detach().cpu().double()
        own = owners != FIXED
        return scores.new_zeros(self.n_players).index_add(0, owners[own], scores[own])


class Counted:
    """The removal game as one method sees it. Every row counts, shared or not."""

    def __init__(self, review: Review, scale: str) -> None:
        self.review, self.scale, self.n_players = review, scale, review.n_players
        self.asked: list[Tensor] = []

    def __call__(self, masks: Tensor | np.ndarray) -> np.ndarray:
        self.asked.append(torch.asarray(masks, copy=True).bool())
        return self.review.value(self.asked[-1], self.scale).numpy()
