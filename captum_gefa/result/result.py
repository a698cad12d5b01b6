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
from captum_gefa.result.importance import Importance, importance_of
from captum_gefa.result.shapiq import interaction_values
from captum_gefa.result.top import Top, top_of
from captum_gefa.result.view import View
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

    def importance(self, cohorts: Any = None) -> Importance:
        """Each player's mean absolute value over the examples, without the bias that noise adds.

        Its standard error treats the examples as a sample of more. Where their players differ, as
        the words of texts do, each name has the mean over its occurrences.

        Parameters
        ----------
        cohorts : sequence, optional
            A label for each example, in order. Each label gets a mean of its own. Of a part of a
            dataset, it may be a label for each of the dataset's rows.
        """
        return importance_of(self, cohorts)

    def to_shapiq(
        self, example: int = 0, output: int | str | None = None, index: str = "k-SII"
    ) -> Any:
        """One example as `shapiq.InteractionValues`, for shapiq's plots. Needs shapiq.

        Under "k-SII" each player gives up half of its pairs, so that all terms add up to the
        output; under "SII" it keeps its value. Without `interactions`, the index is "SV".
        `output` is as in `plot`.
        """
        return interaction_values(View(self[example]), output, index)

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
        player: int | str | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw one example with matplotlib, and return the axes.

        Parameters
        ----------
        kind : {"auto", "bars", "image", "text", "heat_map", "interactions", "arcs"}
            "auto" is the picture that suits the input. The last two show `interactions`, as a heat
            map or as arcs over the players' names.
        example : int
            Which example.
        output : int or str, optional
            Which of the Result's outputs, by position or name. By default the largest, or a
            generated answer's total. A heat map shows them all.
        top : int, optional
            The most players in bars (15), a heat map (60) or interactions (20); the most arcs (8).
        player : int or str, optional
            Show everyone's interaction with this player in place of their values, such as the
            patches that go with a word.
        ax : Axes, optional
            Where to draw; a new figure by default.
        """
        from captum_gefa.result.drawing import draw

        return draw(self[example], kind, output, top, ax, player)

    def save(self, path: PathLike) -> None:
        """Write the Result atomically, as safetensors. The model is not saved."""
        storage.save(storage.Contents.of(self), path)

    @staticmethod
    def load(
        path: PathLike, device: torch.device | str = "cpu", *, interactions: bool = False
    ) -> "Result":
        """Read a saved Result or a checkpoint, `with_interactions` if asked. No code is run."""
        result = Result(**storage.result_fields(storage.read(path), torch.device(device)))
        return result.with_interactions() if interactions else result


def result_of(description: Description, values: Tensor, **fields: Any) -> Result:
    """Values that came from elsewhere than a log, and so cannot be resumed."""
    return Result(values, **fields, _parts=(Part(len(values), values.shape[-1], description),))
