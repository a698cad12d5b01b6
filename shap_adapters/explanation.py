"""A `Result` as a `shap.Explanation`."""

import math
import textwrap
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from captum_gefa._help import documented
from captum_gefa.games.base import Description, Layout
from captum_gefa.games.table.rows import Array, as_array
from captum_gefa.models.containers import as_pandas
from captum_gefa.plots.style import Z95
from captum_gefa.result import Result, by_game, description_of
from captum_gefa.result.origin import shown_rows
from shap_adapters._parameters import SHAP
from shap_adapters.interactions import matrices
from shap_adapters.row_names import named_explanation

#: The most values in one Explanation: 8 GiB, and as much again for their errors.
MAX_VALUES = 2**30


@dataclass(frozen=True)
class _Block:
    """Consecutive rows of one shape. Lists hold one entry for each of the model's inputs."""

    values: list[Array]
    errors: list[Array]
    base_values: Array
    output_names: list[list[str]] | None
    description: Description


@documented(SHAP)
def to_explanation(
    result: Result, *data: Any, error_bounds: bool = False, interactions: bool = False
) -> Any:
    """Turn a Result, perhaps a loaded one, into what SHAP's plots take. No model is needed.

    Parameters
    ----------
    result : captum_gefa.Result
        From any explaining call, `Result.load` or `read_dataset`.
    *data : array, sparse matrix or DataFrame, optional
        The rows that were explained, one table for each of the model's inputs, for plots to show. A
        Result of texts holds its own, and so does one from `read_dataset(folder, data)`. For any
        from `read_dataset`, it may be the whole dataset.
    interactions : bool, default False
        Give (rows, features, features[, outputs]) as `TreeExplainer` does, from the queries that
        the Result holds. Any group is then one feature, and several inputs share one Explanation.

    Returns
    -------
    shap.Explanation, or a list with one for each of several inputs
        `values` and their standard errors, `error_std`, are (rows, features[, outputs]), with as
        many axes of features as a row has. A named group is one feature. Any other group's value is
        shared equally among its elements, so that the values still add up.

    Examples
    --------
    >>> from captum_gefa import shapley_values
    >>> from shap_adapters import to_explanation
    >>> to_explanation(shapley_values(lambda masks: masks.sum(1) ** 2, 3)).shape
    (1, 3)
    """
    if not isinstance(result, Result):
        raise TypeError(f"result must be a captum_gefa.Result, not {type(result).__name__}")
    _check_size(result)
    blocks = _blocks(result.with_interactions() if interactions else result, interactions)
    n_inputs = len(blocks[0].values)
    if interactions and not _are_features(description_of(result)):
        data = ()
    if len(data) not in (0, n_inputs):
        raise ValueError(f"data must be {n_inputs} table(s), one for each input, not {len(data)}")
    if result.rows is not None:
        data = (shown_rows(blocks[0].description, result.rows, data[0] if data else None),)
    explanations = []
    for which, rows in enumerate(data or [None] * n_inputs):
        values = _packed([block.values[which] for block in blocks])
        errors = _packed([block.errors[which] for block in blocks])
        explanation = named_explanation(
            values,
            _output_names(blocks),
            base_values=_packed([block.base_values for block in blocks]),
            data=_data(blocks, which, rows, len(result)),
            feature_names=_feature_names(blocks, which),
            error_std=errors,
            lower_bounds=values - Z95 * errors if error_bounds else None,
            upper_bounds=values + Z95 * errors if error_bounds else None,
        )
        explanation.game = _shared(blocks) if n_inputs == 1 else None
        explanations.append(explanation)
    return explanations[0] if n_inputs == 1 else explanations


def _shared(blocks: list[_Block]) -> Description:
    """What holds for every row, and so for any slice: the groups, and which outputs these are."""
    first, layouts = blocks[0].description, [block.description.layout for block in blocks]
    maps = [own.players[0].cpu() for own in layouts if own is not None]
    same = len(maps) == len(blocks) and all(len(own) == 1 and own.equal(maps[0]) for own in maps)
    layout = replace(first.layout, players=(maps[0],)) if same and first.layout else None
    return replace(first, layout=layout, data={})


def _check_size(result: Result) -> None:
    size = 0
    for part in by_game(result):
        layout = description_of(part).layout
        width = part.values.shape[-1] if layout is None else sum(map(math.prod, layout.shapes))
        size += width * part.base_value.numel()
    if size > MAX_VALUES:
        raise ValueError(
            f"the Explanation would hold {size:,} values, past the limit of {MAX_VALUES:,}; pick "
            "some with outputs=, or convert one row at a time: to_explanation(explainer.result[i])"
        )


def _are_features(description: Description) -> bool:
    """Whether each player is one entry of the Explanation of values."""
    if (layout := description.layout) is None or description.notes.get("named_groups"):
        return True
    players = layout.players[0]
    in_order = players.ndim == 2 and bool(
        (players == torch.arange(players.shape[1]).to(players)).all()
    )
    return in_order and layout.shapes == ((players.shape[1],),)


def _blocks(result: Result, interactions: bool) -> list[_Block]:
    blocks = []
    for part in by_game(result):
        description = description_of(part)
        base_values = part.base_value.reshape(len(part), -1).cpu().double().numpy()
        outputs, names = _outputs(description, *base_values.shape)
        shape = (*base_values.shape, part.values.shape[-1])
        if interactions:
            pairs = (own.reshape(*shape, -1).movedim(1, -1) for own in matrices(part))
            values, errors = ([own.cpu().double().numpy()] for own in pairs)
            description = (
                description if _are_features(description) else replace(description, layout=None)
            )
        else:
            values, errors = (
                _by_feature(tensor.reshape(shape).cpu(), description)
                for tensor in (part.values, part.std_error)
            )
        blocks.append(
            _Block(
                [array[..., outputs] for array in values],
                [array[..., outputs] for array in errors],
                base_values[:, outputs],
                names,
                description,
            )
        )
    return blocks


def _outputs(
    description: Description, n_rows: int, width: int
) -> tuple[int | slice, list[list[str]] | None]:
    """What to keep of the output axis, which SHAP drops for a lone output, and each row's names."""
    if (chosen := description.data.get("outputs")) is not None:
        known = description.notes["all_outputs"]
        names = [[known[i] for i in row if i >= 0] for row in chosen.expand(n_rows, -1).tolist()]
        return slice(len(names[0])), names
    if width == 1:
        return 0, None
    return slice(None), [description.output_names] * n_rows if description.output_names else None


def _by_feature(values: Tensor, description: Description) -> list[Array]:
    """(rows, outputs, players) to (rows, *features, outputs) for each input."""
    layout, tensors = description.layout, (values.double(),)
    if layout is not None and not description.notes.get("named_groups"):
        shares = values.double() / _sizes(layout, values.shape[-1])[:, None]
        tensors = replace(layout, is_tuple=True, dtype=torch.float64).spread(shares)  # type: ignore[assignment]
    return [tensor.movedim(1, -1).numpy() for tensor in tensors]


def _sizes(layout: Layout, n_players: int) -> Tensor:
    """(rows or 1, players): how many elements each player has."""
    n_rows = max(map(len, layout.players))
    sizes = torch.zeros(n_rows, n_players + 1, dtype=torch.long)
    for players, shape in zip(layout.players, layout.shapes, strict=True):
        index = players.cpu().expand(n_rows, *shape).reshape(n_rows, math.prod(shape)) + 1
        sizes.scatter_add_(1, index, torch.ones_like(index))
    return sizes[:, 1:].clamp(min=1)


def _packed(blocks: list[Array]) -> Array:
    """One array of all rows, or an array of arrays if their shapes differ."""
    if len({block.shape[1:] for block in blocks}) == 1:
        return np.concatenate(blocks)
    rows = [row.copy() for block in blocks for row in block]
    return np.fromiter(rows, dtype=object, count=len(rows))


def _feature_names(blocks: list[_Block], which: int) -> Any:
    names = [_own_feature_names(block, which) for block in blocks]
    if None in names or (names.count(names[0]) == len(names) and not _are_texts(blocks)):
        return names[0] if None not in names else None
    return [own for own, block in zip(names, blocks, strict=True) for _ in block.base_values]


def _own_feature_names(block: _Block, which: int) -> list[str] | None:
    description, width = block.description, block.values[which].shape[1]
    if description.layout is None or description.notes.get("named_groups"):
        names = description.player_names
    else:
        start = sum(map(math.prod, description.layout.shapes[:which]))
        names = (description.notes.get("columns") or [])[start : start + width]
    return names or [f"Feature {i}" for i in range(width)]


def _output_names(blocks: list[_Block]) -> Any:
    if any(block.output_names is None for block in blocks):
        return None
    names = [own for block in blocks for own in block.output_names or []]
    if names.count(names[0]) == len(names):
        return names[0]
    return np.array(names) if len(set(map(len, names))) == 1 else list(map(np.array, names))


def _are_texts(blocks: list[_Block]) -> bool:
    return all("segments" in block.description.notes for block in blocks)


def _data(blocks: list[_Block], which: int, rows: Any, n_rows: int) -> Any:
    rows = as_pandas(rows)
    if rows is not None and np.shape(rows)[:1] != (n_rows,):
        raise ValueError(f"data must have the Result's {n_rows} rows, not shape {np.shape(rows)}")
    if _are_texts(blocks):
        return tuple(
            np.array(block.description.notes["segments"], dtype=object) for block in blocks
        )
    if rows is None:
        return None
    description = blocks[0].description
    if isinstance(rows, pd.DataFrame):
        table = _cells(_in_order(rows, description.notes.get("columns") or []))
    else:
        table = as_array("data", rows).copy()
    if table.dtype == object and table.ndim == 2:
        _spell_out(table)
    if description.layout is None:
        return table
    if table.shape[1:] != description.layout.shapes[which] and math.prod(table.shape[1:]) > 1:
        raise ValueError(
            f"data has rows of shape {table.shape[1:]}, not {description.layout.shapes[which]}"
        )
    if description.notes.get("named_groups"):
        players = description.layout.players[0][0].numpy()
        if players.ndim > 1 and table.dtype.kind in "biuf":
            return _group_means(table, players)
        return _by_group(table.reshape(len(table), -1), players.ravel())
    return table


def _in_order(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The frame with its columns in the order of `names`, if those are its columns."""
    columns = list(map(str, frame.columns))
    if columns == names or sorted(columns) != sorted(set(names)):
        return frame
    return frame.iloc[:, pd.Index(columns).get_indexer(names)]


def _cells(frame: pd.DataFrame) -> Array:
    """Numbers, NaN and strings: the plots can read neither dates nor pandas' missing values."""
    if all(dtype.kind in "biuf" for dtype in frame.dtypes) and frame.isna().any(axis=None):
        return frame.to_numpy(np.float64, copy=True, na_value=np.nan)
    cells = frame.to_numpy(copy=True)
    if cells.dtype.kind in "biuf":
        return cells
    cells = np.frompyfunc(_plottable, 1, 1)(frame.to_numpy(object))
    cells[frame.isna().to_numpy()] = np.nan
    return cells


def _spell_out(table: Array) -> None:
    """Make every cell of a column with text a string, since the scatter plot sorts them."""
    for column in table.T:
        if any(isinstance(cell, str) for cell in column):
            column[:] = np.where(pd.isna(column), "nan", np.frompyfunc(str, 1, 1)(column))


def _plottable(cell: Any) -> Any:
    return cell if isinstance(cell, Real | str) else str(cell).removesuffix(" 00:00:00")


def _by_group(table: Array, players: Array) -> Array:
    """One column for each group; that of several columns lists their values."""
    sizes = np.bincount(players)
    shown = table[:, np.unique(players, return_index=True)[1]]
    if sizes.max() > 1:
        shown = shown.astype(object)
    for player in np.flatnonzero(sizes > 1):
        shown[:, player] = [_listed(cells) for cells in table[:, players == player]]
    return shown


def _group_means(series: Array, players: Array) -> Array:
    """Of the cells that are not missing, for plots to colour by."""
    cells = pd.DataFrame(series.reshape(len(series), -1).T, dtype=np.float64)
    return cells.groupby(players.ravel()).mean().to_numpy().T.copy()


def _listed(cells: Array) -> str:
    words = (f"{float(cell):g}" if isinstance(cell, Real) else str(cell) for cell in cells)
    return textwrap.shorten(", ".join(words), 40, placeholder=" ...")
