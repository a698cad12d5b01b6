"""Putting queries to a game: batching, retrying in less memory, and checking the answers."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from captum_gefa.engine.queries.game import Game, Queries, as_sums, copy_length
from captum_gefa.models.devices import out_of_memory

_QUEUED_BATCHES = 32


class Refused(Exception):
    """The model failed on a batch of these examples while a shortcut was on trial."""

    def __init__(self, examples: Tensor) -> None:
        self.examples = examples


def ask(game: Game, queries: Queries) -> Tensor:
    """The checked outputs of all queries, (n, *outputs), in order."""
    rows, outputs = zip(*answers(game, queries), strict=True)
    ordered = torch.cat(outputs)[torch.cat(rows).argsort()]
    check_finite(game, ordered, queries.examples)
    return ordered


def answers(game: Game, queries: Queries) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield (row numbers, outputs) batch by batch, as they are paid for.

    Outputs are checked for NaN here only on the CPU; elsewhere that would stall the device, so
    the caller uses `check_finite` on many batches at once.
    """
    numbers = torch.arange(len(queries), device=game.device)
    shape = None
    while len(queries):
        answered = []
        for rows in game.batches(queries):
            batch = queries[rows]
            outputs = _try_batch(game, batch)
            if outputs is None:
                break
            shape = same_shape(shape, outputs)
            answered.append(rows)
            yield numbers[rows], outputs
        else:
            return
        waiting = torch.ones(len(queries), dtype=torch.bool, device=game.device)
        for rows in answered:
            waiting[rows] = False
        queries, numbers = queries[waiting], numbers[waiting]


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
    """The batch's outputs, or None after halving the batch size for lack of memory."""
    try:
        with torch.no_grad():
            return _checked(game, batch, game.evaluate(batch))
    except Exception as error:
        if game.assumptions.excuses(error):
            raise Refused(batch.examples) from error
        if not (game.shrinks and out_of_memory(error)):
            raise
        smallest = copy_length(batch) if game.aligned else 1
        if len(batch) <= smallest or game.batch_size == 1:
            raise
        rows = len(batch) // smallest * (game.n_examples if game.aligned else 1)
        game.batch_size = max(min(game.batch_size, rows) // 2, 1)
        return None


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
