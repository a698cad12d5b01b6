"""Choosing the source for what the user gave as data."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from captum_gefa.datasets.csv_source import CsvSource, Wanted
from captum_gefa.datasets.parquet_source import ParquetSource
from captum_gefa.datasets.sources import Indexed, Sliced, Source, Stream, survivors
from captum_gefa.models.containers import is_frame, is_series, is_sparse, settled


def open_source(data: Any, wanted: Wanted) -> Source:
    """The source for what the user gave. Of a file, only the wanted columns are read."""
    path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    if path is not None and not path.exists():
        raise FileNotFoundError(f"data: there is no Parquet file, CSV file or folder {data!s:.200}")
    if path is not None and is_csv(path):
        return CsvSource(path, wanted)
    if given := [name for name, own in vars(wanted.dialect).items() if own is not None]:
        raise ValueError(f"{given[0]} is for the path of a CSV file, which data is not")
    if path is not None:
        return ParquetSource(
            path, wanted.columns and [*wanted.columns, wanted.target, wanted.id_column]
        )
    _refuse_lookalikes(data)
    data = settled(data)
    is_array = isinstance(data, Tensor | np.ndarray) or is_sparse(data)
    if is_frame(data) or is_series(data) or (is_array and data.ndim):
        return Sliced(data)
    if not isinstance(data, Mapping | set | frozenset | bytes):
        indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
        if indexed and not isinstance(data, IterableDataset):
            return Indexed(data)
        if isinstance(data, Iterable):
            return Stream(survivors(iter(data)))
    raise TypeError(
        "data must be a Dataset, a tensor, an array, a DataFrame, a Parquet path, a list or an "
        f"iterable with a fixed order, not {type(data).__name__}"
    )


def is_csv(data: Any) -> bool:
    """Whether this is the path of a file that is not Parquet."""
    if not (isinstance(data, str | os.PathLike) and (path := Path(data).expanduser()).exists()):
        return False
    if path.is_dir() or path.suffix.lower() in (".parquet", ".pq"):
        return False
    if not path.is_file():
        raise ValueError(f"data: {path} is a pipe or a device, and a file is read twice; save it")
    with open(path, "rb") as file:
        return file.read(4) != b"PAR1"


def _refuse_lookalikes(data: Any) -> None:
    """These can be gone through, but their items are not rows."""
    if isinstance(data, DataLoader) or type(data).__module__ == DataLoader.__module__:
        raise TypeError("data must give rows, and a DataLoader gives batches; pass its .dataset")
    if isinstance(data, pa.Table | pa.RecordBatch):
        raise TypeError("data is an Arrow table, whose items are columns; pass its .to_pandas()")
    if isinstance(data, tuple | list) and len(data) == 2:
        x, y = (tuple(getattr(part, "shape", ())) for part in data)
        if len(x) > 1 and x[:1] == y:
            raise TypeError("data is a pair (X, y); pass X as data, and y as target= if needed")
