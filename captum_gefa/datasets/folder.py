"""A job's folder: a lock, a manifest, and shards that appear whole or not at all."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from captum_gefa.datasets.manifest import Manifest
from captum_gefa.datasets.worker import Shard
from captum_gefa.storage.files import atomic

# Readers of Parquet folders pass over names that begin with a dot or an underscore.
_MANIFEST, _LOCK = "_manifest.json", ".lock"
_SHARD = re.compile(r"rows-(\d{12})-(\d{12})\.parquet")
_SCRATCH = re.compile(r"\.[0-9a-f]{32}\.(parquet|json)")
_KEY = b"captum_gefa"


class Folder:
    """The shards on disk are the only record of progress, so no crash can make it wrong."""

    def __init__(self, path: Path) -> None:
        self.path = path
        known = (path / _MANIFEST).exists()
        self.manifest = Manifest.load(path / _MANIFEST) if known else None

    @classmethod
    @contextmanager
    def opened(cls, path: Path) -> Iterator["Folder"]:
        """Hold the folder for one call. The system frees the lock if the process is killed."""
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"folder: {path} is a file")
        path.mkdir(parents=True, exist_ok=True)
        _refuse_foreign(path)
        lock = FileLock(path / _LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise RuntimeError(f"folder: another call is writing to {path} now") from None
        try:
            for file in path.iterdir():
                if _SCRATCH.fullmatch(file.name):
                    file.unlink()
            yield cls(path)
        finally:
            lock.release()

    def refuse(self, differences: list[str], advice: str = "") -> None:
        if differences:
            raise ValueError(
                f"folder: {self.path} belongs to another job, with different "
                f"{'; '.join(differences)}. Use a new folder{advice}."
            )

    def save(self, manifest: Manifest) -> None:
        with self._writing():
            manifest.save(self.path / _MANIFEST)
        self.manifest = manifest

    def write(self, shard: Shard) -> None:
        assert self.manifest is not None
        stamp = {"job": self.manifest.job, "digest": shard.digest, "n_bad": shard.n_bad}
        table = shard.table.replace_schema_metadata({_KEY: json.dumps(stamp)})
        with self._writing(), atomic(self.file(shard.start, shard.stop)) as scratch:
            pq.write_table(table, scratch, use_dictionary=["target", "error", "n_queries"])

    def file(self, start: int, stop: int) -> Path:
        return self.path / f"rows-{start:012d}-{stop:012d}.parquet"

    def finished(self) -> list[tuple[int, int]]:
        """The ranges of rows that have a shard, in order."""
        names = (_SHARD.fullmatch(file.name) for file in self.path.iterdir())
        return sorted((int(name[1]), int(name[2])) for name in names if name)

    def stamp(self, start: int, stop: int) -> dict[str, Any] | None:
        """What a shard says of itself, or None if it is cut short."""
        assert self.manifest is not None
        file = self.file(start, stop)
        try:
            stamp = json.loads((pq.read_metadata(file).metadata or {}).get(_KEY, "{}"))
        except pa.ArrowInvalid:
            return None
        if stamp.get("job") != self.manifest.job:
            raise ValueError(f"folder: {file} was written by another job; move it away")
        return stamp

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.add_note(f"The finished shards in {self.path} are kept; the same call goes on.")
            raise


def _refuse_foreign(path: Path) -> None:
    names = sorted(file.name for file in path.iterdir())
    if _MANIFEST in names:
        foreign = [n for n in names if not n.startswith((".", "_")) and not _SHARD.fullmatch(n)]
        if foreign:
            raise ValueError(
                f"folder: {path} holds {foreign[0]}, which is no shard of its job and which "
                "pandas would read as one; move it away"
            )
    elif foreign := [
        n for n in names if n not in (_LOCK, ".DS_Store") and not _SCRATCH.fullmatch(n)
    ]:
        raise ValueError(
            f"folder: {path} holds {foreign[0]} and no {_MANIFEST}, so it belongs to something "
            "else; use an empty or new folder"
        )
