"""The game that every explainer plays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.base import ModelGame
from captum_gefa.models import borrowing
from captum_gefa.models.assumptions import Assumptions
from shapley_bench.setup.adapters import Counter


class Game(ModelGame):
    """Coalitions in, one number out: the explained class's score, averaged over the background.

    Call it with (n, n_players) masks, True or 1 for present, to get n float64 values: a tensor for
    a tensor, and otherwise an array. It does not say which players equal their baseline, so that
    no method knows more than another.
    """

    def __init__(
        self, inner: ModelGame, read: Callable[[Tensor, Tensor], Tensor], counter: Counter | None
    ) -> None:
        """`counter` is for a model that does not count its own rows."""
        self._inner, self._read, self._counter = inner, read, counter or Counter()
        self.n_players, self.n_examples = inner.n_players, inner.n_examples
        self.assumptions = Assumptions(inner.assumptions.model)
        weights = inner.background_weights
        self._pool = 1 if weights is None else len(weights)
        # The inner game makes the model's batches.
        self.batch_size = max(min(2**22 // self.n_players, 2**16) // self._pool, 1)

    def __call__(self, masks: Any) -> Any:
        present = masks if isinstance(masks, Tensor) else torch.tensor(np.array(masks))
        if present.ndim != 2 or present.shape[1] != self.n_players:
            raise ValueError(
                f"masks must have shape (n, {self.n_players}), not {tuple(present.shape)}"
            )
        if present.dtype != torch.bool and not ((present == 0) | (present == 1)).all():
            raise ValueError("masks must hold only 0 and 1, or False and True")
        # Not through `ask` again: some methods make thousands of tiny calls, and are timed.
        parts = present.cpu().bool().split(self.batch_size) if len(present) else ()
        answers = [self.evaluate(Queries.of(part)) for part in parts]
        values = torch.cat(answers) if answers else torch.zeros(0, dtype=torch.float64)
        return values if isinstance(masks, Tensor) else values.numpy()

    def evaluate(self, queries: Queries) -> Tensor:
        masks, rows = queries.masks, queries.examples
        examples, references, device = rows, queries.references, self._inner.device
        if self._pool > 1:
            masks, examples = (part.repeat_interleave(self._pool, 0) for part in (masks, rows))
            references = torch.arange(self._pool).repeat(len(rows))
        self._counter.rows += len(masks)
        with borrowing():
            scores = ask(self._inner, Queries(masks, examples, references).to(device)).cpu()
        return self._read(scores.reshape(len(rows), self._pool, -1), rows)

    def example_name(self, example: int) -> str:
        return self._inner.example_name(example)

    def fingerprint(self) -> dict[str, str]:
        return {}
