"""Finished work on disk. An entry is named by all that it depends on, so none can go stale."""

import re
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from captum_gefa._warn import warn
from captum_gefa.storage.files import PathLike, read_tree, write_tree
from captum_gefa.storage.fingerprints import digest

KIND, VERSION = "shapley-bench cell", 1
Entry = dict[str, Any]


class Store:
    """Entries of tensors and JSON values, by a label and a key. Without a folder it keeps none."""

    def __init__(self, folder: PathLike | None = None) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        if self.folder is not None:
            if self.folder.exists() and not self.folder.is_dir():
                raise NotADirectoryError(f"folder: {self.folder} is a file")
            self.folder.mkdir(parents=True, exist_ok=True)

    def path(self, label: str, key: object) -> Path | None:
        """Where something lives. The label is only there to help a reader."""
        slug = re.sub(r"[^a-z0-9]+", "-", label.lower())[:40].strip("-")
        return None if self.folder is None else self.folder / f"{slug or 'x'}-{digest(label, key)}"

    def get(self, label: str, key: object) -> Entry | None:
        path = self._file(label, key)
        if path is None or not path.exists():
            return None
        try:
            return read_tree(path, KIND, VERSION)[1]
        except ValueError as error:
            if "upgrade captum-gefa" in str(error):
                raise
            warn(f"{error}; it is made again")
            return None

    def put(self, label: str, key: object, entry: Entry) -> Entry:
        if (path := self._file(label, key)) is not None:
            write_tree(path, KIND, VERSION, entry)
        return entry

    def fetch(self, label: str, key: object, make: Callable[[], Entry]) -> Entry:
        """The saved entry, or else a new one, which is saved."""
        return self.get(label, key) or self.put(label, key, make())

    def of_game(self, label: str, key: object, answers: Tensor) -> "Store":
        """The folder of one game, told from another by its key and by each input's answers.

        The answers cannot be part of the key, since their rounding depends on the machine.
        """
        for variant in count():
            store = Store(self.path(label, (key, variant)))
            saved = store.fetch("game", None, lambda: {"answers": answers})["answers"]
            if alike(saved[: len(answers)], answers[: len(saved)]):
                if len(answers) > len(saved):
                    store.put("game", None, {"answers": answers})
                return store
        raise AssertionError

    def _file(self, label: str, key: object) -> Path | None:
        path = self.path(label, key)
        return None if path is None else path.with_suffix(".safetensors")


def alike(one: Tensor, other: Tensor) -> bool:
    """Equal but for a model's rounding."""
    spread = float(one.std())
    slack = 1e-4 * spread + min(1e-6 * float(one.abs().max()), 1e-3 * spread)
    return one.shape == other.shape and torch.allclose(one, other, rtol=0, atol=slack)
