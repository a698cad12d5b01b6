"""What an explainer was built with, and the games that this makes of the rows of a call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import shap
import torch

from captum_gefa.games.base import ModelGame
from captum_gefa.games.table.averaged import AveragedGame, Link
from captum_gefa.games.table.game import TableGame
from captum_gefa.games.table.rows import as_array
from captum_gefa.models import Model
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.models.containers import as_pandas, is_frame, is_sparse, settled, take_rows
from shap_adapters.backgrounds import Background
from shap_adapters.masker_game import MaskerGame


@dataclass(frozen=True)
class Setting:
    """A model, a way to mask its inputs, and the players."""

    model: Model
    masker: Any
    background: Background | None
    link: Link | None
    groups: Any
    feature_names: Sequence[Any] | None
    keep_index: bool
    #: Found out anew by each call, so that a seed gives the same values every time.
    assumptions: Assumptions

    def tables(self, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        """A call's arguments as one table for each input, and a language model's given answers."""
        tables = tuple(map(self._table, args))
        if not tables:
            raise TypeError("pass the rows to explain: explainer(X)")
        if self.background is not None:
            if len(tables) > 1:
                raise TypeError(f"a background masks one input, but {len(tables)} were passed")
            return tables, None
        if len({len(table) for table in tables}) > 1 or not len(tables[0]):
            lengths = [len(table) for table in tables]
            raise ValueError(f"each input must have the same number of rows, not 0; got {lengths}")
        if isinstance(self.masker, shap.maskers.OutputComposite) and len(tables) == 2:
            return tables[:1], list(tables[1])
        return tables, None

    def games(self, tables: tuple[Any, ...], targets: Any, batch_size: Any) -> list[ModelGame]:
        """One game for all rows, or one for each if they do not share their players."""
        if self.background is None:
            return self._masker_games(tables, targets, batch_size)
        if not callable(self.groups):
            return [self.table_game(tables[0], self.groups, batch_size)]
        rows = as_array("X", tables[0])
        return [
            self.table_game(
                take_rows(tables[0], slice(i, i + 1)), self.groups(row.copy()), batch_size, i
            )
            for i, row in enumerate(rows)
        ]

    def table_game(self, rows: Any, groups: Any, batch_size: Any, first: int = 0) -> ModelGame:
        """The rows against the background. `first` is the place of the first in the user's X."""
        assert self.background is not None
        game = TableGame(
            self.model,
            rows,
            self.background.rows,
            self.background.weights,
            groups=self.background.groups if groups is None else groups,
            feature_names=self.feature_names,
            batch_size=batch_size,
            keep_index=self.keep_index,
            assumptions=self.assumptions,
        )
        game.first_row = first
        game.set_apart()
        return game if self.link is None else AveragedGame(game, self.link)

    def _masker_games(self, tables: tuple[Any, ...], targets: Any, size: Any) -> list[ModelGame]:
        games: list[ModelGame] = []
        for number, row in enumerate(zip(*map(_rows, tables), strict=True)):
            game = MaskerGame(
                self.model,
                self.masker,
                row,
                number,
                target=None if targets is None else targets[number],
                groups=self.groups,
                names=self._names(tables),
                batch_size=size,
                pooled=self.link is not None,
            )
            game.assumptions = self.assumptions
            alone = game.background_weights is None
            games.append(game if alone else AveragedGame(game, self.link))
        return games

    def _names(self, tables: tuple[Any, ...]) -> Sequence[Any] | None:
        """Of the columns of all inputs, in one list."""
        if self.feature_names is not None:
            by_input = len(self.feature_names) == len(tables)  # else a series' pair of axes
            nested = by_input and isinstance(self.feature_names[0], list | tuple)
            return [n for own in self.feature_names for n in own] if nested else self.feature_names
        if all(map(is_frame, tables)):
            return [column for table in tables for column in table.columns]
        return None

    def _table(self, rows: Any) -> Any:
        if is_sparse(rows := settled(rows)) and self.background is None:
            raise TypeError("X is sparse, so masker must be a table of background rows")
        if isinstance(rows, Mapping) and "text" in rows:
            rows = rows["text"]
        if isinstance(rows, str) or not (hasattr(rows, "__len__") or hasattr(rows, "shape")):
            raise TypeError(
                f"X must be a table or a list of inputs, not one {type(rows).__name__}; pass [X]"
            )
        if getattr(self.masker, "text_data", False) and self.background is None:
            several = isinstance(self.masker, shap.maskers.Composite)
            return rows if several else _texts(rows, self.masker)
        return as_array("X", rows) if isinstance(rows, list | tuple) else rows


def _texts(rows: Any, masker: Any) -> list[str]:
    if is_frame(rows):
        raise TypeError("X must be a list or Series of texts, not a DataFrame; pass one column")
    for number, text in enumerate(rows):
        if not isinstance(text, str):
            raise TypeError(f"row {number} of X must be a text, not {text!r}")
        if not text.strip() and not _has_tokens(masker, text):
            raise ValueError(f"row {number} of X is blank, which SHAP's Text masker cannot mask")
    return list(map(str, rows))


def _has_tokens(masker: Any, text: str) -> bool:
    tokenizer = getattr(getattr(masker, "masker", masker), "tokenizer", None)
    return tokenizer is None or bool(tokenizer(text)["input_ids"])


def _rows(table: Any) -> Any:
    if is_frame(table):
        return as_pandas(table).to_numpy()
    return table.detach() if isinstance(table, torch.Tensor) else table
