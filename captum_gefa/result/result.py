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
    """Shapley values with their standard errors, as the explaining calls return them.

    Printing shows the strongest players of up to 3 examples. `len(result)` counts the examples, and
    `result[i]`, `result[:10]`, `result[[2, 7]]` or a bool mask picks some. An axis in brackets is
    there only if several outputs are explained.

    Attributes
    ----------
    values : Tensor
        (examples, [outputs,] players), on the scale of the model's output, in float64 where the
        device has it. Examples with fewer players than others are padded with zeros. Shapley values
        sum to `output - base_value`, except with `sampling="bernoulli"`.
    std_error : Tensor
        Shaped like `values`. A 95% interval is 1.96 of these to each side, and includes the noise
        of a background or a random model. It is 0 for an exact value, infinite where the queries
        are too few to tell or no output ever changed, and NaN for a method that has none.
    base_value, output : Tensor
        (examples, [outputs]): the model's output with no player and with all of them.
    n_queries : Tensor
        (examples,): the rows sent to the model, checks included.
    exact : Tensor
        (examples,) bool: every coalition was queried, and the model is not known to be random.
    converged : Tensor
        (examples,) bool: the values are exact, or met the `precision`, `top_k` or default goal at
        which the call was to stop.
    n_background_queries : int
        Rows sent outside the budget for a background's base value, or by a trained explainer to see
        that its model is unchanged.
    n_resume_queries : int
        Rows that this call sent, outside the budget, to see that a resumed model is unchanged.
    kind : str
        "shapley", or what the values are instead: "asymmetric", "causal", a "ranking" of pixels, a
        "deletion_ranking", or "predicted" by a trained network.
    control_variate : str
        The most elaborate one that was used; "logit" is a linear fit on the outputs' log-odds.
    sampling : str
        How the coalitions were drawn.
    seed : int or None
        The one that was given or drawn, with which the call can be repeated.

    Examples
    --------
    >>> from captum_gefa import shapley_values
    >>> result = shapley_values(lambda masks: masks.sum(1) ** 2, 3)
    >>> low, high = (result.values + z * result.std_error for z in (-1.96, 1.96))
    >>> ax = result.plot()
    """

    def __repr__(self) -> str:
        from captum_gefa.result.display import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from captum_gefa.result.display import as_html

        return as_html(self)

    def top(self, k: int, by: str = "magnitude") -> Top:
        """Find each example's `k` leading players, and whether that set is certain at 95%.

        Parameters
        ----------
        k : int
            How many, from 1 to the number of players.
        by : {"magnitude", "positive", "negative"}, default "magnitude"
            Who leads: the largest absolute values, those that raise the output most, or those that
            lower it most.

        Returns
        -------
        Top
            `players` and `values` are (examples, [outputs,] k), with `names` to match, and
            `certain` is (examples, [outputs]).
        """
        return top_of(self, k, by)

    def citations(self) -> list[Citation]:
        """List the sources that stand out for each sentence or span of a language model's answer.

        A source has at least 15% of the strongest one's value, at least 0.5 in log-probability or
        0.15 in survival, and is 1.5 standard errors above zero. Documents that say the same share
        the credit.

        Returns
        -------
        list of Citation
            One for each part of the answer; with `outputs="tokens"`, one for the whole.
        """
        return citations_of(self)

    @property
    def answer(self) -> str | None:
        """From `explain_generation`: the answer that is explained. Otherwise None."""
        return answer_of(self)

    @property
    def player_origins(self) -> list[Origin]:
        """For each player of a prompt, a named tuple of its `field`, `document` and `title`.

        `document` is a position in that field's list. Each is None where it does not apply.
        """
        return origins_of(self)

    @property
    def n_tokens(self) -> int | None:
        """The tokens that `explain_generation` has spent, with those of resumed calls; or None."""
        return metered(self, TOKENS)

    @property
    def refused(self) -> list[list[int]]:
        """For each prompt that a language model refused, the positions of the players in it."""
        return metered(self, REFUSED) or []

    def importance(self, cohorts: Any = None) -> Importance:
        """Give each player's mean absolute value over the examples, less the bias that noise adds.

        Its standard error treats the examples as a sample of more. Where their players differ, as
        the words of texts do, each name has the mean over its occurrences.

        Parameters
        ----------
        cohorts : sequence, optional
            A label for each example, in order, with at most 1,024 different ones. Each label gets a
            mean of its own. For a part of a dataset, it may hold a label for each of the dataset's
            rows. By default there is one mean.

        Returns
        -------
        Importance
            To print or plot. `values` and `std_error` are `([labels,] [outputs,] players)`.
        """
        return importance_of(self, cohorts)

    def to_shapiq(
        self, example: int = 0, output: int | str | None = None, index: str = "k-SII"
    ) -> Any:
        """Convert one example for shapiq's plots. Needs the `shapiq` extra.

        Parameters
        ----------
        example : int, default 0
            Its position.
        output : int or str, optional
            One of the Result's outputs, by position or name. By default the largest, or a generated
            answer's total.
        index : {"k-SII", "SII"}, default "k-SII"
            Under "k-SII" each player gives up half of its pairs, so that all terms add up to the
            output. Under "SII" it keeps its value. Without `interactions`, the index is "SV".

        Returns
        -------
        shapiq.InteractionValues
            The base value, each player's term and any pairs.
        """
        return interaction_values(View(self[example]), output, index)

    def to_dataframe(self) -> "DataFrame":
        """Give a pandas frame with one row per example, output and player, without padding.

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
        """Draw one example with matplotlib: red raises the output, and blue lowers it.

        In an image, a text or a heat map, a value within 3 standard errors of zero is paler, and
        one whose error is unknown has no colour. Text that is no player is grey.

        Parameters
        ----------
        kind : {"auto", "bars", "image", "text", "heat_map", "interactions", "arcs"}, default "auto"
            "auto" tints an image, colours a text, shows a generated answer as a heat map of outputs
            by players, and otherwise draws bars with 95% intervals. The last two show the Result's
            `interactions`, as a heat map or as arcs over the players' names.
        example : int, default 0
            Its position.
        output : int or str, optional
            One of the Result's outputs, by position or name. By default the largest, or a generated
            answer's total. A heat map shows them all.
        top : int, optional
            The most players to show: by default 15 bars, 60 in a heat map or 20 in "interactions";
            or the most arcs, by default 8. An image or a text shows all.
        player : int or str, optional
            A player's position or name. Show everyone's interaction with it in place of their
            values, such as the patches that go with a word.
        ax : matplotlib Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        matplotlib Axes
            `ax.figure.savefig(path)` writes the picture.
        """
        from captum_gefa.result.drawing import draw

        return draw(self[example], kind, output, top, ax, player)

    def save(self, path: PathLike) -> None:
        """Write the Result to one safetensors file, atomically, for `Result.load`.

        It holds every coalition and its outputs, and any text or image, but not the model.

        Parameters
        ----------
        path : str or Path
            The file. One that exists is replaced.
        """
        storage.save(storage.Contents.of(self), path)

    @staticmethod
    def load(
        path: PathLike, device: torch.device | str = "cpu", *, interactions: bool = False
    ) -> "Result":
        """Read a saved Result or a checkpoint. No code is run, and a damaged file is refused.

        Parameters
        ----------
        path : str or Path
            What `save` or a call's `checkpoint` wrote.
        device : torch.device or str, default "cpu"
            Where its tensors go.
        interactions : bool, default False
            Also estimate pairwise interactions, from the saved queries.

        Returns
        -------
        Result
            A call can go on from it, as `resume`.
        """
        result = Result(**storage.result_fields(storage.read(path), torch.device(device)))
        return result.with_interactions() if interactions else result


def result_of(description: Description, values: Tensor, **fields: Any) -> Result:
    """Values that came from elsewhere than a log, and so cannot be resumed."""
    return Result(values, **fields, _parts=(Part(len(values), values.shape[-1], description),))
