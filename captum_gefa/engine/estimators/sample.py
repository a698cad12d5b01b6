"""The bounded estimator: phi(v) = phi(g) + estimate(v - g).

A *draw* is a complementary pair, or in an unpaired block one coalition. Its *target* is that
coalition's output, or the pair's odd part, (v(S) - v(N - S)) / 2, on which alone the values depend.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from captum_gefa.engine.designs.pairs import Ints, are_paired, pair_totals, sizes_of
from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.queries.game import upload
from captum_gefa.engine.queries.log import Block, spans, unpack

#: With fewer draws than this, the error is reported as infinite.
FEWEST_DRAWS = 6


@dataclass(frozen=True)
class Observed:
    """Outputs of many scalar games on one design, less each game's output with no player."""

    outputs: Tensor  # (games, queries)
    total: Tensor  # (games,): the output with all players, D
    empty: Tensor  # (games,): what was subtracted

    def __getitem__(self, games: slice | Tensor) -> "Observed":
        return Observed(self.outputs[games], self.total[games], self.empty[games])

    def unit(self) -> Tensor:
        """(games, 1): in which squares neither overflow nor vanish."""
        return self.outputs.abs().amax(1).maximum(self.total.abs()).clamp_min(1e-150)[:, None]

    def over(self, unit: Tensor) -> "Observed":
        return Observed(self.outputs / unit, self.total / unit[:, 0], self.empty)


class Sample:
    """A block's first rows, weighted so that phi = D/p + sum(weight * target * centred mask).

    Each size has the same weight in all, which its draws share. `of_all` gives the weights that
    they have once every coalition is queried.
    """

    def __init__(self, block: Block, depth: int, of_all: bool = False) -> None:
        p = self.n_players = block.n_players
        self.seed, self._device = block.notes["seed"], block.known.device
        self.paired = are_paired(block.coalitions[:depth], p)
        self._coalitions = block.coalitions[: depth : 1 + self.paired]
        sizes = sizes_of(self._coalitions)
        # Queries by size. Both of a pair count, also in the middle, where their sizes coincide.
        counts = np.bincount(sizes, minlength=p + 1)
        counts = counts + counts[::-1] * self.paired
        totals = pair_totals(p)[np.minimum(sizes, p - sizes)] * (1 + (2 * sizes == p))
        # A size with few draws is weighted by its chance of being drawn.
        if "adapts" in block.notes:
            expected, enough = _nearby(counts[1:p], sizes - 1), counts[sizes] >= 3
        else:
            expected = np.full(len(sizes), depth / (p - 1))
            enough = expected >= 2
        drawn = np.where(enough | (counts[sizes] == totals), counts[sizes], expected)
        drawn = totals if of_all else drawn
        weight = (1 + self.paired) * p / (sizes * (p - sizes) * drawn)
        seen = drawn * 0.0 if block.notes["repeats"] else np.minimum(drawn / totals, 1)
        #: Per draw: size / players, the weight, and the share of its size that has been queried.
        self.share, self.weight, self.seen = upload(
            np.stack([sizes / p, weight, seen]), self._device
        )

    def __len__(self) -> int:
        return len(self._coalitions)

    @cached_property
    def part(self) -> Tensor:
        """Each draw's part in the mean over sizes."""
        return self.weight * self.share * (1 - self.share) * self.n_players / (self.n_players - 1)

    @cached_property
    def cost(self) -> Tensor:
        """In proportion to what a draw's squared residual adds to the squared error."""
        return self.weight * self.part * (1 - self.seen)

    def targets(self, outputs: Tensor, start: int, stop: int) -> Tensor:
        """(games, draws), from (games, queries)."""
        if not self.paired:
            return outputs[:, start:stop]
        outputs = outputs[:, 2 * start : 2 * stop]
        return (outputs[:, 0::2] - outputs[:, 1::2]) / 2

    def line(self, share: Tensor) -> Tensor:
        """The targets of a game in which all players add the same, and one in all."""
        return share - self.paired / 2

    def centred(self, start: int, stop: int) -> Tensor:
        """(draws, players): masks less their means."""
        masks = upload(unpack(self._coalitions[start:stop], self.n_players), self._device)
        return masks.to(self.share.dtype).sub_(self.share[start:stop, None])

    def chunks(self, start: int, stop: int) -> Iterator[tuple[slice, Tensor]]:
        """Yield the centred masks of these draws in bounded chunks."""
        for first, last in spans(start, stop, self.n_players):
            yield slice(first, last), self.centred(first, last)


def _nearby(counts: Ints, places: Ints) -> NDArray[np.float64]:
    """The mean count around each place, in the narrowest window that holds a few."""
    sums, means = np.concatenate([[0], counts.cumsum()]), np.zeros(len(places))
    for reach in np.unique(np.geomspace(1, len(counts), 24).astype(np.int64))[::-1]:
        start, stop = (places - reach).clip(0), (places + reach + 1).clip(max=len(counts))
        inside = sums[stop] - sums[start]
        means = np.where((inside >= 5) | (means == 0), inside / (stop - start), means)
    return means


@dataclass(frozen=True)
class Fit:
    """A game g with known Shapley values, fitted to the first draws of each of many games."""

    #: (games, players): the Shapley values of g. They sum to D.
    values: Tensor
    #: (games, draws): the targets of v - g on the fitted draws.
    residuals: Tensor
    #: The same, with each draw left out of the fit that predicts it. This removes the bias.
    held_out: Tensor
    #: The targets of g, (games, draws), from the centred masks and shares of later draws.
    predict: Callable[[Tensor, Tensor], Tensor]
    #: (games, 1) or a number: how far to go from `residuals` to `held_out` for unseen draws.
    correction: Tensor | float = 1.0
    #: (games, 1) or a number: by how much the held-out errors look too small.
    inflation: Tensor | float = 1.0
    #: (games, players) or a number: variance that the residuals do not show.
    variance: Tensor | float = 0.0


def blend(first: Fit, second: Fit, share: Tensor) -> Fit:
    """A convex mix of two fits. A fit without weight may hold anything."""
    if first is second or (share == 0).all() or (share == 1).all():
        return second if share.any() else first

    def mix(a: Tensor | float, b: Tensor | float, power: int = 1) -> Tensor:
        left, right = a * (1 - share) ** power, b * share**power
        return left.where(share < 1, 0) + right.where(share > 0, 0)

    return Fit(
        mix(first.values, second.values),
        mix(first.residuals, second.residuals),
        mix(first.held_out, second.held_out),
        lambda *draws: mix(first.predict(*draws), second.predict(*draws)),
        variance=mix(first.variance, second.variance, power=2),
    )


class Control(Protocol):
    """Built once for a sample, then used on any number of games that share it."""

    #: The most games to take at once.
    capacity: int

    def estimate(self, observed: Observed) -> Estimate: ...


def sampled_estimate(
    sample: Sample, observed: Observed, control: Control, prior: Tensor | None = None
) -> Estimate:
    """Estimate every game. `prior` is a guess at the values, which the control shrinks towards."""
    unseen = _unseen_events(sample, observed)
    if prior is not None:
        observed = _less_prior(sample, observed, prior)
    values, variance = observed.total.new_empty(2, len(observed.total), sample.n_players)
    for start in range(0, len(values), control.capacity):
        games = slice(start, start + control.capacity)
        estimate = control.estimate(observed[games])
        values[games], variance[games] = estimate.values, estimate.variance
    return Estimate(values if prior is None else values + prior, variance.add_(unseen))


def exact_share(block: Block, outputs: Tensor) -> Tensor:
    """What a block's first rows add to D/p in the sum over all coalitions."""
    sample = Sample(block, outputs.shape[1], of_all=True)
    share = outputs.new_zeros(len(outputs), block.n_players)
    for draws, centred in sample.chunks(0, len(sample)):
        share += (sample.targets(outputs, draws.start, draws.stop) * sample.weight[draws]) @ centred
    return share


def residuals_of(
    sample: Sample, observed: Observed, fit: Fit
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """In chunks: the draws, their centred masks, and their plain and held-out residuals."""
    n_fitted = fit.residuals.shape[1]
    for draws, centred in sample.chunks(0, n_fitted):
        yield draws, centred, fit.residuals[:, draws], fit.held_out[:, draws]
    for draws, centred in sample.chunks(n_fitted, len(sample)):
        targets = sample.targets(observed.outputs, draws.start, draws.stop)
        residuals = targets - fit.predict(centred, sample.share[draws])
        yield draws, centred, residuals, residuals


def corrected(sample: Sample, observed: Observed, fit: Fit) -> Estimate:
    """Add the estimate of v - g: known on the queried draws, held out for the unseen ones."""
    values, spread = fit.values.clone(), Spread(sample, fit)
    for draws, centred, residuals, held_out in residuals_of(sample, observed, fit):
        residuals = residuals.lerp(held_out, (1 - sample.seen[draws]) * fit.correction)
        values += (residuals * sample.weight[draws]) @ centred
        spread.add(draws, held_out, centred)
    return Estimate(values, spread.variance())


def _less_prior(sample: Sample, observed: Observed, prior: Tensor) -> Observed:
    outputs, total = observed.outputs.clone(), prior.sum(1, keepdim=True)
    for draws, centred in sample.chunks(0, len(sample)):
        guessed = prior @ centred.T + total * sample.share[draws]
        outputs[:, :: 1 + sample.paired][:, draws] -= guessed
        if sample.paired:
            outputs[:, 1::2][:, draws] -= total - guessed
    return Observed(outputs, observed.total - total[:, 0], observed.empty)


def _unseen_events(sample: Sample, observed: Observed) -> Tensor:
    """(games, 1): where nearly all outputs equal an end point's, a few draws might have differed.

    Residuals cannot show that, so this is the variance of one more, of the outputs' full size.
    """
    outputs, total = observed.outputs, observed.total[:, None]
    alike = torch.maximum(*((outputs == end).sum(1, keepdim=True) for end in (0, total)))
    rarity = ((alike / outputs.shape[1] - 0.6) / 0.3).clamp(0, 1)
    if not rarity.any():
        return rarity
    size = outputs.abs().amax(1, keepdim=True).maximum(total.abs())
    return rarity * size.square() * sample.cost.mean() / (1 + sample.paired)


class Spread:
    """Running sums for the variance of sum(weight * residual * centred mask).

    The plain sum of squared terms is about right on average but too unsteady for 95% intervals.
    `variance` widens it by factors that benchmarks/score.py checks.
    """

    def __init__(self, sample: Sample, fit: Fit) -> None:
        self.sample, self.fit = sample, fit
        self.squares = torch.zeros_like(fit.values)
        self.total, self.total_of_squares = fit.values.new_zeros(2, len(fit.values), 1)

    def add(self, draws: slice, residuals: Tensor, centred: Tensor) -> None:
        weight, seen = self.sample.weight[draws], self.sample.seen[draws]
        squares = residuals.square()
        self.squares += (squares * (weight.square() * (1 - seen))) @ centred.square()
        terms = squares.mul_(self.sample.cost[draws])
        self.total += terms.sum(1, keepdim=True)
        self.total_of_squares += terms.square_().sum(1, keepdim=True)

    def variance(self) -> Tensor:
        if len(self.sample) < FEWEST_DRAWS:
            return torch.full_like(self.squares, torch.inf)
        # One player's sum rests on few large terms, so it borrows half from all players'.
        steady = self.squares.lerp(self.squares.mean(1, keepdim=True), 0.5)
        # Like Student's t, with as many degrees of freedom as there are terms that matter.
        scarcity = (self.total_of_squares / self.total.square()).nan_to_num(1)
        widening = (1.1 + 1.5 * scarcity) * (1 + 1.5 * self._dependence()) * self.fit.inflation
        return steady * widening + self.fit.variance

    def _dependence(self) -> Tensor:
        """From 0 to 1. Where a control interpolates a dense sample, neighbouring draws predict
        each other and their residuals are correlated, which the squares do not show."""
        fit, sample = self.fit, self.sample
        cost = sample.cost[: fit.residuals.shape[1], None]
        kept = (fit.residuals.square() @ cost / (fit.held_out.square() @ cost)).nan_to_num(1)
        return (1 - kept.sqrt()).clamp(0, 1) * (sample.seen @ sample.part) / sample.part.sum()
