"""Finished work in a folder, by name, so that an interrupted job goes on."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from torch import Tensor

from captum_gefa._warn import warn
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.storage.files import Damaged, PathLike, Tree, read_tree, write_tree
from captum_gefa.storage.fingerprints import digest, inventory, steady


@dataclass
class Store:
    """Trees of tensors and JSON values, a file for each. Without a folder it keeps none.

    An entry's name must hold all that it depends on. `of_model` and `of_code` stand in for models
    and functions, which a hash cannot tell apart.
    """

    #: The files' format.
    kind: str = ""
    version: int = 0
    folder: PathLike | None = None
    #: What the user calls the folder.
    argument: str = "folder"

    def __post_init__(self) -> None:
        self.root = None if self.folder is None else Path(self.folder).expanduser()
        if self.root is not None:
            if self.root.is_file():
                raise NotADirectoryError(f"{self.argument}: {self.root} is a file")
            self.root.mkdir(parents=True, exist_ok=True)

    def path(self, name: str, suffix: str = ".safetensors") -> Path | None:
        return self.root and self.root / f"{name}{suffix}"

    def get(self, name: str) -> Tree | None:
        if (path := self.path(name)) is None or not path.exists():
            return None
        try:
            return read_tree(path, self.kind, self.version)[1]
        except Damaged as error:
            warn(f"{error}; what it held is computed again")
            return None

    def put(self, name: str, entry: Tree) -> Tree:
        if (path := self.path(name)) is not None:
            write_tree(path, self.kind, self.version, entry)
        return entry

    def fetch(self, name: str, make: Callable[[], Tree]) -> Tree:
        """The saved entry, or else a new one, which is saved."""
        return self.get(name) or self.put(name, make())

    def claim(self, job: Mapping[str, str]) -> Tree:
        """Refuse another job's folder. `job` has a digest for each of the user's arguments."""
        if self.root is None:
            return {}
        where, path = f"{self.argument}: {self.root}", self.root / "job.safetensors"
        others = [own.name for own in self.root.glob("[!.]*") if own != path]
        if not others:  # nothing is lost, so a call that failed early does not claim the folder
            self.put("job", {"job": job})
        if not path.exists():
            raise ValueError(f"{where} holds other files, such as {others[0]}; name a new one")
        try:
            saved = read_tree(path, self.kind, self.version)[1]["job"]
        except Damaged as error:
            raise Damaged(f"{error}; name a new folder") from error
        if changed := ", ".join(name for name in job if saved.get(name) != job[name]):
            raise ValueError(
                f"{where} belongs to another job, with different {changed}; name a new one"
            )
        return saved

    def of_model(self, label: str, key: str, answers: Tensor) -> "Store":
        """The subfolder of the model that has this key and these answers, (inputs, questions).

        The answers are compared and not hashed, since their rounding depends on the machine.
        Version 1 logged fewer questions, and no key.
        """
        if self.root is None:
            return self
        name, folder = named("game", None), self.root / named(label, uuid4().hex)
        for path in sorted(self.root.glob(f"{_slug(label)}-*/{name}.safetensors")):
            saved = replace(self, folder=path.parent).get(name)
            if saved and saved.get("key", key) == key:
                shared = tuple(map(slice, map(min, saved["answers"].shape, answers.shape)))
                if alike(saved["answers"][shared], answers[shared]):
                    if len(answers) <= len(saved["answers"]) and "key" in saved:
                        return replace(self, folder=path.parent)
                    folder = path.parent
                    if "key" not in saved:
                        replace(self, folder=folder).put("version-1", {"adopted": True})
                    break
        store = replace(self, folder=folder)
        store.put(name, {"key": key, "answers": answers})
        return store

    @contextmanager
    def of_code(self, thing: Any, former: str | None = None) -> Iterator[str]:
        """A name for a function or an object, to use while it runs.

        What changes meanwhile is its log, and no longer counts. `former` is its name in version 1,
        which goes to the first that asks for it.
        """
        if self.root is None:
            yield ""
            return
        now = inventory(thing)
        paths = sorted(self.root.glob("code-*.safetensors"))
        known = {path.stem.removeprefix("code-"): self.get(path.stem) for path in paths}
        name = digest(now) if former is None or former in known else former
        name = next((k for k, own in known.items() if own and steady(own, now) == own), name)
        saved = known.get(name) or self.put(f"code-{name}", now)
        try:
            yield name
        finally:
            if (kept := steady(saved, inventory(thing))) != saved:
                self.put(f"code-{name}", kept)


def named(label: str, key: object) -> str:
    """An entry's name. The label helps a reader of the folder."""
    return f"{_slug(label)}-{digest(label, key)}"


def alike(expected: Tensor, answers: Tensor) -> bool:
    """Whether a model's answers are equal but for rounding. A large constant hides no change."""
    centre = expected.mean()
    one, other = ((own - centre).reshape(-1, 1) for own in (expected, answers))
    return Assumptions().agree(one, other)


def _slug(label: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", label.lower())[:40].strip("-") or "x"
