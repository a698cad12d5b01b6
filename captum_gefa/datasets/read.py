"""Reading a job's folder back as a Result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from captum_gefa._warn import warn
from captum_gefa.datasets import lines
from captum_gefa.datasets.folder import Folder, folder_path
from captum_gefa.datasets.manifest import Manifest
from captum_gefa.datasets.picking import Picking
from captum_gefa.datasets.shown import Shown
from captum_gefa.games.base import Description
from captum_gefa.result import Result, origin
from captum_gefa.result.fields import Part
from captum_gefa.storage.files import Damaged, PathLike

#: The most values, and the most cells of `data`, in what is read back.
MOST_VALUES = 2**26


def read_dataset(
    folder: PathLike,
    data: Any = None,
    *,
    target: int | str | None = None,
    filters: Any = None,
    rows: Sequence[int] | slice | None = None,
    ids: Sequence[Any] | None = None,
) -> Result:
    """Read what `explain_dataset` wrote, or a part of it, as a `Result`.

    It needs no model, and works while the job runs. Bad rows are left out, and a warning counts
    them, as another does the rows that are yet to come. At most `2**26` values are read.

    Parameters
    ----------
    folder : path
        The job's folder.
    data : table or path, optional
        All that the job was given as `data`; other data is refused. The picked rows' feature values
        go into the Result, for `shap_adapters.to_explanation` to colour its plots with. By default
        it holds none.
    target : int or str, optional
        Keep only this output, by position or name. By default all that were explained.
    filters : list of tuples or pyarrow expression, optional
        On the folder's columns, as in `pandas.read_parquet`: `[("output", ">", 0.5)]`. None by
        default.
    rows : sequence of int, slice or mask, optional
        Positions in the data, in the order in which they are wanted. By default all, in order.
    ids : sequence, optional
        The same, by the job's `id_column`.

    Returns
    -------
    Result
        `values` and `std_error` are (rows, [outputs,] players), and its `rows`, `ids` and `targets`
        say what each example is. It holds no queries, texts or images, so it cannot be resumed or
        given interactions.
    """
    stored = Folder(path := folder_path(folder))
    if (manifest := stored.manifest) is None:
        raise FileNotFoundError(f"folder: {path} has no _manifest.json of explain_dataset")
    picking = Picking(manifest, rows, ids, filters, target)
    shown = None if data is None else Shown(data, manifest)
    table, n_lacking = _lines(stored, manifest, picking, shown)
    picking.check_found(manifest.complete and not n_lacking)
    left_out = []
    if picking.n_bad:
        left_out.append(
            f"{picking.n_bad:,} bad row(s) are left out; the column `error` has the causes"
        )
    if n_lacking or manifest.n_rows is None:
        count = f"{n_lacking:,} of its {manifest.n_rows:,} rows" if n_lacking else "later rows"
        left_out.append(f"the job is unfinished: {count} have yet to be explained")
    if table is None:
        raise ValueError("; ".join([f"no explained row of {path} is picked", *left_out]))
    result, firsts = _result(table, manifest, shown)
    for message in left_out:
        warn(message)
    order = picking.order(firsts)
    return result if order is None else result[order.tolist()]


def _lines(
    folder: Folder, manifest: Manifest, picking: Picking, shown: Shown | None
) -> tuple[pa.Table | None, int]:
    """The picked lines, and how many rows are not on disk."""
    tables, n_values, n_done, end = [], 0, 0, 0
    players = manifest.players()
    width = len(players.of_element) if shown and players else 0
    for start, stop in folder.finished():
        if start < end:
            raise ValueError(f"folder: {folder.file(start, stop)} overlaps the shard before it")
        end = stop
        if manifest.complete and not picking.needs(start, stop):
            n_done += stop - start
            continue
        if (shard := folder.read(start, stop)) is None:
            raise Damaged(
                f"{folder.file(start, stop)} is damaged. Repeat the job's call, which explains "
                "these rows again, or delete the file to read the others."
            )
        n_done += len(shard[0]["row"].unique())
        if not len(table := picking.of(shard[0])):
            continue
        n_values += max(lines.n_values(table), width * len(rows := table["row"].unique()))
        if n_values > MOST_VALUES:
            raise ValueError(
                f"folder: up to row {stop:,}, there are already more than {MOST_VALUES:,} values "
                "to read; pick fewer with rows=, ids=, filters= or target="
            )
        tables.append(table)
        if shown is not None:
            shown.add((start, stop), *shard, rows.to_numpy())
    n_lacking = 0 if manifest.n_rows is None else manifest.n_rows - n_done
    return pa.concat_tables(tables) if tables else None, n_lacking


def _result(table: pa.Table, manifest: Manifest, shown: Shown | None) -> tuple[Result, pa.Table]:
    """And each example's first line."""
    plan, targets = manifest.plan, table["target"].to_numpy()
    starts = np.unique(table["row"].to_numpy(), return_index=True)[1]
    n_each = len(table) // len(starts)
    alike = n_each * len(starts) == len(table) and bool(
        (targets.reshape(-1, n_each) == targets[:n_each]).all()
    )
    every = manifest.arguments["target"] is None and manifest.arguments["kind"] != "image"
    if not alike and (every or len(starts) < len(table)):
        raise ValueError(
            "the picked lines are of other outputs for other rows; choose with target="
        )
    firsts, shape = table.take(starts), (len(starts), n_each)[: 1 + (n_each > 1)]
    distinct, codes = np.unique(targets, return_inverse=True)
    names = [plan.output_names[t] if plan.output_names else str(t) for t in distinct.tolist()]
    named = alike and (plan.output_names or plan.n_outputs != 1)
    data = {origin.ROWS: torch.tensor(firsts["row"].to_numpy(), device="cpu")}
    notes: dict[str, Any] = {origin.LENGTH: manifest.n_rows}
    if n_each == 1:
        data[origin.TARGETS], notes[origin.TARGET_NAMES] = torch.from_numpy(codes), names
    if "id" in table.column_names:
        data[origin.IDS] = origin.packed(firsts["id"].to_pylist())
    if shown is not None:
        data[origin.CELLS], notes[origin.WORDS] = shown.cells()
    output_names = [names[code] for code in codes[:n_each]] if named else None
    fields: dict[str, Any] = {
        name: own.view(*shape, *own.shape[1:]) for name, own in lines.tensors(table).items()
    }
    fields |= {own: torch.tensor(firsts[own].to_numpy(), device="cpu") for own in lines.PER_ROW}
    players, n_players = manifest.players(), fields["values"].shape[-1]
    description = players.describe() if players else Description()
    description = Description(
        plan.feature_names, output_names, description.layout, data, description.notes | notes
    )
    parts = [Part(len(starts), n_players, description)]
    if "players" in table.column_names:
        parts = [
            _own(parts[0].pick([i]), own) for i, own in enumerate(firsts["players"].to_pylist())
        ]
    how: dict[str, Any] = {"control_variate": plan.control_variate, "seed": plan.seed}
    smoothed = (
        manifest.arguments.get("players") == "pixels" and manifest.arguments.get("smoothing") != 0
    )
    kind = "ranking" if smoothed else plan.kind
    return Result(**fields, _parts=tuple(parts), kind=kind, _shrunk=plan.shrunk, **how), firsts


def _own(part: Part, names: list[str]) -> Part:
    """A text or an image has players of its own."""
    return Part(1, len(names), replace(part.description, player_names=names))
