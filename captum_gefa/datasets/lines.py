"""The columns of a shard: one line for each row and explained output, or for each bad row."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from captum_gefa.datasets.settings import Plan
from captum_gefa.datasets.targets import PREDICTED
from captum_gefa.result import Result

#: Parquet is slow with more columns than this, so more features go into lists.
MOST_NAMED = 4096
PER_ROW = ("n_queries", "exact", "converged")


def schema(plan: Plan) -> pa.Schema:
    real, by_item = pa.float64(), plan.n_outputs is None
    fields = {"row": pa.int64(), "target": pa.string() if by_item else pa.int64()}
    fields |= {"output": real, "base_value": real, "n_queries": pa.int64()}
    fields |= {"exact": pa.bool_(), "converged": pa.bool_(), "error": pa.string()}
    if by_item:
        fields["players"] = pa.list_(pa.string())
    if names := _named(plan):
        fields |= {f"{part}.{name}": real for part in ("value", "std_error") for name in names}
    else:
        fields |= dict.fromkeys(("values", "std_errors"), pa.list_(real))
    return pa.schema(fields)


def of_numbers(result: Result, rows: np.ndarray, targets: Tensor | None, plan: Plan) -> pa.Table:
    every = np.tile(np.arange(result.output.shape[1]), len(rows))
    target = every if targets is None else targets.cpu().numpy()
    return pa.table(_columns(result, rows, _named(plan)) | {"target": target})


def of_item(result: Result, row: int, target: Any) -> pa.Table:
    """The lines of one text or image. Its targets are names, or numbers where there are none."""
    n_outputs = result.output.numel()
    unnamed = range(n_outputs) if target in (None, PREDICTED) else [target]
    columns = _columns(result, np.array([row]), None)
    columns["target"] = list(map(str, result.output_names or unnamed))
    columns["players"] = result.player_names * n_outputs
    table = pa.table(columns)
    return table.slice(int(result.output.argmax()), 1) if target == PREDICTED else table


def joined(tables: list[pa.Table], errors: dict[int, str], wanted: pa.Schema) -> pa.Table:
    """These lines in the shard's columns. A bad row has one line instead, without values."""
    tables = [_in_schema(table, wanted) for table in tables]
    if n := len(errors):
        tables = [table.filter(~pc.field("row").isin(list(errors))) for table in tables]
        bad = {"row": list(errors), "error": list(errors.values()), "n_queries": [0] * n}
        bad |= {"exact": [False] * n, "converged": [False] * n}
        if wanted.field("target").type == pa.int64():
            bad["target"] = [-1] * n  # a null would make pandas read the column as floats
        tables.append(_in_schema(pa.table(bad), wanted))
    return pa.concat_tables(tables) if tables else wanted.empty_table()


def good(table: pa.Table) -> pa.Table:
    """The lines that have values."""
    return table.filter(table["error"].is_null())


def with_ids(table: pa.Table, ids: pa.Array | None, start: int) -> pa.Table:
    """`ids` are those of all rows from `start`."""
    return (
        table
        if ids is None
        else table.add_column(1, "id", ids.take(table["row"].to_numpy() - start))
    )


def n_values(table: pa.Table) -> int:
    if "values" not in table.column_names:
        return len(table) * sum(name.startswith("value.") for name in table.column_names)
    return len(table) * pc.max(pc.list_value_length(table["values"])).as_py()


def tensors(table: pa.Table) -> dict[str, Tensor]:
    """Good lines as a Result's fields, with a row for each line. Short lists get zeros."""
    arrays = {name: table[name].to_numpy().copy() for name in ("output", "base_value")}
    for name, part in ("values", "value"), ("std_error", "std_error"):
        if named := [own for own in table.column_names if own.startswith(f"{part}.")]:
            arrays[name] = np.stack([table[own].to_numpy() for own in named], 1)
        else:
            lengths = pc.list_value_length(lists := table[f"{part}s"]).to_numpy()
            present = np.arange(lengths.max()) < lengths[:, None]
            arrays[name] = np.zeros(present.shape)
            arrays[name][present] = pc.list_flatten(lists).to_numpy()
    return {name: torch.from_numpy(own) for name, own in arrays.items()}


def _columns(result: Result, rows: np.ndarray, names: list[str] | None) -> dict[str, Any]:
    n_lines, n_players = result.output.numel(), result.values.shape[-1]
    each = n_lines // len(rows)
    columns: dict[str, Any] = {"row": rows.repeat(each)}
    columns |= {name: _array(getattr(result, name)).repeat(each) for name in PER_ROW}
    columns |= {name: _array(getattr(result, name)) for name in ("output", "base_value")}
    for part, tensor in ("value", result.values), ("std_error", result.std_error):
        flat = _array(tensor)
        if names:
            by_name = np.ascontiguousarray(flat.reshape(n_lines, n_players).T)
            columns |= {f"{part}.{name}": cells for name, cells in zip(names, by_name, strict=True)}
        else:
            columns[f"{part}s"] = pa.ListArray.from_arrays(np.arange(n_lines + 1) * n_players, flat)
    return columns


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().reshape(-1)


def _in_schema(table: pa.Table, wanted: pa.Schema) -> pa.Table:
    known = set(table.column_names)
    arrays = [table[f.name] if f.name in known else pa.nulls(len(table), f.type) for f in wanted]
    return pa.Table.from_arrays(arrays, schema=wanted)


def _named(plan: Plan) -> list[str] | None:
    names = plan.feature_names
    return names if names and len(names) <= MOST_NAMED else None
