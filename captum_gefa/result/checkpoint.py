"""A file that follows a call's logs as they grow: a Result, and then records of their changes."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from captum_gefa.engine.queries.log import ENDS, Log
from captum_gefa.result import storage
from captum_gefa.result.fields import Part
from captum_gefa.result.storage import Contents
from captum_gefa.storage.files import PathLike, Tree, to_record

#: Seconds between writes, which a killed process leaves behind, and between those that are forced
#: to the disk, which also a power cut does.
_WRITE_PAUSE, _SYNC_PAUSE = 0.005, 1.0
#: Where logs drop answers, the file is written anew once it has doubled, and has these bytes.
_LEAST_REWRITTEN = 2**24


class Checkpoint:
    """Nothing is written before the first answer."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        if not self.path.parent.is_dir():
            raise FileNotFoundError(f"checkpoint: the folder {self.path.parent} does not exist")
        if self.path.is_dir():
            raise IsADirectoryError(f"checkpoint: {self.path} is a folder; give a file name")
        if not os.access(self.path if self.path.exists() else self.path.parent, os.W_OK):
            raise PermissionError(f"checkpoint: {self.path} cannot be written")
        #: Bytes of the file now, and of its whole records; 0 if it is to be written anew.
        self._seen = self._size = self._limit = 0
        self._written = self._synced = -float("inf")
        self._drops = False
        self._changes: list[tuple[int, list[Any]]] = []

    def read(self) -> Contents | None:
        """What an earlier call has left. An empty file, as `tempfile` makes, is as good as none."""
        self._seen = self._size_now()
        try:
            return storage.read(self.path) if self._seen else None
        except ValueError as error:
            raise ValueError(f"checkpoint: {error}; name another file, or delete it") from error

    def follow(
        self, logs: Sequence[Log], part: Callable[[int], Part], settings: Tree, size: int
    ) -> None:
        """`size` is that of the file's records if the logs came from them, and otherwise 0."""
        self._logs, self._part, self._settings = logs, part, settings
        self._size, self._limit = size, max(2 * size, _LEAST_REWRITTEN)
        for log in logs:
            log.changes = []

    def after_batch(self) -> None:
        if time.monotonic() - self._written >= _WRITE_PAUSE:
            self.write(self._settings)

    def write(self, fields: Tree) -> None:
        if self._size_now() != self._seen:
            raise OSError(f"checkpoint: {self.path} was changed by another call; give each its own")
        for k, log in enumerate(self._logs):
            if log.changes:
                self._changes, log.changes = self._changes + [(k, own) for own in log.changes], []
        self._drops |= any(own[0] in ("drop", "sum_up") for _, own in self._changes)
        try:
            anew = not self._size or (self._drops and self._size > self._limit)
            # In one step, so that Ctrl-C cannot have a change written twice.
            self._size, self._changes = self._rewrite(fields) if anew else self._append(fields), []
        except OSError as error:
            error.add_note(f"checkpoint: {self.path} could not be written")
            raise
        finally:
            self._seen = self._size_now()
        self._written = time.monotonic()

    def _rewrite(self, fields: Tree) -> int:
        self._size, parts = 0, [*map(self._part, range(len(self._logs)))]
        storage.save(Contents(parts, fields), self.path)
        self._limit, self._drops = max(2 * self._size_now(), _LEAST_REWRITTEN), False
        return self._size_now()

    def _append(self, fields: Tree) -> int:
        """A game learns its names from the end points, so those bring its description along."""
        named = {k for k, own in self._changes if own[:2] == ["answer", ENDS]}
        descriptions = {k: self._part(k).description for k in named}
        record = storage.change_record(self._changes, descriptions, fields)
        with self.path.open("r+b") as file:
            file.truncate(self._size)  # what a kill or a full disk has left half written
            file.seek(self._size)
            file.write(to_record(storage.FORMAT, storage.VERSION, record))
            file.flush()
            if "values" in fields or time.monotonic() - self._synced >= _SYNC_PAUSE:
                os.fsync(file.fileno())
                self._synced = time.monotonic()
            return file.tell()

    def _size_now(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0
