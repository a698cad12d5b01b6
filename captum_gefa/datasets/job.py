"""A job from start or resumption to its end: check the folder, then write what it lacks."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Protocol

import torch
from tqdm.auto import tqdm

from captum_gefa.datasets.folder import Folder
from captum_gefa.datasets.manifest import Manifest
from captum_gefa.datasets.reader import Block, Reader
from captum_gefa.datasets.report import Report
from captum_gefa.datasets.settings import Plan, Settings
from captum_gefa.datasets.worker import Shard, Trial


class Workers(Protocol):
    """One `Worker`, or a pool of them."""

    def try_out(self, rows: list[Block], seed: int, plan: Plan | None) -> Trial: ...

    def explain_all(self, blocks: Iterable[Block], plan: Plan, good_row: Block) -> Iterator[Shard]:
        """The blocks' shards, in order."""


class Job:
    """Building it refuses another job's folder, as far as can be told without the model."""

    def __init__(self, folder: Folder, reader: Reader, settings: Settings) -> None:
        self.folder, self.reader, self.seed = folder, reader, settings.options.seed
        self.arguments: dict[str, Any] = settings.identity()
        target = reader.targets.identity()
        self.arguments["target"] = target if isinstance(target, str | None) else int(target)
        if folder.manifest is not None:
            known = (self.arguments, self.seed, reader.source.length, reader.trials)
            folder.refuse(folder.manifest.other_arguments(*known))
        self.n_rows = self.n_bad = self.n_resumed = 0

    def run(self, workers: Workers, shard_size: int | None, show_progress: bool) -> Report:
        manifest, trial = self._begin(workers)
        plan = manifest.plan
        with tqdm(total=manifest.n_rows, desc="GEFA", unit="row", disable=not show_progress) as bar:
            blocks = self._unfinished(manifest, shard_size or plan.shard_size, bar)
            for shard in workers.explain_all(blocks, plan, trial.good_row):
                if manifest.complete:  # a shard was removed, to be done again
                    self.folder.save(manifest := replace(manifest, complete=False))
                self.folder.write(shard)
                self._count(shard.stop - shard.start, shard.n_bad, bar)
        if not manifest.complete:
            self.reader.targets.check_length(self.n_rows)
            self.folder.save(replace(manifest, n_rows=self.n_rows, complete=True))
        counts = (self.n_rows, self.n_bad, self.n_resumed)
        return Report(self.folder.path, *counts, plan.seed, plan.control_variate)

    def _begin(self, workers: Workers) -> tuple[Manifest, Trial]:
        manifest, rows = self.folder.manifest, self.reader.trials
        if manifest is not None:
            trial = workers.try_out(rows, manifest.plan.seed, manifest.plan)
            self.folder.refuse(manifest.other_model(trial))
            return manifest, trial
        seed = int(torch.randint(2**62, (), device="cpu")) if self.seed is None else self.seed
        trial = workers.try_out(rows, seed, None)
        manifest = Manifest.of(self.arguments, trial, rows, self.reader.source.length)
        self.folder.save(manifest)
        return manifest, trial

    def _unfinished(self, manifest: Manifest, size: int, bar: tqdm) -> Iterator[Block]:
        """Read all rows in order. Those with a shard are compared with it, and passed over."""
        finished, start = deque(self.folder.finished()), 0
        while True:
            if finished and finished[0][0] < start:
                file = self.folder.file(*finished[0])
                raise ValueError(f"folder: {file} overlaps the shard before it; delete it")
            done = bool(finished) and finished[0][0] == start
            stop = min(start + size, finished[0][0]) if finished else start + size
            stop = finished.popleft()[1] if done else stop
            block = self.reader.read(start, stop)
            if block is None:
                break
            if manifest.n_rows is not None and block.stop > manifest.n_rows:
                self.folder.refuse([f"number of rows ({manifest.n_rows} then, more now)"])
            if not (done and self._is_on_disk(block, stop, bar)):
                yield block
            start = block.stop
        if done or finished or manifest.n_rows not in (None, start):
            self.folder.refuse([f"number of rows (more then, {start} now)"])

    def _is_on_disk(self, block: Block, stop: int, bar: tqdm) -> bool:
        file, stamp = self.folder.file(block.start, stop), self.folder.stamp(block.start, stop)
        if stamp is None:
            file.unlink()
            return False
        if stamp["digest"] != block.digest():
            self.folder.refuse(
                [f"data or targets (among rows {block.start} to {stop - 1})"],
                f", or delete {file.name} to have these rows explained again. The data must "
                "come in a fixed order, without random transforms",
            )
        self.n_resumed += stop - block.start
        self._count(stop - block.start, stamp["n_bad"], bar)
        return True

    def _count(self, n_rows: int, n_bad: int, bar: tqdm) -> None:
        self.n_rows, self.n_bad = self.n_rows + n_rows, self.n_bad + n_bad
        if self.n_bad:
            bar.set_postfix_str(f"{self.n_bad} bad", refresh=False)
        bar.update(n_rows)
