"""Means and variances of independent Gaussian units, through one layer at a time."""

import copy
import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

Moments = tuple[Tensor, Tensor]
Kinds = tuple[type[nn.Module], ...]
Rule = Callable[[Tensor, Tensor], Moments]


def _types(*stems: str) -> Kinds:
    return tuple(getattr(nn, f"{stem}{axes}d") for stem in stems for axes in (1, 2, 3))


_WEIGHTED: Kinds = (nn.Linear, *_types("Conv"))
_RESHAPING: Kinds = (nn.Identity, nn.Flatten, nn.Unflatten, nn.Dropout, *_types("Dropout"))
_NORMS = _types("BatchNorm")
_AVERAGES = _types("AvgPool", "AdaptiveAvgPool")
_MAXIMA = _types("MaxPool", "AdaptiveMaxPool")
AFFINE: Kinds = (*_WEIGHTED, *_RESHAPING, *_NORMS, *_AVERAGES)
_KNOWN = (*AFFINE, *_MAXIMA, nn.ReLU, nn.LeakyReLU)


def layers_of(model: object, name: str = "model") -> list[nn.Module]:
    """The layers of nested `nn.Sequential`s, or a TypeError that names one with no rule."""
    if isinstance(model, nn.Sequential) and type(model).forward is nn.Sequential.forward:
        return [own for k, child in enumerate(model) for own in layers_of(child, f"{name}[{k}]")]
    kind = type(model).__name__
    if isinstance(model, nn.Softmax | nn.LogSoftmax | nn.Sigmoid):
        raise TypeError(f"DASP has no rule for {name}, a {kind}; it explains logits")
    if not isinstance(model, nn.Module) or type(model) not in _KNOWN:
        raise TypeError(
            f"DASP has no rule for {name}, a {kind}; it reads an nn.Sequential of linear, "
            "convolution, ReLU, pooling, batch norm, dropout and flatten layers"
        )
    if isinstance(model, _NORMS) and model.running_var is None:
        raise TypeError(f"DASP needs fixed statistics in {name}, a {kind} that tracks none")
    if getattr(model, "return_indices", False):
        raise TypeError(f"DASP has no rule for {name}, a {kind} that returns indices")
    return [model]


def rule_for(layer: Any) -> Rule:
    """The map from a layer's input moments to its output moments."""
    if isinstance(layer, _RESHAPING):
        return lambda mean, variance: (layer(mean), layer(variance))
    if isinstance(layer, _WEIGHTED + _NORMS):
        squared = _squared(layer)
        return lambda mean, variance: (layer(mean), squared(variance))
    if isinstance(layer, _AVERAGES):
        return partial(_average_pool, layer)
    if isinstance(layer, _MAXIMA):
        return partial(_max_pool, layer)
    return partial(_rectified, getattr(layer, "negative_slope", 0.0))


def _squared(layer: Any) -> Callable[[Tensor], Tensor]:
    """The layer's linear part, with each weight squared."""
    if isinstance(layer, _NORMS):
        norm: Any = layer
        gain = (norm.weight.square() if norm.affine else 1) / (norm.running_var + norm.eps)
        return lambda variance: variance * gain.view(-1, *[1] * (variance.ndim - 2))
    squared = copy.deepcopy(layer)
    squared.weight, squared.bias = nn.Parameter(layer.weight.square(), requires_grad=False), None
    return squared


def _standard(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """The chance that a Gaussian is positive, and its deviation times the normal density there."""
    deviation = variance.clamp_min(torch.finfo(variance.dtype).tiny).sqrt()
    ratio = (mean / deviation).clamp_(-30, 30)
    return torch.special.ndtr(ratio), deviation * (-ratio.square() / 2).exp() / math.tau**0.5


def _rectified(slope: float, mean: Tensor, variance: Tensor) -> Moments:
    chance, density = _standard(mean, variance)
    square = mean.square() + variance
    first = slope * mean + (1 - slope) * (mean * chance + density)
    second = slope**2 * square + (1 - slope**2) * (square * chance + mean * density)
    return first, (second - first.square()).clamp_min(0)


def _maximum(one: Moments, other: Moments) -> Moments:
    """Clark's moments of the larger of two independent Gaussians, about the second's mean."""
    gap = one[0] - other[0]
    chance, density = _standard(gap, one[1] + other[1])
    first = gap * chance + density
    second = (gap.square() + one[1]) * chance + other[1] * (1 - chance) + gap * density
    return other[0] + first, (second - first.square()).clamp_min(0)


def _average_pool(layer: nn.Module, mean: Tensor, variance: Tensor) -> Moments:
    """Cells of one window share a weight, which padding and the edges can change."""
    pooled, count = layer(mean), mean.new_ones(())
    for _, inside in _windows(layer, mean, pooled):
        count = count[..., None] * inside.sum(1)
    return pooled, layer(variance) * layer(torch.ones_like(mean[:1])) / count


def _max_pool(layer: nn.Module, mean: Tensor, variance: Tensor) -> Moments:
    best = layer(mean), layer(variance)  # of the right shape; every cell is replaced
    windows = _windows(layer, mean, best[0])
    started = torch.zeros((), dtype=torch.bool, device=mean.device)
    for offsets in product(*(range(cells.shape[1]) for cells, _ in windows)):
        new, real = (mean, variance), torch.ones((), dtype=torch.bool, device=mean.device)
        for axis, ((cells, inside), k) in enumerate(zip(windows, offsets, strict=True)):
            along = axis - len(windows), cells[:, k]
            new = new[0].index_select(*along), new[1].index_select(*along)
            real = real[..., None] & inside[:, k]
        parts = zip(_maximum(new, best), new, best, strict=True)
        first, second = (
            torch.where(real, torch.where(started, both, alone), old) for both, alone, old in parts
        )
        best, started = (first, second), started | real
    return best


def _windows(layer: Any, given: Tensor, pooled: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For each pooled axis, (outputs, window): the input cells, and which are not padding."""
    axes, windows = int(type(layer).__name__[-2]), []
    for axis in range(-axes, 0):
        size, count = given.shape[axis], pooled.shape[axis]
        numbers = torch.arange(count, device=given.device)[:, None]
        if hasattr(layer, "output_size"):
            start, stop = numbers * size // count, ((numbers + 1) * size + count - 1) // count
            cells = start + torch.arange(int((stop - start).max()), device=given.device)
            inside = cells < stop
        else:
            kernel, stride, padding, dilation = (
                _along(getattr(layer, name, 1), axis)
                for name in ("kernel_size", "stride", "padding", "dilation")
            )
            cells = numbers * stride - padding + dilation * torch.arange(kernel).to(numbers)
            inside = (cells >= 0) & (cells < size)
        windows.append((cells.clamp(0, size - 1), inside))
    return windows


def _along(setting: Any, axis: int) -> int:
    return setting if isinstance(setting, int) else setting[axis if len(setting) > 1 else 0]
