"""Atomic writes, and versioned files of tensors that run no code when loaded.

A *tree* is nested dicts and lists of tensors, arrays and JSON values. It is written as one
*record*: a safetensors document whose metadata holds the format, its version, the JSON and a
checksum. A file is one record, or a journal of several.
"""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from captum_gefa.storage.fingerprints import digest

PathLike = str | os.PathLike[str]
Tree = dict[str, Any]

#: safetensors refuses a header past 100 MB, so longer JSON than this is stored as a tensor.
_LONGEST_JSON = 2**24


class Damaged(ValueError):
    """A record is cut short, or differs from its checksum."""


class CutShort(Damaged):
    """The file ends before the record does."""


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block succeeds."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"path: the folder {target.parent} does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"path: {target} is a folder; give a file name")
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield scratch
        with open(scratch, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


def write_tree(path: PathLike, kind: str, version: int, tree: Mapping[str, Any]) -> None:
    """Save a tree as a file of one record."""
    content = to_record(kind, version, tree)
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def read_tree(path: PathLike, kind: str, newest: int) -> tuple[int, Tree]:
    """The version and contents of a file's first record, on the CPU."""
    with open_records(path, kind) as file:
        return read_record(file, kind, newest)


def open_records(path: PathLike, kind: str) -> BinaryIO:
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"path: {path} is a folder, not a {kind} file")
    return path.open("rb")


def to_record(kind: str, version: int, tree: Mapping[str, Any]) -> bytes:
    tensors: dict[str, Tensor] = {}

    def stash(tensor: object) -> dict[str, str]:
        key = str(len(tensors))
        if isinstance(tensor, np.ndarray):
            tensors[key] = torch.from_numpy(tensor.copy())
            return {"$array": key}
        if not isinstance(tensor, Tensor):
            raise TypeError(f"cannot save a {type(tensor).__name__}")
        tensors[key] = tensor.detach().to("cpu", copy=True).contiguous()
        return {"$tensor": key}

    text = json.dumps(tree, default=stash)
    if len(text) > _LONGEST_JSON:
        tensors["tree"], text = torch.from_numpy(np.frombuffer(text.encode(), np.uint8).copy()), ""
    header = {"format": kind, "version": str(version), "tree": text}
    return safetensors.torch.save(tensors, header | {"checksum": _checksum(text, tensors)})


def read_record(file: BinaryIO, kind: str, newest: int) -> tuple[int, Tree]:
    """The next record's version and tree. The file is left at its end."""
    try:
        header, content = _next_document(file)
        version = _version(file.name, header, kind, newest)
        tensors = safetensors.torch.load(content)
    except (SafetensorError, EOFError) as error:
        fault = CutShort if isinstance(error, EOFError) else Damaged
        raise fault(f"{file.name} is cut short, damaged or not a {kind} file ({error})") from error
    text = header.get("tree", "")
    if header.get("checksum") != _checksum(text, tensors):
        raise Damaged(f"{file.name} is damaged: its contents do not match its checksum")

    def restore(node: Tree) -> Any:
        if "$array" in node:
            return tensors[node["$array"]].numpy()
        return tensors[node["$tensor"]] if "$tensor" in node else node

    return version, json.loads(text or tensors["tree"].numpy().tobytes(), object_hook=restore)


def _next_document(file: BinaryIO) -> tuple[dict[str, str], bytes]:
    """Its metadata and all its bytes: a length, a header of that length, and the tensors."""
    start, size = file.tell(), os.fstat(file.fileno()).st_size
    length = int.from_bytes(file.read(8), "little")
    if start + 8 + length > size:
        raise EOFError("no whole header")
    try:
        entries = json.loads(file.read(min(length, 10**8)))
        metadata = dict(entries.pop("__metadata__", {}))
        length += 8 + max((entry["data_offsets"][1] for entry in entries.values()), default=0)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SafetensorError("no header") from error
    if start + length > size:
        raise EOFError("no whole record")
    file.seek(start)
    return metadata, file.read(length)


def _version(path: str, header: Mapping[str, str], kind: str, newest: int) -> int:
    if header.get("format") != kind or not header.get("version", "").isdecimal():
        raise Damaged(f"{path} is not a {kind} file")
    version = int(header["version"])
    if version > newest:
        raise ValueError(
            f"{path} has format version {version}, newer than the {newest} that this "
            "captum-gefa reads; upgrade captum-gefa"
        )
    return version


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    return digest(text, [tensors[key] for key in sorted(tensors)])
