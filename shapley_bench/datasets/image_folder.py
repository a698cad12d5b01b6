"""A user's folder of images, labelled by subfolders or by a table."""

import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from captum_gefa.datasets.table_files.names import folded
from captum_gefa.datasets.table_files.text import Dialect
from shapley_bench.datasets.dataset import Dataset, Split
from shapley_bench.datasets.image_files import hidden, image_files
from shapley_bench.datasets.images import unreadable
from shapley_bench.datasets.roles import Roles
from shapley_bench.datasets.splits import halves, hold_out, shuffled, three_ways
from shapley_bench.datasets.table_files import read_table
from shapley_bench.datasets.tables import encoded_labels

_PARTS = {
    **dict.fromkeys(("train", "training", "train set", "training set"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "validation set"), "validation"),
    **dict.fromkeys(("test", "testing", "test set"), "test"),
}
_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xls")

#: Files, their labels, and for each its split or None.
Listing = tuple[list[Path], pd.Series, list[str | None]]


def from_folder(folder: Path, dialect: Dialect, roles: Roles, seed: int) -> Dataset:
    """The splits hold lists of paths."""
    name, folder, files = folder.resolve().name, folder.absolute(), image_files(folder)
    if not files:
        raise ValueError(f"data: there are no images in {folder}. For a table, give its file")
    while (table := _label_file(folder, files)) is None and (inner := _wrapped(folder, files)):
        folder = inner
    if table is None:
        paths, labels, parts = _by_subfolder(folder, files)
    else:
        paths, labels, parts = _by_table(table, files, dialect, roles)
    if damaged := [str(path) for path in paths if unreadable(path)]:
        raise ValueError(
            f"{len(damaged):,} files in {folder} cannot be read as images; remove them or save "
            f"them as JPEG or PNG: {', '.join(damaged[:10])}"
        )
    y, class_names = encoded_labels(labels, roles.task)
    splits = _splits(Split(paths, y), parts, seed, folder)
    return Dataset(name, "image", *splits, class_names=class_names)


def _wrapped(folder: Path, files: list[Path]) -> Path | None:
    """The one subfolder that holds everything, as unpacking an archive leaves it."""
    depth = len(folder.parts)
    tops = {path.parts[depth] for path in files}
    inner = folder / tops.pop()
    return inner if not tops and inner.is_dir() else None


def _label_file(folder: Path, files: list[Path]) -> Path | None:
    tables = [own for own in sorted(folder.iterdir()) if own.suffix.lower() in _TABLES]
    tables = [own for own in tables if own.is_file() and not hidden(own.name)]
    sheets = [own for own in tables if own.suffix.lower() != ".txt"]
    named = [own for own in sheets if folded(own.stem) in ("labels", "label", "metadata")]
    if not named and len({path.parent for path in files}) == 1:
        named = sheets or [own for own in tables if folded(own.stem) == "labels"]
    if len(named) > 1:
        names = [own.name for own in named]
        raise ValueError(f"{folder}: any of {names} may hold the labels; keep one, as labels.csv")
    return named[0] if named else None


def _by_subfolder(folder: Path, files: list[Path]) -> Listing:
    routes = [path.parts[len(folder.parts) :] for path in files]
    tops = {route[0] for route in routes if len(route) > 1}
    split = "train" in {_PARTS.get(folded(top)) for top in tops}
    split = split and any(len(route) > 2 for route in routes)
    if split and (odd := sorted(top for top in tops if folded(top) not in _PARTS)):
        raise ValueError(f"{folder} has {odd} beside its train folder; move or rename them")
    for path, route in zip(files, routes, strict=True):
        if len(route) < 2 + split:
            raise ValueError(
                f"{path} has no label. Put each image in a subfolder named after its class, or "
                f"list the files and their labels in {folder / 'labels.csv'}"
            )
    parts = [_PARTS[folded(route[0])] if split else None for route in routes]
    classes = [unicodedata.normalize("NFC", route[split]) for route in routes]
    # train/Cats and test/cats are one class.
    spelling = {_key(name): name for name in classes}
    spelling |= {_key(n): n for n, part in zip(classes, parts, strict=True) if part == "train"}
    if len(spelling) < 2:
        raise ValueError(f"{folder} has only the class {classes[0]!r}; it needs two subfolders")
    return files, pd.Series([spelling[_key(name)] for name in classes], name="subfolder"), parts


def _key(name: Any) -> str:
    text = unicodedata.normalize("NFC", str(name)).casefold().replace("\\", "/")
    return text.removeprefix("./").strip()


def _by_table(table: Path, files: list[Path], dialect: Dialect, roles: Roles) -> Listing:
    cells, typed = read_table(table, dialect)
    columns, where, index = list(cells), str(table), _index(files, table.parent)
    hits = [sum(bool(_matches(own, index)) for own in set(cells[name][:200])) for name in cells]
    if not max(hits):
        raise ValueError(f"{where}: no column names the images in {table.parent}")
    at = hits.index(max(hits))
    paths = [_file(cell, line, index, where) for line, cell in cells.iloc[:, at].items()]
    marks = [name for name in columns if all(folded(own) in _PARTS for own in cells[name].unique())]
    others = [i for i in roles.kept(columns, where) if i != at and columns[i] not in marks]
    labels = typed(cells.iloc[:, [roles.target_position(columns, others, where)]]).iloc[:, 0]
    if labels.hasnans:
        raise ValueError(f"{where}, line {labels.isna().idxmax()}: {labels.name!r} is empty")
    if (twice := pd.Series(paths, labels.index).duplicated()).any():
        raise ValueError(f"{where}, line {twice.idxmax()}: this image is listed twice")
    if marks:
        return paths, labels, [_PARTS[folded(own)] for own in cells[marks[0]]]
    depth = len(table.parent.parts)
    parts = [_PARTS.get(folded(path.parts[depth])) for path in paths]
    return paths, labels, parts if all(parts) and "train" in parts else [None] * len(paths)


def _index(files: list[Path], folder: Path) -> dict[str, list[Path]]:
    """The files under each name that a table may use: the path or its end, with or without .jpg."""
    index = defaultdict(list)
    for path in files:
        route = path.parts[len(folder.parts) :]
        ends = [_key("/".join(route[i:])) for i in range(len(route))]
        stems = {end.rpartition(".")[0] for end in ends}
        numbers = {own.lstrip("0") or "0" for own in stems if own.isdecimal()}
        for key in {f"/{ends[0]}", *ends, *stems, *numbers}:
            index[key].append(path)
    return index


def _matches(cell: Any, index: dict[str, list[Path]]) -> list[Path]:
    """The longest end of the path that is known, since its start may be another machine's."""
    route = _key(cell).split("/")
    ends = ["/".join(route[i:]) for i in range(len(route))]
    return next((index[key] for key in (f"/{ends[0]}", *ends) if key in index), [])


def _file(cell: Any, line: Any, index: dict[str, list[Path]], where: str) -> Path:
    found = _matches(cell, index)
    found = [path for path in found if str(cell).endswith(path.name)] or found
    if len(found) != 1:
        problem = f"may be {found[0]} or {found[1]}; give its path" if found else "is not there"
        raise ValueError(f"{where}, line {line}: the image {cell!r} {problem}")
    return found[0]


def _splits(
    whole: Split, parts: list[str | None], seed: int, folder: Path
) -> tuple[Split, Split, Split]:
    """The user's own splits are kept, and what is lacking is made from them."""
    if len(set(parts)) == 1:
        return three_ways(whole, seed)
    train, validation, test = (
        shuffled(whole.take([i for i, own in enumerate(parts) if own == part]), seed)
        for part in ("train", "validation", "test")
    )
    if not len(test):
        validation, test = halves(validation)
    elif not len(validation):
        train, validation = hold_out(train)
    if not (len(train) and len(validation) and len(test)):
        raise ValueError(f"{folder} has too few images to fill train, validation and test splits")
    return train, validation, test
