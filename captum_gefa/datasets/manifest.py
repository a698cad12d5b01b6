"""The record of which job a folder belongs to."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from captum_gefa.datasets.reader import Block
from captum_gefa.datasets.settings import Plan
from captum_gefa.datasets.worker import Trial
from captum_gefa.storage.files import atomic
from captum_gefa.storage.fingerprints import digest

FORMAT, VERSION = "captum-gefa dataset", 1
#: How far outputs may move, as a share of the largest, on another device. Where the weights are
#: compared too, outputs only need to show other code.
_ROUNDING, _ROUNDING_BESIDE_WEIGHTS = 1e-4, 1e-2


@dataclass
class Manifest:
    #: The arguments that shape the values, as `fingerprint` gives them.
    arguments: dict[str, Any]
    plan: Plan
    weights: str | None
    #: A few rows, each as {"row", "digest", "outputs"}.
    witnesses: list[dict[str, Any]]
    #: None while a stream's end has not been seen.
    n_rows: int | None
    complete: bool = False

    @classmethod
    def of(
        cls, arguments: dict[str, Any], trial: Trial, rows: list[Block], n_rows: int | None
    ) -> "Manifest":
        witnesses = [
            {"row": row.start, "digest": row.digest(), "outputs": trial.answers[row.start]}
            for row in rows
            if row.start in trial.answers
        ]
        return cls(arguments, trial.plan, trial.weights, witnesses, n_rows)

    @classmethod
    def load(cls, path: Path) -> "Manifest":
        try:
            record = json.loads(path.read_text("utf-8"))
            name, version = record.pop("format"), record.pop("version")
            if name == FORMAT and version <= VERSION:
                return cls(**record | {"plan": Plan(**record["plan"])})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is damaged, or is not a {FORMAT} manifest") from error
        if name != FORMAT:
            raise ValueError(f"{path} is not a {FORMAT} manifest")
        raise ValueError(
            f"{path} has format version {version}, newer than the {VERSION} that this "
            "captum-gefa reads; upgrade captum-gefa"
        )

    def save(self, path: Path) -> None:
        with atomic(path) as scratch:
            record = {"format": FORMAT, "version": VERSION, **asdict(self)}
            scratch.write_text(json.dumps(record, indent=1) + "\n", "utf-8")

    @property
    def job(self) -> str:
        """A hash that marks this job's shards."""
        return digest(self.arguments, self.plan.seed, self.weights, self.witnesses)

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
        digests = {row.start: row.digest() for row in rows}
        moved = [
            w["row"] for w in self.witnesses if digests.get(w["row"]) not in (None, w["digest"])
        ]
        if moved and then.get("target") == now.get("target"):
            changed.append(f"data or targets (row {moved[0]})")
        return changed

    def other_model(self, trial: Trial) -> list[str]:
        if self.weights != trial.weights:
            return ["model (its weights)"]
        shared = [w for w in self.witnesses if w["row"] in trial.answers]
        if not shared:
            return [f"model (it fails on row {self.witnesses[0]['row']})"]
        rounding = _ROUNDING if self.weights is None else _ROUNDING_BESIDE_WEIGHTS
        allowed = rounding * max(np.abs(w["outputs"]).max() for w in shared)
        for witness in shared:
            then, now = np.array(witness["outputs"]), np.array(trial.answers[witness["row"]])
            steady = trial.steady and not self.arguments.get("stochastic")
            if then.shape != now.shape or (steady and np.abs(then - now).max() > allowed):
                return [f"model (its output for row {witness['row']})"]
        return []


def _difference(name: str, then: Any, now: Any) -> str:
    hashed = isinstance(then, dict) or isinstance(now, dict)
    return name if hashed else f"{name} ({then!r} then, {now!r} now)"
