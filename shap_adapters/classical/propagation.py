"""DASP: Gaussians pushed through a network, in place of random coalitions."""

import copy
import math
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa._help import documented
from captum_gefa._parameters import CAPTUM
from captum_gefa.engine.options import MAX_QUERIES, whole_number
from captum_gefa.engine.queries.asking import ask, check_finite
from captum_gefa.engine.queries.game import Queries, sum_dtype
from captum_gefa.games.tensor.game import TensorGame
from captum_gefa.models.modules import device_of
from captum_gefa.result import Result
from shap_adapters.classical.moments import AFFINE, Moments, layers_of, rule_for
from shap_adapters.classical.playing import as_result

#: The most units of the first layer in one batch.
_UNITS_AT_ONCE = 2**20


@documented(CAPTUM)
def dasp(
    model: nn.Module,
    inputs: Tensor,
    baselines: Any = None,
    target: Any = None,
    *,
    feature_mask: Tensor | None = None,
    n_samples: int | None = None,
) -> Result:
    """Approximate a network's Shapley values by pushing means and variances through its layers.

    This is Deep Approximate Shapley Propagation (Ancona, Oztireli and Gross, 2019). It is
    deterministic, and exact on linear models. Otherwise it is biased, and its values do not add up.

    Parameters
    ----------
    model : nn.Sequential
        Of `Linear`, `Conv`, `ReLU`, `LeakyReLU`, average and max pooling, `BatchNorm` with running
        statistics, `Dropout`, `Flatten`, `Unflatten` and `Identity`, perhaps nested, up to the
        logits. Another layer is refused by name. It is read in evaluation mode, and is not changed.
    inputs : Tensor
        The examples, batch first, in floating point.
    baselines : number, Tensor or array, optional
        What an absent feature is set to, broadcast to the input. Zero by default.
    feature_mask : Tensor, optional
        An integer group id for each element, broadcast to the input. The elements with one id are
        one player. By default every element is a player.
    n_samples : int, optional
        The most passes for each example. Each size of coalition takes two per player; by default
        all sizes are used. `base_value` and `output` take two more, or are NaN without them.

    Returns
    -------
    Result
        `values` is (examples, [outputs,] players), and `std_error` NaN. `attributions` has the
        values in the inputs' shape.

    Examples
    --------
    >>> import torch
    >>> from shap_adapters import classical
    >>> model = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    >>> classical.dasp(model, torch.randn(4, 5), target=1).values.shape
    torch.Size([4, 5])
    """
    layers = layers_of(model)
    if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
        kind = getattr(inputs, "dtype", type(inputs).__name__)
        raise TypeError(f"inputs must be one floating-point tensor, not {kind}")
    network = _Network(layers, device_of([model], inputs.device))
    inputs = inputs.to(network.device)
    game = TensorGame(network, inputs, baselines, target, feature_mask=feature_mask, aligned=False)
    n_sizes, with_ends = _spending(game.n_players, n_samples)
    examples = torch.arange(len(inputs), device=game.device)
    with torch.no_grad():
        values = torch.stack([_values(network, game, k, n_sizes) for k in range(len(inputs))])
    check_finite(game, values, examples)
    ends = values.new_full((2, *values.shape[:-1]), math.nan)
    for present in (0, 1) if with_ends else ():
        masks = torch.full((len(inputs), game.n_players), bool(present), device=game.device)
        ends[present] = ask(game, Queries(masks, examples, torch.zeros_like(examples)))
    spent = [2 * (game.n_players * n_sizes + with_ends)] * len(inputs)
    estimated = values, torch.full_like(values, math.nan)
    return as_result(game, estimated, ends, spent, exact=False, sampling="none")


class _Network:
    """A copy of the layers. Those before the first nonlinearity act as one affine layer."""

    def __init__(self, layers: list[nn.Module], device: torch.device) -> None:
        self.device, self.dtype = device, sum_dtype(device)
        self.layers = copy.deepcopy(nn.Sequential(*layers)).to(self.dtype).eval()
        leading = list(takewhile(lambda layer: isinstance(layer, AFFINE), self.layers))
        self.first = nn.Sequential(*leading)
        self.rules = [rule_for(layer) for layer in list(self.layers)[len(leading) :]]

    def __call__(self, rows: Tensor) -> Tensor:
        return self.layers(rows.to(self.dtype))

    def mean(self, moments: Moments) -> Tensor:
        """The output's mean, from the first layer's moments."""
        for rule in self.rules:
            moments = rule(*moments)
        return moments[0]


def _spending(n_players: int, n_samples: int | None) -> tuple[int, bool]:
    """How many sizes of coalition the cap pays for, and whether the end points too."""
    each = 2 * n_players
    cap = each * n_players + 2 if n_samples is None else whole_number("n_samples", n_samples)
    if cap < each:
        raise ValueError(f"n_samples={cap} is too small: the minimum is {each}, two per player")
    n_sizes = min(cap // each, n_players)
    if n_sizes * each > MAX_QUERIES:
        raise ValueError(
            f"{n_sizes * each:,} passes are past the limit of {MAX_QUERIES:,}; group the players "
            "with feature_mask, or lower n_samples"
        )
    return n_sizes, cap - n_sizes * each >= 2


def _values(network: _Network, game: TensorGame, example: int, n_sizes: int) -> Tensor:
    """(*outputs, players) for one example."""
    p = game.n_players

    def first_layer(players: Tensor) -> Tensor:
        masks = players[:, None] == torch.arange(p, device=game.device)
        return network.first(game.masked(Queries.of(masks, example))[0].to(network.dtype))

    start = first_layer(torch.tensor([-1], device=game.device))
    rows = max(_UNITS_AT_ONCE // max(start.numel(), game.inputs[0][0].numel(), p), 1)

    def effects() -> Iterator[Tensor]:
        """What each player alone adds to the first layer. Made twice, to bound the memory."""
        return (first_layer(own) - start for own in torch.arange(p).to(game.device).split(rows))

    total, squares = torch.zeros_like(start), torch.zeros_like(start)
    for own in effects():
        total, squares = total + own.sum(0), squares + own.square().sum(0)
    # The midpoints of equal slices of 0..p-1; with p slices, the sizes themselves.
    sizes = (torch.arange(n_sizes).to(start) + 0.5) * p / n_sizes - 0.5
    gains = []
    for own in effects():
        mean = (total - own) / max(p - 1, 1)
        spread = ((squares - own.square()) / max(p - 1, 1) - mean.square()).clamp_min(0)
        groups = sizes.view(-1, *[1] * own.ndim).split(max(rows // len(own), 1))
        parts = [_gains(network, own, start + k * mean, _variance(k, p) * spread) for k in groups]
        gains.append(torch.stack(parts).sum(0) / n_sizes)
    examples = torch.full((p,), example, device=game.device)
    return game.forward.target.select(torch.cat(gains), examples).movedim(0, -1)


def _variance(sizes: Tensor, n_players: int) -> Tensor:
    """Of a sum of draws without replacement from the other players, per unit of their variance."""
    return sizes * (n_players - 1 - sizes) / (n_players - 2) if n_players > 2 else 0 * sizes


def _gains(network: _Network, own: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """(players, *outputs), summed over sizes, from moments of (sizes, players, *units)."""
    present, absent = (
        network.mean((centre.flatten(0, 1), variance.flatten(0, 1)))
        for centre in (mean + own, mean)
    )
    return (present - absent).unflatten(0, mean.shape[:2]).sum(0)
