"""Shapley residuals: how much of each player's effect its Shapley value hides."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa._warn import warn
from shap_adapters._parameters import CLASSICAL
from shap_adapters.classical.enumeration import every_coalition
from shap_adapters.classical.playing import Device, Games, Play, Value

#: The whole game is held in memory.
MAX_PLAYERS, MAX_NUMBERS = 24, 2**26


@dataclass(frozen=True, eq=False)
class Residuals:
    """What `shapley_residuals` returns. Each tensor is (examples, [outputs,] players).

    Attributes
    ----------
    values : Tensor
        The Shapley values.
    norm : Tensor
        The residual's norm over the edges of the cube of coalitions. It is zero exactly when the
        player's marginal contribution is the same to every coalition. It grows with the number of
        players, so compare games by `share`.
    share : Tensor
        `norm` over the norm of the player's marginal contributions, from 0 to 1. A player that
        never contributes has 0.
    """

    values: Tensor
    norm: Tensor
    share: Tensor


@documented(CLASSICAL, ESTIMATOR)
def shapley_residuals(
    value: Value,
    n_players: int | None = None,
    *,
    batch_size: int | str = "auto",
    device: Device = "cpu",
    stochastic: bool | None = None,
) -> Residuals:
    """Measure how much of each player's effect depends on the others, which its value hides.

    The method is that of Kumar et al. (2021). Every coalition is queried and held, for at most 24
    players and `2**26` numbers.

    Returns
    -------
    Residuals
        `values`, `norm` and `share`, each (1, [outputs,] n_players).

    Examples
    --------
    >>> from shap_adapters import classical
    >>> classical.shapley_residuals(lambda masks: masks.sum(1), 2).share.tolist()
    [[0.0, 0.0]]
    """
    games = Games(value, n_players, batch_size, device, stochastic)
    games.limit(MAX_PLAYERS, "shapley_residuals")
    examples = games.each(_residuals)
    if games.is_random:
        warn("the game is random, so these values are not exact, and the residuals hold its noise")
    return Residuals(*torch.stack(examples, 1))


def _residuals(play: Play) -> Tensor:
    p, n_outputs = play.n_players, len(play.total)
    if n_outputs * 2**p > MAX_NUMBERS:
        raise ValueError(
            f"{2**p:,} coalitions times {n_outputs:,} outputs is past the limit of "
            f"{MAX_NUMBERS:,} numbers; return fewer outputs"
        )
    table, sizes = play.ends.new_empty(2**p, n_outputs), play.ends.new_empty(2**p, 1)
    start = 0
    for masks, outputs in every_coalition(play):
        rows, start = slice(start, start + len(masks)), start + len(masks)
        table[rows], sizes[rows] = outputs - play.ends[0], masks.sum(1, keepdim=True)
    terms, sizes = _walsh(table, p), sizes.clamp_min_(1)
    values = _over_sets_with(2 * terms * (sizes % 2) / sizes, p)
    whole = _over_sets_with(terms.square_(), p)
    hidden = _over_sets_with(terms.mul_(1 - 1 / sizes), p)
    # A contribution at the level of rounding is none, and its share would be noise.
    rounding = (p * torch.finfo(whole.dtype).eps) ** 2 * whole.sum(1, keepdim=True)
    share = torch.where(whole > rounding, hidden / whole, 0).sqrt()
    norm = (2 ** (p + 1) * hidden).sqrt()
    return torch.stack([play.shaped(own) for own in (values, norm, share)])


def _walsh(table: Tensor, n_players: int) -> Tensor:
    """In place: row T becomes the mean of v(S) times the product over T of (2 z - 1)."""
    for player in range(n_players):
        absent, present = table.view(-1, 2, 2**player, table.shape[1]).unbind(1)
        present.sub_(absent).div_(2)
        absent.add_(present)
    return table


def _over_sets_with(table: Tensor, n_players: int) -> Tensor:
    """(outputs, players): the sum over the sets that hold each player."""
    halves = (table.view(-1, 2, 2**i, table.shape[1])[:, 1] for i in range(n_players))
    return torch.stack([half.sum((0, 1)) for half in halves], 1)
