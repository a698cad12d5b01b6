"""Where in a dataset the examples of a Result come from. It is kept in their `Description`."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.games.base import Description
from captum_gefa.models.containers import as_pandas, is_frame, settled, take_rows

#: Keys of `data`: each example's row, id, target and cells. Of `notes`: the dataset's length, the
#: names of the targets, and for each column of text the words that its cells number.
ROWS, IDS, TARGETS, CELLS = "dataset_rows", "dataset_ids", "dataset_targets", "dataset_cells"
LENGTH, TARGET_NAMES, WORDS = "dataset_length", "dataset_target_names", "dataset_words"


def packed(values: Sequence[Any]) -> Tensor:
    """JSON values as rows of bytes, which are picked and saved with their examples."""
    texts = np.array(list(map(json.dumps, values)), "S")
    return torch.from_numpy(texts.view(np.uint8).reshape(len(texts), -1))


def unpacked(rows: Tensor) -> list[Any]:
    texts = rows.contiguous().numpy().view(f"S{rows.shape[1]}").ravel().tolist()
    return json.loads(b"[" + b",".join(texts) + b"]")


def shown_rows(description: Description, rows: Tensor, given: Any) -> Any:
    """The examples' own cells: those that were read with them, or of `given`, the whole dataset."""
    if given is None:
        return _stored(description, len(rows))
    if isinstance(given := settled(given), str) or hasattr(given, "__fspath__"):
        raise TypeError("data must be a table; give a file to read_dataset(folder, data)")
    given = as_pandas(given) if hasattr(given, "shape") else np.asarray(given)
    length, whole = given.shape[0], description.notes[LENGTH]
    if length == whole == len(rows) and not torch.equal(rows, torch.arange(whole, device="cpu")):
        raise ValueError(
            "data may be in the dataset's order or in the Result's, which differ; leave it out, "
            "and give it to read_dataset(folder, data)"
        )
    if length == whole or (whole is None and length > max(int(rows.max()), len(rows))):
        given = take_rows(given, rows.numpy())
    elif length != len(rows):
        raise ValueError(
            f"data must have the dataset's {whole} rows or the Result's {len(rows)}, not {length}"
        )
    names = description.notes.get("columns")
    if is_frame(given) and names and set(names) <= set(map(str, given.columns)):
        return given.rename(columns=str)[names]
    players = description.player_names
    if description.layout is None and players and given.shape[1:] not in ((), (len(players),)):
        raise ValueError(f"data must have a column for each of the {len(players)} players")
    return given


def _stored(description: Description, n_rows: int) -> np.ndarray | None:
    if CELLS not in description.data:
        return None
    cells = description.data[CELLS]
    numbers = cells.expand(n_rows, *cells.shape[1:]).numpy()
    table = numbers.astype(object) if description.notes[WORDS] else numbers
    for column, words in description.notes[WORDS]:
        table[:, column] = np.array([*words, np.nan], object)[numbers[:, column].astype(int)]
    return table
