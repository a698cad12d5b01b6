"""A game, with what every part of a run needs to question it."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from captum_gefa.engine.design import spans
from captum_gefa.engine.queries.asking import all_finite, answers, check_finite, same_shape
from captum_gefa.engine.queries.game import Game, Queries, as_sums, work_device


class Oracle:
    """Asks a game, flattens its outputs, counts the queries and reports progress.

    It takes and gives tensors on the run's `device`, which need not be the game's.
    """

    def __init__(self, game: Game) -> None:
        self.game = game
        self.device, self.dtype = work_device(game.device), torch.float64
        self.output_shape: tuple[int, ...] | None = None
        self.spent = torch.zeros(game.n_examples, dtype=torch.long, device=self.device)
        self.on_answers: Callable[[int], object] = lambda _: None
        pool = game.background_weights
        self.weights = self.zeros(1) + 1 if pool is None else as_sums(pool, self.device)
        if self.device.type == "cpu":
            _keep_freed_memory()

    @property
    def n_outputs(self) -> int:
        return math.prod(self.output_shape or ())

    @property
    def n_references(self) -> int:
        return len(self.weights)

    @cached_property
    def relevant(self) -> Tensor:
        """(examples, players) bool: active against at least one reference."""
        n, p = self.game.n_examples, self.game.n_players
        relevant = torch.zeros(n, p, dtype=torch.bool, device=self.device)
        examples = torch.arange(n, device=self.device)
        for start, stop in spans(0, self.n_references, n * p):
            references = torch.arange(start, stop, device=self.device)
            active = self.active(examples.repeat(stop - start), references.repeat_interleave(n))
            relevant |= active.reshape(stop - start, n, p).any(0)
            if relevant.all():
                break
        return relevant

    @cached_property
    def n_relevant(self) -> int:
        """The most players that any one design has."""
        relevant = self.relevant.any(0, keepdim=True) if self.game.aligned else self.relevant
        return int(relevant.sum(1).max())

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        there = self.game.device
        return self.game.active(examples.to(there), references.to(there)).to(self.device)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    def flatten(self, outputs: Tensor) -> Tensor:
        """(n, *outputs) as (n, outputs)."""
        self.output_shape = same_shape(self.output_shape, outputs)
        return outputs.reshape(len(outputs), -1)

    def ask(self, queries: Queries, keep: Callable[[Tensor, Tensor], None]) -> None:
        """Hand `keep` the row numbers and outputs of finite answers, even if the model raises.

        If every query was answered, they come in order.
        """
        batches = []
        try:
            for batch in answers(self.game, queries.to(self.game.device)):
                batches.append(batch)
                self.on_answers(len(batch[0]))
        finally:
            if batches:
                rows, outputs = (torch.cat(parts) for parts in zip(*batches, strict=True))
                rows, outputs = rows.to(self.device), as_sums(outputs, self.device)
                finite = self._keep(queries, rows, self.flatten(outputs), keep)
        if batches and not finite:
            check_finite(self.game, outputs, queries.examples[rows])

    def _keep(
        self,
        queries: Queries,
        rows: Tensor,
        outputs: Tensor,
        keep: Callable[[Tensor, Tensor], None],
    ) -> bool:
        """Keep and count the answers, and tell whether all were finite."""
        finite = all_finite(outputs)
        if finite and len(rows) == len(queries):
            numbers = torch.arange(len(rows), device=self.device)
            keep(numbers, outputs if torch.equal(rows, numbers) else outputs[rows.argsort()])
            examples = queries.examples[: queries.period or None]
            self._count(examples, len(queries) // len(examples))
        else:
            good = outputs.isfinite().all(1)
            keep(rows[good], outputs[good])
            self._count(queries.examples[rows], 1)
        return finite

    def _count(self, examples: Tensor, repeats: int) -> None:
        self.spent.index_add_(0, examples, torch.full_like(examples, repeats))


def _keep_freed_memory() -> None:
    """Spare a small model the page faults that would otherwise triple its time.

    glibc hands each batch's activations back to the system, until the process has once freed a
    larger block of up to 32 MiB (see M_MMAP_THRESHOLD in mallopt(3)). This one is never touched.
    """
    torch.empty(30 * 2**20, dtype=torch.uint8, device="cpu")
