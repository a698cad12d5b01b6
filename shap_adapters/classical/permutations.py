"""Monte Carlo: marginal contributions along random orders of the players."""

from collections.abc import Sequence

import torch
from torch import Tensor

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa.result import Result
from shap_adapters._parameters import CLASSICAL
from shap_adapters.classical.playing import Device, Estimated, Games, Mean, Play, Value, chunks


@documented(CLASSICAL, ESTIMATOR)
def monte_carlo(
    value: Value,
    n_players: int | None = None,
    n_samples: int | None = None,
    seed: int | None = None,
    *,
    batch_size: int | str = "auto",
    device: Device = "cpu",
    stochastic: bool | None = None,
    player_names: Sequence[str] | None = None,
) -> Result:
    """Estimate Shapley values as each player's mean gain as it joins, in random orders.

    The method is that of Strumbelj and Kononenko (2014), and is unbiased.

    Parameters
    ----------
    n_samples : int, optional
        {n_samples}
        An order takes `n_players - 1`, and only whole ones are asked: give at least
        `n_players + 1`.

    Returns
    -------
    Result
        `values` and `std_error` are (1, [outputs,] n_players). It cannot be resumed.

    Examples
    --------
    >>> from shap_adapters import classical
    >>> classical.monte_carlo(lambda masks: masks.sum(1), 3, n_samples=40).values.tolist()
    [[1.0, 1.0, 1.0]]
    """
    games = Games(value, n_players, batch_size, device, stochastic, player_names)
    p = games.n_players
    budget = games.budget(n_samples, p - 1, "one order of the players")

    def walk(play: Play, generator: torch.Generator) -> Estimated:
        mean = Mean()
        for run in chunks(budget // (p - 1), p, p - 1):
            keys = torch.rand(len(run), p, generator=generator, dtype=torch.float64)
            gains = _contributions(play, keys.argsort(1))
            mean.add(len(run), gains.sum(0).T, gains.square().sum(0).T)
        return mean.estimate()

    return games.sampled(walk, budget, seed, "permutation")


def _contributions(play: Play, places: Tensor) -> Tensor:
    """(orders, players, outputs), given each player's place in each order."""
    n, p = places.shape
    parts = []
    for run in chunks(n * (p - 1), p):
        steps = torch.arange(run.start, run.stop)
        parts.append(play.gains(places[steps // (p - 1)] <= (steps % (p - 1))[:, None]))
    inner, total = torch.cat(parts).view(n, p - 1, -1), play.total.expand(n, 1, -1)
    by_place = inner.diff(dim=1, prepend=torch.zeros_like(total), append=total)
    return by_place.gather(1, places.to(inner.device)[..., None].expand_as(by_place))
