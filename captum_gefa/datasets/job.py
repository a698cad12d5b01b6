"""A job from start or resumption to its end: check the folder, then write what it lacks."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from tqdm.auto import tqdm

from captum_gefa._bar import progress_bar
from captum_gefa.datasets import lines
from captum_gefa.datasets.folder import Folder
from captum_gefa.datasets.manifest import Manifest
from captum_gefa.datasets.ray_pool import Pool
from captum_gefa.datasets.reader import Block, Reader
from captum_gefa.datasets.report import Report
from captum_gefa.datasets.settings import Settings
from captum_gefa.datasets.shards import OpenShards, explained
from captum_gefa.datasets.witnesses import Trial, Witness, answers_differ
from captum_gefa.datasets.worker import Worker
from captum_gefa.engine.seeds import drawn_seed
from captum_gefa.storage.fingerprints import digest
from captum_gefa.storage.migrations import dataset_v1


class Job:
    """Building it refuses another job's folder, as far as can be told without the model."""

    def __init__(self, folder: Folder, reader: Reader, settings: Settings) -> None:
        self.folder, self.reader, self.seed = folder, reader, settings.options.seed
        self.arguments: dict[str, Any] = settings.identity() | {"target": reader.targets.identity()}
        if reader.id_column is not None:
            self.arguments["id_column"] = str(reader.id_column)
        if folder.manifest is not None:
            known = (self.arguments, self.seed, reader.source.length, reader.trials)
            folder.refuse(folder.manifest.other_arguments(*known))
        self.shards = OpenShards(folder)
        self.n_rows = self.n_bad = self.n_resumed = self.n_check_queries = 0

    def run(self, workers: Worker | Pool, shard_size: int | None, show_progress: bool) -> Report:
        manifest = self.folder.manifest
        manifest, trial = self._resume(workers, manifest) if manifest else self._begin(workers)
        plan = manifest.plan
        with progress_bar(show_progress, total=manifest.n_rows, desc="GEFA", unit="row") as bar:
            blocks = self._unfinished(manifest, shard_size or plan.shard_size, bar)
            try:
                for step in workers.explain_all(blocks, plan, trial.good_row):
                    self.shards.add(step.start, step.lines, step.n_rows)
                    self._count(step.n_rows, step.lines, bar)
            finally:
                self.shards.write()
        if not (self.folder.manifest or manifest).complete:
            self.reader.targets.check_length(self.n_rows)
            self.folder.save(replace(manifest, n_rows=self.n_rows, complete=True))
        counts = (self.n_rows, self.n_bad, self.n_resumed, plan.seed, plan.control_variate)
        return Report(self.folder.path, *counts, self.n_check_queries)

    def _begin(self, workers: Worker | Pool) -> tuple[Manifest, Trial]:
        """Shards that have lost their manifest are kept if this call gives the same one."""
        seed = drawn_seed() if self.seed is None else self.seed
        plan, trial = workers.try_out(self.reader.trials, seed)
        identity = (self.arguments, seed, trial.weights, trial.witnesses)
        shards = filter(None, (self.folder.read(*own) for own in self.folder.finished()))
        job = next((stamp["job"] for _, stamp in shards), digest(*identity))
        first = {row.start: row.first_digest() for row in self.reader.trials}
        as_then = [own | {"digest": first[own["row"]]} for own in trial.witnesses]
        if job not in (digest(*identity), dataset_v1.job(*identity[:3], as_then)):
            advice = ", or the model, data, options and seed= that made these shards"
            self.folder.refuse(["model, data, options or seed, and no manifest"], advice)
        evidence = (trial.weights, trial.eps, trial.witnesses)
        manifest = Manifest(job, self.arguments, plan, *evidence, self.reader.source.length)
        self.folder.save(manifest := replace(manifest, reading=self.reader.record()))
        return manifest, trial

    def _resume(self, workers: Worker | Pool, manifest: Manifest) -> tuple[Manifest, Trial]:
        """Refuse a model that answers the logged questions differently."""
        from_v1 = not any("masks" in own for own in manifest.witnesses)
        logged = manifest.witnesses + (list(self._stored_outputs()) if from_v1 else [])
        rows = {row.start: row for row in self.reader.trials}
        found = ((rows.get(own["row"]), own) for own in logged)
        asked = [(row, own) for row, own in found if row and row.has(own["digest"])]
        if not asked:
            self.folder.refuse([f"data (row {logged[0]['row']} cannot be read)"])

        def ask() -> Trial:
            trial = workers.ask_again(asked)
            self.n_check_queries += trial.n_queries
            return trial

        trial, random = ask(), self.arguments["stochastic"]
        if trial.weights != manifest.weights:
            self.folder.refuse(["model (its weights)"])
        if answers_differ(logged, trial.witnesses, ask, max(manifest.eps, trial.eps), random):
            self.folder.refuse(["model (its answers to logged questions)"])
        if from_v1 and not manifest.complete:  # the rows to come get the whole check
            _, fresh = workers.try_out(self.reader.trials, manifest.plan.seed)
            self.folder.save(manifest := replace(manifest, witnesses=fresh.witnesses))
        return manifest, trial

    def _stored_outputs(self) -> Iterator[Witness]:
        """Version 1 logged no masked rows, but its shards hold the outputs of whole ones."""
        for start, stop in self.folder.finished():
            rows = [row for row in self.reader.trials if start <= row.start < stop]
            if rows and (stored := self.folder.read(start, stop)):
                good = lines.good(stored[0].select(["row", "output", "error"]))
                for row in rows:
                    if outputs := good.filter(pc.field("row") == row.start)["output"].to_pylist():
                        yield Witness(row=row.start, digest=row.digest(), outputs=outputs, masks=[])

    def _unfinished(self, manifest: Manifest, size: int, bar: tqdm) -> Iterator[Block]:
        """Of each shard, the readable rows that have no values yet."""
        schema = lines.schema(manifest.plan)
        for block, has_file in self._blocks(manifest, size):
            stored = self._stored(block) if has_file else None
            kept = [] if stored is None else [lines.good(stored)]
            known = lines.joined(kept, block.errors, schema)
            waiting = block.without(known["row"])
            n_known = block.stop - block.start - len(waiting.rows)
            self.n_resumed += 0 if stored is None else n_known
            self._count(n_known, known, bar)
            if len(waiting.rows) or stored is None or len(stored) != len(known):
                self.shards.open(block, known, len(waiting.rows))
            if len(waiting.rows):
                yield waiting

    def _blocks(self, manifest: Manifest, size: int) -> Iterator[tuple[Block, bool]]:
        """All rows in order, cut where the shards on disk are, and whether each has one."""
        finished, start = deque(self.folder.finished()), 0
        while True:
            if finished and finished[0][0] < start:
                file = self.folder.file(*finished[0])
                raise ValueError(f"folder: {file} overlaps the shard before it; delete it")
            has_file = bool(finished) and finished[0][0] == start
            stop = min(start + size, finished[0][0]) if finished else start + size
            stop = finished.popleft()[1] if has_file else stop
            block = self.reader.read(start, stop)
            start = start if block is None else block.stop
            if block is None or (has_file and start < stop):
                break
            if manifest.n_rows is not None and start > manifest.n_rows:
                self.folder.refuse([f"number of rows ({manifest.n_rows} then, more now)"])
            yield block, has_file
        if has_file or finished or manifest.n_rows not in (None, start):
            self.folder.refuse([f"number of rows (more then, {start} now)"])

    def _stored(self, block: Block) -> pa.Table | None:
        """The lines on disk, which must be of these rows. A damaged shard is removed."""
        file = self.folder.file(block.start, block.stop)
        if not (stored := self.folder.read(block.start, block.stop)):
            file.unlink()
            return None
        table, stamp = stored
        hashed = (explained(block, table), block)  # version 1 hashed the model's bad rows too
        good = lines.good(table)
        ids = lines.with_ids(good.select(["row"]), block.ids, block.start)
        if len(good) and not ids.equals(good.select(ids.column_names)):
            self.folder.refuse([f"ids (among rows {block.start} to {block.stop - 1})"])
        if len(good) and not any(own.has(stamp["digest"]) for own in hashed):
            self.folder.refuse(
                [f"data or targets (among rows {block.start} to {block.stop - 1})"],
                f", or delete {file.name} to have these rows explained again. The data must "
                "come in a fixed order, without random transforms",
            )
        return table

    def _count(self, n_rows: int, table: pa.Table, bar: tqdm) -> None:
        self.n_rows += n_rows
        self.n_bad += len(table) - table["error"].null_count
        if self.n_bad:
            bar.set_postfix_str(f"{self.n_bad} bad", refresh=False)
        bar.update(n_rows)
