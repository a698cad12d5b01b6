"""What passes between the parts of the estimator."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Estimate:
    """Values and their variances, both (..., players)."""

    values: Tensor
    variance: Tensor


@dataclass(frozen=True)
class Observed:
    """Outputs of many scalar games on one design, less each game's output with no player."""

    outputs: Tensor  # (games, queries)
    total: Tensor  # (games,): the output with all players, D
    empty: Tensor  # (games,): what was subtracted

    def __getitem__(self, games: slice | Tensor) -> "Observed":
        return Observed(self.outputs[games], self.total[games], self.empty[games])

    def odd(self, start: int, stop: int) -> Tensor:
        """(v(S) - v(N - S)) / 2 for these pairs: the only part that Shapley values depend on."""
        outputs = self.outputs[:, 2 * start : 2 * stop]
        return (outputs[:, 0::2] - outputs[:, 1::2]) / 2
