"""Why one order of deletion beats another, measured on the saved curves and answers."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from shapley_bench.paper.intervals import interval
from shapley_bench.paper.job import Record
from shapley_bench.paper.table import Measure

SURE = 0.99


def causes(reviews: Sequence[dict[str, Record]]) -> list[Measure]:
    """Under token removal, as shares of a review's tokens."""

    def measure(name: str, score: Callable[[Record], float], lower_wins: bool) -> Measure:
        scores = {method: [score(review[method]) for review in reviews] for method in reviews[0]}
        return Measure(name, scores, lower_wins=lower_wins, digits=2)

    return [
        measure("Until flip", lambda record: until_flip(record["curves"]["Token removal"]), True),
        measure("Adjacent", lambda record: adjacent(record["scores"]), False),
    ]


def until_flip(curve: Tensor) -> float:
    """The share of tokens deleted when the probability first falls below a half; 1 if never."""
    below = (curve < 0.5).nonzero()
    return int(below[0]) / (len(curve) - 1) if len(below) else 1.0


def adjacent(scores: Tensor) -> float:
    """The share of the top quarter of tokens that lie next to another of them."""
    top = scores.argsort(descending=True, stable=True)[: max(len(scores) // 4, 2)]
    return float(((top[:, None] - top).abs() == 1).any(1).double().mean())


def saturation(answers: Record, n_players: int) -> Tensor:
    """For each quarter of the sizes, the share of answers that are sure of the first's class.

    The first answer is the whole review's. A quarter without answers is NaN.
    """
    sizes = torch.from_numpy(np.unpackbits(answers["coalitions"].numpy(), axis=1)).sum(1)
    quarters = (4 * sizes // n_players).clamp(max=3)
    sure = answers["logits"].softmax(1)[:, answers["logits"][0].argmax()] > SURE
    return torch.stack([sure[quarters == quarter].double().mean() for quarter in range(4)])


def saturation_note(records: Sequence[Record]) -> str:
    shares = np.array([record["saturation"].numpy() for record in records]).T
    known = (quarter[np.isfinite(quarter)] for quarter in shares)
    cells = [interval(quarter).text(2) if len(quarter) else "unknown" for quarter in known]
    return (
        f"From the smallest quarter of sizes to the largest, the class stays above {SURE} in "
        f"these shares of GEFA's coalitions: {', '.join(cells)}."
    )
