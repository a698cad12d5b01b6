"""A job's folder: a lock, a manifest, and shards that appear whole or not at all."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from captum_gefa.datasets.faults import cause_of
from captum_gefa.datasets.manifest import VERSION, Manifest
from captum_gefa.storage.files import PathLike, atomic
from captum_gefa.storage.migrations import dataset_v1

# Readers of Parquet folders pass over names that begin with a dot or an underscore.
_MANIFEST, _BACKUP, _LOCK = "_manifest.json", "_manifest.backup.json", ".lock"
_SHARD = re.compile(r"rows-(\d{12})-(\d{12})\.parquet")
_SCRATCH = re.compile(r"\.[0-9a-f]{32}\.(parquet|json)")
_KEY = b"captum_gefa"


class Folder:
    """The shards on disk are the only record of progress, so no crash can make it wrong."""

    def __init__(self, path: Path) -> None:
        self.path = path
        known = [file for file in (path / _MANIFEST, path / _BACKUP) if file.exists()]
        self.manifest = Manifest.load(known[0]) if known else None

    @classmethod
    @contextmanager
    def opened(cls, path: Path) -> Iterator["Folder"]:
        """Hold the folder for one call. The system frees the lock if the process is killed."""
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"folder: {path} is a file")
        path.mkdir(parents=True, exist_ok=True)
        _refuse_foreign(path)
        try:
            held = FileLock(path / _LOCK, timeout=0).acquire()
        except Timeout:
            raise RuntimeError(f"folder: another call is writing to {path} now") from None
        with held:
            for file in path.iterdir():
                if _SCRATCH.fullmatch(file.name):
                    file.unlink()
            folder = cls(path)
            if folder.manifest is not None and not (path / _MANIFEST).exists():
                folder.save(folder.manifest)
            yield folder

    def refuse(self, differences: list[str], advice: str = "") -> None:
        if differences:
            raise ValueError(
                f"folder: {self.path} belongs to another job, with different "
                f"{'; '.join(differences)}. Use a new folder{advice}."
            )

    def save(self, manifest: Manifest) -> None:
        with self._writing():
            manifest.save(self.path / _BACKUP)
            manifest.save(self.path / _MANIFEST)
        self.manifest = manifest

    def write(self, start: int, stop: int, lines: pa.Table, hashes: dict[str, str]) -> None:
        """`hashes` are of the rows that have values: with their targets, and without."""
        assert self.manifest is not None
        stamp = {"version": VERSION, "job": self.manifest.job, **hashes}
        lines = lines.replace_schema_metadata({_KEY: json.dumps(stamp)})
        # gzip checks what it unpacks, so every reader fails on a damaged page.
        options = {"compression": "gzip", "compression_level": 1}
        with self._writing(), atomic(self.file(start, stop)) as scratch:
            pq.write_table(lines, scratch, use_dictionary=["target", "error"], **options)

    def read(self, start: int, stop: int) -> tuple[pa.Table, dict[str, Any]] | None:
        """A shard's lines and its stamp, or None if it is damaged."""
        content = self.file(start, stop).read_bytes()
        try:
            lines = pq.ParquetFile(pa.BufferReader(content)).read()
            stamp = json.loads((lines.schema.metadata or {})[_KEY])
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            cause_of(error)  # raises if memory ran out
            return None
        if "version" not in stamp and dataset_v1.has_lost_bytes(content):
            return None
        if self.manifest is not None and stamp["job"] != self.manifest.job:
            file = self.file(start, stop)
            raise ValueError(f"folder: {file} was written by another job; move it away")
        return lines, stamp

    def file(self, start: int, stop: int) -> Path:
        return self.path / f"rows-{start:012d}-{stop:012d}.parquet"

    def finished(self) -> list[tuple[int, int]]:
        """The ranges of rows that have a shard, in order."""
        names = (_SHARD.fullmatch(file.name) for file in self.path.iterdir())
        return sorted((int(name[1]), int(name[2])) for name in names if name)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.add_note(f"The finished rows in {self.path} are kept; the same call goes on.")
            raise


def folder_path(folder: PathLike) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"folder must be a path, not {type(folder).__name__}")
    if "://" in os.fspath(folder):
        raise ValueError(f"folder must be on a mounted file system, not {folder}")
    return Path(folder).expanduser().resolve()


def _refuse_foreign(path: Path) -> None:
    names = sorted(file.name for file in path.iterdir())
    foreign = [n for n in names if not (_SHARD.fullmatch(n) or _SCRATCH.fullmatch(n))]
    if _MANIFEST in names or _BACKUP in names:
        if foreign := [name for name in foreign if not name.startswith((".", "_"))]:
            raise ValueError(
                f"folder: {path} holds {foreign[0]}, which is no shard of its job and which "
                "pandas would read as one; move it away"
            )
    elif foreign := [name for name in foreign if name not in (_LOCK, ".DS_Store")]:
        raise ValueError(
            f"folder: {path} holds {foreign[0]} and no {_MANIFEST}, so it belongs to something "
            "else; use an empty or new folder"
        )
