"""A `Result` or a `shap.Explanation` as attributions: its groups, and each row's class."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa._warn import warn
from captum_gefa.games.base import Description
from captum_gefa.models.containers import as_pandas, is_frame
from captum_gefa.result import Result, by_game, description_of
from quantus_metrics.arrays import as_tensor, rows_of
from quantus_metrics.examples import Examples
from quantus_metrics.ranking import check_attributions


@dataclass(frozen=True)
class Explained:
    """Values that know which game they are of."""

    #: (examples, outputs, players) if `by_player`, or else (examples, outputs, ...).
    values: Tensor
    #: (examples or 1, outputs): the class of each. None: the only one is each row's own.
    classes: Tensor | None
    #: The model's outputs, if that is known.
    n_outputs: int | None
    #: (examples or 1, *shape): each element's player, or -1.
    players: Tensor | None
    by_player: bool
    #: Whether SHAP or its face made them.
    is_shaps: bool

    def of(self, wanted: Tensor | None, examples: Examples) -> "Explained":
        """With only each row's class, or for None, a regressor's output."""
        if wanted is None and self.values.shape[1] > 1:
            raise ValueError("a_batch explains several outputs, and a regressor has one")
        if wanted is None or self.classes is None:
            values = self.values[:, 0]
        else:
            values = self._picked(self.classes.expand(len(wanted), -1), wanted)
        if not self.by_player:
            values = check_attributions("a_batch", values, examples, len(examples))
        return replace(self, values=values[:, None], classes=None)

    def attributions(self, examples: Examples, rows: slice) -> Tensor:
        """Each feature's total, on all its elements. A player's elements share its value."""
        values, shape = self.values[rows, 0].double(), examples.inputs[rows].shape
        if self.by_player and self.players is not None:
            owners = rows_of(self.players, rows).expand(shape).flatten(1) + 1
            values = torch.nn.functional.pad(values, (1, 0)).gather(1, owners)
            values = values / _totals(torch.ones_like(values), owners)
        elif values.shape != shape:
            return values
        features = rows_of(examples.features, rows).expand(shape).flatten(1) + 1
        return _totals(values.flatten(1), features).reshape(shape)

    def _picked(self, classes: Tensor, wanted: Tensor) -> Tensor:
        """Of two classes, one gains what the other loses."""
        found = classes == wanted[:, None]
        direct = found.any(1)
        binary = (self.n_outputs or 0) <= 2 and int(max(classes.max(), wanted.max())) < 2
        if not binary and not direct.all():
            row = int((~direct).nonzero()[0])
            raise ValueError(
                f"a_batch explains the outputs {classes[row].tolist()} of example {row}, and not "
                f"its class, {int(wanted[row])}; explain all outputs"
            )
        values = self.values[torch.arange(len(wanted)), found.long().argmax(1)]
        return torch.where(direct.view(-1, *[1] * (values.ndim - 1)), values, -values)


def read(
    a_batch: Any, shape: Sequence[int], columns: Any, output_names: list[str] | None
) -> Explained | None:
    """None for plain attributions. `shape` and `columns` are those of the inputs."""
    if isinstance(a_batch, Result):
        explained = _of_result(a_batch, tuple(shape[1:]), columns)
    elif "shap" in sys.modules and isinstance(a_batch, sys.modules["shap"].Explanation):
        explained = _of_explanation(a_batch, tuple(shape[1:]), columns, output_names)
    else:
        return None
    if len(explained.values) != shape[0]:
        raise ValueError(
            f"a_batch explains {len(explained.values)} rows, and x_batch has {shape[0]}; for one "
            "row, slice both with [:1]"
        )
    return explained


def warn_of_other_rows(a_batch: Any, x_batch: Any) -> None:
    """An Explanation holds its rows, unless the user has put others there for display."""
    if not hasattr(a_batch, "base_values") or getattr(data := a_batch.data, "ndim", 0) != 2:
        return
    names = [] if a_batch.feature_names is None else list(a_batch.feature_names)
    if is_frame(x_batch := as_pandas(x_batch)):
        numbers = x_batch.rename(columns=str).select_dtypes("number")
        places = [k for k, name in enumerate(names) if name in numbers.columns]
        data, x_batch = data[:, places], numbers[[names[k] for k in places]].astype(float)
    with suppress(TypeError, ValueError, RuntimeError):  # cells that are no numbers
        theirs, ours = (np.asarray(own, float) for own in (data, x_batch))
        if theirs.shape == ours.shape and not np.allclose(theirs, ours, 1e-3, equal_nan=True):
            warn(
                "a_batch.data differs from x_batch: see that it explains these rows, in this order"
            )


def _of_result(result: Result, shape: tuple[int, ...], columns: Any) -> Explained:
    values = result.values.cpu().reshape(len(result), -1, result.values.shape[-1])
    parts = [(len(part), description_of(part)) for part in by_game(result)]
    maps = [_players(own, shape, columns) for _, own in parts]
    players = None if maps[0] is None else _joined(maps, [n for n, _ in parts])
    classes, n_outputs = _outputs(description_of(result), values.shape[1])
    if "outputs" in parts[0][1].data:
        classes = _joined([own.data["outputs"].cpu() for _, own in parts], [n for n, _ in parts])
    return Explained(
        values, classes, n_outputs, players, players is not None, "columns" in parts[0][1].notes
    )


def _of_explanation(
    explanation: Any, shape: tuple[int, ...], columns: Any, output_names: list[str] | None
) -> Explained:
    own = getattr(explanation, "game", None)
    game, values = own or Description(), as_tensor("a_batch", explanation.values)
    players = _players(game, shape, columns)
    grouped = players is not None and bool(game.notes.get("named_groups"))
    n_axes, bases = 2 if grouped else 1 + len(shape), np.shape(explanation.base_values)
    has_outputs = values.ndim == n_axes + 1
    if values.ndim < 2 or (has_outputs and bases and bases[1:] != values.shape[-1:]):
        raise ValueError(
            f"a_batch has shape {tuple(values.shape)}; it must be (rows, features[, outputs]), "
            "without interactions. For one row, slice with [:1]"
        )
    values = values.movedim(-1, 1) if has_outputs else values[:, None]
    order = _order(explanation.feature_names, game.player_names if grouped else columns)
    if grouped and order is None:
        raise ValueError(f"a_batch must have all its groups: {game.player_names!r:.200}")
    if order is not None and len(order) == values.shape[2]:
        values = values[:, :, order]
    classes, n_outputs = _outputs(game, values.shape[1])
    names = game.notes.get("all_outputs") or game.output_names or output_names
    if found := _named_outputs(explanation, names) or _sliced_output(explanation, n_axes):
        classes, n_outputs = found
    elif own is None and classes is None and explanation.base_values is not None:
        classes = torch.tensor([[1]])  # SHAP's own explainers give one output of two classes
    return Explained(values, classes, n_outputs, players, grouped, True)


def _players(game: Description, shape: tuple[int, ...], columns: Any) -> Tensor | None:
    if game.layout is None or game.layout.shapes != (shape,):
        return None
    players, order = game.layout.players[0].cpu(), _order(game.notes.get("columns"), columns)
    return players if order is None else players[:, order]


def _order(names: Any, wanted: Any) -> list[int] | None:
    """The places of the wanted names, if these are the same ones."""
    if names is None or wanted is None:
        return None
    names, wanted = list(map(str, names)), list(map(str, wanted))
    if names == wanted:
        return list(range(len(names)))
    return list(map(names.index, wanted)) if sorted(set(names)) == sorted(wanted) else None


def _outputs(game: Description, count: int) -> tuple[Tensor | None, int | None]:
    """The classes of so many outputs, and the model's number. Its only one stands for class 1."""
    if "only" in game.notes:
        position, width = game.notes["only"]
        return torch.tensor([[position if width > 1 else 1]]), width
    if "all_outputs" in game.notes:
        return torch.arange(count)[None], len(game.notes["all_outputs"])
    return (torch.arange(count)[None], count) if count > 1 else (None, None)


def _named_outputs(explanation: Any, known: list[str] | None) -> tuple[Tensor, int] | None:
    if explanation.output_names is None or known is None or len(known) < 2:
        return None
    names = np.atleast_2d(np.array(explanation.output_names, str))
    if not np.isin(names, known).all():
        return None
    return torch.from_numpy(np.vectorize(known.index)(names)), len(known)


def _sliced_output(explanation: Any, n_axes: int) -> tuple[Tensor, int] | None:
    """The outputs that `explanation[:, :, k]` took, which only its history tells."""
    kept = None
    for step in explanation.op_history:
        index = step.args[0] if step.name == "__getitem__" else None
        if isinstance(index, tuple) and len(step.prev_shape) == n_axes + 1:
            whole = len(index) > n_axes or any(part is ... for part in index[:-1])
            if whole and isinstance(index[-1], Integral | slice | list):
                kept = kept or (torch.arange(step.prev_shape[-1]), step.prev_shape[-1])
                kept = kept[0][index[-1]], kept[1]
    return kept and (kept[0].reshape(1, -1), kept[1])


def _joined(parts: list[Any], lengths: list[int]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    return torch.cat([own.expand(n, *own.shape[1:]) for own, n in zip(parts, lengths, strict=True)])


def _totals(values: Tensor, owners: Tensor) -> Tensor:
    """For each element, the sum over those with its owner."""
    sums = values.new_zeros(len(values), int(owners.max()) + 1)
    return sums.scatter_add_(1, owners, values).gather(1, owners)
