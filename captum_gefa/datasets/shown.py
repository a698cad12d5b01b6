"""The explained rows themselves, for a picture's colours."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from captum_gefa.datasets import lines
from captum_gefa.datasets.csv_columns import Expected
from captum_gefa.datasets.csv_source import Wanted
from captum_gefa.datasets.manifest import Manifest
from captum_gefa.datasets.plain import plain_columns, plain_digest
from captum_gefa.datasets.reader import Block, Reader
from captum_gefa.datasets.shards import explained
from captum_gefa.datasets.table_files.text import Dialect
from captum_gefa.datasets.targets import EACH, PREDICTED
from captum_gefa.models.containers import as_pandas, is_frame, is_sparse


class Shown:
    """Reads the data as the job did, and holds each shard's rows to the hash in that shard."""

    def __init__(self, data: Any, manifest: Manifest) -> None:
        arguments, reading = manifest.arguments, manifest.reading
        if arguments["kind"] not in ("numbers", "table") or (
            manifest.players() is None and (reading or arguments["feature_mask"])
        ):
            raise ValueError(
                "data is for the colours of a table's values, and this folder holds texts, images "
                "or groups whose columns it has not recorded; leave data out"
            )
        target, self._each = arguments["target"], arguments["target"] == EACH
        # An older shard has only a hash that includes the targets.
        named = isinstance(target, str) and target not in (EACH, PREDICTED) and not reading
        columns = reading.get("columns")
        if not reading and arguments["kind"] == "table" and arguments["feature_names"] is None:
            columns = manifest.plan.feature_names
        expected = {name: Expected(**own) for name, own in reading.get("csv", {}).items()}
        dialect = reading.get("dialect", {}) if isinstance(data, str | os.PathLike) else {}
        wanted = Wanted(columns, expected=expected, dialect=Dialect(**dialect))
        self._reader = Reader(data, None, target if named else None, wanted)
        length = self._reader.source.length
        if None not in (length, manifest.n_rows) and length != manifest.n_rows:
            raise ValueError(
                f"data has {length:,} rows, and the job had {manifest.n_rows:,}; pass all of it"
            )
        self._parts: list[Any] = []

    def add(self, span: tuple[int, int], table: pa.Table, stamp: dict[str, Any], rows: Any) -> None:
        """Keep these rows of a shard. Shards come in order."""
        self._reader.source.release(span[0])
        block = self._reader.read(*span)
        if block is None or not self._is_of(block, table, stamp):
            raise ValueError(
                f"data is not what was explained: it differs among rows {span[0]} to {span[1] - 1}"
                ". Pass what explain_dataset was given, in the same order"
            )
        inputs = block.take(block.rows.searchsorted(rows)).inputs
        self._parts.append(inputs.toarray() if is_sparse(inputs) else as_pandas(inputs))

    def cells(self) -> tuple[Tensor, list[Any]]:
        """All that were kept, as numbers, and for each column of text its place and its words."""
        if not is_frame(self._parts[0]):
            parts = [torch.as_tensor(own).cpu().double() for own in self._parts]
            return torch.cat(parts), []
        columns, words = plain_columns(pd.concat(self._parts, ignore_index=True)), []
        for place, column in enumerate(columns):
            if column.dtype == object:
                columns[place], own = pd.factorize(column, sort=True)
                words.append([place, own.tolist()])
        return torch.from_numpy(np.stack(columns, 1, dtype=np.float64)), words

    def _is_of(self, block: Block, table: pa.Table, stamp: dict[str, Any]) -> bool:
        good = explained(block, table)
        if "cells" in stamp:
            return plain_digest(good.rows, good.inputs) == stamp["cells"]
        if self._each:
            good = replace(good, targets=lines.good(table)["target"].to_pylist())
        return good.has(stamp["digest"]) or block.has(stamp["digest"])
