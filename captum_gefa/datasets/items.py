"""One item of a list or a Dataset, as the model's input: numbers, a text or an image."""

import io
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa._extras import require

_IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


@dataclass(frozen=True)
class ImageFile:
    """An image's bytes, so that workers need not see the file."""

    path: str
    content: bytes

    def __bytes__(self) -> bytes:
        return self.content

    def open(self) -> Any:
        pil = require("PIL.Image", "vision")
        try:
            image = pil.open(io.BytesIO(self.content))
        except pil.UnidentifiedImageError:
            raise ValueError(f"{self.path} cannot be read as an image") from None
        image.filename = self.path
        return image


def copied(item: Any) -> Any:
    """The item as it is now: a Dataset may fill the same buffer, list or dict for every row."""
    if isinstance(item, Tensor):
        return item.detach().clone()
    if isinstance(item, np.ndarray):
        return np.array(item)
    if isinstance(item, Mapping):
        return {name: copied(part) for name, part in item.items()}
    if isinstance(item, tuple | list):
        parts = item if item and isinstance(item[0], Number) else map(copied, item)
        return tuple(parts) if isinstance(item, tuple) else list(parts)
    return item


def split(item: Any, columns: list[Any] | None, label: str | None) -> tuple[Any, Any]:
    """(input, label or None) of a bare input, an (input, label) pair or a dict."""
    if isinstance(item, Mapping):
        names = columns or [name for name in item if name != label]
        if len(names) != 1:
            raise ValueError(f"name the one field that the model reads, of {names}, in columns=")
        return item[names[0]], None if label is None else item[label]
    paired = isinstance(item, tuple) and len(item) > 0 and not isinstance(item[0], Number)
    if label is not None and not (paired and len(item) > 1):
        raise ValueError("target='label' needs rows that are (input, label) pairs")
    return (item[0], None if label is None else item[1]) if paired else (item, None)


def kind_of(inputs: Sequence[Any]) -> str:
    """What most of these inputs are: "text", "image" or "numbers"."""

    def kind(value: Any) -> str:
        if isinstance(value, str):
            is_file = value.lower().endswith(_IMAGE_SUFFIXES)
            return "image" if is_file else "text"
        is_image = isinstance(value, os.PathLike) or hasattr(value, "getexif")
        return "image" if is_image else "numbers"

    kinds = Counter(kind(value) for value in inputs if value is not None and not _is_nan(value))
    return kinds.most_common(1)[0][0] if kinds else "numbers"


def as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a text must be a string, not {value!r:.80}")
    return value


def as_image(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return ImageFile(str(value), Path(value).expanduser().read_bytes())
    if hasattr(value, "getexif"):
        value.load()
        return value
    return as_numbers(value)


def as_numbers(value: Any) -> Any:
    """A tensor or an array."""
    if isinstance(value, Tensor):
        return value.detach()
    array = np.array(value)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise TypeError(f"a row must be an array of numbers, not {value!r:.80}")
    return array


def like(row: Any, model_row: Any) -> Any:
    """A row of numbers in the type of most rows, or an error if it does not fit among them."""
    if tuple(row.shape) != tuple(model_row.shape):
        raise ValueError(
            f"the row has shape {tuple(row.shape)}, and the others {tuple(model_row.shape)}"
        )
    if type(row) is type(model_row) and row.dtype == model_row.dtype:
        return row
    row, wanted = torch.as_tensor(row), torch.as_tensor(model_row)
    fits = wanted.is_floating_point() or torch.equal(row.to(wanted.dtype).to(row.dtype), row)
    if not (fits and torch.can_cast(row.dtype, wanted.dtype)):
        raise TypeError(f"the row is {row.dtype}, and the others {wanted.dtype}")
    return row.to(wanted) if isinstance(model_row, Tensor) else row.to(wanted).numpy()


def most_usual(rows: Sequence[Any]) -> Any:
    """A row that has the most usual shape and dtype."""
    forms = [(tuple(row.shape), str(row.dtype)) for row in rows]
    return rows[forms.index(Counter(forms).most_common(1)[0][0])]


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and value != value
