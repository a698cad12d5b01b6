"""Interval Shapley values: what an ensemble's members disagree about."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa.engine.options import one_of
from shap_adapters._parameters import CLASSICAL
from shap_adapters.classical.enumeration import MAX_PLAYERS, every_coalition, shapley_weights
from shap_adapters.classical.playing import Device, Games, Play, Value

METHODS = ("subtraction", "ends", "shared")


@dataclass(frozen=True, eq=False)
class Intervals:
    """What `interval_shapley_values` returns. Each tensor is (examples, [outputs,] players).

    Attributes
    ----------
    lower, upper : Tensor
        The ends. They describe disagreement among models, not sampling error.
    centre : Tensor
        Halfway between them: the Shapley value of the game of midpoints.
    """

    lower: Tensor
    upper: Tensor
    centre: Tensor


@documented(CLASSICAL, ESTIMATOR)
def interval_shapley_values(
    value: Value,
    n_players: int | None = None,
    *,
    method: str = "subtraction",
    batch_size: int | str = "auto",
    device: Device = "cpu",
    stochastic: bool | None = None,
) -> Intervals:
    """Give each player an interval of Shapley values, from an ensemble's range of outputs.

    Every coalition is queried, for at most 27 players.

    Parameters
    ----------
    value : callable
        Maps an (n, n_players) bool tensor, True for present, to (n, members) or (n, members,
        outputs). A coalition's interval is the range of its members, so two members may simply be
        the ends.
    method : {"subtraction", "ends", "shared"}, default "subtraction"
        "subtraction" takes marginal contributions in interval arithmetic: the widest, and even an
        idle player gets a width. "ends" gives the Shapley values of the lower and the upper game,
        where `lower` can pass `upper` if an interval narrows as players join. "shared" divides the
        width of the full coalition's interval among the players, in proportion to the sizes of
        their centres.

    Returns
    -------
    Intervals
        `lower`, `centre` and `upper`, each (1, [outputs,] n_players).

    Examples
    --------
    >>> import torch
    >>> from shap_adapters import classical
    >>> def ensemble(masks):
    ...     return masks.sum(1, keepdim=True) * torch.tensor([1.0, 2.0])
    >>> classical.interval_shapley_values(ensemble, 2, method="ends").upper.tolist()
    [[2.0, 2.0]]
    """
    one_of("method", method, METHODS)
    games = Games(value, n_players, batch_size, device, stochastic)
    games.limit(MAX_PLAYERS, "enumeration")
    examples = games.each(lambda play: _interval(play, method))
    centre, radius = torch.stack(examples, 1)
    return Intervals(centre - radius, centre + radius, centre)


def _interval(play: Play, method: str) -> Tensor:
    """The centres and the half-widths, stacked."""
    p, ends = play.n_players, play.ends
    if not play.shape:
        raise ValueError(
            "value must return (n, members) or (n, members, outputs), with one column for each "
            "member of the ensemble; it returned (n,)"
        )
    members, *shape = play.shape
    middles, radii = _middle_and_radius(ends, members)
    centre, radius = ends.new_zeros(2, middles.shape[1], p)
    for masks, outputs in every_coalition(play):
        middle, half = _middle_and_radius(outputs, members)
        weights = shapley_weights(masks, outputs.dtype)
        centre += (middle - middles[0]).T @ weights
        radius += half.T @ (weights.abs() if method == "subtraction" else weights)
    if method == "shared":
        sizes = centre.abs().sum(1, keepdim=True)
        radius = radii[1, :, None] * torch.where(sizes > 0, centre.abs() / sizes, 1 / p)
    return torch.stack([centre, radius]).reshape(2, *shape, p)


def _middle_and_radius(outputs: Tensor, members: int) -> tuple[Tensor, Tensor]:
    low, high = outputs.view(len(outputs), members, -1).aminmax(dim=1)
    return (low + high) / 2, (high - low) / 2
