"""The query log: what was asked, and what came back.

Designs append coalitions, answers follow, and estimators only read. A log holds all that an
estimate needs, and nothing of the model.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from captum_gefa.engine.options import MAX_PLAYERS
from captum_gefa.engine.queries.game import Game, as_sums, upload, work_device

#: Past this many numbers, outputs and relabellings together, a log keeps running sums.
MAX_NUMBERS = 2**24
#: The same for the bits of one block's coalitions.
MAX_BITS = 2**28
#: Mask entries that are worked on at once.
CHUNK = 2**20

#: The blocks of the end points, and of repeated questions.
ENDS, CHECKS = "ends", "checks"

#: (coalitions, bytes): a bit for each player, from `np.packbits`.
Packed = NDArray[np.uint8]
#: Cells of a block, counted row by row: their numbers, or [start, stop].
Cells = Tensor | list[int]
Method = TypeVar("Method", bound=Callable[..., None])


def spans(start: int, stop: int, width: int) -> Iterator[tuple[int, int]]:
    """Cut a range of rows, each `width` entries wide, into chunks."""
    step = max(CHUNK // max(width, 1), 1)
    for first in range(start, stop, step):
        yield first, min(first + step, stop)


def pack(masks: Tensor | NDArray[np.bool_]) -> Packed:
    return np.packbits(masks.cpu().numpy() if isinstance(masks, Tensor) else masks, axis=1)


def unpack(coalitions: Packed, n_players: int) -> NDArray[np.bool_]:
    return np.unpackbits(coalitions, axis=1, count=n_players).view(bool)


@dataclass(eq=False)
class Block:
    """A table of queries: a row for each coalition, and a column for each baseline game.

    A baseline game is one example against one reference. Each sees the coalitions through its own
    relabelling of the players, so that one design serves many and their errors are independent.
    """

    examples: Tensor  # (columns,)
    references: Tensor
    #: The players of the coalitions.
    n_players: int
    #: (columns, the game's players): which of those each is. `n_players` stands for one that is
    #: always present, and the next number for one that never is. None: no relabelling.
    labels: Tensor | None
    coalitions: Packed
    outputs: Tensor  # (rows, columns, outputs)
    known: Tensor  # (rows, columns) bool
    #: What a design tells its estimator: about the block, about each row, and about each column.
    notes: dict[str, Any] = field(default_factory=dict)
    by_row: dict[str, Tensor] = field(default_factory=dict)
    by_column: dict[str, Tensor] = field(default_factory=dict)
    #: Earlier rows, of which only running sums are left.
    n_summed: int = 0

    def __len__(self) -> int:
        return len(self.coalitions)

    def masks(self, start: int, stop: int) -> Tensor:
        """(rows, columns, players) bool: these rows as the game gets them."""
        masks = unpack(self.coalitions[start:stop], self.n_players + 2 * (self.labels is not None))
        if self.labels is None:
            return upload(masks, self.known.device)[:, None].repeat(1, len(self.examples), 1)
        masks[:, -2:] = True, False
        relabelled = _gather(upload(masks, self.known.device), self.labels.flatten().long())
        return relabelled.view(len(masks), *self.labels.shape)

    def depths(self) -> Tensor:
        """Per column, the number of leading rows that are answered."""
        if self.known.count_nonzero() == self.known.numel():
            return torch.full_like(self.examples, len(self))
        return self.known.cummin(0).values.sum(0)

    def reach(self) -> int:
        """The number of rows up to the last that has an answer."""
        answered = self.known.any(1).nonzero()
        return int(answered[-1]) + 1 if len(answered) else 0

    def of_examples(self, numbers: Tensor) -> "Block":
        """The columns of the examples whose new number is not -1, in whole copies of them."""
        renumbered = numbers[self.examples]
        copies = (self.examples.diff(prepend=self.examples[:1]) <= 0).cumsum(0)
        kept = (renumbered >= 0).nonzero()[:, 0]
        kept = kept[(copies * len(numbers) + renumbered)[kept].argsort()]
        return replace(
            self,
            examples=renumbered[kept],
            references=self.references[kept],
            labels=None if self.labels is None else self.labels[kept],
            outputs=self.outputs[:, kept],
            known=self.known[:, kept],
            by_column={name: own[kept] for name, own in self.by_column.items()},
        )


_CHANGES: dict[str, Callable[..., None]] = {}


def _change(method: Method) -> Method:
    """Every change of a log goes through such a method, so that a checkpoint can replay it."""
    _CHANGES[method.__name__] = method

    @functools.wraps(method)
    def noted(log: "Log", *arguments: Any) -> None:
        if log.changes is not None:
            log.changes.append([method.__name__, *arguments])
        method(log, *arguments)

    return cast(Method, noted)


@dataclass(eq=False)
class Log:
    """One game's queries. Its tensors are on one device, in float64 where they are numbers."""

    seed: int
    #: (examples, players) bool: the player differs from at least one reference.
    relevant: Tensor
    #: The most players that any one design has; of the examples at hand, where they are apart.
    n_relevant: int
    #: (references,), or None for one baseline per example.
    weights: Tensor | None
    #: (examples,): the numbers that seed each example's own draws.
    keys: Tensor
    #: (examples,): queries paid for, and the model rows behind each.
    spent: Tensor
    rows_per_query: int
    blocks: dict[str, Block] = field(default_factory=dict)
    #: Pieces of (examples or 1, references, outputs). For a random model they go round again.
    background: list[Tensor] = field(default_factory=list)
    background_rows: int = 0
    #: Trees of tensors and JSON values. Those `by_example` have a leading axis of examples.
    notes: dict[str, Any] = field(default_factory=dict)
    by_example: dict[str, Any] = field(default_factory=dict)
    #: The changes that a checkpoint has not written yet, or None without one.
    changes: list[list[Any]] | None = None

    @classmethod
    def of(cls, game: Game, seed: int) -> "Log":
        """An empty log. The model is not called."""
        if game.n_players > MAX_PLAYERS:
            raise ValueError(f"{game.n_players:,} players are past the limit of {MAX_PLAYERS:,}")
        device, pool = work_device(game.device), game.background_weights
        relevant, most = (own.to(device) for own in game.relevant())
        weights = None if pool is None else as_sums(pool, device)
        examples = torch.arange(game.n_examples, device=device)
        keys = examples if game.row_numbers is None else game.row_numbers.to(device)
        spent = torch.zeros_like(examples)
        log = cls(seed, relevant, int(most.max()), weights, keys, spent, game.rows_per_query)
        if game.row_numbers is not None:
            log.note({"apart": True}, {"n_relevant": most})
        return log

    @property
    def device(self) -> torch.device:
        return self.spent.device

    @property
    def n_examples(self) -> int:
        return self.relevant.shape[0]

    @property
    def n_players(self) -> int:
        return self.relevant.shape[1]

    @property
    def n_references(self) -> int:
        return 1 if self.weights is None else len(self.weights)

    @property
    def output_shape(self) -> tuple[int, ...] | None:
        """Of one answer; None before the first."""
        return None if (shape := self.notes.get("output_shape")) is None else tuple(shape)

    @property
    def explained_shape(self) -> tuple[int, ...] | None:
        """The same, unless two vectors stand for their inner product."""
        return self.output_shape and self.output_shape[2 * ("split" in self.notes) :]

    @property
    def n_outputs(self) -> int:
        return math.prod(self.notes.get("output_shape", ()))

    @property
    def stochastic(self) -> bool:
        return self.notes.get("stochastic", False)

    @property
    def is_summed(self) -> bool:
        """Some answers have given way to running sums."""
        kept = (
            own for name, own in self.by_example.items() if name.startswith(("sums", "earlier"))
        )
        return any(kept) or any(block.n_summed for block in self.blocks.values())

    @property
    def n_ends(self) -> int:
        return self.notes.get("n_groups", 1) + (self.weights is None)

    def end_coalitions(self) -> Packed:
        """Everyone; nobody, unless a background stands for that; and where ordered groups meet."""
        ranks = self.notes["ranks"].cpu().numpy() if "ranks" in self.notes else 0
        limits = np.array([self.n_players + 1, *range(self.n_ends - 1)])
        return pack(np.broadcast_to(ranks < limits[:, None], (len(limits), self.n_players)))

    def members(self, group: int) -> Tensor:
        """(examples, players) bool: the relevant players of one of the ordered groups, or all."""
        return (
            self.relevant & (self.notes["ranks"] == group)
            if "ranks" in self.notes
            else self.relevant
        )

    def blocks_of(self, group: int) -> dict[str, Block]:
        """Those in which a group is sampled."""
        return {name: own for name, own in self.blocks.items() if own.notes.get("group") == group}

    def everyone(self) -> Tensor:
        return torch.ones_like(self.spent, dtype=torch.bool)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.float64, device=self.device)

    @_change
    def open(self, name: str, n_players: int, columns: dict[str, Any]) -> None:
        """Begin a block. `columns` has its other fields; by default, each example once."""
        examples = torch.arange(self.n_examples, device=self.device)
        own: Any = {"examples": examples, "references": examples * 0, "labels": None} | columns
        outputs = self.zeros(0, len(own["examples"]), 0)
        self.blocks[name] = Block(
            n_players=n_players,
            coalitions=np.zeros((0, -(-n_players // 8)), np.uint8),
            outputs=outputs,
            known=outputs.new_zeros(outputs.shape[:2], dtype=torch.bool),
            **own,
        )

    @_change
    def plan(self, name: str, coalitions: Packed, by_row: dict[str, Tensor] | None = None) -> None:
        """Append coalitions, which wait for their answers."""
        old = self.blocks[name]
        outputs, known = (
            torch.cat([rows, rows.new_zeros(len(coalitions), *rows.shape[1:])])
            for rows in (old.outputs, old.known)
        )
        if len(old):
            coalitions = np.concatenate([old.coalitions, coalitions])
            by_row = {key: torch.cat([old.by_row[key], new]) for key, new in (by_row or {}).items()}
        self.blocks[name] = replace(
            old, coalitions=coalitions, outputs=outputs, known=known, by_row=by_row or {}
        )

    @_change
    def answer(self, name: str, cells: Cells, outputs: Tensor) -> None:
        block, place = self.blocks[name], slice(*cells) if isinstance(cells, list) else cells
        if not block.outputs.shape[2]:
            block.outputs = self.zeros(*block.known.shape, outputs.shape[1])
        block.outputs.flatten(0, 1)[place] = outputs
        block.known.view(-1)[place] = True

    @_change
    def charge(self, examples: Tensor, n_queries: int) -> None:
        self.spent.index_add_(0, examples, torch.full_like(examples, n_queries))

    @_change
    def answer_background(self, outputs: Tensor, n_rows: int) -> None:
        self.background.append(outputs)
        self.background_rows += n_rows

    @_change
    def note(self, notes: dict[str, Any], by_example: dict[str, Any] | None = None) -> None:
        self.notes.update(notes)
        self.by_example.update(by_example or {})

    @_change
    def sum_up(self, name: str, n: int, sums: dict[str, Tensor], notes: dict[str, Any]) -> None:
        """Replace a block's first `n` rows by running sums for each column."""
        old = self.blocks[name]
        rest: Any = {key: getattr(old, key)[n:] for key in ("coalitions", "outputs", "known")}
        self.blocks[name] = replace(
            old,
            **rest,
            notes=old.notes | notes,
            by_column=old.by_column | sums,
            n_summed=old.n_summed + n,
        )

    @_change
    def drop(self, names: list[str], notes: dict[str, Any], by_example: dict[str, Any]) -> None:
        """Replace whole blocks by these notes."""
        self.blocks = {name: block for name, block in self.blocks.items() if name not in names}
        self.notes.update(notes)
        self.by_example.update(by_example)

    def replay(self, change: list[Any]) -> None:
        _CHANGES[change[0]](self, *change[1:])

    def of_examples(self, examples: list[int]) -> "Log":
        """The queries of these distinct examples, which are numbered anew."""
        kept = torch.tensor(examples, device=self.device)
        numbers = torch.full_like(self.spent, -1)
        numbers[kept] = torch.arange(len(kept), device=self.device)
        blocks = {name: block.of_examples(numbers) for name, block in self.blocks.items()}
        rows = {name: getattr(self, name) for name in ("relevant", "keys", "spent", "by_example")}
        return replace(
            self,
            **map_tensors(lambda own: own[kept], rows),
            blocks={name: block for name, block in blocks.items() if len(block.examples)},
            background=[own if len(own) == 1 else own[kept] for own in self.background],
        )

    def tree(self) -> dict[str, Any]:
        tree = {own.name: getattr(self, own.name) for own in fields(self) if own.name != "changes"}
        tree["background"] = [torch.cat(self.background, 1)] if self.background else []
        return tree | {"blocks": {name: dict(vars(own)) for name, own in self.blocks.items()}}

    @classmethod
    def from_tree(cls, tree: dict[str, Any], device: torch.device) -> "Log":
        """A copy, on this device."""

        def place(tensor: Tensor) -> Tensor:
            return tensor.to(device, copy=True)

        tree = map_tensors(place, tree)
        return cls(
            **tree | {"blocks": {name: Block(**own) for name, own in tree["blocks"].items()}}
        )


def map_tensors(function: Callable[[Tensor], Tensor], node: Any) -> Any:
    """A new tree, with the function applied to each tensor."""
    if isinstance(node, dict):
        return {key: map_tensors(function, value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [map_tensors(function, item) for item in node]
    return function(node) if isinstance(node, Tensor) else node


def _gather(masks: Tensor, columns: Tensor) -> Tensor:
    """`masks[:, columns]`. Gathering is slow, so eight rows at a time go as the bits of a byte."""
    n = len(masks)
    if n < 8:
        return masks.gather(1, columns.expand(n, -1))
    shifts = torch.arange(8, dtype=torch.uint8, device=masks.device)[:, None]
    rows = torch.nn.functional.pad(masks, (0, 0, 0, -n % 8)).unflatten(0, (-1, 8))
    packed = (rows.view(torch.uint8) << shifts).sum(1, dtype=torch.uint8)
    gathered = packed.gather(1, columns.expand(len(packed), -1))
    return (gathered[:, None] & (1 << shifts)).clamp_max_(1).view(torch.bool).flatten(0, 1)[:n]
