"""The numbers of a Result, how they follow from its games' logs, and how examples are picked."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.estimators.estimate import CHEAPEST_FIRST, Outcome
from captum_gefa.engine.estimators.shapley import Ends, shrinks_last
from captum_gefa.engine.options import default_budget
from captum_gefa.engine.queries.game import moved
from captum_gefa.engine.queries.log import Log
from captum_gefa.engine.runs.stopping import converged
from captum_gefa.games.base import Description
from captum_gefa.result import origin
from captum_gefa.result.pairs import PairFields, by_player, pairs_of, picked
from captum_gefa.result.totals import adding_up

PER_EXAMPLE = ("values", "std_error", "base_value", "output", "n_queries", "exact", "converged")


class UnevenOutputs(ValueError):
    """The games' outputs cannot be joined."""


@dataclass(frozen=True)
class Logged:
    """What `resume=` needs of one game."""

    #: What must stay the same, by the user's names for it: digests of whole arguments, and a
    #: number for each example where an argument may differ between them.
    identity: dict[str, Any]
    by_example: dict[str, Tensor]
    #: From a file of version 1 or 2, the arguments of its migration instead.
    log: Log | dict[str, Any]
    #: Examples that `settled` has yet to pick, since most picks are only for a picture.
    picked: list[int] | None = None

    def pick(self, examples: list[int], n_examples: int) -> "Logged | None":
        if examples == list(range(n_examples)):
            return self
        if isinstance(self.log, dict) or len(set(examples)) < len(examples):
            return None
        return replace(self, picked=[self.picked[k] for k in examples] if self.picked else examples)

    def settled(self) -> "Logged":
        if self.picked is None or not isinstance(self.log, Log):
            return self
        identity = self.identity | dict.fromkeys(self.by_example)
        rows = {name: own[self.picked] for name, own in self.by_example.items()}
        identity["number of examples"] = len(self.picked)
        return Logged(identity, rows, self.log.of_examples(self.picked))


@dataclass(frozen=True)
class Part:
    """Consecutive examples of a Result that came from one game."""

    n_examples: int
    n_players: int
    description: Description = field(default_factory=Description)
    logged: Logged | None = None

    def pick(self, examples: list[int]) -> "Part":
        def rows(tensor: Tensor) -> Tensor:
            return tensor if len(tensor) == 1 else tensor[examples]

        layout = self.description.layout
        layout = layout and replace(layout, players=tuple(map(rows, layout.players)))
        data = {name: rows(tensor) for name, tensor in self.description.data.items()}
        description = replace(self.description, layout=layout, data=data)
        logged = self.logged and self.logged.pick(examples, self.n_examples)
        return Part(len(examples), self.n_players, description, logged)


@dataclass(frozen=True, eq=False, repr=False)
class Fields:
    """A `Result` without its pictures and files."""

    values: Tensor
    std_error: Tensor
    base_value: Tensor
    output: Tensor
    n_queries: Tensor
    exact: Tensor
    converged: Tensor
    _parts: tuple[Part, ...]
    n_background_queries: int = 0
    kind: str = "shapley"
    control_variate: str = "none"
    sampling: str = "stratified"
    seed: int | None = None
    n_resume_queries: int = 0
    _pairs: PairFields | None = None
    #: The values were moved towards an even split, by `towards_even`.
    _shrunk: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, examples: int | slice | Sequence[int] | Tensor) -> Self:
        """One example, or those of a slice, a list or a mask, with less padding."""
        chosen = self._chosen(examples)
        stops = np.cumsum([part.n_examples for part in self._parts])
        parts = []
        for number, own in groupby(chosen, lambda example: stops.searchsorted(example, "right")):
            start = int(stops[number]) - self._parts[number].n_examples
            parts.append(self._parts[number].pick([example - start for example in own]))
        rows: dict[str, Any] = {name: getattr(self, name)[chosen] for name in PER_EXAMPLE}
        n_players = max(part.n_players for part in parts)
        for name in ("values", "std_error"):
            rows[name] = rows[name][..., :n_players]
        pairs = self._pairs and picked(self._pairs, chosen, n_players)
        return replace(self, **rows, _parts=tuple(parts), _pairs=pairs)

    def _chosen(self, examples: Any) -> list[int]:
        index = examples.tolist() if hasattr(examples, "tolist") else examples
        if not isinstance(index, slice):
            index = np.array(None if isinstance(index, bool | tuple) else index, ndmin=1)
            if index.ndim > 1 and index.dtype.kind == "b":
                raise TypeError(
                    f"a mask needs one entry per example, not {index.shape}; try .all(1)"
                )
            if index.ndim > 1 or (index.size and index.dtype.kind not in "bi"):
                raise TypeError(
                    f"pick examples by a number, a slice, a list or a mask, not {examples!r}"
                )
        try:
            chosen = np.arange(len(self))[index].tolist()
        except IndexError:
            chosen = []
        if not chosen:
            raise IndexError(
                f"{examples} picks none of the {len(self)} examples, or one out of range"
            )
        return chosen

    @property
    def player_names(self) -> list[list[str]]:
        """For each example, a list of its players' names, or of their numbers as strings."""
        names = []
        for part in self._parts:
            own = part.description.player_names or [str(i) for i in range(part.n_players)]
            names += [own] * part.n_examples
        return names

    @property
    def output_names(self) -> list[str] | None:
        """The names of the explained outputs, or None if they have none."""
        return description_of(self).output_names

    @property
    def rows(self) -> Tensor | None:
        """From `read_dataset`: (examples,) positions in the dataset. Otherwise None."""
        return self._of_each(origin.ROWS)

    @property
    def ids(self) -> list[Any] | None:
        """From `read_dataset`: each example's id, if the job had an `id_column`. Otherwise None."""
        return None if (ids := self._of_each(origin.IDS)) is None else origin.unpacked(ids)

    @property
    def targets(self) -> list[str] | None:
        """From `read_dataset`: the name or number of each example's output, if it has just one."""
        if (codes := self._of_each(origin.TARGETS)) is None:
            return None
        names = description_of(self).notes[origin.TARGET_NAMES]
        return [names[code] for code in codes.tolist()]

    def _of_each(self, key: str) -> Tensor | None:
        if key not in description_of(self).data:
            return None
        parts = ((part.description.data[key], part.n_examples) for part in self._parts)
        return torch.cat([own.expand(n, *own.shape[1:]) for own, n in parts])

    @cached_property
    def interactions(self) -> Tensor | None:
        """(examples, [outputs,] players, players), or None if they were not asked for.

        Each pair's Shapley interaction index (SII): how much more one adds when the other is there.
        It is symmetric, with a zero diagonal. Above 512 players it is a sparse tensor of the pairs
        among 256 leading ones, and a pair that is not stored is unknown.
        """
        return by_player(self._pairs, "values", self.values) if self._pairs else None

    @cached_property
    def interaction_std_error(self) -> Tensor | None:
        """The standard errors of `interactions`, in their shape, or None without them."""
        return by_player(self._pairs, "std_error", self.values) if self._pairs else None

    def with_interactions(self) -> Self:
        """Return this Result with `interactions`, from the queries that it holds.

        No model is needed. Asymmetric values, rankings and a dataset's Result have none.
        """
        if self._pairs:
            return self
        if self.kind not in ("shapley", "causal"):
            raise ValueError(f"interactions are for Shapley values, not for the kind {self.kind!r}")
        logs: Any = [part.logged and part.logged.settled().log for part in self._parts]
        if not all(isinstance(log, Log) and Ends.are_in(log) for log in logs):
            raise ValueError(
                "interactions: this Result lacks the queries, as a dataset's does. Explain its "
                "rows with interactions=True, resuming it if it is unfinished or of version 1"
            )
        return replace(self, _pairs=pairs_of(logs, self.values))

    @property
    def attributions(self) -> Tensor | tuple[Tensor, ...]:
        """The values in the inputs' shape, as `attribute` returns them.

        A group's value is repeated on each of its elements. Without such a shape, `values`.
        """
        layout = description_of(self).layout
        return self.values if layout is None or len(self._parts) > 1 else layout.spread(self.values)


AnyFields = TypeVar("AnyFields", bound=Fields)


def description_of(result: Fields) -> Description:
    """Of its first or only game."""
    return result._parts[0].description


def with_description(result: AnyFields, description: Description) -> AnyFields:
    (part,) = result._parts
    return replace(result, _parts=(replace(part, description=description),))


def by_game(result: AnyFields) -> list[AnyFields]:
    """A Result for each game's examples."""
    if len(result._parts) == 1:
        return [result]
    stops = np.cumsum([0, *(part.n_examples for part in result._parts)])
    return [result[start:stop] for start, stop in pairwise(stops)]


def noise_warning(result: Fields, name: str, per: int = 1) -> str | None:
    """For a call that returns no error bars, if they say that most examples are mostly noise.

    It names a budget for an error of about 0.1. The argument `name` counts `per` queries each.
    """
    noise, signal = (own.flatten(1).square().sum(1) for own in (result.std_error, result.values))
    ratios = (noise / signal)[signal > 0]
    if not len(ratios) or not (ratio := float(ratios.median())) > 1:
        return None
    spent, n_players = int(result.n_queries.max()) // per, result.values.shape[-1]
    # Error bars of a few queries say little of the rate, so the default budget bounds the guess.
    enough = max(min(10 * ratio * spent, default_budget(n_players)), 10 * spent)
    return (
        f"by their own error bars these values are mostly noise: {spent:,} queries are too few for "
        f"{n_players:,} players. About {name}={int(float(f'{enough:.2g}'))} would do."
    )


def fields_of(
    parts: Sequence[Part], logs: Sequence[Log], outcomes: Sequence[Outcome], device: torch.device
) -> dict[str, Any]:
    """What the games' estimates say, joined along the examples."""
    shapes = {log.explained_shape for log in logs} - {None}
    # Where each example has outputs of its own, as a generated text does, they are padded.
    if len(shapes) > 1 and "all_outputs" not in parts[0].description.notes:
        raise UnevenOutputs(
            f"the model's output has different shapes for different inputs: {shapes}"
        )
    shape, n_players = max(filter(None, shapes), default=()), max(log.n_players for log in logs)
    each = [_columns(*pair, shape, n_players) for pair in zip(logs, outcomes, strict=True)]
    joined = {name: moved(torch.cat([own[name] for own in each]), device) for name in PER_EXAMPLE}
    if parts[0].description.notes.get("adds_up") and shape:
        joined["values"] = adding_up(joined["values"], joined["std_error"])
    control = max((outcome.control for outcome in outcomes), key=CHEAPEST_FIRST.index)
    n_rows = sum(log.background_rows for log in logs)
    shrunk = "control_variate" in logs[0].notes and shrinks_last(logs[0], control)
    return joined | {"control_variate": control, "n_background_queries": n_rows, "_shrunk": shrunk}


def _columns(
    log: Log, outcome: Outcome, shape: tuple[int, ...], n_players: int
) -> dict[str, Tensor]:
    width = torch.Size(shape).numel()
    columns = {"exact": outcome.exact, "converged": converged(log, outcome)}
    columns["n_queries"] = log.spent * log.rows_per_query
    for name in ("values", "std_error", "base_value", "output"):
        tensor = getattr(outcome, name)
        if log.output_shape is None:  # not started: one placeholder for all outputs
            tensor = tensor.repeat_interleave(width, dim=1)
        padding = [0, n_players - log.n_players] * (tensor.ndim == 3) + [0, width - tensor.shape[1]]
        tensor = torch.nn.functional.pad(tensor, padding) if any(padding) else tensor
        columns[name] = tensor.reshape(log.n_examples, *shape, *tensor.shape[2:])
    return columns
