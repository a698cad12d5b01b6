"""Rows of a table, or arrays of any shape, explained against a weighted background."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.queries.game import N_STRATA, Queries
from captum_gefa.games.base import BackgroundRows, Description, ModelGame, set_batch_size
from captum_gefa.games.table.names import axis_names
from captum_gefa.games.table.players import find_players
from captum_gefa.games.table.rows import Array, ArrayTable, Table, as_array
from captum_gefa.models import Model
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.models.containers import is_frame, is_polars, settled
from captum_gefa.storage.fingerprints import digest, row_digests

#: Rows are compared with their references about this many cells at a time.
_CHUNK_CELLS = 2**20


class TableGame(ModelGame):
    """An absent column takes its value from one background row.

    Parameters
    ----------
    model : Model
        It gets rows of the kind that `inputs` is. Anything else is taken for a deterministic one.
    inputs, background : array, tensor, sparse matrix or DataFrame
        Neither is changed. Two frames are matched by column name.
    weights : array, optional
        One for each background row.
    groups : optional
        See `find_players`.
    feature_names : sequence of str, optional
        Names for the columns, or along the axes of a series. The model never sees them.
    batch_size : int or "auto"
        The most rows in one model call.
    keep_index : bool
        Give a frame's masked rows the index label of their example.
    """

    #: The place of the first example among the user's rows, for error messages.
    first_row = 0

    def __init__(
        self,
        model: Any,
        inputs: Any,
        background: Any,
        weights: Any = None,
        *,
        groups: Any = None,
        feature_names: Sequence[str] | None = None,
        batch_size: int | str = "auto",
        keep_index: bool = False,
        assumptions: Assumptions | None = None,
    ) -> None:
        self.model = model = Model.of(model, stochastic=False)
        self.stochastic, self.assumptions = model.stochastic, assumptions or Assumptions(model)
        self.table = table = table_of(inputs, background, keep_index)
        self.background_weights = _weights(weights, table.n_references)
        self.players = find_players(groups, table.shape, table.columns or feature_names)
        if feature_names is not None and table.columns:
            self.players = replace(self.players, element_names=_shown_names(feature_names, table))
        self.n_players, self.n_examples = self.players.count, table.n_examples
        self._chunk = max(_CHUNK_CELLS // math.prod(table.shape), 1)
        set_batch_size(self, batch_size, "batch_size", math.prod(table.shape), model)

    def evaluate(self, queries: Queries) -> Tensor:
        keep = self.players.elements(queries.masks)
        rows = self.table.mix(keep, queries.examples.numpy(), queries.references.numpy())
        return self.model(rows)

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        chunks = zip(examples.split(self._chunk), references.split(self._chunk), strict=True)
        differences = (self.table.differs(own.numpy(), other.numpy()) for own, other in chunks)
        return torch.cat([self.players.any(differs) for differs in differences])

    def background_outputs(self, references: Tensor) -> tuple[Tensor, int]:
        return BackgroundRows(self, self.evaluate).outputs(references)[None], len(references)

    def strata(self, of_examples: bool = False) -> Array:
        """A group goes by its first element."""
        rows = slice(self.n_examples) if of_examples else slice(self.n_examples, None)
        firsts = np.unique(self.players.of_element, return_index=True)[1]
        blocks = (own.reshape(len(own), -1)[rows].T for own in self.table.cells())
        columns = [column for block in blocks for column in block]
        return np.stack([_bands(columns[first]) for first in firsts], 1)

    def differing_share(self) -> float:
        """Of the players, between two rows of the background."""
        if (n := self.table.n_references) < 2:
            return 1.0
        rng, size = np.random.default_rng(0), min(self._chunk, 256)
        rows = rng.integers(n, size=size)
        others = (rows + rng.integers(1, n, size)) % n
        return float(
            self.players.any(self.table.differs(rows + self.n_examples, others)).float().mean()
        )

    def set_apart(self) -> None:
        """Let each row's own cells fix its draws, whichever dtypes hold their numbers."""
        blocks = (own.reshape(len(own), -1)[: self.n_examples] for own in self.table.cells())
        numbers = np.hstack([_as_numbers(own.ravel()).reshape(own.shape) for own in blocks])
        self.row_numbers = row_digests(self.n_examples, [numbers]) & (2**62 - 1)

    def example_name(self, example: int) -> str:
        return f"row {self.first_row + example} of X"

    def fingerprint(self) -> dict[str, str]:
        inputs, background = self.table.digests()
        return {
            "X": inputs,
            "background": digest(background, self.background_weights),
            "groups": digest(self.players.of_element),
        }

    def example_fingerprints(self) -> dict[str, Tensor]:
        cells = [column[: self.n_examples] for column in self.table.cells()]
        return {"X": row_digests(self.n_examples, [*cells, [self.table.columns]])}

    def describe(self) -> Description:
        return self.players.describe()


def table_of(inputs: Any, background: Any, keep_index: bool = False) -> Table:
    """In the library of the examples, or of the background if they are an array."""
    inputs, background = settled(inputs), settled(background)
    lead = inputs if is_frame(inputs) else background
    if is_polars(lead):
        from captum_gefa.games.table.polars_frames import PolarsTable

        return PolarsTable(inputs, background)
    if is_frame(lead):
        from captum_gefa.games.table.frames import FrameTable

        return FrameTable(inputs, background, keep_index)
    return ArrayTable(inputs, background)


def _as_numbers(cells: Array) -> Array:
    """Numbers in float32, which few round trips change, and other cells as hashes."""
    if cells.dtype.kind not in "biuf":
        hashes = (c if isinstance(c, Real) else zlib.crc32(str(c).encode()) for c in cells.tolist())
        cells = np.fromiter(hashes, np.float64)
    return np.nan_to_num(cells.astype(np.float64), nan=0.5).clip(-1e38, 1e38).astype(np.float32) + 0


def _bands(cells: Array) -> Array:
    """Each cell's stratum, by its rank. Equal cells share one, and leave the others to the rest."""
    cells = _as_numbers(cells)
    _, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
    counts = np.minimum(counts, len(cells) / N_STRATA)
    return ((counts.cumsum() - counts / 2) * (N_STRATA / counts.sum())).astype(np.uint8)[places]


def _weights(weights: Any, n_references: int) -> Tensor:
    shares = np.ones(n_references) if weights is None else as_array("weights", weights)
    if shares.shape != (n_references,):
        raise ValueError(f"the background has {n_references} rows but weights of {shares.shape}")
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.max() > 0):
        raise ValueError("the background's weights must be finite, not negative and not all zero")
    return torch.from_numpy(shares / shares.sum(dtype=np.float64)).double()


def _shown_names(feature_names: Sequence[str], table: Table) -> list[str]:
    (given,) = axis_names(feature_names, table.shape)
    names, columns = list(map(str, given or ())), list(map(str, table.columns or ()))
    return columns if sorted(names) == sorted(columns) else names  # the frame's own, reordered
