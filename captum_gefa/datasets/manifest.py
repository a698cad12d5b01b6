"""The record of which job a folder belongs to."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from captum_gefa.datasets.reader import Block
from captum_gefa.datasets.settings import Plan
from captum_gefa.datasets.witnesses import Witness
from captum_gefa.games.table.players import Players
from captum_gefa.storage.files import Damaged, atomic
from captum_gefa.storage.migrations import dataset_v1

FORMAT, VERSION = "captum-gefa dataset", 2


@dataclass
class Manifest:
    #: A hash that marks this job's shards.
    job: str
    #: The arguments that shape the values, as `fingerprint` gives them.
    arguments: dict[str, Any]
    plan: Plan
    #: As in the job's first `Trial`.
    weights: str | None
    eps: float
    witnesses: list[Witness]
    #: None while a stream's end has not been seen.
    n_rows: int | None
    complete: bool = False
    #: The `Reader`'s record. Older folders lack it.
    reading: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Manifest":
        try:
            record = json.loads(path.read_text("utf-8"))
            version = {FORMAT: record.pop("version")}[record.pop("format")]
            if version <= VERSION:
                record = dataset_v1.upgraded(record) if version == 1 else record
                return cls(**record | {"plan": Plan(**record["plan"])})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Damaged(
                f"{path} is damaged, or is not a {FORMAT} manifest. Delete this one file and "
                "repeat the call, which restores it and keeps the finished rows."
            ) from error
        raise ValueError(
            f"{path} has format version {version}, newer than the {VERSION} that this "
            "captum-gefa reads; upgrade captum-gefa"
        )

    def save(self, path: Path) -> None:
        with atomic(path) as scratch:
            record = {"format": FORMAT, "version": VERSION, **asdict(self)}
            scratch.write_text(json.dumps(record) + "\n", "utf-8")

    def players(self) -> Players | None:
        """Where the players lie in a row of numbers, if that is known."""
        if (layout := self.plan.layout) is None:
            if (names := self.plan.feature_names) is None or self.arguments["feature_mask"]:
                return None
            return Players(np.arange(len(names)), ((len(names),),), names)
        numbers = np.array(layout["players"] or range(math.prod(layout["shape"])))
        return Players(numbers, (tuple(layout["shape"]),), layout["columns"], layout["groups"])

    def other_arguments(
        self, arguments: dict[str, Any], seed: int | None, n_rows: int | None, rows: list[Block]
    ) -> list[str]:
        """What differs, as far as can be told without the model."""
        then = self.arguments | {"seed": self.plan.seed}
        now = arguments | {"seed": self.plan.seed if seed is None else seed}
        if None not in (self.n_rows, n_rows):
            then["number of rows"], now["number of rows"] = self.n_rows, n_rows
        changed = [
            _difference(name, then.get(name), now.get(name))
            for name in then | now
            if then.get(name) != now.get(name)
        ]
        now_at = {row.start: row for row in rows}
        ends = (own for own in self.witnesses if "masks" not in own and own["row"] in now_at)
        moved = [own["row"] for own in ends if not now_at[own["row"]].has(own["digest"])]
        if moved and then.get("target") == now.get("target"):
            changed.append(f"data or targets (row {moved[0]})")
        return changed


def _difference(name: str, then: Any, now: Any) -> str:
    hashed = isinstance(then, dict) or isinstance(now, dict)
    return name if hashed else f"{name} ({then!r} then, {now!r} now)"
