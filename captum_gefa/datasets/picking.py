"""Which lines of a folder to read back."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from captum_gefa.datasets.ids import spelled
from captum_gefa.datasets.manifest import Manifest
from captum_gefa.engine.options import whole_number


class Picking:
    """The arguments of `read_dataset`, applied to a shard at a time."""

    def __init__(self, manifest: Manifest, rows: Any, ids: Any, filters: Any, target: Any) -> None:
        if rows is not None and ids is not None:
            raise ValueError("give either rows or ids, not both")
        if ids is not None and "id_column" not in manifest.arguments:
            raise ValueError("ids needs a folder that was explained with id_column=; use rows=")
        self._key = "row" if ids is None else "id"
        #: The rows or ids that were asked for, in their order, and those that have been met.
        self._asked: pa.Array | None = None
        self._met: list[pa.Array] = []
        if rows is not None:
            self._asked = pa.array(_positions(rows, manifest.n_rows))
        elif ids is not None:
            self._asked = pa.array(list(map(spelled, _listed(ids))), pa.string())
        if self._asked is not None and not len(self._asked):
            raise ValueError(f"{self._key}s picks no row")
        if self._asked is not None and len(self._asked.unique()) < len(self._asked):
            raise ValueError(f"{self._key}s names a row twice")
        self._filter, self._target = _expression(filters), _target(target, manifest)
        self.n_bad = 0

    def needs(self, start: int, stop: int) -> bool:
        if self._asked is None or self._key == "id":
            return True
        rows = self._asked.to_numpy()
        return bool(((start <= rows) & (rows < stop)).any())

    def of(self, table: pa.Table) -> pa.Table:
        """The lines with values. Bad rows are counted, unless the filters rule them out."""
        if self._asked is not None:
            table = table.filter(pc.is_in(self._keys(table), self._asked))
            self._met.append(self._keys(table).unique())
        good, bad = (
            table.filter(own) for own in (table["error"].is_null(), table["error"].is_valid())
        )
        if self._target is not None:
            good = good.filter(pc.field("target") == self._target)
        if self._filter is not None:
            place = bad.schema.get_field_index("target")
            bad = bad.set_column(place, "target", pa.nulls(len(bad), bad["target"].type))
            try:
                good, bad = (
                    good.filter(self._filter),
                    bad.filter(self._filter | self._filter.is_null()),
                )
            except pa.ArrowException as error:
                raise ValueError(
                    f"filters do not fit the folder's columns, {table.column_names!r:.200}: "
                    f"{str(error).splitlines()[0]:.120}"
                ) from error
        self.n_bad += len(bad)
        return good

    def check_found(self, complete: bool) -> None:
        if self._asked is not None and complete:
            met = pa.chunked_array(self._met, self._asked.type)
            if absent := self._asked.filter(pc.invert(pc.is_in(self._asked, met))).to_pylist():
                raise ValueError(
                    f"{self._key}s: the folder lacks {len(absent):,} of them, such as {absent[:3]}"
                )

    def order(self, firsts: pa.Table) -> np.ndarray | None:
        """The permutation that puts these rows in the order in which they were asked for."""
        if self._asked is None:
            return None
        return pc.index_in(self._keys(firsts), self._asked).to_numpy().argsort(kind="stable")

    def _keys(self, table: pa.Table) -> pa.ChunkedArray:
        return table["row"] if self._key == "row" else table["id"].cast(pa.string())


def _listed(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)


def _positions(rows: Any, n_rows: int | None) -> np.ndarray:
    if isinstance(rows, slice):
        if n_rows is None:
            raise ValueError("rows: the folder's length is not known yet; pass a range or a list")
        return np.arange(*rows.indices(n_rows))
    picked = np.array(_listed(rows))
    if picked.ndim != 1 or (picked.size and picked.dtype.kind not in "biu"):
        raise TypeError(f"rows must be positions, a slice or a mask, not {rows!r:.80}")
    if picked.dtype == bool:
        if n_rows not in (None, len(picked)):
            raise ValueError(
                f"rows is a mask of {len(picked):,}, and the folder has {n_rows:,} rows"
            )
        return np.flatnonzero(picked)
    if len(wrong := picked[(picked < 0) | (picked >= (n_rows or np.inf))]):
        raise ValueError(f"rows: the dataset has no row {wrong[0]}; they count from 0")
    return picked.astype(np.int64)


def _expression(filters: Any) -> pc.Expression | None:
    try:
        return None if filters is None else pq.filters_to_expression(filters)
    except (TypeError, ValueError, IndexError, KeyError) as error:
        raise ValueError(
            'filters must be as for pandas.read_parquet, such as [("output", ">", 0.5)], '
            f"not {filters!r:.80}"
        ) from error


def _target(target: Any, manifest: Manifest) -> int | str | None:
    """As the column `target` has it."""
    n_outputs, names = manifest.plan.n_outputs, manifest.plan.output_names or []
    if target is None or n_outputs is None:
        return None if target is None else str(target)
    if isinstance(target, str):
        if target not in names:
            raise ValueError(f"target {target!r} is not among the outputs' names, {names!r:.200}")
        return names.index(target)
    if not -n_outputs <= whole_number("target", target) < n_outputs:
        raise ValueError(f"target {target} does not fit the model's {n_outputs} outputs")
    return int(target) % n_outputs
