"""A folder of attributions and finished repeats, from which an interrupted run goes on."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from captum_gefa.storage.files import PathLike, read_tree, write_tree

KIND, VERSION = "captum-gefa retraining", 1
_JOB = "job.safetensors"
T = TypeVar("T")


class Store:
    """Tensors by name, for one job. Without a folder, it keeps nothing.

    Parameters
    ----------
    job : mapping
        A digest of each argument that all entries depend on, by the name that the user knows.
    """

    #: The files' format, and what the user calls the folder.
    kind, version, argument = KIND, VERSION, "folder"

    def __init__(
        self, folder: PathLike | None = None, job: Mapping[str, str] | None = None
    ) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        if self.folder is not None:
            self._open(self.folder, dict(job or {}))

    def fetch(self, kind: str, key: Callable[[], str], make: Callable[[], T]) -> T:
        """The saved tensor or tree, or else a new one, which is saved. `key` is its digest."""
        if self.folder is None:
            return make()
        path = self.folder / f"{kind}-{key()}.safetensors"
        if path.exists():
            return self._read(path, "delete this file, and it is made again")["value"]
        value = make()
        write_tree(path, self.kind, self.version, {"value": value})
        return value

    def _open(self, folder: Path, job: dict[str, str]) -> None:
        if folder.exists() and not folder.is_dir():
            raise NotADirectoryError(f"{self.argument}: {folder} is a file")
        folder.mkdir(parents=True, exist_ok=True)
        entries = [path.name for path in folder.glob("[!.]*") if path.name != _JOB]
        if not entries:  # nothing is lost, so a call that failed early does not claim the folder
            write_tree(folder / _JOB, self.kind, self.version, {"job": job})
        if not (folder / _JOB).exists():
            raise ValueError(
                f"{self.argument}: {folder} holds other files, such as {entries[0]}; name a new one"
            )
        saved = self._read(folder / _JOB, "name a new folder")["job"]
        if changed := [name for name in job if saved.get(name) != job[name]]:
            raise ValueError(
                f"{self.argument}: {folder} belongs to another job, with different "
                f"{', '.join(changed)}; name a new one"
            )

    def _read(self, path: Path, advice: str) -> dict:
        try:
            return read_tree(path, self.kind, self.version)[1]
        except ValueError as error:
            if "upgrade" in str(error):
                raise
            raise ValueError(f"{error}; {advice}") from error
