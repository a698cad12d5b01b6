"""Shapley values of any cooperative game."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import torch
from torch import Tensor

from captum_gefa.games.function import FunctionGame
from captum_gefa.keywords import CallOptions, read_options, spelt_out
from captum_gefa.result import Result
from captum_gefa.solve import solve


@spelt_out
def shapley_values(
    value: Callable[[Tensor], Any],
    n_players: int,
    n_samples: int | None = None,
    seed: int | None = None,
    *,
    stochastic: bool | None = None,
    batch_size: int | str = "auto",
    device: torch.device | str = "cpu",
    player_names: Sequence[str] | None = None,
    **options: Unpack[CallOptions],
) -> Result:
    """Estimate the Shapley values of a game, with standard errors.

    The parameters from `control_variate` on are the `**options` that other calls take too.

    Parameters
    ----------
    value : callable
        Maps an (n, n_players) bool tensor, True for present, to (n,) or (n, outputs) numbers,
        as a tensor or an array.
    n_players : int
        The number of players.
    n_samples : int, optional
        A hard cap on queries, end points and checks included; at least 2. The default is 20 per
        player, or 500 per player with `precision` or `top_k`. A cap of 2**n_players gives exact
        values.
    seed : int, optional
        Fixes the coalitions. None draws a seed from torch's global generator.
    stochastic : bool, optional
        Whether the game may answer the same query differently. By default a repeated query tells.
        Torch modules run in evaluation mode unless this is True.
    batch_size : int or "auto"
        The most coalitions in one call of `value`.
    device : torch.device or str
        Where the masks are made and the estimate is computed.
    player_names : sequence of str, optional
        Names for tables and plots.
    control_variate : {"auto", "none", "size", "linear", "learned"}, default "auto"
        What is fitted to the queries to reduce the error. "size" is the paper's. "auto" and
        "learned" shrink what is mostly noise, and the others are unbiased.
    sampling : {"stratified", "bernoulli"}, default "stratified"
        "bernoulli" is the paper's literal estimator, whose values do not add up exactly.
    precision : float, optional
        Stop once the largest standard error is below this share of the largest value.
    top_k : int, optional
        Stop once the set of this many leading players is certain; see `Result.top`.
    top_by : {"magnitude", "positive", "negative"}, default "magnitude"
        Who leads for `top_k`: the largest absolute values, the highest, or the lowest.
    interactions : bool, default False
        Also estimate pairwise interactions, from the same queries.
    resume : Result, optional
        An earlier Result for the same game, whose queries are not paid for again.
        `n_samples` is the new total. Up to 8 are asked again, and a changed `value` is refused.
    checkpoint : path, optional
        A file that the queries go to as they are answered. The same call goes on from it, as
        with `resume`, and `Result.load` opens it.
    dry_run : bool, default False
        Ask the model nothing, and return the `Cost` that the call would have, at most.
    show_progress : bool, optional
        By default a bar appears after two seconds, on a terminal or in a notebook.

    Returns
    -------
    Result
        With one example.
    """
    settings, resume = read_options(n_samples, seed=seed, **options)
    game = FunctionGame(value, n_players, batch_size, device, stochastic, player_names)
    return solve(game, settings, resume)
