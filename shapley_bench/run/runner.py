"""Running one explainer on one task: training, warming up, timing, counting and keeping."""

import copy
import random
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.seeds import derive
from captum_gefa.models import borrowing
from captum_gefa.storage.files import Tree
from captum_gefa.storage.migrations.store_v1 import explainer_name
from captum_gefa.storage.store import Store, named
from shapley_bench.explainers.base import Explainer
from shapley_bench.explainers.shared import numpy_seeded
from shapley_bench.report.records import Cell
from shapley_bench.run.intervals import put_score
from shapley_bench.run.machine import machine
from shapley_bench.run.progress import Progress
from shapley_bench.run.truth import padded
from shapley_bench.setup.plugins import name_of
from shapley_bench.setup.task import Task
from shapley_bench.setup.tasks import copied, fresh, rehearsal

#: Inputs that are explained in one call, and kept together.
_AT_ONCE = {"table": 100, "image": 1, "text": 1}
#: What a user's code may raise. Only Ctrl-C stops the run.
FAILURES = (Exception, SystemExit)
_IN_TRAINING = "in training, "


class Runner:
    """Saved entries are read; only what is missing is run."""

    def __init__(self, explainer: Explainer, task: Task, store: Store, progress: Progress) -> None:
        self.explainer, self.shared, self.store, self.progress = explainer, task, store, progress
        self.name, self.key = name_of(explainer), ""
        size = _AT_ONCE[task.kind]
        self.parts = [slice(first, first + size) for first in range(0, len(task), size)]
        self.n_run = 0
        self.machines: set[str] = set()
        self._ready: tuple[int, Explainer, Tree] | None = None
        self._warm = explainer.enumerates

    @cached_property
    def task(self) -> Task:
        return fresh(self.shared)

    def run(self, budgets: Sequence[int], seeds: Sequence[int]) -> list[Cell]:
        """One cell for each budget, or a single one if the method takes none or cannot start."""
        try:
            if reason := self.explainer.cannot_play(self.task):
                return [Cell(self.name, None, "cannot play", str(reason))]
            caveat = str(self.explainer.caveat(self.task) or "")
        except FAILURES as error:
            return [Cell(self.name, None, "failed", explained(error))]
        levels: list[int | None] = [*budgets] if self.explainer.budgeted else [None]
        cells = {level: Cell(self.name, level, caveat=caveat) for level in levels}
        entries: dict[int | None, list[Tree]] = {level: [] for level in levels}
        steps = list(product(seeds, levels, self.parts))
        former = explainer_name(self.explainer) if self.store.get("version-1") else None
        with self.store.of_code(self.explainer, former) as self.key:
            for seed, level, part in self.progress.over(steps, self.name):
                try:
                    if cells[level].status == "ok":
                        entries[level].append(self._entry(seed, level, part))
                except _Failure as failure:
                    for own in levels if str(failure).startswith(_IN_TRAINING) else [level]:
                        cells[own].status, cells[own].note = "failed", str(failure)
        for level in (level for level in levels if cells[level].status == "ok"):
            self._fill(cells[level], entries[level])
        return list(cells.values())

    def _entry(self, seed: int, level: int | None, part: slice) -> Tree:
        name = named(self.name, (self.key, seed, level, part.start, len(self.shared[part])))
        if (saved := self.store.get(name)) is not None:
            return saved
        explainer, training = self._fitted(seed)
        self._warm_up(explainer, level)
        task, own_seed = copied(self.task[part]), derive(seed, self.name, part.start) % 2**31
        budget = None if level is None else level * task.n_players
        self.n_run += 1
        with _failing(), borrowing():
            entry = self._timed(
                lambda: _values(explainer.explain(task, budget, own_seed), task), own_seed
            )
        allowed = None if budget is None else budget * len(task) * task.rows_per_query
        entry |= {"overspent": allowed is not None and entry["queries"] > allowed}
        entry |= {f"train_{cost}": training[cost] for cost in ("time", "queries")}
        return self.store.put(name, entry)

    def _fitted(self, seed: int) -> tuple[Explainer, Tree]:
        if self._ready is None or self._ready[0] != seed:
            with _failing(_IN_TRAINING):
                explainer = _copy(self.explainer)
            training = {"time": 0.0, "queries": 0}
            if type(explainer).fit is not Explainer.fit:
                name = named(f"{self.name} fit", (self.key, seed))
                training = self._load(explainer, name) or self._fit(explainer, name, seed)
            self._ready = (seed, explainer, training)
        return self._ready[1:]

    def _load(self, explainer: Explainer, name: str) -> Tree | None:
        folder, training = self.store.path(name, ""), self.store.get(name)
        if folder is None or training is None:
            return None
        try:
            explainer.load(self.task, folder)
        except FAILURES as error:
            self.progress.say(f"{self.name}: training again, since {explained(error)}")
            return None
        return training

    def _fit(self, explainer: Explainer, name: str, seed: int) -> Tree:
        torch.optim.SGD([torch.zeros(1)])  # the first optimiser costs seconds of imports
        own_seed = derive(seed, "fit") % 2**31
        with _failing(_IN_TRAINING):
            training = self._timed(lambda: explainer.fit(self.task, own_seed), own_seed)
        training["values"] = None
        folder = self.store.path(name, "")
        if folder is not None and type(explainer).load is not Explainer.load:
            shutil.rmtree(folder, ignore_errors=True)  # what a killed run left
            folder.mkdir()
            with _failing(_IN_TRAINING):
                explainer.save(folder)
            self.store.put(name, training)
        return training

    def _warm_up(self, explainer: Explainer, level: int | None) -> None:
        """A failure here shows again, and is reported, in the call that counts."""
        if not self._warm:
            self._warm, task = True, copied(rehearsal(self.task))
            with suppress(*FAILURES), _seeded(0):
                explainer.explain(task, level and min(level, 4) * task.n_players, 0)

    def _timed(self, call: Callable[[], Any], seed: int) -> Tree:
        counter = self.task._box.counter
        if self.task.kind != "text":
            _ = self.task.model  # copying the network is not the explainer's time
        with _seeded(seed):
            before, start = counter.rows, time.perf_counter()
            values = call()
            seconds = time.perf_counter() - start
        queries = int(counter.rows - before)
        return {"values": values, "time": seconds, "queries": queries, "machine": machine()}

    def _fill(self, cell: Cell, entries: list[Tree]) -> None:
        task, each = self.shared, len(self.parts)
        rows = [row for entry in entries for row in entry["values"]]
        cell.values = padded(rows, task).reshape(-1, len(task), task.n_players)
        cell.baseline = bool(self.explainer.is_baseline)
        cell.overspent = any(entry["overspent"] for entry in entries)
        covered = (2 ** len(own) <= (cell.budget or 0) * len(own) for own in task.player_names)
        cell.enumerable = bool(self.explainer.enumerates) or any(covered)
        sizes = np.array([len(entry["values"]) for entry in entries])
        for name in ("time", "queries"):
            per_input = np.array([entry[name] for entry in entries]) / sizes
            costs = per_input.repeat(sizes).reshape(-1, len(task))
            # A table's rows are measured together, so a seed is one sample.
            put_score(cell, name, costs.mean(1, keepdims=True) if task.kind == "table" else costs)
            training = [[entry[f"train_{name}"]] for entry in entries[::each]]
            put_score(cell, f"train_{name}", np.array(training, float))
        self.machines |= {entry["machine"] for entry in entries}


class _Failure(Exception):
    """The explainer's own fault, unlike a full disk."""


@contextmanager
def _failing(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise _Failure(prefix + explained(error)) from error


def explained(error: BaseException) -> str:
    """An exception in one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split()):.400}".removesuffix(": ")


def _copy(explainer: Explainer) -> Explainer:
    """Deep if it can be; an instance may hold a lock or a connection."""
    try:
        return copy.deepcopy(explainer)
    except (TypeError, RuntimeError, copy.Error):
        return copy.copy(explainer)


def _values(answer: Any, task: Task) -> Tensor:
    if answer is None or (isinstance(answer, list) and any(own is None for own in answer)):
        raise ValueError("the explainer returned None, not values")
    if isinstance(answer, list | tuple) and answer and isinstance(answer[0], Tensor):
        answer = torch.stack(list(answer))
    if not isinstance(answer, Tensor):
        answer = torch.from_numpy(np.array(answer, dtype=np.float64))
    values, shape = answer.detach().to("cpu", torch.float64, copy=True), (len(task), task.n_players)
    if values.shape != shape:
        raise ValueError(
            f"the values have shape {tuple(values.shape)}, not (inputs, players) {shape}"
        )
    if not values.isfinite().all():
        row = task._first + int((~values.isfinite()).nonzero()[0, 0])
        raise ValueError(f"the values of held-out input {row} hold NaN or infinity")
    return values


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """For methods that draw from the global generators, which are then put back as they were."""
    state = random.getstate()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(devices), numpy_seeded(seed):
        torch.default_generator.manual_seed(seed)
        for device in devices:
            torch.cuda.default_generators[device].manual_seed(seed)
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)
