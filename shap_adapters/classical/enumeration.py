"""Exact Shapley values, from every coalition."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa.result import Result
from shap_adapters._parameters import CLASSICAL
from shap_adapters.classical.playing import Device, Estimated, Games, Play, Value, chunks

MAX_PLAYERS = 27


@documented(CLASSICAL, ESTIMATOR)
def exact(
    value: Value,
    n_players: int | None = None,
    *,
    batch_size: int | str = "auto",
    device: Device = "cpu",
    stochastic: bool | None = None,
    player_names: Sequence[str] | None = None,
) -> Result:
    """Compute exact Shapley values by querying every coalition, for at most 27 players.

    Returns
    -------
    Result
        `values` is (1, [outputs,] n_players), and `std_error` 0. The values of a random game are
        unbiased but not `exact`, and have infinite errors. It cannot be resumed.

    Examples
    --------
    >>> from shap_adapters import classical
    >>> classical.exact(lambda masks: masks.all(1), 2).values.tolist()
    [[0.5, 0.5]]
    """
    games = Games(value, n_players, batch_size, device, stochastic, player_names)
    games.limit(MAX_PLAYERS, "enumeration")
    return games.played(_exact, exact=True, sampling="enumeration")


def every_coalition(play: Play) -> Iterator[tuple[Tensor, Tensor]]:
    """Masks and their outputs, in the order of the binary numbers whose bit i is player i."""
    p, (empty, full) = play.n_players, play.ends.split(1)
    bits = 2 ** torch.arange(p, device=empty.device)
    yield (bits < 0)[None], empty
    for run in chunks(2**p - 2, p):
        numbers = torch.arange(run.start + 1, run.stop + 1, device=bits.device)
        masks = numbers[:, None].bitwise_and(bits) > 0
        yield masks, play.outputs(masks)
    yield (bits > 0)[None], full


def shapley_weights(masks: Tensor, dtype: torch.dtype) -> Tensor:
    """(n, players): a coalition's weight in each value, positive for its members."""
    p = masks.shape[1]
    joining = [0.0, *(1 / (p * math.comb(p - 1, size)) for size in range(p)), 0.0]
    weights = torch.tensor(joining, dtype=dtype, device=masks.device)
    sizes = masks.sum(1, keepdim=True)
    return torch.where(masks, weights[sizes], -weights[sizes + 1])


def _exact(play: Play) -> Estimated:
    values = play.ends.new_zeros(len(play.total), play.n_players)
    for masks, outputs in every_coalition(play):
        values += (outputs - play.ends[0]).T @ shapley_weights(masks, outputs.dtype)
    return values, torch.zeros_like(values)
