"""Training and validation rows, from arrays or from a `DataLoader`."""

import math
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from captum_gefa.engine.seeds import derive
from captum_gefa.models.containers import is_series, settled
from captum_gefa.storage.fingerprints import digest
from captum_gefa.training import seeded
from shap_adapters.learned.rows import Codec

#: Validation rows are held in memory; a larger set is sampled down to these.
MAX_VALIDATION_ROWS, MAX_VALIDATION_ELEMENTS = 2048, 2**27
_IMAGE_KEYS = ("pixel_values", "images", "image", "inputs", "x")


@dataclass(frozen=True)
class Batch:
    """Encoded rows. Those that are the same in every epoch have numbers, to cache by."""

    rows: Tensor
    numbers: Tensor | None = None


class Data:
    """Rows to train on and rows to validate with; a tenth is held out if none are given."""

    def __init__(self, data: Any, validation: Any, codec: Codec, seed: int) -> None:
        if getattr(validation, "ndim", None) == 1 or is_series(validation):
            raise ValueError("validation must be rows like those of data; fit takes no labels")
        self.codec = codec
        self.loader: DataLoader[Any] | None = None
        self.rows = torch.empty(0)
        with seeded(seed):
            if isinstance(data, DataLoader):
                self.loader = data
                if validation is None:
                    self.loader, validation = _split_loader(data, seed)
            else:
                self.rows = codec.encode("data", data)
            self.numbers = torch.arange(len(self.rows))
            if validation is None:
                held, self.numbers = _split(self.numbers, _most_rows(codec))
                self.validation = self.rows[held]
            else:
                self.validation = held_in_memory("validation", validation, codec, seed)

    def steps(self, batch_size: int, min_steps: int = 1) -> int | None:
        """Batches in an epoch, if that is known."""
        starts = range(0, len(self.numbers), batch_size) if self.loader is None else self.loader
        try:
            once = len(starts)
        except TypeError:
            return None
        return once and once * max(math.ceil(min_steps / once), 1)

    def epoch(self, batch_size: int, min_steps: int, seed: int) -> Generator[Batch, None, None]:
        """Whole passes, until there have been `min_steps` batches."""
        steps = 0
        while steps < max(min_steps, 1):
            before = steps
            for batch in self._one_pass(batch_size, derive(seed, steps)):
                steps += 1
                # Batch norm cannot train on a lone row.
                yield batch if len(batch.rows) > 1 else Batch(torch.cat([batch.rows] * 2))
            if steps == before:
                raise ValueError("data has no rows to train on")

    def sample(self, count: int) -> Tensor:
        """About this many training rows, the same on every call."""
        with seeded(0):
            batches, rows = self._one_pass(count, 0), torch.empty(0)
            while len(rows) < count and (batch := next(batches, None)) is not None:
                rows = torch.cat([rows, batch.rows]) if len(rows) else batch.rows
        if not len(rows):
            raise ValueError("data has no rows to train on")
        return rows[:count]

    def fingerprint(self) -> str:
        """A hash of arrays; of a loader, whose rows may be augmented, only its length."""
        if self.loader is not None:
            return digest(self.steps(1), self.validation.shape)
        return digest(self.rows, self.validation)

    def _one_pass(self, batch_size: int, seed: int) -> Iterator[Batch]:
        if self.loader is not None:
            yield from map(Batch, _loaded("data", self.loader, self.codec, seed))
            return
        order = torch.randperm(len(self.numbers), generator=torch.Generator().manual_seed(seed))
        for numbers in self.numbers[order].tensor_split(self.steps(batch_size) or 1):
            yield Batch(self.rows[numbers], numbers)


def first_rows(data: Any) -> Any:
    """Rows in the user's own form: a loader's first batch, or the array itself."""
    if isinstance(data, Dataset):
        raise TypeError("data must be an array or a DataLoader; wrap the Dataset in a DataLoader")
    if isinstance(data, tuple):
        raise TypeError("data must be one array of inputs, without labels, not a tuple")
    if not isinstance(data, DataLoader):
        return settled(data)
    with seeded(0), _own_generators(data, 0):
        for batch in islice(data, 1):
            return _inputs(batch)
    raise ValueError("data is an empty DataLoader")


def held_in_memory(name: str, data: Any, codec: Codec, seed: int) -> Tensor:
    """All rows, or a uniform sample if they are past the limit."""
    loader = isinstance(data, DataLoader)
    batches = _loaded(name, data, codec, seed) if loader else [codec.encode(name, data)]
    most, generator = _most_rows(codec), torch.Generator().manual_seed(seed)
    kept: list[tuple[float, Tensor]] = []
    with seeded(seed):
        for rows in batches:
            keys = torch.rand(len(rows), generator=generator)
            best = keys.argsort()[:most].tolist()
            kept += [(float(keys[i]), rows[i].cpu().clone()) for i in best]
            kept = sorted(kept, key=lambda pair: pair[0])[:most]
    if not kept:
        raise ValueError(f"{name} has no rows")
    return torch.stack([row for _, row in kept])


def _most_rows(codec: Codec) -> int:
    return max(min(MAX_VALIDATION_ROWS, MAX_VALIDATION_ELEMENTS // math.prod(codec.shape)), 1)


def _split(numbers: Tensor, most: int) -> tuple[Tensor, Tensor]:
    if len(numbers) < 2:
        raise ValueError("data needs at least 2 rows, to hold some out for validation")
    order = numbers[torch.randperm(len(numbers))]
    count = min(math.ceil(len(order) / 10), most)
    return order[:count], order[count:]


def _loaded(name: str, loader: DataLoader[Any], codec: Codec, seed: int) -> Iterator[Tensor]:
    with _own_generators(loader, seed):
        for batch in loader:
            yield codec.encode(f"a batch of {name}", _inputs(batch))


def _inputs(batch: Any) -> Any:
    """The inputs in a batch that may also hold labels."""
    if isinstance(batch, Mapping):
        key = next((key for key in _IMAGE_KEYS if key in batch), None)
        if key is None:
            raise ValueError(f"a batch of data has the keys {list(batch)}, none of {_IMAGE_KEYS}")
        return batch[key]
    return batch[0] if isinstance(batch, list | tuple) else batch


@contextmanager
def _own_generators(loader: DataLoader[Any], seed: int) -> Iterator[None]:
    """Seed the generators that a loader was given, and put them back."""
    holders, sampler = [loader, loader.sampler], loader.batch_sampler
    while sampler is not None:
        holders.append(sampler)
        sampler = getattr(sampler, "sampler", None)
    found = (getattr(holder, "generator", None) for holder in holders)
    saved = [(own, own.get_state()) for own in found if isinstance(own, torch.Generator)]
    try:
        for generator, _ in saved:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in saved:
            generator.set_state(state)


@dataclass(frozen=True)
class _Without:
    """A loader's own batches, less the rows that are held out."""

    sampler: Any
    held: frozenset[int]

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[list[int]]:
        kept = ([i for i in batch if int(i) not in self.held] for batch in self.sampler)
        return filter(None, kept)


def _split_loader(loader: DataLoader[Any], seed: int) -> tuple[DataLoader[Any], DataLoader[Any]]:
    if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
        raise ValueError("validation: rows cannot be held out of this DataLoader, so pass some")
    with _own_generators(loader, seed):
        numbers = torch.tensor([int(i) for batch in loader.batch_sampler for i in batch]).unique()
    held = _split(numbers, MAX_VALIDATION_ROWS)[0]

    def like(batches: Iterable[list[int]]) -> DataLoader[Any]:
        names = ("num_workers", "collate_fn", "pin_memory", "worker_init_fn", "prefetch_factor")
        options = {name: getattr(loader, name) for name in (*names, "multiprocessing_context")}
        return DataLoader(loader.dataset, batch_sampler=batches, **options)

    training = like(_Without(loader.batch_sampler, frozenset(held.tolist())))
    return training, like([batch.tolist() for batch in held.split(loader.batch_size or 32)])
