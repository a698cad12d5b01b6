"""What an explanation returns."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from captum_gefa.engine.queries.meter import REFUSED, TOKENS
from captum_gefa.games.base import Description
from captum_gefa.result import storage
from captum_gefa.result.citations import (
    Citation,
    Origin,
    answer_of,
    citations_of,
    metered,
    origins_of,
)
from captum_gefa.result.fields import Fields, Part
from captum_gefa.result.top import Top, top_of
from captum_gefa.storage.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


class Result(Fields):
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
        (examples,): the values are exact, or reached the `precision` and `top_k` asked for.
    n_background_queries : int
        Rows sent for a background's base value, outside the budget.
    n_resume_queries : int
        Rows that this call sent to see that a resumed model is unchanged, outside the budget.
    kind : str
        "shapley", or what the values are instead: "asymmetric", "causal", a "ranking" of pixels,
        a "deletion_ranking", or "predicted" by a trained network.
    control_variate, sampling, seed
        The settings that were used, with "auto" and None resolved.
    """

    def __repr__(self) -> str:
        from captum_gefa.result.display import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from captum_gefa.result.display import as_html

        return as_html(self)

    def top(self, k: int, by: str = "magnitude") -> Top:
        """Each example's `k` leading players, and whether that set is certain at 95%.

        Parameters
        ----------
        k : int
        by : {"magnitude", "positive", "negative"}
            Who leads: the largest absolute values, the highest values, or the lowest.
        """
        return top_of(self, k, by)

    def citations(self) -> list[Citation]:
        """Each sentence or span of a language model's answer, with the sources that stand out.

        With ``outputs="tokens"`` there is one, for the whole answer.
        """
        return citations_of(self)

    @property
    def answer(self) -> str | None:
        """The language model's answer that is explained."""
        return answer_of(self)

    @property
    def player_origins(self) -> list[Origin]:
        """For each player of a prompt, its `field`, `document` and `title`, as in `Source`."""
        return origins_of(self)

    @property
    def n_tokens(self) -> int | None:
        """Those that `explain_generation` has spent, also in the calls that it resumed."""
        return metered(self, TOKENS)

    @property
    def refused(self) -> list[list[int]]:
        """The players present in each prompt that a language model refused."""
        return metered(self, REFUSED) or []

    def to_dataframe(self) -> "DataFrame":
        """One row per example, output and player, without padding. Needs pandas.

        The columns are example, output (if there is such an axis), player, name, value and
        std_error, with output_name after output where outputs have names. Citations add each
        player's field and document.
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
        storage.save(storage.Contents.of(self), path)

    @staticmethod
    def load(path: PathLike, device: torch.device | str = "cpu") -> "Result":
        """Read a saved Result, or a checkpoint. No code in the file is run."""
        return Result(**storage.result_fields(storage.read(path), torch.device(device)))


def result_of(description: Description, values: Tensor, **fields: Any) -> Result:
    """Values that came from elsewhere than a log, and so cannot be resumed."""
    return Result(values, **fields, _parts=(Part(len(values), values.shape[-1], description),))
