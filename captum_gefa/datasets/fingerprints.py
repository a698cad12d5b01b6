"""What identifies a job's data, options and model, the same in every process."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from captum_gefa._digest import digest
from captum_gefa.datasets.items import ImageFile
from captum_gefa.games.containers import as_pandas, is_sparse
from captum_gefa.models.weights import named_modules


def fingerprint(value: Any) -> Any:
    """A JSON value: a short setting as it is, so that errors can show it, or else a hash."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if np.isfinite(value) else repr(value)
    return {"hash": content_digest(value)}


def content_digest(*values: Any) -> str:
    """`digest`, which also looks into frames, images and tokenizers."""
    return digest(_content(values))


def networks(model: Any) -> list[nn.Module]:
    """The modules that the model names, a pipeline's among them."""
    return named_modules(model) or named_modules(getattr(model, "model", None))


def weights_digest(model: Any) -> str | None:
    """A hash of those modules' weights, if there are any."""
    states = [value for module in networks(model) for value in module.state_dict().values()]
    dense = [t for t in states if isinstance(t, Tensor) and not (t.is_meta or t.is_sparse)]
    weights = [t.dequantize() if t.is_quantized else t for t in dense]
    return digest(sorted(map(digest, weights))) if weights else None


def _content(value: Any) -> Any:
    if is_sparse(value):
        return _entries(value)
    if isinstance(value := as_pandas(value), pd.DataFrame):
        return [(str(name), _cells(column)) for name, column in value.items()]
    if isinstance(value, pd.Series):
        return list(map(str, value.index)), _cells(value)
    if isinstance(value, ImageFile):
        return value.content
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _content(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_content(item) for item in value]
    if hasattr(value, "getexif"):
        return value.mode, value.size, np.asarray(value), value.getpalette()
    if hasattr(value, "get_vocab"):
        return sorted(value.get_vocab().items())
    return value


def _entries(matrix: Any) -> Any:
    """The same for every format, and every order of storage."""
    own = matrix.tocsr(copy=True)
    own.sum_duplicates()
    own.eliminate_zeros()
    return own.shape, own.indptr.astype(np.int64), own.indices.astype(np.int64), own.data


def _cells(column: pd.Series) -> Any:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return column.to_numpy()
    return column.to_numpy(dtype=object, na_value=None)
