"""The only thing that an estimator sees: coalitions in, outputs out."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from captum_gefa.engine.queries.meter import Meter
from captum_gefa.models.assumptions import BATCHES, Assumptions

Rows = slice | Tensor

#: Players that are compared with their references at once.
_COMPARED = 2**20
#: The bands that a background's column is cut into.
N_STRATA = 16


@dataclass(frozen=True)
class Queries:
    """Questions for a game, one per row, on the game's device."""

    masks: Tensor  # (n, players) bool; True is present
    examples: Tensor  # (n,) long: which input
    references: Tensor  # (n,) long: which background row stands in for absent players
    #: If not 0, `examples` and `references` are whole repeats of this many rows.
    period: int = 0

    @classmethod
    def of(cls, masks: Tensor, example: int = 0) -> "Queries":
        """Ask about one example, against the first or only reference."""
        zeros = torch.zeros(len(masks), dtype=torch.long, device=masks.device)
        return cls(masks, zeros + example, zeros)

    def __len__(self) -> int:
        return self.masks.shape[0]

    def __getitem__(self, rows: Rows) -> "Queries":
        masks = self.masks[rows]
        repeats = self.period and isinstance(rows, slice) and rows.step is None
        period = self.period if repeats and masks.shape[0] % self.period == 0 else 0
        return Queries(masks, self.examples[rows], self.references[rows], period)

    def to(self, device: torch.device) -> "Queries":
        if self.masks.device == device:
            return self
        masks, examples = self.masks.to(device), self.examples.to(device)
        return Queries(masks, examples, self.references.to(device), self.period)


class Game(ABC):
    """Games for a batch of examples that share their players and the shape of their output.

    A subclass sets the attributes and writes `evaluate`. Its constructor checks the user's
    arguments and never calls the model.
    """

    n_players: int
    n_examples: int = 1
    #: Where queries are put and values are returned.
    device: torch.device = torch.device("cpu")
    #: The most rows that `evaluate` is given at once.
    batch_size: int = 1024
    #: Halve `batch_size` and try again when memory runs out.
    shrinks: bool = False
    #: The most rows that the model has answered at once.
    largest_batch: int = 0
    #: Every batch is whole copies of the unfinished examples, in order: a, b, a, b, ...
    aligned: bool = False
    #: It is checked for batches at any batch size, so that a seed gives the same values at all.
    may_be_batched: bool = False
    #: The same query may get different answers. None: a repeated question is to tell.
    stochastic: bool | None = False
    #: (references,) weights of a background pool, summing to 1. None: one baseline per example.
    background_weights: Tensor | None = None
    #: Model rows behind one query, for a game that averages a background itself.
    rows_per_query: int = 1
    #: Its own default for the queries per example, where the games of a call differ in that.
    budget: int | None = None
    #: The share of a query's cost that goes when every player is absent, as removed text's does.
    removable_cost: float = 0.0
    #: A guess at the values, (examples, flattened outputs, players), and its error's variance.
    prior: tuple[Tensor, Tensor] | None = None
    #: Queries with equal `keys` are paid for once, by all the games of a call.
    recalls: bool = False
    #: (examples,) long: numbers that fix each example's draws. It is then explained *apart*: as it
    #: would be alone, whichever others are in the call.
    row_numbers: Tensor | None = None
    #: Where it counts its tokens, if it does.
    meter: Meter | None = None

    @cached_property
    def assumptions(self) -> Assumptions:
        """The shortcuts that `evaluate` may take. The games of one call share them."""
        return Assumptions()

    @property
    def rows_at_once(self) -> int:
        """`batch_size`, unless the model must get each row, or copy of the batch, alone."""
        return self.batch_size if self.assumptions.holds(BATCHES) else 1

    @property
    def repeatable(self) -> bool:
        """As far as is known, an answer stands for every later one to its question."""
        return self.assumptions.holds(BATCHES) and not (self.stochastic or self.assumptions.noisy)

    @property
    def work(self) -> int | None:
        """About the multiplications in a query, once one has shown the model's modules."""
        work = None if (model := self.assumptions.model) is None else model.work
        return work and work * self.rows_per_query

    @abstractmethod
    def evaluate(self, queries: Queries) -> Tensor:
        """Run the model on one batch and return (n, *outputs), in any real dtype."""

    def batches(self, queries: Queries) -> Iterator[Rows]:
        """Split queries into batches. Override it to regroup them, by length for instance."""
        size, period = self.rows_at_once, queries.period
        if self.aligned:
            copies = max(size // self.n_examples, 1)
            if not period or copy_length(queries) != period:
                yield from _whole_copies(queries.examples, copies)
                return
            size = copies * period
        elif self.shrinks and 0 < period <= size:
            size -= size % period
        yield from (slice(start, start + size) for start in range(0, len(queries), size))

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        """(n, players) bool: False where a player equals its reference and so cannot matter."""
        return torch.ones(len(examples), self.n_players, dtype=torch.bool, device=self.device)

    def relevant(self) -> tuple[Tensor, Tensor]:
        """(examples, players) bool: active against any reference. And the most against any one."""
        n, pool = self.n_examples, self.background_weights
        examples = torch.arange(n, device=self.device)
        references = torch.arange(1 if pool is None else len(pool), device=self.device)
        relevant = torch.zeros(n, self.n_players, dtype=torch.bool, device=self.device)
        most = torch.zeros_like(examples)
        for some in references.split(max(_COMPARED // max(relevant.numel(), 1), 1)):
            active = self.active(examples.repeat(len(some)), some.repeat_interleave(n))
            active = active.reshape(len(some), *relevant.shape)
            relevant, most = relevant | active.any(0), most.maximum(active.sum(2).amax(0))
            if (most == self.n_players).all():
                break
        return relevant, most

    def background_outputs(self, references: Tensor) -> tuple[Tensor, int]:
        """Outputs of the empty coalition, (examples or 1, references, *outputs), and their cost.

        The cost is in model rows. Only a game with `background_weights` needs this.
        """
        raise NotImplementedError(f"{type(self).__name__} has no background")

    def strata(self) -> NDArray[np.uint8] | None:
        """(references, players): the band of each row's entry, if rows have entries to compare."""
        return None

    def n_base_queries(self) -> int:
        """Those that `background_outputs` takes for a whole background."""
        return 0 if self.background_weights is None else len(self.background_weights)

    def n_tokens(self) -> int | None:
        """Those that the model reads in a query with every player, if it reads any."""
        return None

    def keys(self, queries: Queries) -> list[Hashable]:
        """What the model would be asked, in short."""
        masks = map(bytes, np.packbits(queries.masks.cpu().numpy(), axis=1))
        places = zip(queries.examples.tolist(), queries.references.tolist(), masks, strict=True)
        return [(id(self), *place) for place in places]

    def example_name(self, example: int) -> str:
        """How an error message refers to an example."""
        return f"example {example}"


def copy_length(queries: Queries) -> int:
    """The number of examples in one copy of an aligned batch."""
    return _rising_run(queries.examples[: queries.period or None])


def _rising_run(examples: Tensor) -> int:
    restarts = (examples[1:] <= examples[:-1]).nonzero()
    return int(restarts[0]) + 1 if len(restarts) else len(examples)


def _whole_copies(examples: Tensor, copies: int) -> Iterator[slice]:
    """Batches of at most `copies` repeats of one rising run of examples."""
    start = 0
    while start < len(examples):
        rest = examples[start:]
        length = _rising_run(rest)
        grid = rest[: len(rest) // length * length].view(-1, length)
        changes = (grid != grid[0]).any(1).nonzero()
        stop = start + length * (int(changes[0]) if len(changes) else len(grid))
        for first in range(start, stop, copies * length):
            yield slice(first, min(first + copies * length, stop))
        start = stop


def sum_dtype(device: torch.device) -> torch.dtype:
    """float64 wherever the device has it."""
    return torch.float32 if device.type == "mps" else torch.float64


def work_device(device: torch.device) -> torch.device:
    """Where a run keeps its sums and fits. Apple's MPS lacks float64 and most linear algebra."""
    return torch.device("cpu") if device.type == "mps" else device


def as_sums(tensor: Tensor, device: torch.device, copy: bool = False) -> Tensor:
    """Any real numbers on `device`, in its `sum_dtype`.

    To or from MPS this takes two steps, as one `to` with float64 on either side may write nothing.
    """
    dtype = sum_dtype(device)
    if "mps" in (tensor.device.type, device.type) and tensor.device.type != device.type:
        return tensor.cpu().to(dtype).to(device)
    return tensor.to(device, dtype, copy=copy)


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """On `device` in the same dtype, except for float64 where the device lacks it."""
    return as_sums(tensor, device) if tensor.dtype == torch.float64 else tensor.to(device)


def upload(values: Tensor | NDArray[Any], device: torch.device) -> Tensor:
    """Host numbers on a device. CUDA stages the copy, so the host need not wait for its queue."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values.copy())
    return tensor.to(device, non_blocking=device.type == "cuda")
