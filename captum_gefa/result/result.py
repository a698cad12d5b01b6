"""What an explanation returns."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from captum_gefa.games.base import Description
from captum_gefa.storage.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

PER_EXAMPLE = ("values", "std_error", "base_value", "output", "n_queries", "exact", "converged")


@dataclass(frozen=True)
class Part:
    """Consecutive examples of a Result that came from one game."""

    n_examples: int
    n_players: int
    description: Description = field(default_factory=Description)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Shapley values and their standard errors.

    Attributes
    ----------
    values, std_error : Tensor
        (examples, [outputs,] players), one entry per player, in order of group id. Examples
        with fewer players than others are padded with zeros.
    base_value, output : Tensor
        (examples, [outputs]): the model's output with no player and with all of them.
    n_queries : Tensor
        (examples,): rows sent to the model.
    exact : Tensor
        (examples,): every coalition was queried.
    converged : Tensor
        (examples,): the values are exact, or reached the `precision` that was asked for.
    n_background_queries : int
        Rows sent for a background's base value, outside the budget.
    kind : str
        "shapley", or what the values are instead: "asymmetric", "causal", a "ranking" of pixels,
        a "deletion_ranking", or "predicted" by a trained network.
    control_variate, sampling, seed
        The settings that were used, with "auto" and None resolved.
    """

    values: Tensor
    std_error: Tensor
    base_value: Tensor
    output: Tensor
    n_queries: Tensor
    exact: Tensor
    converged: Tensor
    _parts: tuple[Part, ...]
    n_background_queries: int = 0
    kind: str = "shapley"
    control_variate: str = "none"
    sampling: str = "stratified"
    seed: int | None = None
    #: What `resume=` needs, one entry per game; None if the Result cannot be resumed.
    _runs: list[dict[str, Any]] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, examples: int | slice) -> "Result":
        """One example or a slice of them, with less padding, as a Result that cannot be resumed."""
        chosen = self._chosen(examples)
        parts, start = [], 0
        for part in self._parts:
            own = [k - start for k in chosen if start <= k < start + part.n_examples]
            if own:
                parts.append(Part(len(own), part.n_players, _of_examples(part.description, own)))
            start += part.n_examples
        rows: dict[str, Any] = {name: getattr(self, name)[list(chosen)] for name in PER_EXAMPLE}
        for name in ("values", "std_error"):
            rows[name] = rows[name][..., : max(part.n_players for part in parts)]
        return replace(self, **rows, _parts=tuple(parts), _runs=None)

    def _chosen(self, examples: int | slice) -> range:
        if isinstance(examples, slice):
            chosen = range(len(self))[examples]
            if not chosen or chosen.step < 0:
                raise IndexError(f"{examples} must pick some of the {len(self)} examples, in order")
            return chosen
        if isinstance(examples, bool) or not hasattr(examples, "__index__"):
            raise TypeError(f"a Result takes an example's number or a slice, not {examples!r}")
        if not -len(self) <= examples < len(self):
            raise IndexError(f"example {examples} is out of range for {len(self)} examples")
        return range(len(self))[int(examples) % len(self) :][:1]

    @property
    def player_names(self) -> list[list[str]]:
        """For each example, the names of its players."""
        names = []
        for part in self._parts:
            own = part.description.player_names or [str(i) for i in range(part.n_players)]
            names += [own] * part.n_examples
        return names

    @property
    def output_names(self) -> list[str] | None:
        """The names of the outputs, if the game has any."""
        return self._parts[0].description.output_names

    @property
    def attributions(self) -> Tensor | tuple[Tensor, ...]:
        """The values in the inputs' shape, as `attribute` returns them.

        A group's value is repeated on each of its elements. Without such a shape, `values`.
        """
        layout = self._parts[0].description.layout
        return self.values if layout is None or len(self._parts) > 1 else layout.spread(self.values)

    def __repr__(self) -> str:
        from captum_gefa.result.display import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from captum_gefa.result.display import as_html

        return as_html(self)

    def to_dataframe(self) -> "DataFrame":
        """One row per example, output and player, without padding. Needs pandas.

        The columns are example, output (if there is such an axis), player, name, value and
        std_error, with output_name after output where outputs have names.
        """
        from captum_gefa.result.display import as_dataframe

        return as_dataframe(self)

    def plot(
        self,
        kind: str = "auto",
        *,
        example: int = 0,
        output: int | str | None = None,
        top: int | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw one example with matplotlib, and return the axes.

        Parameters
        ----------
        kind : {"auto", "bars", "image", "text", "heat_map"}
            "auto" is the picture that suits the input.
        example : int
            Which example.
        output : int or str, optional
            Which of the Result's outputs, by position or name. By default the largest, or a
            generated answer's total. A heat map shows them all.
        top : int, optional
            The most players in bars (15) or a heat map (60).
        ax : Axes, optional
            Where to draw; a new figure by default.
        """
        from captum_gefa.result.drawing import draw

        return draw(self[example], kind, output, top, ax)

    def save(self, path: PathLike) -> None:
        """Write the Result atomically, as safetensors. The model is not saved."""
        from captum_gefa.result.storage import save

        save(self, path)

    @staticmethod
    def load(path: PathLike, device: torch.device | str = "cpu") -> "Result":
        """Read a saved Result. No code in the file is run."""
        from captum_gefa.result.storage import load

        return load(path, torch.device(device))


def _of_examples(description: Description, examples: list[int]) -> Description:
    def pick(tensor: Tensor) -> Tensor:
        return tensor if len(tensor) == 1 else tensor[examples]

    layout = description.layout
    if layout is not None:
        layout = replace(layout, players=tuple(map(pick, layout.players)))
    data = {name: pick(tensor) for name, tensor in description.data.items()}
    return replace(description, layout=layout, data=data)
