"""SAGE's game: how far a coalition lowers the loss of the mean prediction over a background.

Each labelled row is one baseline game. A mean over the whole background is dear, so the game is a
sum of two *levels*: the loss over one small block of it, and what that misses, on far fewer rows.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import N_STRATA, Queries
from captum_gefa.engine.queries.rechecks import MOST_RECHECKS, ModelChanged
from captum_gefa.engine.seeds import derive
from captum_gefa.games.base import Description, ModelGame
from captum_gefa.games.table.game import TableGame
from captum_gefa.games.table.rows import Array
from captum_gefa.storage.fingerprints import digest

#: From predictions, (n, ...), and labels, (n, ...), to n losses.
Loss = Callable[[Array, Array], Any]

#: The background rows in a block, and the most that any query takes.
BLOCK, MOST = 4, 512


class Losses:
    """A table's rows, their labels and their model, whose rows it counts."""

    def __init__(self, table: TableGame, labels: Array, loss: Loss, seed: int) -> None:
        assert table.background_weights is not None
        self.table, self.labels, self.loss, self.seed = table, labels, loss, seed
        self.weights, self.n_rows = table.background_weights, 0
        #: Each row's own loss, and each background row's prediction, with a leading axis of 1.
        self.known: dict[str, Tensor] = {}
        self._checked = False

    def levels(self) -> list["Level"]:
        if (n := len(self.weights)) <= 2 * BLOCK:
            return [Level(self, n, self._whole)]
        return [Level(self, BLOCK, self._rough), Level(self, min(n, MOST), self._missed)]

    def begin(self) -> None:
        """Ask for what all queries need. If that is remembered, see that it still holds."""
        if self._checked:
            return
        rows, n = torch.arange(len(self.labels)), len(self.weights)
        if not self.known:
            nobody = torch.zeros(1, self.table.n_players, dtype=torch.bool)
            background = self._predict(nobody, rows[:1], torch.arange(n)[None])
            own = torch.cat([self._own(some) for some in rows.split(self.table.batch_size)])
            self.known = {"background": background, "own losses": own[None]}
        else:
            some = rows[:: -(-len(rows) // MOST_RECHECKS)]
            if not self.table.assumptions.agree(
                self.known["own losses"].T[some], self._own(some)[:, None]
            ):
                raise ModelChanged("resume")
        self._checked = True

    def empty(self, rows: Tensor) -> Tensor:
        """The gain with no player, which is 0 with all."""
        mean = torch.tensordot(self.weights, self.known["background"][0], 1)
        return self.known["own losses"][0, rows] - self._of(
            mean.expand(len(rows), *mean.shape), rows
        )

    def _whole(self, masks: Tensor, rows: Tensor, rng: np.random.Generator) -> Tensor:
        return self.known["own losses"][0, rows] - self._over_all(masks, rows)[0]

    def _rough(self, masks: Tensor, rows: Tensor, rng: np.random.Generator) -> Tensor:
        blocks = self._blocks[rng.integers(len(self._blocks), size=len(rows))]
        predictions = self._predict(masks, rows, blocks)
        return self.known["own losses"][0, rows] - self._of(predictions.mean(1), rows)

    def _missed(self, masks: Tensor, rows: Tensor, rng: np.random.Generator) -> Tensor:
        """Of a long background, many blocks stand for the whole."""
        if len(self.weights) <= MOST:
            whole, predictions = self._over_all(masks, rows)
            by_block = predictions[:, self._blocks]
        else:
            blocks = self._blocks[rng.integers(len(self._blocks), size=(len(rows), MOST // BLOCK))]
            predictions = self._predict(masks, rows, blocks.flatten(1))
            by_block = predictions.unflatten(1, (-1, BLOCK))
            whole = self._jackknifed(by_block.mean(2), rows)
        rough = self._of(by_block.flatten(0, 1).mean(1), rows.repeat_interleave(by_block.shape[1]))
        return rough.view(len(rows), -1).mean(1) - whole

    def _over_all(self, masks: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the predictions behind it."""
        predictions = self._predict(
            masks, rows, torch.arange(len(self.weights)).expand(len(rows), -1)
        )
        return self._of(predictions.movedim(1, -1) @ self.weights, rows), predictions

    def _jackknifed(self, predictions: Tensor, rows: Tensor) -> Tensor:
        """The loss of a mean of few is too high, and that of each half's twice as much so."""
        first, second = predictions[:, 0::2].mean(1), predictions[:, 1::2].mean(1)
        whole, *halves = (self._of(own, rows) for own in ((first + second) / 2, first, second))
        return 2 * whole - (halves[0] + halves[1]) / 2

    @cached_property
    def _blocks(self) -> Tensor:
        """(blocks, BLOCK): a row from each band of predictions, in proportion to weight."""
        outputs, n = self.known["background"][0].reshape(len(self.weights), -1), len(self.weights)
        order = outputs[:, outputs.var(0).argmax()].argsort(stable=True)
        even = n > MOST or (n % BLOCK == 0 and bool((self.weights == self.weights[0]).all()))
        n_blocks, rng = -(-n // BLOCK) if even else max(n, 128), np.random.default_rng(self.seed)
        places = rng.permuted(np.arange(BLOCK * n_blocks).reshape(BLOCK, -1), axis=1).T
        shares = torch.from_numpy((places + 0.5) / places.size).contiguous()
        return order[torch.searchsorted(self.weights[order].cumsum(0), shares)]

    def _own(self, rows: Tensor) -> Tensor:
        everyone = torch.ones(len(rows), self.table.n_players, dtype=torch.bool)
        return self._of(self._predict(everyone, rows, rows[:, None] * 0)[:, 0], rows)

    def _predict(self, masks: Tensor, rows: Tensor, references: Tensor) -> Tensor:
        """(queries, references, ...)."""
        masks, rows = (own.repeat_interleave(references.shape[1], 0) for own in (masks, rows))
        self.n_rows += references.numel()
        return ask(self.table, Queries(masks, rows, references.flatten())).unflatten(
            0, references.shape
        )

    def _of(self, predictions: Tensor, rows: Tensor) -> Tensor:
        predictions = predictions.squeeze(1) if predictions.ndim == 2 else predictions
        given = self.loss(predictions.contiguous().numpy(), self.labels[rows.numpy()])
        losses = torch.as_tensor(np.array(given, np.float64))
        if losses.numel() != len(rows) or losses.shape[:1] != rows.shape:
            raise ValueError(
                f"loss(predictions, y) must return a number for each of {len(rows)} rows, "
                f"not shape {tuple(losses.shape)}"
            )
        if len(bad := rows[~losses.flatten().isfinite()]):
            raise ValueError(f"loss is NaN or infinite for row {int(bad[0])} of X")
        return losses.flatten()


class Level(ModelGame):
    """Its references are the labelled rows. The first level has the end points, and the other 0."""

    def __init__(
        self,
        losses: Losses,
        size: int,
        gain: Callable[[Tensor, Tensor, np.random.Generator], Tensor],
    ) -> None:
        self.losses, self._gain, n = losses, gain, len(losses.labels)
        self.n_players, self.rows_per_query = losses.table.n_players, size
        self.batch_size = max(losses.table.batch_size // size, 1)
        self.background_weights = torch.full((n,), 1 / n, dtype=torch.float64)
        self.stochastic = size < len(losses.weights) or bool(losses.table.stochastic)
        self._first = size <= 2 * BLOCK
        self.reseed(0)

    def reseed(self, n_spent: int) -> None:
        """So that a resumed run repeats no draw."""
        self._rng = np.random.default_rng(derive(self.losses.seed, self.rows_per_query, n_spent))

    def evaluate(self, queries: Queries) -> Tensor:
        self.losses.begin()
        inner = queries.masks.any(1) & ~queries.masks.all(1)
        gains = self.losses.empty(queries.references) * ~queries.masks.any(1) * self._first
        if inner.any():
            gains[inner] = self._gain(queries.masks[inner], queries.references[inner], self._rng)
        return gains

    def background_outputs(self, references: Tensor) -> tuple[Tensor, int]:
        return self.losses.empty(references)[None] * self._first, 0

    def strata(self) -> Array:
        """A player's gain follows its own column, and the side that the label is on."""
        bands, labels = self.losses.table.strata(of_examples=True), self.losses.labels
        if labels.ndim > 1 or labels.dtype.kind not in "biuf":
            return bands
        return bands // 2 + (labels > labels.mean()).astype(np.uint8)[:, None] * (N_STRATA // 2)

    def fingerprint(self) -> dict[str, str]:
        loss = getattr(self.losses.loss, "__name__", None)
        return self.losses.table.fingerprint() | {
            "y": digest(self.losses.labels),
            "loss": digest(loss),
        }

    def describe(self) -> Description:
        return Description(data=self.losses.known)

    def remember(self, earlier: Description) -> None:
        self.losses.known = self.losses.known or earlier.data
