"""One entry for every kind of data."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from captum_gefa._extras import require
from captum_gefa._warn import warn
from captum_gefa.engine.options import whole_number
from shapley_bench.datasets.dataset import Dataset, Split
from shapley_bench.datasets.images import Images
from shapley_bench.datasets.sources import CREDITS, PLACES, locate

#: The published sets that `load` knows.
NAMES = tuple(CREDITS)
_ALIASES = {"adult": "census", "pets": "pet", "cats_vs_dogs": "cats_dogs"}
_LARGEST_SIDE = 4096


def load(
    data: Any,
    *,
    folder: str | os.PathLike[str] | None = None,
    name: str | None = None,
    seed: int = 0,
    target: str | int | None = None,
    drop: Sequence[str | int] | None = None,
    task: Literal["classification", "regression"] | None = None,
    image_size: int | tuple[int, int] | None = None,
    crop: bool = True,
    header: int | Literal[False] | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Load a published set, or data of your own, in train, validation and test splits.

    Of your own table, 20% is held out for the test, and 20% of the rest for validation. If your
    model was fitted on a DataFrame, pass that frame and not its file: readers differ.

    Parameters
    ----------
    data : str, path, DataFrame or (X, y)
        A published table ("monks", "wbc", "census", "credit", "magic", "breast_cancer"), set of
        images ("imagenette", "pet", "imagenet", "cats_dogs") or texts ("amazon"); only "monks" and
        "breast_cancer" need no download. Or a CSV, TSV, Excel or Parquet file, or a pandas or
        polars frame. Or a folder of images, with a subfolder for each class (perhaps under `train`,
        `val` and `test`) or a `labels.csv` of files, labels and any splits.
    folder : path, optional
        Holds the published sets. By default `$GEFA_DATA`, or its `data`; if that is not set, they
        are downloaded to `$GEFA_CACHE` or the system's cache.
    name : str, optional
        What reports call the data. By default the set's or the file's name.
    seed : int, default 0
        Chooses the splits, which keep the classes' shares.
    target : str or int, optional
        The labels' column, by name or position from 0. By default the one called target, label,
        class, outcome or y; failing that the last, with a warning.
    drop : list of str or int, optional
        Columns to leave out. By default a file's row numbers, ids and text that never repeats, with
        a warning; `[]` keeps them.
    task : {"classification", "regression"}, optional
        By default regression if the labels are numbers with fractions, or with over 20 distinct
        values, or that seldom recur.
    image_size : int or (height, width), optional
        In pixels, up to 4,096; 224 by default.
    crop : bool, default True
        Cut out an image's centre. If False, it is stretched to the size.
    header : int or False, optional
        The line or row of the file that names the columns, counted from 1, or False if none does.
        By default it is detected.
    sheet : str or int, optional
        Which sheet of a workbook, by name or position. Needed if several hold tables.
    separator, decimal, encoding : str, optional
        A text file's separator, decimal mark ("." or ",") and encoding. By default they are
        detected, and a message asks for one that is ambiguous.

    Returns
    -------
    Dataset
        Its `train`, `validation` and `test` each have inputs `x` and labels `y`.

    Examples
    --------
    >>> from shapley_bench import datasets
    >>> datasets.load("monks").test.x.shape
    torch.Size([130, 6])
    """
    seed = whole_number("seed", seed, 0)
    if task not in (None, "classification", "regression"):
        raise ValueError(f'task must be "classification" or "regression", not {task!r}')
    size = _size(image_size)
    require("pandas", "bench")
    if (key := _published_name(data)) is not None:
        # No error, since a command's flags also reach the published sets beside a user's file.
        for option, given in {"target": target, "drop": drop or None, "task": task}.items():
            if given is not None:
                warn(f"{option}={given!r} is for your own data; {key} is loaded as published")
        dataset = _published(key, folder, seed)
    else:
        from captum_gefa.datasets.table_files.text import Dialect
        from shapley_bench.datasets.image_folder import from_folder
        from shapley_bench.datasets.own_tables import Roles, from_file, from_memory

        roles = Roles(target, drop, task)
        dialect = Dialect(header, sheet, separator, decimal, encoding)
        if not isinstance(data, str | os.PathLike):
            dataset = from_memory(data, roles, seed)
        elif (path := _existing(data)).is_dir():
            dataset = from_folder(path, dialect, roles, seed)
        else:
            dataset = from_file(path, dialect, roles, seed)
    if dataset.kind == "image":  # so far, lists of paths
        splits = (dataset.train, dataset.validation, dataset.test)
        train, validation, test = (Split(Images(own.x, size, crop=crop), own.y) for own in splits)
        dataset = replace(dataset, train=train, validation=validation, test=test)
    return dataset if name is None else replace(dataset, name=str(name))


def _published_name(data: object) -> str | None:
    """A name wins over a folder of that name, which "./name" reaches."""
    if not isinstance(data, str):
        return None
    key = data.strip().lower().replace("-", "_").replace(" ", "_")
    if key in NAMES:
        return key
    return None if os.path.exists(data) else _ALIASES.get(key)


def _published(key: str, folder: Any, seed: int) -> Dataset:
    from shapley_bench.datasets import published_images, published_tables

    loader = getattr(published_images, key, None) or getattr(published_tables, key)
    dataset = loader(locate(key, folder), seed) if key in PLACES else loader(seed)
    return replace(dataset, credit=CREDITS[key])


def _existing(data: str | os.PathLike[str]) -> Path:
    path = Path(data).expanduser()
    if os.fspath(data) and os.path.exists(path):
        return path
    close = difflib.get_close_matches(str(data).lower(), NAMES, 1)
    raise FileNotFoundError(
        f"data: {os.fspath(data)!r} is neither a file, a folder nor one of {', '.join(NAMES)}"
        + (f". Did you mean {close[0]}?" if close else "")
    )


def _size(size: Any) -> tuple[int, int]:
    sides = size if isinstance(size, tuple | list) else [224 if size is None else size] * 2
    sides = [whole_number("image_size", side, 1) for side in sides]
    if len(sides) != 2 or max(sides) > _LARGEST_SIDE:
        raise ValueError(f"image_size must be one or two sides up to {_LARGEST_SIDE}, not {size}")
    return sides[0], sides[1]
