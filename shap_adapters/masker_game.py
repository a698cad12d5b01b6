"""One row behind a masker that has to be called: text, images, composites and functions."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import shap
import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.base import Description, ModelGame, set_batch_size
from captum_gefa.games.table.players import Players, find_players, pixel_shape
from captum_gefa.models import Model
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.models.containers import as_pandas, is_frame, is_polars
from captum_gefa.models.forms import EMBEDDING_WIDTH
from captum_gefa.storage.fingerprints import digest

#: An image with more elements than this is cut into about GRID by GRID patches, unless grouped.
MAX_UNGROUPED, GRID = 256, 8
#: Automatic batches, in rows. A language model's output is as wide as its vocabulary.
TEXT_BATCH, GENERATION_BATCH = 32, 10


class MaskerGame(ModelGame):
    """`model(*masker(mask, *row))`.

    With `pooled`, or if the masker returns several rows for a mask, those rows are the game's
    background pool, for an `AveragedGame` to ask about in order.
    """

    def __init__(
        self,
        model: Model,
        masker: Any,
        row: tuple[Any, ...],
        number: int,
        *,
        target: Any = None,
        groups: Any = None,
        names: Sequence[Any] | None = None,
        batch_size: int | str = "auto",
        pooled: bool = False,
    ) -> None:
        self.model, self.row, self.number, self.stochastic = model, row, number, model.stochastic
        self.assumptions = Assumptions(model)
        self._target, self._generate = target, None
        if isinstance(masker, shap.maskers.OutputComposite):
            masker, self._generate = masker.masker, masker.model
        if isinstance(masker, shap.maskers.Image):
            # It keeps a blur by the id of a temporary, which the next image may be given too.
            masker = copy.copy(masker)
            masker.last_xid = None
        self.masker = masker
        self.players = _players(masker, row, groups, names)
        self.n_players = self.players.count
        nobody = self._masked(np.zeros(len(self.players.of_element), dtype=bool))
        if np.ndim(row[0]) and getattr(nobody[0], "shape", None) == np.shape(row[0]):
            raise ValueError("masker must return a batch of rows, not one row; add [None]")
        self._n_rows, self._digest = len(nobody[0]), digest(list(map(_plain, nobody)))
        if pooled or self._n_rows > 1:
            self.background_weights = torch.ones(self._n_rows, dtype=torch.float64) / self._n_rows
        self._last: tuple[bytes, tuple[Any, ...]] = (b"", ())
        self._size_batches(batch_size)

    def evaluate(self, queries: Queries) -> Tensor:
        masks, references = self.players.elements(queries.masks), queries.references.tolist()
        starts = [i for i, reference in enumerate(references) if i == 0 or reference == 0]
        pieces = []
        for start, stop in zip(starts, [*starts[1:], len(masks)], strict=True):
            first, key = references[start], masks[start].tobytes()
            if first == 0 or key != self._last[0]:  # else the batch began amid a mask's rows
                self._last = key, self._rows(masks[start])
            pieces.append([rows[first : first + stop - start] for rows in self._last[1]])
        if self._n_rows == 1:
            self._last = b"", ()
        return self.model(*map(_joined, zip(*pieces, strict=True)))

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        # Only a text's invariants are exact: a table's take near-equal values for equal.
        if not (self._is_text and callable(getattr(self.masker, "invariants", None))):
            return super().active(examples, references)
        varies = ~np.all(self.masker.invariants(*self.row), axis=0)[None]
        return self.players.any(varies).repeat(len(examples), 1)

    def background_outputs(self, references: Tensor) -> tuple[Tensor, int]:
        nobody = torch.zeros(len(references), self.n_players, dtype=torch.bool)
        return ask(self, Queries(nobody, references * 0, references))[None], len(references)

    def n_tokens(self) -> int | None:
        return len(self.players.of_element) if self._is_text else None

    def example_name(self, example: int) -> str:
        return f"row {self.number} of X"

    def fingerprint(self) -> dict[str, str]:
        return {
            "X": digest(list(map(_plain, (*self.row, *self._extras)))),
            "masker": digest(type(self.masker).__name__, None if self.stochastic else self._digest),
            "groups": digest(self.players.of_element),
        }

    def describe(self) -> Description:
        description = self.players.describe()
        if self._is_text and hasattr(self.masker, "data_transform"):
            shown = self.masker.data_transform(*self.row)
            if len(shown) == 1:
                description.notes["segments"] = list(map(str, shown[0]))
        return description

    @property
    def _is_text(self) -> bool:
        return bool(getattr(self.masker, "text_data", False))

    @cached_property
    def _extras(self) -> tuple[Any, ...]:
        """The text that a language model is scored on, generated once if none was given."""
        if self._target is not None:
            return (np.array([self._target]),)
        return (
            () if self._generate is None else _as_tuple(self.model.run(self._generate, *self.row))
        )

    def _masked(self, mask: np.ndarray) -> tuple[Any, ...]:
        if getattr(self.masker, "immutable_outputs", False):
            return _as_tuple(self.masker(mask, *self.row))
        # A function may write into its arguments, or into what it returned before.
        return copy.deepcopy(_as_tuple(self.masker(mask.copy(), *copy.deepcopy(self.row))))

    def _rows(self, mask: np.ndarray) -> tuple[Any, ...]:
        masked = self._masked(mask)
        if len(masked[0]) != self._n_rows:
            raise ValueError(
                f"masker returned {self._n_rows} rows for one mask and {len(masked[0])} for "
                "another; it must return a batch of the same length every time"
            )
        return (*masked, *(np.repeat(extra, self._n_rows, axis=0) for extra in self._extras))

    def _size_batches(self, batch_size: int | str) -> None:
        width = EMBEDDING_WIDTH if self._is_text else 1
        generates = self._generate or isinstance(self.masker, shap.maskers.FixedComposite)
        most = GENERATION_BATCH if generates else TEXT_BATCH if self._is_text else None
        row_size = len(self.players.of_element) * width
        set_batch_size(self, batch_size, "batch_size", row_size, self.model, most)


def _players(masker: Any, row: tuple[Any, ...], groups: Any, names: Any) -> Players:
    shapes = _mask_shapes(masker, row)
    if callable(getattr(masker, "feature_names", None)):
        names = [name for own in masker.feature_names(*row) for name in own]
    size = sum(map(math.prod, shapes))
    if len(shapes) > 1:
        if groups is not None:
            raise ValueError(f"groups needs a model with one input, not {len(shapes)}")
        return Players(np.arange(size), shapes, None if names is None else list(map(str, names)))
    shape = shapes[0]
    if getattr(masker, "image_data", False) and hasattr(masker, "input_shape"):
        if size != math.prod(masker.input_shape):
            raise ValueError(
                f"X has images of shape {shape}, not the masker's {masker.input_shape}"
            )
        shape = tuple(masker.input_shape)
        if groups is None and size > MAX_UNGROUPED:
            groups = math.ceil(math.sqrt(math.prod(pixel_shape(shape))) / GRID)
    groups = groups(row[0]) if callable(groups) else groups
    players = find_players(groups, shape, names if shape == shapes[0] else None)
    if names is not None and shape != shapes[0]:  # an image in a flat row
        players = replace(players, element_names=find_players(None, shapes[0], names).element_names)
    if players.group_names and isinstance(row[0], str):
        raise ValueError("groups of a text are a function that labels each token, not names")
    return replace(players, shapes=shapes)


def _mask_shapes(masker: Any, row: tuple[Any, ...]) -> tuple[tuple[int, ...], ...]:
    if isinstance(masker, shap.maskers.Composite):
        pairs = zip(masker.maskers, row, strict=True)
        return tuple(shape for part, own in pairs for shape in _mask_shapes(part, (own,)))
    if callable(getattr(masker, "mask_shapes", None)):
        return tuple(tuple(map(int, shape)) for shape in masker.mask_shapes(*row))
    if not any(isinstance(part, str) for part in row):
        return tuple(tuple(np.shape(part)) for part in row)
    if callable(getattr(masker, "shape", None)) and len(row) == 1:
        return ((int(masker.shape(*row)[1]),),)
    raise TypeError("to explain text, masker must be shap.maskers.Text or have `mask_shapes`")


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _plain(value: Any) -> Any:
    return as_pandas(value).to_numpy() if is_frame(value) else value


def _joined(batches: Sequence[Any]) -> Any:
    if is_polars(batches[0]):
        return nw.concat([nw.from_native(batch) for batch in batches]).to_native()
    if isinstance(batches[0], pd.DataFrame):
        return pd.concat(batches, ignore_index=True)
    return torch.cat(list(batches)) if isinstance(batches[0], Tensor) else np.concatenate(batches)
