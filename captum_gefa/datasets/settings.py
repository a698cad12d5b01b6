"""What the user asked for, and what a job settles once for all its rows."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from captum_gefa.datasets.reader import Block
from captum_gefa.engine.options import Options, whole_number
from captum_gefa.explain.image import explain_image
from captum_gefa.explain.text import explain_text
from captum_gefa.games.table.players import Players
from captum_gefa.storage.fingerprints import fingerprint

ONE_BY_ONE: dict[str, Any] = {"text": explain_text, "image": explain_image}
ENDS_ONLY = Options(n_samples=2, seed=0, control_variate="none", show_progress=False)
_FOR_NUMBERS = ("baselines", "background", "feature_mask", "feature_names")
#: A default shard holds at most this many rows, and numbers.
_SHARD_ROWS, SHARD_NUMBERS = 4096, 2**22
#: The players of a larger row's elements are not recorded.
_MOST_GROUPED = 2**14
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
    #: Of the background's rows.
    weights: Any = None
    output_names: Any = None
    #: The data is an iterable, which may give batches by mistake.
    streamed: bool = False

    def __post_init__(self) -> None:
        if self.batch_size != "auto":
            whole_number("batch_size", self.batch_size, minimum=1)
        if self.baselines is not None and self.background is not None:
            raise ValueError("give either baselines or background, not both")
        if isinstance(self.output_names, str):
            raise TypeError("output_names must be a list of names, not one string")
        known: set[str] = set()
        if function := ONE_BY_ONE.get(self.kind):
            known = set(inspect.signature(function).parameters) - _NOT_PASSED_ON
            if given := [
                name for name in (*_FOR_NUMBERS, "output_names") if getattr(self, name) is not None
            ]:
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
        if self.options.top_k is not None:
            named |= {"top_k": self.options.top_k, "top_by": self.options.top_by}
        if self.weights is not None:
            named["background's weights"] = self.weights
        return {name: fingerprint(value) for name, value in (named | self.passed_on).items()}

    def n_explained(self, n_outputs: int) -> int:
        return n_outputs if self.example.targets is None and self.target is None else 1

    def names_of_outputs(self, own: list[str] | None, n_outputs: int) -> list[str] | None:
        """The user's, or else the model's `own`."""
        if self.output_names is None:
            return own if own and len(own) == n_outputs else None
        if len(names := list(map(str, self.output_names))) != n_outputs:
            raise ValueError(f"output_names has {len(names)} names for {n_outputs} outputs")
        return names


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
    #: For reading rows of numbers back. Older folders lack these.
    kind: str = "shapley"
    output_names: list[str] | None = None
    layout: dict[str, Any] | None = None
    #: The values are moved towards an even split, which `Result.importance` allows for.
    shrunk: bool = False

    @property
    def most_at_once(self) -> int:
        """Texts and images share nothing, and nor do rows whose draws adapt."""
        return 1 if self.n_outputs is None or self.control_variate == "learned" else 4096


def rows_in_a_shard(numbers_per_row: int) -> int:
    return max(min(SHARD_NUMBERS // max(numbers_per_row, 1), _SHARD_ROWS), 1)


def layout_of(players: Players) -> dict[str, Any] | None:
    """Where the players lie in a row, as JSON."""
    grouped = not np.array_equal(players.of_element, np.arange(len(players.of_element)))
    if grouped and len(players.of_element) > _MOST_GROUPED:
        return None
    layout = {"shape": list(players.shapes[0]), "columns": players.element_names}
    return layout | {
        "players": players.of_element.tolist() if grouped else None,
        "groups": players.group_names,
    }
