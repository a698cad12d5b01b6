"""Explaining a model that answers with Futures."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.futures import Future

from captum_gefa.attr.games import CaptumGame
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.game import Queries, copy_length
from captum_gefa.engine.seeds import drawn_seed

T = TypeVar("T")

#: Calls made before the first of them is awaited.
IN_FLIGHT = 16


class FutureGame(CaptumGame):
    """Keeps several calls in flight, each of the size that the user asked for."""

    def batches(self, queries: Queries) -> Iterator[slice]:
        calls: list[Any] = list(super().batches(queries))
        for start in range(0, len(calls), IN_FLIGHT):
            group = calls[start : start + IN_FLIGHT]
            yield slice(group[0].start, group[-1].stop)

    def evaluate(self, queries: Queries) -> Tensor:
        size = max(self.rows_at_once // self.n_examples, 1) * copy_length(queries)
        calls = [queries[start : start + size] for start in range(0, len(queries), size)]
        answers = [self.forward.call(self.masked(call), call.examples) for call in calls]
        return torch.cat([self.read(*pair) for pair in zip(answers, calls, strict=True)])


def seeded(options: Options) -> Options:
    """The seed is drawn now, or the other thread would race for the global generator."""
    if options.seed is not None:
        return options
    return replace(options, seed=drawn_seed())


def in_background(work: Callable[[], T], device: torch.device) -> Future[T]:
    """Run `work` on a thread of its own, under the caller's autocast setting."""
    future: Future[T] = Future()
    precision: AbstractContextManager[Any] = nullcontext()
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        precision = torch.autocast(device.type, torch.get_autocast_dtype(device.type))

    def run() -> None:
        try:
            with precision:
                value = work()
        except Exception as error:
            future.set_exception(error)  # type: ignore[arg-type]
        else:
            future.set_result(value)

    threading.Thread(target=run, name="GEFA").start()
    return future
