"""KernelSHAP and Unbiased KernelSHAP, on coalitions drawn from the Shapley kernel."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa.result import Result
from shap_adapters._parameters import CLASSICAL
from shap_adapters.classical.playing import Device, Estimated, Games, Mean, Play, Value, chunks
from shap_adapters.learned.sampling import kernel_pairs

#: The regression holds a square matrix of the players.
MAX_PLAYERS = 2**13
#: Masks as numbers, (n, players), and their gains, (n, outputs). A pair lies side by side.
Draws = Iterator[tuple[Tensor, Tensor]]


@documented(CLASSICAL, ESTIMATOR)
def kernel_shap(
    value: Value,
    n_players: int | None = None,
    n_samples: int | None = None,
    seed: int | None = None,
    *,
    paired: bool = True,
    batch_size: int | str = "auto",
    device: Device = "cpu",
    stochastic: bool | None = None,
    player_names: Sequence[str] | None = None,
) -> Result:
    """Estimate Shapley values by KernelSHAP's least-squares fit, for at most 8,192 players.

    The method is that of Lundberg and Lee (2017). It is consistent and slightly biased. Where the
    coalitions leave the fit open, it is the one nearest to equal shares.

    Returns
    -------
    Result
        `values` is (1, [outputs,] n_players), and `std_error` NaN. It cannot be resumed.

    Examples
    --------
    >>> from shap_adapters import classical
    >>> classical.kernel_shap(lambda masks: masks.sum(1) ** 2, 6, n_samples=40).values.shape
    torch.Size([1, 6])
    """
    games = Games(value, n_players, batch_size, device, stochastic, player_names)
    games.limit(MAX_PLAYERS, "KernelSHAP")
    return _on_kernel(games, _fitted, n_samples, seed, paired)


@documented(CLASSICAL, ESTIMATOR)
def unbiased_kernel_shap(
    value: Value,
    n_players: int | None = None,
    n_samples: int | None = None,
    seed: int | None = None,
    *,
    paired: bool = True,
    batch_size: int | str = "auto",
    device: Device = "cpu",
    stochastic: bool | None = None,
    player_names: Sequence[str] | None = None,
) -> Result:
    """Estimate Shapley values by KernelSHAP with the kernel's true second moments.

    The method is that of Covert and Lee (2021). It is a plain mean, so it is unbiased and has
    standard errors, but it is usually much noisier than `kernel_shap`.

    Returns
    -------
    Result
        `values` and `std_error` are (1, [outputs,] n_players). It cannot be resumed.
    """
    games = Games(value, n_players, batch_size, device, stochastic, player_names)
    return _on_kernel(games, partial(_averaged, paired=paired), n_samples, seed, paired)


def _on_kernel(
    games: Games,
    estimate: Callable[[Play, Draws], Estimated],
    n_samples: int | None,
    seed: int | None,
    paired: bool,
) -> Result:
    if paired not in (True, False):
        raise TypeError(f"paired must be True or False, not {paired!r}")
    each, what = (2, "one pair of coalitions") if paired else (1, "one coalition")
    budget = games.budget(n_samples, each, what)

    def one(play: Play, generator: torch.Generator) -> Estimated:
        return estimate(play, _draws(play, budget // each, paired, generator))

    return games.sampled(one, budget, seed, "kernel")


def _draws(play: Play, count: int, paired: bool, generator: torch.Generator) -> Draws:
    for run in chunks(count, play.n_players, 2):
        masks = kernel_pairs(1, len(run), play.n_players, generator)[0]
        masks = masks if paired else masks[0::2]
        gains = play.gains(masks)
        yield masks.to(gains), gains


def _fitted(play: Play, draws: Draws) -> Estimated:
    """Centring the masks projects the constraint out."""
    p, share = play.n_players, play.total / play.n_players
    gram, moments = share.new_zeros(p, p), share.new_zeros(p, len(share))
    for masks, gains in draws:
        centred = masks - masks.mean(1, keepdim=True)
        gram += centred.T @ centred
        moments += centred.T @ (gains - masks.sum(1, keepdim=True) * share)
    tolerance = torch.finfo(gram.dtype).eps ** 0.7
    values = (share + torch.linalg.pinv(gram, rtol=tolerance, hermitian=True) @ moments).T
    return values, torch.full_like(values, math.nan)


def _averaged(play: Play, draws: Draws, paired: bool) -> Estimated:
    p, mean = play.n_players, Mean()
    harmonic = math.fsum(1 / size for size in range(1, p))
    for masks, gains in draws:
        if paired:  # the mean of a pair's terms: a complement's centred mask is the negative
            masks, gains = masks[0::2], (gains[0::2] - gains[1::2]) / 2
        centred = 2 * harmonic * (masks - masks.mean(1, keepdim=True))
        mean.add(len(masks), gains.T @ centred, gains.square().T @ centred.square())
    values, errors = mean.estimate()
    return values + play.total[:, None] / p, errors
