"""The order in which to delete any game's players."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa.engine.options import Options
from captum_gefa.engine.runs.loop import Run
from captum_gefa.engine.runs.ranking import RankingRun
from captum_gefa.engine.runs.sampling import SamplingRun
from captum_gefa.games.function import FunctionGame
from captum_gefa.result import Result
from captum_gefa.solve import solve
from captum_gefa.storage.files import PathLike


@documented(ESTIMATOR)
def deletion_ranking(
    value: Callable[[Tensor], Any],
    n_players: int,
    n_samples: int | None = None,
    seed: int | None = None,
    *,
    resume: Result | None = None,
    checkpoint: PathLike | None = None,
    batch_size: int | str = "auto",
    device: torch.device | str = "cpu",
    player_names: Sequence[str] | None = None,
    show_progress: bool | None = None,
    stochastic: bool | None = None,
) -> Result:
    """Rank a game's players so that deleting them in order lowers its output fastest.

    GEFA gives a first order, and the other queries go to lowering the area under its deletion
    curve. The scores are not Shapley values. Since it optimises that curve, a good deletion score
    is no independent evidence that it explains well.

    Parameters
    ----------
    value : callable
        Maps an (n, n_players) bool tensor, True for a player that is present, to (n,) numbers, such
        as a class's probability. It must answer the same query in the same way.
    n_players : int
        The number of players; at most 1,024.
    n_samples : int, optional
        The most queries (rows sent to `value`), up to 65,536; by default 20 per player. Below 3 per
        player the order is GEFA's, and `2**n_players` gives the best order there is.
    stochastic : bool, optional
        False skips the repeated queries that by default test for noise. True is refused.

    Returns
    -------
    Result
        With `kind="deletion_ranking"`. `values` is (1, n_players): delete from the highest down.
        They are positive as far as the curve's lowest point, and their size is only a place in the
        order. `std_error` is NaN.

    Examples
    --------
    >>> import torch
    >>> from captum_gefa import deletion_ranking
    >>> result = deletion_ranking(lambda masks: masks.float() @ torch.tensor([1.0, 3, 2]), 3)
    >>> result.values[0].argsort(descending=True).tolist()
    [1, 2, 0]
    """
    options = Options(n_samples, seed, show_progress=show_progress, checkpoint=checkpoint)
    game = FunctionGame(value, n_players, batch_size, device, stochastic, player_names)
    return solve(game, options, resume, RankingRun)


def run_type(ranking: bool) -> type[Run]:
    """For a one-call function's `ranking`."""
    if not isinstance(ranking, bool):
        raise TypeError(f"ranking must be True or False, not {ranking!r}")
    return RankingRun if ranking else SamplingRun
