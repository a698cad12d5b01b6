"""A game, with what every part of a run needs to question it."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from captum_gefa.engine.design import spans
from captum_gefa.engine.game import Game, Queries, sum_dtype
from captum_gefa.engine.querying import answers, check_finite, same_shape


class Oracle:
    """Asks a game, flattens its outputs, counts the queries and reports progress."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.device, self.dtype = game.device, sum_dtype(game.device)
        self.output_shape: tuple[int, ...] | None = None
        self.spent = torch.zeros(game.n_examples, dtype=torch.long, device=game.device)
        self.on_answers: Callable[[int], object] = lambda _: None
        pool = game.background_weights
        self.weights = self.zeros(1) + 1 if pool is None else pool.to(self.device, self.dtype)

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
            active = self.game.active(
                examples.repeat(stop - start), references.repeat_interleave(n)
            )
            relevant |= active.reshape(stop - start, n, p).any(0)
            if relevant.all():
                break
        return relevant

    @cached_property
    def n_relevant(self) -> int:
        """The most players that any one design has."""
        relevant = self.relevant.any(0, keepdim=True) if self.game.aligned else self.relevant
        return int(relevant.sum(1).max())

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    def flatten(self, outputs: Tensor) -> Tensor:
        """(n, *outputs) as (n, outputs)."""
        self.output_shape = same_shape(self.output_shape, outputs)
        return outputs.reshape(len(outputs), -1)

    def ask(self, queries: Queries, keep: Callable[[Tensor, Tensor], None]) -> None:
        """Hand `keep` the row numbers and outputs of finite answers, even if the model raises."""
        batches = []
        try:
            for batch in answers(self.game, queries):
                batches.append(batch)
                self.on_answers(len(batch[0]))
        finally:
            if batches:
                rows, outputs = (torch.cat(parts) for parts in zip(*batches, strict=True))
                outputs = self.flatten(outputs)
                finite = outputs.isfinite().all(1)
                keep(*((rows, outputs) if finite.all() else (rows[finite], outputs[finite])))
                self.spent += queries.examples[rows].bincount(minlength=len(self.spent))
        if batches:
            check_finite(self.game, outputs, queries.examples[rows])
