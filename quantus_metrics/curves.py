"""What a model says as features go: deletion and agreement curves, and their areas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries, sum_dtype
from captum_gefa.games.table.averaged import AveragedGame
from captum_gefa.models import borrowing
from captum_gefa.models.scales import scaled
from quantus_metrics.arrays import REGRESSOR, chunks
from quantus_metrics.classifier import (
    Classifier,
    as_table,
    check_classes,
    in_unit_range,
    is_distribution,
    only_output,
)
from quantus_metrics.examples import Examples
from quantus_metrics.games import IdGame, ValueGame, removal_game
from quantus_metrics.ranking import count_features, rank, share_of

#: BONES's shares of the features that are kept or removed.
SHARES = (0.01, 0.05, 0.1, 0.15, 0.25, 0.5, 0.75, 0.85, 0.9, 0.95, 0.99)
#: The most model queries for one example's deletion curve.
MAX_STEPS = 2**22
_MASK_ELEMENTS = 2**24


class Curve(NamedTuple):
    """One example's curve.

    Attributes
    ----------
    shares : ndarray
        (points,): the share of its features that were removed or kept, from 0 to 1.
    values : ndarray
        (points,): the model's probability, output or agreement there.
    """

    shares: np.ndarray
    values: np.ndarray


def naopc(curve: Curve) -> float:
    """The mean relative drop of a deletion curve, each step weighing as much as it removed."""
    return float(np.diff(curve.shares) @ (1 - curve.values[1:] / curve.values[0]))


def aopc(curve: Curve) -> float:
    """The same in the curve's own units."""
    return float(np.diff(curve.shares) @ (curve.values[0] - curve.values[1:]))


def area(curve: Curve) -> float:
    """The trapezoid area over the span of the shares, so that a curve at 1 scores 1."""
    heights = (curve.values[1:] + curve.values[:-1]) / 2
    return float(np.diff(curve.shares) @ heights / np.ptp(curve.shares))


@dataclass(frozen=True)
class Ranked:
    """Some rows of the examples, with their features in order, and the model that judges them."""

    examples: Examples
    rows: slice
    #: (rows, features), from `ranking.feature_scores`.
    scores: Tensor
    classifier: Classifier
    seed: int = 0
    batch_size: int | str = "auto"

    def deletion_curves(
        self, classes: Tensor | None, step: int, softmax: bool | None
    ) -> list[Curve]:
        """The probability of each row's class, from intact to empty, `step` features at a time.

        Without classes, it is a regressor's output.
        """
        sizes = count_features(self.scores).tolist()
        if math.ceil(max(sizes) / step) > MAX_STEPS:
            raise ValueError(
                f"{max(sizes)} features make more than {MAX_STEPS} steps; raise features_in_step"
            )
        counts = [torch.arange(0, size + step, step).clamp(max=size) for size in sizes]
        reader = _Output() if classes is None else _Probability(self.classifier, classes, softmax)
        game = removal_game(self.examples, self.rows, self.classifier, reader, self.batch_size)
        readings = self._ask(game, counts, keep=False)
        return [
            Curve(count.numpy() / size, reader.settle(reading, game.example_name(row)))
            for row, (count, size, reading) in enumerate(zip(counts, sizes, readings, strict=True))
        ]

    def agreement_curves(
        self,
        shares: Sequence[float],
        keep: bool,
        softmax: bool | None = None,
        evaluator: Classifier | None = None,
    ) -> list[Curve]:
        """1 where the top class is still the model's own, with the top shares kept or removed."""
        sizes = count_features(self.scores)
        wanted = share_of(sizes[:, None], torch.tensor(shares, dtype=torch.float64))
        intact = sizes[:, None] * keep
        read = _Chances(self.classifier, softmax)
        game = removal_game(self.examples, self.rows, self.classifier, read, self.batch_size)
        if evaluator is None:
            classes = self._top_classes(game, torch.cat([intact, wanted], 1), keep)
            agree = classes[:, 1:] == classes[:, :1]
        else:
            judge = (evaluator, _Chances(evaluator, softmax), self.batch_size)
            judged = ValueGame(self.examples, self.rows, *judge, shows_mask=True)
            original = self._top_classes(game, intact, keep)
            agree = self._top_classes(judged, wanted, keep) == original
        return [Curve(np.array(shares), row) for row in agree.double().numpy()]

    def _top_classes(self, game: ValueGame | IdGame, counts: Tensor, keep: bool) -> Tensor:
        """With few features, several shares come to the same count."""
        distinct, places = zip(*(row.unique(return_inverse=True) for row in counts), strict=True)
        answers = [row.argmax(1) for row in self._ask(game, distinct, keep)]
        return torch.stack([row[place] for row, place in zip(answers, places, strict=True)])

    def _ask(
        self, game: ValueGame | IdGame, counts: Sequence[Tensor], keep: bool
    ) -> Sequence[Tensor]:
        """Per row, the outputs with each count of its top features kept alone, or removed."""
        ranks = rank(self.scores, self.seed, self.rows.start).to(game.device)[:, game.ids]
        lengths = [len(count) for count in counts]
        tops = torch.cat(list(counts)).to(game.device, torch.int32)
        owners = torch.repeat_interleave(torch.tensor(lengths)).to(game.device)
        at_once = max(_MASK_ELEMENTS // (game.n_players * game.batch_size), 1) * game.batch_size
        asked, outputs = game if game.background_weights is None else AveragedGame(game), []
        with borrowing():
            for part in chunks(len(tops), at_once):
                masks = (torch.lt if keep else torch.ge)(ranks[owners[part]], tops[part, None])
                outputs.append(ask(asked, Queries(masks, owners[part], 0 * owners[part])))
        return torch.cat(outputs).cpu().split(lengths)


def _takes_logits(classifier: Classifier, softmax: bool | None, n_outputs: int) -> bool | None:
    """Whether the model's scores are logits; None if only their values can tell."""
    if classifier.problem_type == "regression":
        raise ValueError("the model is a regressor, and this score needs a class's probability")
    if classifier.ends_in_probabilities:
        return False
    if softmax is None and classifier.ends_in_logits:
        return True
    if softmax is None and n_outputs == 1:
        raise ValueError(
            "the model has one output, which is taken to stand for class 1; pass softmax=False "
            f"if it is a probability, or softmax=True if it is a logit{REGRESSOR}"
        )
    return softmax


class _Output:
    def __call__(self, scores: Tensor, rows: Tensor) -> Tensor:
        return only_output(scores)

    def settle(self, readings: Tensor, name: str) -> np.ndarray:
        return readings.double().numpy().copy()


class _Probability:
    """Reads a class's score both as a probability and as a logit, for `settle` to choose."""

    def __init__(self, classifier: Classifier, classes: Tensor, softmax: bool | None) -> None:
        self.classifier, self.classes, self.softmax = classifier, classes, softmax
        self.logits: bool | None = None

    def __call__(self, scores: Tensor, rows: Tensor) -> Tensor:
        scores = as_table(scores)
        self.logits = _takes_logits(self.classifier, self.softmax, scores.shape[1])
        if self.softmax:
            self.logits = self.classifier.needs_softmax(scores)
        check_classes("y_batch", self.classes, scores.shape[1])
        fits = in_unit_range(scores) if self.logits is False else is_distribution(scores)
        if self.logits is False and not (fits | scores.isnan().any(1)).all():
            raise ValueError(
                f"the model's outputs run from {float(scores.min()):.3g} to "
                f"{float(scores.max()):.3g}, so they are no probabilities; pass softmax=True if "
                "they are logits"
            )
        given = scores.to(sum_dtype(scores.device))
        soft = scaled(given, "probability", self.classifier.problem_type)
        if scores.shape[1] == 1:
            given, soft = (torch.cat([1 - p, p], 1) for p in (given, soft))
        classes = self.classes.to(scores.device)[rows.to(scores.device), None]
        picked = [given.gather(1, classes).clamp(0, 1), soft.gather(1, classes)]
        return torch.cat([*picked, (~fits[:, None]).to(soft.dtype)], 1)

    def settle(self, readings: Tensor, name: str) -> np.ndarray:
        """One example's curve. Scores that always add up to 1 are probabilities already."""
        given, soft, misfits = readings.T
        logits = bool(misfits.any()) if self.logits is None else self.logits
        curve = (soft if logits else given).double().numpy().copy()
        if curve[0] < np.finfo(np.float32).tiny:
            raise ValueError(
                f"the model gives {name} a probability of zero for its class in y_batch, and "
                "nAOPC divides by it; pass the predicted classes"
            )
        return curve


@dataclass(frozen=True)
class _Chances:
    """Reads every class's probability, so that a pool's rows can be averaged."""

    classifier: Classifier
    softmax: bool | None

    def __call__(self, scores: Tensor, rows: Tensor) -> Tensor:
        scores = as_table(scores)
        logits = _takes_logits(self.classifier, self.softmax, scores.shape[1])
        chances = scores.to(sum_dtype(scores.device))
        if logits is not False:
            fits = is_distribution(scores)[:, None] & (scores.shape[1] > 1)
            chances = torch.where(fits, chances, scaled(chances, "probability"))
        return chances if scores.shape[1] > 1 else torch.cat([1 - chances, chances], 1)
