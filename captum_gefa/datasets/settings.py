"""What the user asked for, and what a job settles once for all its rows."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from captum_gefa.datasets.reader import Block
from captum_gefa.engine.options import Options, whole_number
from captum_gefa.explain.image import explain_image
from captum_gefa.explain.text import explain_text
from captum_gefa.storage.fingerprints import fingerprint

ONE_BY_ONE: dict[str, Any] = {"text": explain_text, "image": explain_image}
ENDS_ONLY = Options(n_samples=2, seed=0, control_variate="none", show_progress=False)
_FOR_NUMBERS = ("baselines", "background", "feature_mask", "feature_names")
_NOT_PASSED_ON = {"model", "text", "image", "text_pair", "resume", "sampling"}


@dataclass(frozen=True)
class Settings:
    """The arguments that workers need. See `explain_dataset`."""

    kind: str
    options: Options
    #: The target of all rows, where they do not bring their own.
    target: Any
    batch_size: int | str
    stochastic: bool | None
    baselines: Any
    background: Any
    feature_mask: Any
    feature_names: Any
    #: Keywords for `explain_text` or `explain_image`.
    passed_on: dict[str, Any]
    #: The rows' targets are labels that the data holds.
    labelled: bool
    #: A readable row, and the dtypes of a table's columns where a few rows may not show them.
    example: Block
    dtypes: Mapping[str, Any]

    def __post_init__(self) -> None:
        if self.batch_size != "auto":
            whole_number("batch_size", self.batch_size, minimum=1)
        if self.baselines is not None and self.background is not None:
            raise ValueError("give either baselines or background, not both")
        known: set[str] = set()
        if function := ONE_BY_ONE.get(self.kind):
            known = set(inspect.signature(function).parameters) - _NOT_PASSED_ON
            if given := [name for name in _FOR_NUMBERS if getattr(self, name) is not None]:
                raise ValueError(
                    f"{given[0]} is for tensors and tables, and data was read as {self.kind}; "
                    f"use the keywords of {function.__name__}"
                )
        if unknown := sorted(set(self.passed_on) - known):
            raise TypeError(
                f"explain_dataset() got an unexpected keyword argument {unknown[0]!r} for data "
                f"that was read as {self.kind}"
            )

    def identity(self) -> dict[str, Any]:
        """Everything here that shapes the values, by the user's names."""
        named = {n: getattr(self.options, n) for n in ("n_samples", "precision", "control_variate")}
        named |= {name: getattr(self, name) for name in (*_FOR_NUMBERS, "kind")}
        named["stochastic"] = bool(self.stochastic)
        if self.feature_names is not None:
            named["feature_names"] = list(map(str, self.feature_names))
        return {name: fingerprint(value) for name, value in (named | self.passed_on).items()}


@dataclass(frozen=True)
class Plan:
    """Chosen at a job's start and kept in its manifest, so that every row is treated alike."""

    seed: int
    #: None and "auto" are left to each text or image, whose players differ.
    n_samples: int | None
    control_variate: str
    #: The numbers that the model returns for a row of numbers, before a target is picked.
    n_outputs: int | None
    feature_names: list[str] | None
    shard_size: int

    @property
    def most_at_once(self) -> int:
        """Texts and images share nothing, and nor do rows whose draws adapt."""
        return 1 if self.n_outputs is None or self.control_variate == "learned" else 4096
