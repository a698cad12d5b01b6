"""The shards that are being filled. Each is written anew every few seconds, until it is full."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from captum_gefa.datasets import lines, pace
from captum_gefa.datasets.folder import Folder
from captum_gefa.datasets.plain import plain_digest
from captum_gefa.datasets.reader import Block


@dataclass
class _Shard:
    block: Block
    tables: list[pa.Table]
    n_waiting: int
    changed: bool = False


class OpenShards:
    """Holds a shard's rows and lines until the last of them is on disk."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._written_at = folder, pace.now()
        self._shards: dict[int, _Shard] = {}

    def open(self, block: Block, known: pa.Table, n_waiting: int) -> None:
        self._shards[block.start] = _Shard(block, [], n_waiting)
        if n_waiting:
            self._shards[block.start].tables.append(known)
        else:
            self.add(block.start, known, 0)

    def add(self, start: int, table: pa.Table, n_rows: int) -> None:
        shard = self._shards[start]
        shard.tables.append(table)
        shard.n_waiting, shard.changed = shard.n_waiting - n_rows, True
        if not shard.n_waiting or pace.now() - self._written_at >= pace.SECONDS:
            self.write()

    def write(self) -> None:
        for shard in [own for own in self._shards.values() if own.changed]:
            if (manifest := self._folder.manifest) and manifest.complete:
                self._folder.save(replace(manifest, complete=False))
            block, table = shard.block, pa.concat_tables(shard.tables).sort_by("row")
            good = explained(block, table)
            hashes = {"digest": good.digest()}
            if not isinstance(good.inputs, list):
                hashes["cells"] = plain_digest(good.rows, good.inputs)
            stored = lines.with_ids(table, block.ids, block.start)
            self._folder.write(block.start, block.stop, stored, hashes)
            shard.tables, shard.changed = [table], False
            if not shard.n_waiting:
                del self._shards[block.start]
        self._written_at = pace.now()


def explained(block: Block, table: pa.Table) -> Block:
    """The rows that have values in these lines."""
    return block.take(np.flatnonzero(np.isin(block.rows, lines.good(table)["row"])))
