"""Atomic writes, and versioned files of tensors that run no code when loaded."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from captum_gefa._digest import digest

PathLike = str | os.PathLike[str]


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
    """Save nested dicts and lists of tensors and JSON values as one safetensors file."""
    tensors: dict[str, Tensor] = {}

    def stash(tensor: object) -> dict[str, str]:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"cannot save a {type(tensor).__name__}")
        key = str(len(tensors))
        tensors[key] = tensor.detach().to("cpu", copy=True).contiguous()
        return {"$tensor": key}

    text = json.dumps(tree, default=stash)
    header = {"format": kind, "version": str(version), "tree": text}
    header["checksum"] = _checksum(text, tensors)
    with atomic(path) as scratch:
        save_file(tensors, scratch, header)


def read_tree(path: PathLike, kind: str, newest: int) -> tuple[int, dict[str, Any]]:
    """Return the version and contents of a file from `write_tree`, on the CPU."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"path: {path} is a folder, not a {kind} file")
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            version = _version(path, header, kind, newest)
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is cut short, damaged or not a {kind} file ({error})") from error
    text = header.get("tree", "")
    if header.get("checksum") != _checksum(text, tensors):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
    return version, json.loads(
        text, object_hook=lambda node: tensors[node["$tensor"]] if "$tensor" in node else node
    )


def _version(path: Path, header: Mapping[str, str], kind: str, newest: int) -> int:
    if header.get("format") != kind or not header.get("version", "").isdecimal():
        raise ValueError(f"{path} is not a {kind} file")
    version = int(header["version"])
    if version > newest:
        raise ValueError(
            f"{path} has format version {version}, newer than the {newest} that this "
            "captum-gefa reads; upgrade captum-gefa"
        )
    return version


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    return digest(text, [tensors[key] for key in sorted(tensors)])
