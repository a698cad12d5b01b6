"""The game of all outputs for a block of numbers or a table, as its model wants to be called."""

import math
from collections.abc import Mapping
from numbers import Number
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from captum_gefa.datasets.faults import batches_for_rows, cause_of
from captum_gefa.datasets.settings import Settings
from captum_gefa.engine.queries.game import moved
from captum_gefa.games.base import ModelGame
from captum_gefa.games.image.models import class_names
from captum_gefa.games.table.game import TableGame
from captum_gefa.games.table.players import Players, find_players
from captum_gefa.games.table.rows import as_array
from captum_gefa.games.tensor.game import TensorGame
from captum_gefa.models import Model
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.models.containers import as_pandas, column_names, is_frame, is_sparse
from captum_gefa.models.estimators import owner_of
from captum_gefa.models.forms import as_array as array_form
from captum_gefa.models.forms import as_given, as_tensor


class Games:
    """A torch module gets tensors on its device. Any other model gets rows as they came."""

    def __init__(self, model: Any, settings: Settings, device: torch.device | str | None) -> None:
        self.settings, self.device = settings, torch.device(device) if device else None
        example = settings.example.inputs
        self._is_module = isinstance(owner_of(model), torch.nn.Module)
        masked_as_tensors = isinstance(example, np.ndarray) and not self._is_module
        self.model = Model(
            model, settings.stochastic, array_form if masked_as_tensors else as_given
        )
        #: Settled once for all rows.
        self.assumptions = Assumptions(self.model)
        self._columns = column_names(example)
        self._shape = tuple(example.shape[1:])
        self._mask, self._names = self._players()
        self._baselines = self._in_order("baselines", settings.baselines)
        self._background = self._in_order("background", settings.background)
        is_table = is_frame(example) or is_sparse(example)
        if is_table and not self._is_module and self._background is None:
            self._background = self._baseline_row(example)

    def of(self, inputs: Any) -> ModelGame:
        if is_frame(inputs) and (dtypes := self.settings.dtypes):
            own = {name: dtypes[name] for name in inputs if name in dtypes}
            # By way of objects, as pandas takes categories in another order for the same dtype.
            inputs = inputs.astype(dict.fromkeys(own, object)).astype(own)
        shared: dict[str, Any] = {"batch_size": self.settings.batch_size}
        shared["assumptions"], weights = self.assumptions, self.settings.weights
        if (is_frame(inputs) or is_sparse(inputs)) and not self._is_module:
            groups = None if self._mask is None else as_array("feature_mask", self._mask).ravel()
            return TableGame(self.model, inputs, self._background, weights, groups=groups, **shared)
        if isinstance(inputs, Tensor):
            inputs = moved(inputs, self.device or inputs.device)
        elif self._is_module:
            inputs = as_tensor(_numbers("data", inputs), self.model.modules).to(self.device)
        else:
            inputs = torch.tensor(inputs)
        baselines = _numbers("baselines", self._baselines)
        shared |= {"background": _numbers("background", self._background), "aligned": False}
        game = TensorGame(self.model, inputs, baselines, feature_mask=self._mask, **shared)
        if weights is not None and game.background_weights is not None:
            game.background_weights = torch.tensor(weights / weights.sum()).to(
                game.background_weights
            )
        return game

    @property
    def output_names(self) -> list[str] | None:
        return self.model.output_names or class_names(self.model.source, None)

    def players(self, names: list[str] | None) -> Players:
        """Where the players of these `names` lie in a row."""
        description = self.of(self.settings.example.inputs).describe()
        assert description.layout is not None
        numbers = description.layout.players[0].expand(1, *self._shape).flatten().cpu().numpy()
        columns = list(map(str, self._columns or ())) or None
        if len(self._shape) > 1:
            return Players(numbers, (self._shape,))
        if self._mask is None:
            return Players(numbers, (self._shape,), columns or names)
        return Players(numbers, (self._shape,), columns, names)

    def refuse_batches(self) -> None:
        """Rows are batches if the model answers each part of one as it would that part alone."""
        example = self.settings.example.inputs
        if len(self._shape) < 2 or self._shape[0] < 2:
            return
        row = cast(TensorGame, self.of(example)).inputs[0]
        try:
            whole, last = self.model(row.clone()), self.model(row[:, -1:].clone())
        except Exception as error:  # most models take rows of one shape only
            cause_of(error)
            return
        apart = whole.shape[1:2] == self._shape[:1] and whole[:, -1:].shape == last.shape
        if apart and torch.allclose(whole[:, -1:], last, rtol=1e-3):
            raise batches_for_rows(f"the model answers an item as {self._shape[0]} separate rows")

    def names(self, n_players: int) -> list[str] | None:
        """The players' names, if they have any."""
        if self._names is not None and len(set(self._names)) != n_players:
            raise ValueError(
                f"feature_names must hold {n_players} different names, one for each player, "
                f"not {len(set(self._names))}"
            )
        return self._names

    def _players(self) -> tuple[Any, list[str] | None]:
        mask, names = self.settings.feature_mask, self.settings.feature_names
        if isinstance(names, str):
            raise TypeError("feature_names must be a list of names, not one string")
        names = None if names is None else list(map(str, names))
        if names is not None and len(set(names)) < len(names):
            raise ValueError("feature_names must not repeat a name")
        if isinstance(mask, Mapping):
            if names is not None and len(names) != math.prod(self._shape):
                raise ValueError("with named groups, feature_names must name every column")
            players = find_players(mask, self._shape, names or self._columns)
            return players.of_element.reshape(self._shape), players.group_names
        if names is None and mask is None and self._columns is not None:
            names = list(map(str, self._columns))
        return (np.array(mask) if isinstance(mask, list) else mask), names

    def _in_order(self, name: str, value: Any) -> Any:
        """Named cells as a frame of the data's columns."""
        if isinstance(value, pd.Series | Mapping):
            value = pd.DataFrame([dict(value)])
        if not is_frame(value) or self._columns is None:
            return value
        if missing := [column for column in self._columns if column not in value.columns]:
            raise ValueError(
                f"{name} lacks the column {missing[0]!r} of data; if the model does not read it, "
                "name those that it does in columns="
            )
        return value[self._columns]

    def _baseline_row(self, example: Any) -> Any:
        row: Any = 0 if self._baselines is None else self._baselines
        if isinstance(row, Number):
            if is_frame(example) and (other := _not_numeric(as_pandas(example))):
                raise ValueError(
                    f"column {other[0]!r} of data cannot be set to {row}; pass background=, or "
                    "a row as baselines=, or leave it out with columns="
                )
            return np.full((1, *self._shape), row)
        row = row if is_frame(row) else np.atleast_2d(as_array("baselines", row))
        if len(row) != 1:
            raise ValueError("baselines must be one row; pass a pool of rows as background=")
        return row


def _numbers(name: str, value: Any) -> Any:
    if not is_frame(value := as_pandas(value)):
        return as_array(name, value) if is_sparse(value) else value
    if other := [c for c in _not_numeric(value) if not _booleans_with_gaps(value[c])]:
        raise TypeError(
            f"column {other[0]!r} of {name} is not numeric, and the model takes numbers; "
            "choose the model's columns with columns="
        )
    return value.to_numpy(np.float64, na_value=np.nan)


def _not_numeric(frame: pd.DataFrame) -> list[Any]:
    return [name for name, kind in frame.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]


def _booleans_with_gaps(column: pd.Series) -> bool:
    """pandas holds these as objects, so a Parquet file's column may be so in some shards only."""
    kind = pd.api.types.infer_dtype(column.dropna())
    return column.dtype == object and kind in ("boolean", "empty")
