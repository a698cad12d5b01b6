"""A dataset in three splits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor

from captum_gefa.storage.fingerprints import digest
from shapley_bench.datasets.images import Images

if TYPE_CHECKING:
    from shapley_bench.datasets.columns import Columns

Kind = Literal["table", "image", "text"]


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Inputs and their labels. `len(split)` counts them, and `a + b` joins two splits.

    Attributes
    ----------
    x : Tensor, Images or list of str
        A table is float32 (rows, features), with raw values and with categories as codes. Images
        index like a (rows, 3, height, width) tensor in [0, 1].
    y : Tensor
        (rows,): int64 indices into the class names, or float32 for regression.
    """

    x: Any
    y: Tensor

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        return f"Split({len(self):,} examples)"

    def __add__(self, other: Split) -> Split:
        x = torch.cat([self.x, other.x]) if isinstance(self.x, Tensor) else self.x + other.x
        return Split(x, torch.cat([self.y, other.y]))

    def take(self, indices: Sequence[int] | np.ndarray | Tensor) -> Split:
        """Return the `Split` of some examples. No image is read.

        Parameters
        ----------
        indices : sequence, array or Tensor of int
            Their positions.
        """
        at = torch.as_tensor(indices, dtype=torch.int64)
        if isinstance(self.x, Tensor):
            return Split(self.x[at], self.y[at])
        if isinstance(self.x, Images):
            return Split(self.x.take(at), self.y[at])
        return Split([self.x[i] for i in at.tolist()], self.y[at])


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A table, images or texts in three splits, as `load` returns them.

    Attributes
    ----------
    name : str
        What reports call it.
    kind : {"table", "image", "text"}
        What the inputs are.
    train, validation, test : Split
        Each has inputs `x` and labels `y`. The benchmark explains the first of `test`.
    feature_names : list of str
        Empty for images and text.
    class_names : list of str or None
        None for regression.
    credit : str
        Who made a published set.
    """

    name: str
    kind: Kind
    train: Split
    validation: Split
    test: Split
    feature_names: list[str] = field(default_factory=list)
    class_names: list[str] | None = None
    credit: str = ""
    _columns: Columns | None = None

    def __repr__(self) -> str:
        sizes = " / ".join(f"{len(split):,}" for split in (self.train, self.validation, self.test))
        features = f"{len(self.feature_names)} features, " if self.kind == "table" else ""
        labels = "regression" if self.class_names is None else f"{len(self.class_names)} classes"
        return f"Dataset({self.name!r}: {self.kind}, {features}{labels}, {sizes} examples)"

    @property
    def categorical(self) -> list[bool]:
        """For each feature, whether `x` holds the codes of categories."""
        if self._columns is None:
            return [False] * len(self.feature_names)
        return self._columns.categorical

    def frame(self, x: Tensor | np.ndarray) -> Any:
        """Turn rows of numbers back into a frame of the table's own kind, types and values.

        Missing values, large integers and float64 numbers come back exactly. A value that is not in
        the data, such as a mean, becomes the nearest one that its column's type can hold.

        Parameters
        ----------
        x : Tensor or array
            (rows, features): rows of a split's `x`, or mixtures of them.
        """
        if self._columns is None:
            raise TypeError(f"frame is for tables from load(); {self.name} is {self.kind} data")
        if isinstance(x, Tensor):
            x = x.detach().to("cpu", torch.float32).numpy()
        rows = np.atleast_2d(np.asarray(x, np.float32))
        if rows.ndim != 2 or rows.shape[1] != len(self.feature_names):
            raise ValueError(f"x must be (rows, {len(self.feature_names)}), not {np.shape(x)}")
        return self._columns.decode(rows)

    def fingerprint(self) -> str:
        """A hash of the splits. Images count by their files' names and lengths."""
        parts = [
            (split.x._identity() if isinstance(split.x, Images) else split.x, split.y)
            for split in (self.train, self.validation, self.test)
        ]
        levels = self._columns.identity() if self._columns else None
        return digest(self.kind, self.feature_names, self.class_names, parts, levels)
