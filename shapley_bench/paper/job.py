"""One run of a table: its settings, its device, and the folder from which it goes on."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import Field, asdict, field, fields
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from captum_gefa._bar import progress_bar
from captum_gefa.engine.seeds import derive
from captum_gefa.storage.fingerprints import digest, weights_digest
from captum_gefa.storage.store import Store, alike, named

KIND, VERSION = "captum-gefa paper", 1
Record = dict[str, Any]
T = TypeVar("T")


def flag(text: str, *, minimum: float = 1, grows: bool = False) -> Any:
    """A field of a table's settings, an int, float or str, that the command line can override.

    `grows` marks one that changes no finished record, such as the number of examples.
    """
    return field(metadata={"help": text, "minimum": minimum, "grows": grows})


def flags(settings: Any) -> list[Field[Any]]:
    return [own for own in fields(settings) if "help" in own.metadata]


class Job:
    """Keeps each finished piece of work, and refuses a folder that has other settings."""

    def __init__(
        self,
        table: str,
        settings: Any,
        output: Path,
        device: str | None = None,
        data: Path | None = None,
        show_progress: bool = False,
    ) -> None:
        _check(settings)
        self.table, self.settings, self.show_progress = table, settings, show_progress
        self.device, self.output = _device(device), Path(output).expanduser()
        self.data = None if data is None else Path(data).expanduser()
        if self.data is not None and not self.data.is_dir():
            raise NotADirectoryError(f"--data-folder: {self.data} is not a folder")
        if self.output.is_file():
            raise NotADirectoryError(f"--output: {self.output} is a file")
        identity = {"table": digest(table)} | {
            own.name: digest(getattr(settings, own.name))
            for own in fields(settings)
            if not own.metadata.get("grows")
        }
        self._records = Store(KIND, VERSION, self.output / "records", "--output")
        self._records.claim(identity)
        self._cpu: dict[str, float] = {}

    def fetch(self, name: str, make: Callable[[], Record], *inputs: object) -> Record:
        """The saved record, or else `make()`, which is saved: a dict of tensors and JSON values.

        `name` is part of a file name. `inputs` is what the record depends on besides the settings,
        such as the example and the method.
        """

        def timed() -> Record:
            start = time.process_time()
            return {"value": make() | {"cpu_seconds": time.process_time() - start}}

        key = f"{name}-{digest(*inputs)}"
        record = self._records.fetch(key, timed)["value"]
        self._cpu[key] = record["cpu_seconds"]
        return record

    def check_model(self, network: nn.Module, question: object, answers: Tensor) -> None:
        """Refuse a model with other weights than before, or other answers on this device."""
        now = {"answers": answers.detach().cpu()}
        self.check_weights("weights", weights_digest(network))
        saved = self._records.fetch(named("answers", (question, self.device.type)), lambda: now)
        if not alike(saved["answers"], now["answers"]):
            raise self._another("answers")

    def check_weights(self, name: str, weights: str | None) -> None:
        """Refuse a digest other than the first that the folder was given under this name."""
        if self._records.fetch(name, lambda: {"weights": weights})["weights"] != weights:
            raise self._another("weights")

    def _another(self, what: str) -> ValueError:
        return ValueError(
            f"--output: {self.output} holds the results of another {self.settings.model}, whose "
            f"{what} differ; name a new one"
        )

    def scratch(self, name: str, *inputs: object) -> Path:
        """Where to keep the checkpoint of a record that takes long to make."""
        return self.output / "records" / f"{name}-{digest(*inputs)}.safetensors"

    @property
    def cpu_seconds(self) -> float:
        """What the records in use cost, whenever they were made."""
        return sum(self._cpu.values())

    def seed(self, *labels: int | str) -> int:
        """A seed of its own for each example or repeat."""
        return derive(self.settings.seed, *labels)

    def progress(self, items: Iterable[T], label: str, unit: str = "example") -> Iterable[T]:
        return progress_bar(self.show_progress, items, desc=label, unit=unit)

    def summary(self) -> Record:
        about = {"table": self.table, "settings": asdict(self.settings), "device": str(self.device)}
        return about | {"cpu_seconds": self.cpu_seconds}


def _check(settings: Any) -> None:
    for own in flags(settings):
        value, least = getattr(settings, own.name), own.metadata["minimum"]
        if not isinstance(value, str) and not least <= value < math.inf:
            raise ValueError(
                f"--{own.name.replace('_', '-')} must be at least {least}, not {value}"
            )


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"--device: {name!r} cannot be used here ({cause:.200})") from error
    return torch.device(name)
