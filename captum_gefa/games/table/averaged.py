"""Games whose value is a link of the background's mean, and so is not a mean of games."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.base import Description, ModelGame, WrappingGame
from captum_gefa.storage.fingerprints import digest


@dataclass(frozen=True)
class Link:
    """A map from the model's units to the explanation's, and how it meets a background.

    The value of a coalition is `link(mean(outputs))`. If `linearize`, it is a weighted mean of
    `link(outputs)` instead, with the weights that give both the same base value, as in SHAP.
    """

    function: Callable[[Any], Any]
    linearize: bool = False

    def __call__(self, outputs: Tensor) -> Tensor:
        flat = outputs.reshape(-1).numpy()
        with np.errstate(all="ignore"):  # checked below
            linked = torch.as_tensor(np.asarray(self.function(flat), dtype=np.float64))
        if not (finite := linked.isfinite()).all():
            raise ValueError(
                f"link is not finite at the model output {flat[~finite.numpy()][0]}; "
                "logit, for one, needs probabilities strictly between 0 and 1"
            )
        return linked.reshape(outputs.shape)

    def linearized(self, weights: Tensor, empty: Tensor) -> Tensor:
        """Weights for the linked outputs, given the empty coalition's (references, *outputs)."""
        weights = weights.reshape(-1, *[1] * (empty.ndim - 1))
        mean = (empty * weights).sum(0)
        # Secants of the inverse link; at the mean itself, a very short one.
        step = 1e-7 * mean.abs().clamp(min=1e-12)
        ends = torch.where((empty - mean).abs() < step, mean - step, empty)
        weights = weights * (ends - mean) / (self(ends) - self(mean))
        return weights / weights.sum(0)

    def fingerprint(self) -> str:
        """A hash of what the link does to a few probabilities."""
        with np.errstate(all="ignore"):
            probe = np.asarray(self.function(np.array([0.1, 0.4, 0.8])), dtype=np.float32)
        return digest(probe, self.linearize)


class AveragedGame(WrappingGame):
    """A game with a background pool, seen through any link: one query masks the whole pool."""

    def __init__(self, game: ModelGame, link: Link | None = None) -> None:
        assert game.background_weights is not None
        super().__init__(game)
        self._link, self._weights = link, game.background_weights
        self.rows_per_query = len(self._weights)
        self.batch_size, self.shrinks = max(game.batch_size // self.rows_per_query, 1), False
        # A pool of one, so that the base value is paid for once and not by each example.
        self.background_weights = torch.ones(1, dtype=torch.float64)

    def evaluate(self, queries: Queries) -> Tensor:
        size = self.rows_per_query
        spread = Queries(
            queries.masks.repeat_interleave(size, 0),
            queries.examples.repeat_interleave(size),
            torch.arange(size, device=self.device).repeat(len(queries)),
        )
        return self._average(ask(self.game, spread).unflatten(0, (len(queries), size)))

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        pool = torch.arange(self.rows_per_query)
        unique, inverse = examples.unique(return_inverse=True)
        rows = [self.game.active(example.expand_as(pool), pool).any(0) for example in unique]
        return torch.stack(rows)[inverse]

    def background_outputs(self, references: Tensor) -> tuple[Tensor, int]:
        outputs, cost = self._empty if self.repeatable else self._ask_pool()
        return self._average(outputs)[None], cost

    def fingerprint(self) -> dict[str, str]:
        return {**self.game.fingerprint(), "link": (self._link or Link(np.asarray)).fingerprint()}

    def describe(self) -> Description:
        return self.game.describe()

    def _average(self, outputs: Tensor) -> Tensor:
        """From (n, references, *outputs) to (n, *outputs)."""
        if self._link and self._link.linearize and len(self._weights) > 1:
            return (self._link(outputs) * self._linearized).sum(1)
        mean = (outputs * self._weights.reshape(-1, *[1] * (outputs.ndim - 2))).sum(1)
        return self._link(mean) if self._link else mean

    @cached_property
    def _empty(self) -> tuple[Tensor, int]:
        return self._ask_pool()

    def _ask_pool(self) -> tuple[Tensor, int]:
        return self.game.background_outputs(torch.arange(self.rows_per_query))

    @cached_property
    def _linearized(self) -> Tensor:
        assert self._link is not None
        return self._link.linearized(self._weights, self._empty[0][0])
