"""Hashes of data that are the same in every process and on every device."""

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np
import torch


def digest(*parts: object) -> str:
    """Hash tensors, arrays, strings, numbers and nests of them. Other objects count by type."""
    hasher = hashlib.sha256()
    for piece in _pieces(parts):
        hasher.update(len(piece).to_bytes(8, "little"))
        hasher.update(piece)
    return hasher.hexdigest()[:32]


def _pieces(part: object) -> Iterator[bytes | memoryview]:
    if isinstance(part, torch.Tensor):
        yield f"{part.dtype}{tuple(part.shape)}".encode()
        if part.numel():
            flat = part.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
            yield flat.view(torch.uint8).numpy().data
    elif isinstance(part, np.ndarray):
        yield f"{part.dtype}{part.shape}".encode()
        if part.dtype.kind in "OT":
            yield repr(part.tolist()).encode(errors="backslashreplace")
        else:
            yield part.tobytes()
    elif isinstance(part, np.generic):
        yield from _pieces(part.item())
    elif isinstance(part, Mapping):
        yield from _pieces(sorted(part.items(), key=lambda item: str(item[0])))
    elif isinstance(part, list | tuple):
        yield f"[{len(part)}".encode()
        for item in part:
            yield from _pieces(item)
    elif part is None or isinstance(part, str | bytes | int | float):
        yield ascii(part).encode()
    else:
        yield type(part).__qualname__.encode()
