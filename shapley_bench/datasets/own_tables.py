"""A user's table, from a file or from memory."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from captum_gefa._extras import require
from captum_gefa._warn import warn
from captum_gefa.datasets.table_files.names import numbered
from captum_gefa.datasets.table_files.text import Dialect
from captum_gefa.models.containers import PolarsForm, as_pandas, is_frame, is_polars, settled
from shapley_bench.datasets.dataset import Dataset, Split
from shapley_bench.datasets.roles import Roles, is_id, is_prose, is_text, is_unique_text
from shapley_bench.datasets.splits import three_ways
from shapley_bench.datasets.table_files import read_table
from shapley_bench.datasets.tables import (
    check_size,
    check_spellings,
    encoded_labels,
    from_frame,
)


def from_file(path: Path, dialect: Dialect, roles: Roles, seed: int) -> Dataset:
    """A CSV, TSV, Excel or Parquet file."""
    with open(path, "rb") as file:
        parquet = file.read(4) == b"PAR1"
    frame, typed = (_parquet(path), pd.DataFrame) if parquet else read_table(path, dialect)
    frame = typed(_chosen(frame, roles, str(path)))
    features, labels = frame.iloc[:, :-1], frame.iloc[:, -1]
    if roles.drop is None:
        features = _without_ids(features, path)
    elif roles.drop and (ids := [name for name, own in features.items() if is_id(own, False)]):
        warn(f"{path}: {ids} look like ids, but stay features because drop= does not name them")
    name = Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
    return _dataset(name, features, labels, roles, seed)


def from_memory(data: Any, roles: Roles, seed: int) -> Dataset:
    """A DataFrame with its target, or (X, y). No column is left out unasked."""
    if isinstance(data, tuple | list) and len(data) == 2:
        if roles.target is not None:
            raise ValueError("target is not for (X, y), whose y is the target")
        given = settled(data[0])
        features, labels = _features(given), _labels(data[1])
        if len(features) != len(labels):
            raise ValueError(f"data: X has {len(features):,} rows, but y has {len(labels):,}")
        features = features.iloc[:, roles.kept(list(features), "X")]
    elif is_frame(data) or hasattr(data, "to_pandas"):
        frame = _chosen(_features(given := settled(data)), roles, "data")
        features, labels = frame.iloc[:, :-1], frame.iloc[:, -1]
    else:
        kind = type(data).__name__
        raise TypeError(f"data must be a name, a path, a DataFrame or (X, y), not a {kind}")
    dataset = _dataset("data", features, labels, roles, seed)
    if is_polars(given) and dataset._columns is not None:
        return replace(dataset, _columns=replace(dataset._columns, form=PolarsForm.of(given)))
    return dataset


def _array(values: Any) -> Any:
    if isinstance(values, Tensor):
        return values.detach().cpu().numpy()
    if hasattr(values, "toarray"):
        check_size(values.shape, "X")
        return values.toarray()
    values = as_pandas(values)
    return values.to_pandas() if hasattr(values, "to_pandas") else values


def _features(x: Any) -> pd.DataFrame:
    if isinstance(x := _array(x), pd.DataFrame):
        check_size(x.shape, "data")
        return x
    if not hasattr(x, "shape"):
        x = np.array(x, dtype=object)
    if x.ndim == 1 and all(isinstance(own, str) for own in x):
        return pd.DataFrame({"text": list(x)})
    if x.ndim != 2:
        raise ValueError(
            f"data: X must be (rows, features) or a list of texts, not of shape {x.shape}; "
            "images are read from a folder"
        )
    check_size(x.shape, "X")
    return pd.DataFrame(x, columns=numbered(x.shape[1])).infer_objects()


def _labels(y: Any) -> pd.Series:
    if isinstance(y := _array(y), pd.Series | pd.Categorical):
        return pd.Series(y)
    if np.ndim(y) not in (1, 2) or (frame := pd.DataFrame(y)).shape[1] != 1:
        raise ValueError(f"data: y must hold one label for each row, not have shape {np.shape(y)}")
    return frame.iloc[:, 0].rename("y")


def _parquet(path: Path) -> pd.DataFrame:
    arrow, parquet = require("pyarrow", "bench"), require("pyarrow.parquet", "bench")
    try:
        with parquet.ParquetFile(path) as file:
            check_size((file.metadata.num_rows, file.metadata.num_columns), str(path))
            return file.read(use_pandas_metadata=True).to_pandas()
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} is a Parquet file that is cut or damaged ({error})") from error


def _chosen(frame: pd.DataFrame, roles: Roles, where: str) -> pd.DataFrame:
    """The columns that are not dropped, with the target last."""
    kept = roles.kept(list(frame), where)
    target = roles.target_position(list(frame), kept, where)
    return frame.iloc[:, [*(i for i in kept if i != target), target]]


def _without_ids(features: pd.DataFrame, path: Path) -> pd.DataFrame:
    columns = [column for _, column in features.items()]
    kept = [i for i, column in enumerate(columns) if not is_id(column, i == 0)]
    if len(kept) > 1:
        plain = [i for i in kept if not is_unique_text(columns[i])]
        if not plain:
            raise ValueError(
                f"{path}: the columns {[columns[i].name for i in kept]} all hold free text. "
                "Keep one, by leaving out the others with drop="
            )
        kept = plain
    if ids := [columns[i].name for i in sorted(set(range(len(columns))) - set(kept))]:
        warn(f"{path}: {ids} only tell the rows apart and are left out; drop=[] keeps them")
    return features.iloc[:, kept]


def _dataset(
    name: str, features: pd.DataFrame, labels: pd.Series, roles: Roles, seed: int
) -> Dataset:
    if not features.shape[1]:
        raise ValueError(f"{name} has no feature beside its target {labels.name!r}")
    if not (known := labels.notna().to_numpy()).all():
        if not known.any():
            raise ValueError(f"the target {labels.name!r} is empty; choose another with target=")
        warn(f"{name}: {(~known).sum():,} rows have no {labels.name!r} and are left out")
        features, labels = features[known], labels[known]
    if features.shape[1] == 1 and is_prose(texts := features.iloc[:, 0]):
        y, class_names = encoded_labels(labels, roles.task)
        splits = three_ways(Split(texts.fillna("").tolist(), y), seed)
        return Dataset(name, "text", *splits, class_names=class_names)
    for label, column in features.items():
        if not column.count():
            warn(f"{name}: the column {label!r} holds no values; drop= leaves it out")
        elif is_text(column):
            check_spellings(column.dropna().unique(), label)
    return from_frame(name, features, labels, seed, roles.task)
