"""GEEX: Integrated Gradients of the Gaussian-smoothed model, from queries alone."""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

import torch
from captum.attr import PerturbationAttribution
from captum.log import log_usage
from torch import Tensor
from tqdm.auto import tqdm

from captum_gefa._bar import progress_bar
from captum_gefa._help import documented
from captum_gefa._parameters import CAPTUM, ESTIMATOR
from captum_gefa.attr.games import CaptumGame, OneNumberForBatch, WholeBatchGame
from captum_gefa.engine.options import MAX_QUERIES, whole_number
from captum_gefa.engine.queries.asking import Refused, ask, batches_at_once, same_shape
from captum_gefa.engine.queries.game import Game, Queries, sum_dtype
from captum_gefa.engine.seeds import derive, drawn_seed
from captum_gefa.games.tensor.arguments import Tensors
from captum_gefa.models import borrowing
from captum_gefa.models.assumptions import BATCHES

Inputs = Tensor | Tensors

_NOISE_AT_ONCE = 2**20
_PAIRS_AT_ONCE = 256
#: From this many pairs on, one is set aside to check automatic batches.
_CHECKED_PAIRS = 16


@documented(CAPTUM)
class GEEX(PerturbationAttribution):
    """Integrated Gradients of the Gaussian-smoothed model, estimated from queries alone.

    From Cai and Wunder, "On Gradient-like Explanation under a Black-box Setting" (ICML 2024):
    `(x - b) * mean[f(b + t (x - b) + e) * e / sigma^2]`, with `t` spread evenly over [0, 1] and
    Gaussian noise `e`, queried together with `-e`. These are not Shapley values.

    Examples
    --------
    >>> import torch
    >>> from captum_gefa import GEEX
    >>> model, inputs = torch.nn.Linear(5, 3), torch.randn(4, 5)
    >>> GEEX(model).attribute(inputs, target=1, n_samples=200, sigma=0.3).shape
    torch.Size([4, 5])
    """

    @classmethod
    def get_name(cls) -> str:
        """The class's name, for Captum's tools."""
        return cls.__name__

    @documented(CAPTUM, ESTIMATOR)
    @log_usage()
    def attribute(
        self,
        inputs: Inputs,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Inputs | None = None,
        n_samples: int | None = None,
        perturbations_per_eval: int | str | None = None,
        show_progress: bool | None = None,
        *,
        seed: int | None = None,
        sigma: float = 0.3,
        noise_blur: float | None = None,
    ) -> Inputs:
        """Estimate each feature's integrated gradient.

        Parameters
        ----------
        inputs : Tensor or tuple of Tensor
            The examples, batch first, as finite floating-point numbers.
        baselines : number, Tensor, array or a tuple of them, optional
            Where the path to the input starts, broadcast to the input. Zero by default.
        feature_mask : Tensor or tuple of Tensor, optional
            An integer group id for each element, broadcast to the input. A group gets the sum over
            its elements, repeated on each. By default there are no groups.
        n_samples : int, optional
            The most rows sent to the model for each example, in mirrored pairs. By default the
            paper's 5,000.
        seed : int, optional
            Fixes the noise, at any batch size. By default it is drawn from torch's global
            generator.
        sigma : float, default 0.3
            The noise's standard deviation, on the inputs' scale. The paper takes 0.3 for normalised
            ImageNet and 1.0 for MNIST.
        noise_blur : float, optional
            Blur the noise over the last two axes by a Gaussian of this many pixels (the paper's is
            0.7), keeping its variance. The map is then smoother, and no longer adds up. By default
            there is no blur.

        Returns
        -------
        Tensor or tuple of Tensor
            One for each input, in its shape, with an axis of outputs after the first if several are
            explained.
        """
        n_pairs = _n_pairs(5000 if n_samples is None else n_samples)
        given = (inputs, baselines, target, additional_forward_args, feature_mask)
        path = _Path.of(self.forward_func, *given, perturbations_per_eval)
        _check_continuous(path)
        noise = _Noise(path, sigma, noise_blur, seed)
        checks = n_pairs >= _CHECKED_PAIRS
        n_pairs -= checks
        bar = progress_bar(show_progress, total=2 * n_pairs, desc="GEEX", unit="query")
        with borrowing(), bar:
            return _integrate(path, noise, n_pairs, checks, bar)


class _Path(CaptumGame):
    """Noisy points between baseline and input. A query's reference is its point's number."""

    steps: Tensor  # (pairs,): t
    noise: Tensors  # per input, (pairs, examples, ...)

    def masked(self, queries: Queries) -> Tensors:
        pairs, signs = queries.references // 2, 1 - 2 * (queries.references % 2)
        points = []
        for x, baseline, noise in zip(self.inputs, self.references, self.noise, strict=True):
            column = (-1, *[1] * (x.ndim - 1))
            t, sign = (v.to(noise).view(column) for v in (self.steps[pairs], signs))
            examples = queries.examples.to(x.device)
            start = baseline.expand_as(x)[examples].to(noise.dtype)
            point = start.lerp_(x[examples].to(noise.dtype), t)
            point.addcmul_(noise[pairs.to(x.device), examples], sign)
            points.append(point.to(x.dtype).contiguous())
        return tuple(points)

    def points(self, n_examples: int) -> Queries:
        """Every point of the current noise, as whole copies of a batch."""
        numbers = torch.arange(2 * len(self.steps) * n_examples, device=self.device)
        no_masks = torch.empty(len(numbers), 0, dtype=torch.bool, device=self.device)
        return Queries(no_masks, numbers % n_examples, numbers // n_examples)


class _Noise:
    """Gaussian noise, drawn pair by pair so that a seed fixes it at any batch size."""

    def __init__(self, path: _Path, sigma: float, blur: float | None, seed: int | None) -> None:
        self.inputs, self.sigma = path.inputs, _positive("sigma", sigma)
        self.kernel = None if blur is None else _kernel(blur, path.inputs)
        if seed is None:
            seed = drawn_seed()
        seed = derive(whole_number("seed", seed, minimum=0), "GEEX")
        self.generator = torch.Generator(path.device).manual_seed(seed)

    def draw(self, n_pairs: int) -> Tensors:
        pairs = [[self._like(x) for x in self.inputs] for _ in range(n_pairs)]
        return tuple(torch.stack(each).mul_(self.sigma) for each in zip(*pairs, strict=True))

    def _like(self, x: Tensor) -> Tensor:
        shape = list(x.shape)
        kernel = self.kernel if _is_image(x) else None
        if kernel is not None:  # a larger canvas gives the edges the same variance
            shape[-2:] = [size + len(kernel) - 1 for size in shape[-2:]]
        dtype = torch.promote_types(x.dtype, torch.float32)
        device = self.generator.device
        noise = torch.randn(shape, generator=self.generator, dtype=dtype, device=device)
        if kernel is not None:
            for axis in (-1, -2):
                windows = noise.unfold(axis, len(kernel), 1).unbind(-1)
                noise = torch.zeros_like(windows[0])
                for weight, window in zip(kernel, windows, strict=True):
                    noise.add_(window, alpha=weight)
        return noise.to(x.device)


def _integrate(path: _Path, noise: _Noise, n_pairs: int, checks: bool, bar: tqdm) -> Inputs:
    game: Game = path
    shape = None
    sums: list[Tensor] = []
    for start, stop in _chunks(path, n_pairs):
        steps = torch.arange(start, stop, device=path.device).to(sum_dtype(path.device))
        path.steps, path.noise = (steps + 0.5) / n_pairs, noise.draw(stop - start)
        if start:
            outputs = ask(game, path.points(game.n_examples))
        else:
            game, outputs = _first_pair(path, checks)
        shape = same_shape(shape, outputs)
        plus, minus = outputs.reshape(stop - start, 2, game.n_examples, -1).unbind(1)
        terms = [_weighted(plus - minus, each) for each in path.noise]
        sums = [a + b for a, b in zip(sums, terms, strict=True)] if sums else terms
        bar.update(2 * (stop - start))
    values = _per_player(path, sums) / (2 * n_pairs * noise.sigma**2)
    if isinstance(game, WholeBatchGame):
        values, layout = values.sum(0, keepdim=True), game.describe().layout
    else:
        layout = path.describe().layout
    assert layout is not None
    assert shape is not None
    return layout.spread(values.reshape(len(values), *shape, path.n_players))


def _first_pair(path: _Path, checks: bool) -> tuple[Game, Tensor]:
    """Asked one copy of the batch at a time, which shows the kind of game, and then together."""
    n, assumptions = path.n_examples, path.assumptions
    points = path.points(n)
    try:
        outputs = torch.cat([ask(path, points[:n]), ask(path, points[n:])])
    except OneNumberForBatch as first:
        game = WholeBatchGame(path, first)
        return game, ask(game, path.points(1))

    def repeat(_: bool) -> Tensor | None:
        try:
            return ask(path, points).reshape(2, n, -1)
        except Refused:
            return None

    if checks and BATCHES in assumptions.untried:
        assumptions.settle(outputs.reshape(2, n, -1), repeat, [BATCHES], noise=False)
    return path, outputs


def _chunks(path: _Path, n_pairs: int) -> Iterator[tuple[int, int]]:
    """The first pair, then runs of pairs that fill whole batches, in bounded memory."""
    yield 0, 1
    wanted = min(_NOISE_AT_ONCE // max(sum(x.numel() for x in path.inputs), 1), _PAIRS_AT_ONCE)
    copies = path.batch_size // path.n_examples
    step = max(wanted // copies, batches_at_once(path) // 2, 1) * copies
    yield from ((start, min(start + step, n_pairs)) for start in range(1, n_pairs, step))


def _weighted(differences: Tensor, noise: Tensor) -> Tensor:
    """(examples, outputs, elements): the noise summed over pairs, weighted by their outputs."""
    flat = noise.reshape(*noise.shape[:2], math.prod(noise.shape[2:])).to(differences)
    return differences.permute(1, 2, 0) @ flat.transpose(0, 1)


def _per_player(path: _Path, gradients: list[Tensor]) -> Tensor:
    """(examples, outputs, players): gradient times distance, summed over each group."""
    values = gradients[0].new_zeros(*gradients[0].shape[:2], path.n_players)
    parts = zip(gradients, path.inputs, path.references, path.players, strict=True)
    for gradient, x, baseline, players in parts:
        rows = (len(x), 1, gradient.shape[-1])
        distance = (x.to(gradient) - baseline.to(gradient)).reshape(rows)
        index = players.to(values.device).expand_as(x).reshape(rows).expand_as(gradient)
        values.scatter_add_(2, index, gradient * distance)
    return values


def _n_pairs(n_samples: int) -> int:
    if whole_number("n_samples", n_samples, minimum=2) > MAX_QUERIES:
        raise ValueError(f"n_samples must be at most {MAX_QUERIES:,}, not {n_samples:,}")
    return int(n_samples) // 2


def _positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")
    return float(value)


def _is_image(x: Tensor) -> bool:
    return x.ndim >= 3 and x.numel() > 0


def _kernel(blur: float, inputs: Tensors) -> list[float]:
    """A Gaussian of unit length. For the paper's 0.7 it has the paper's five taps."""
    blur = _positive("noise_blur", blur)
    side = max((max(x.shape[-2:]) for x in inputs if _is_image(x)), default=0)
    if not side:
        raise ValueError("noise_blur needs an input of shape (examples, ..., height, width)")
    if blur > side:
        raise ValueError(f"noise_blur must be at most the image's side, {side}, not {blur}")
    radius = max(round(3 * blur), 1)
    kernel = (-0.5 * (torch.arange(-radius, radius + 1).double() / blur) ** 2).exp()
    return (kernel / kernel.norm()).tolist()


def _check_continuous(path: _Path) -> None:
    for x, baseline in zip(path.inputs, path.references, strict=True):
        if not x.is_floating_point():
            raise TypeError(
                f"GEEX adds noise, so inputs must be floating point, not {x.dtype}; pass ids "
                "as additional_forward_args, or use GEFA"
            )
        for name, tensor in (("inputs", x), ("baselines", baseline)):
            if not tensor.isfinite().all():
                raise ValueError(f"GEEX moves from baseline to input, so {name} must be finite")
