"""Putting queries to a game in batches, checking the answers, and logging them."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.queries.game import Game, Queries, Rows, as_sums, copy_length
from captum_gefa.engine.queries.log import Block, Cells, Log
from captum_gefa.models.assumptions import BATCHES
from captum_gefa.models.forms import out_of_memory

_QUEUED_BATCHES = 32
#: Mask entries and outputs in flight at once, unless one batch needs more.
_IN_FLIGHT = 2**24
#: After a failure, batches start at one row, and double after so many have been answered.
_CALM_BATCHES = 32

#: Which rows, and their outputs.
Batch = tuple[Rows, Tensor]


class Refused(Exception):
    """The model failed on a batch of these examples while a shortcut was on trial."""

    def __init__(self, examples: Tensor) -> None:
        self.examples = examples


@dataclass(frozen=True)
class Plan:
    """The first rows of a block are to be answered, for the live examples."""

    block: str
    depth: int
    live: Tensor


@dataclass
class Call:
    """What the games of one call share."""

    #: Told the number of queries of each batch.
    on_answers: Callable[[int], object] = lambda _: None
    #: Called after each batch, once that is in its log.
    checkpoint: Callable[[], None] | None = None
    #: The logs' answers, by their `Game.keys`.
    index: dict[Hashable, Tensor] = field(default_factory=dict)
    #: Batches answered since the model failed, which loses the whole batch; None if it never has.
    n_calm: int | None = None


class Asker:
    """Asks a game for what its log lacks. Every answer is kept, even if the model then raises."""

    def __init__(self, game: Game, log: Log, call: Call, recalls: bool = False) -> None:
        self.game, self.log, self.call, self._recalls = game, log, call, recalls
        if log.device.type == "cpu":
            _keep_freed_memory()
        if game.meter:
            game.meter.restore(log.notes, int(log.spent.sum()))
        for block in log.blocks.values() if self.recalls else ():
            self._index(block)

    @property
    def recalls(self) -> bool:
        own = self.game.recalls and not self.log.stochastic
        return (own or self._recalls) and not self.game.assumptions.repeating

    def fill(self, plan: Plan) -> None:
        block = self.log.blocks[plan.block]
        wanted, width, step = plan.live[block.examples], len(block.examples), self._step(block)
        first = int(block.known.all(1).cumprod(0).sum()) if block.outputs.shape[2] else 0
        for start in range(first, plan.depth, step):
            stop = min(start + step, plan.depth)
            missing = ~block.known[start:stop] & wanted
            if not (n_missing := int(missing.count_nonzero())):
                continue
            queries, cells = _queries(block, start, stop), [start * width, stop * width]
            if n_missing < len(queries):
                rows = missing.flatten().nonzero()[:, 0]
                self._ask(plan.block, queries[rows], rows + cells[0])
            else:
                self._ask(plan.block, queries, cells)

    def fill_background(self, n_rounds: int) -> None:
        """The empty coalition against each reference, which is outside the budget."""
        game, log, n = self.game, self.log, self.log.n_references
        done = sum(piece.shape[1] for piece in log.background)
        while done < n_rounds * n:
            start = done % n
            references = torch.arange(start, min(start + game.batch_size, n), device=game.device)
            with torch.no_grad():
                outputs, n_rows = game.background_outputs(references)
            same_shape(log.output_shape, outputs[0])
            outputs = as_sums(outputs.detach(), log.device, copy=True)
            outputs = outputs.reshape(len(outputs), len(references), -1)
            if len(bad := (~outputs.isfinite()).nonzero()):
                raise ValueError(
                    f"the model returned NaN or an infinite value for row {start + int(bad[0, 1])} "
                    "of the background; its outputs must be finite"
                )
            log.answer_background(outputs, n_rows)
            done += len(references)
            if self.call.checkpoint is not None:
                self.call.checkpoint()

    def read_meter(self) -> None:
        if self.game.meter and (changes := self.game.meter.changes(self.log.notes)):
            self.log.note(changes)

    def _ask(self, name: str, queries: Queries, cells: Cells) -> None:
        if not self.recalls:
            self._pay(name, queries, cells)
            return
        log, keys, index = self.log, self._keys(queries), self.call.index
        cells = torch.arange(*cells, device=log.device) if isinstance(cells, list) else cells
        new: dict[Hashable, int] = {}
        old = [
            row for row, key in enumerate(keys) if key in index or new.setdefault(key, row) < row
        ]
        rows = cells.new_tensor([*new.values()])
        self._pay(name, queries[rows], cells[rows])
        index.update(zip(new, self._logged(log.blocks[name], cells[rows]), strict=True))
        if old:
            outputs = torch.stack([index[keys[row]] for row in old])
            log.answer(name, cells[old], self._flat(outputs))

    def _pay(self, name: str, queries: Queries, cells: Cells) -> None:
        waiting: list[Batch] = []
        try:
            with torch.no_grad():
                for batch in self._batches(queries.to(self.game.device)):
                    waiting.append(batch)
                    self.call.on_answers(batch[1].shape[0])
                    if self.call.checkpoint is not None:
                        self._keep(name, queries, cells, *waiting.pop())
                        self.call.checkpoint()
        finally:
            if waiting:
                self._keep(name, queries, cells, *_joined(waiting))

    def _batches(self, queries: Queries) -> Iterator[Batch]:
        game, call, start = self.game, self.call, 0
        while call.n_calm is not None and game.shrinks and not game.aligned:
            size = 2 ** (call.n_calm // _CALM_BATCHES)
            if size >= game.batch_size or start >= len(queries):
                break
            yield from _answers(game, queries[start : start + size], start)
            call.n_calm, start = call.n_calm + 1, start + size
        yield from _answers(game, queries[start:] if start else queries, start)

    def _keep(self, name: str, queries: Queries, cells: Cells, rows: Rows, outputs: Tensor) -> None:
        """Count the answers, and log the finite ones."""
        log = self.log
        rows = rows if isinstance(rows, slice) else rows.to(log.device)
        asked, outputs = queries[rows], self._flat(as_sums(outputs, log.device))
        if isinstance(cells, list) and isinstance(rows, slice) and all_finite(outputs):
            log.answer(name, [cells[0] + rows.start, cells[0] + rows.stop], outputs)
        else:
            good = outputs.isfinite().all(1)
            cells = (
                cells[rows] if isinstance(cells, Tensor) else cells[0] + _numbers(rows, log.device)
            )
            log.answer(name, cells[good], outputs[good])
        examples = asked.examples[: asked.period or None]
        log.charge(examples, len(asked) // len(examples))
        self.read_meter()
        check_finite(self.game, outputs, asked.examples)

    def _flat(self, outputs: Tensor) -> Tensor:
        """(n, *outputs) as (n, outputs). The first answer fixes their shape."""
        shape = same_shape(self.log.output_shape, outputs)
        if self.log.output_shape is None:
            self.log.note({"output_shape": list(shape)})
        return outputs.reshape(len(outputs), -1)

    def _index(self, block: Block) -> None:
        for start in range(0, block.reach(), step := self._step(block)):
            queries = _queries(block, start, min(start + step, len(block)))
            finite = block.outputs[start : start + step].isfinite().all(2)
            rows = (block.known[start : start + step] & finite).flatten().nonzero()[:, 0]
            outputs = self._logged(block, rows + start * len(block.examples))
            self.call.index.update(zip(self._keys(queries[rows]), outputs, strict=True))

    def _keys(self, queries: Queries) -> list[Hashable]:
        return self.game.keys(queries.to(self.game.device))

    def _logged(self, block: Block, cells: Tensor) -> Tensor:
        """(cells, *outputs)."""
        return block.outputs.flatten(0, 1)[cells].reshape(len(cells), *self.log.output_shape or ())

    def _step(self, block: Block) -> int:
        """Rows to ask at once: whole batches where possible, so that their shape stays steady."""
        game, width = self.game, len(block.examples)
        per_batch = max(game.batch_size // width, 1)
        fitting = _IN_FLIGHT // (width * (game.n_players + 8 * self.log.n_outputs + 64))
        least = -(-batches_at_once(game) // max(width // game.batch_size, 1))
        return per_batch * min(max(fitting // per_batch, least), 4096)


def _queries(block: Block, start: int, stop: int) -> Queries:
    examples, references = (own.repeat(stop - start) for own in (block.examples, block.references))
    return Queries(
        block.masks(start, stop).flatten(0, 1), examples, references, len(block.examples)
    )


@cache
def _keep_freed_memory() -> None:
    """Spare a small model the page faults that would otherwise triple its time.

    glibc hands each batch's activations back to the system, until the process has once freed a
    larger block of up to 32 MiB (see M_MMAP_THRESHOLD in mallopt(3)). This one is never touched.
    """
    torch.empty(30 * 2**20, dtype=torch.uint8, device="cpu")


def ask(game: Game, queries: Queries) -> Tensor:
    """The checked outputs of all queries, (n, *outputs), in order."""
    with torch.no_grad():
        rows, outputs = _joined(list(_answers(game, queries)))
    ordered = outputs if isinstance(rows, slice) else outputs[rows.argsort()]
    check_finite(game, ordered, queries.examples)
    return ordered


def _answers(game: Game, queries: Queries, first: int = 0) -> Iterator[Batch]:
    """Batch by batch, as they are paid for. The queries' rows count from `first`.

    Outputs are checked for NaN here only on the CPU; elsewhere that would stall the device, so
    the caller uses `check_finite` on many batches at once.
    """
    numbers, shape, n = None, None, len(queries)
    while n:
        answered = []
        for rows in game.batches(queries):
            if (outputs := _try_batch(game, queries[rows])) is None:
                break
            shape = same_shape(shape, outputs)
            answered.append(rows)
            if numbers is None and isinstance(rows, slice):
                start, stop, _ = rows.indices(n)
                yield slice(first + start, first + stop), outputs
            else:
                own = _numbers(rows, game.device)
                yield (own + first if numbers is None else numbers[rows]), outputs
        else:
            return
        waiting = torch.ones(n, dtype=torch.bool, device=game.device)
        for rows in answered:
            waiting[rows] = False
        numbers = _numbers(slice(first, first + n), game.device) if numbers is None else numbers
        queries, numbers = queries[waiting], numbers[waiting]
        n = len(queries)


def _joined(batches: list[Batch]) -> Batch:
    """Consecutive slices stay a slice."""
    rows: list[Any] = [own for own, _ in batches]
    outputs = torch.cat([own for _, own in batches])
    if all(isinstance(own, slice) for own in rows) and all(
        a.stop == b.start for a, b in pairwise(rows)
    ):
        return slice(rows[0].start, rows[-1].stop), outputs
    return torch.cat([_numbers(own, outputs.device) for own in rows]), outputs


def _numbers(rows: Rows, device: torch.device) -> Tensor:
    return (
        torch.arange(rows.start, rows.stop, device=device)
        if isinstance(rows, slice)
        else rows.to(device)
    )


def batches_at_once(game: Game) -> int:
    """The fewest batches to ask for together, since checking the answers waits for the device."""
    return 1 if game.device.type == "cpu" else _QUEUED_BATCHES


def same_shape(expected: tuple[int, ...] | None, outputs: Tensor) -> tuple[int, ...]:
    """The shape of one row of outputs, which must not change between calls."""
    shape = tuple(outputs.shape[1:])
    if expected is not None and shape != expected:
        raise ValueError(f"the model's output per row changed shape from {expected} to {shape}")
    return shape


def all_finite(outputs: Tensor) -> bool:
    """A finite sum settles it, ten times sooner than a test of each number."""
    return math.isfinite(outputs.sum()) or bool(outputs.isfinite().all())


def check_finite(game: Game, outputs: Tensor, examples: Tensor) -> None:
    """Refuse NaN and infinity, naming the example."""
    if not all_finite(outputs):
        row = int((~outputs.isfinite()).reshape(len(outputs), -1).any(1).nonzero()[0])
        what = "NaN" if outputs[row].isnan().any() else "an infinite value"
        name = game.example_name(int(examples[row]))
        raise ValueError(f"the model returned {what} for {name}; its outputs must be finite")


def _try_batch(game: Game, batch: Queries) -> Tensor | None:
    """The batch's outputs, or None after lowering the batch size."""
    outputs = None
    try:
        outputs = game.evaluate(batch)
        game.largest_batch = max(game.largest_batch, len(batch))
        return _checked(game, batch, outputs)
    except Exception as error:
        if game.assumptions.excuses(error):
            raise Refused(batch.examples) from error
        if game.shrinks and out_of_memory(error):
            smallest = copy_length(batch) if game.aligned else 1
            if len(batch) <= smallest or game.batch_size == 1:
                raise
            rows = len(batch) // smallest * (game.n_examples if game.aligned else 1)
            game.batch_size = max(min(game.batch_size, rows) // 2, 1)
        elif outputs is None and _may_be_too_large(game, batch):
            game.batch_size = game.largest_batch
        else:
            raise
        return None


def _may_be_too_large(game: Game, batch: Queries) -> bool:
    """We chose its size for a model that was written for one copy, and has had none so large."""
    unproven = 0 < game.largest_batch < min(len(batch), game.batch_size)
    return unproven and BATCHES in game.assumptions.offered and not game.assumptions.trying


def _checked(game: Game, batch: Queries, outputs: Tensor) -> Tensor:
    if outputs.shape[:1] != (len(batch),):
        raise ValueError(
            f"the model was given {len(batch)} rows and returned shape {tuple(outputs.shape)}; "
            "it must return one row of outputs for each"
        )
    if outputs.is_complex() or outputs.numel() == 0:
        raise ValueError(
            f"the model must return real numbers, not {outputs.dtype} of shape "
            f"{tuple(outputs.shape)}"
        )
    # Copied, because a model may reuse its output buffer.
    outputs = as_sums(outputs.detach(), game.device, copy=True)
    if game.device.type == "cpu" or game.assumptions.trying:
        check_finite(game, outputs, batch.examples)
    return outputs
