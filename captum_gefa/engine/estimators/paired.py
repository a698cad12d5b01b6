"""The bounded estimator on complementary pairs: phi(v) = phi(g) + estimate(v - g)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.designs.pairs import pair_totals, sizes_of
from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.queries.game import upload
from captum_gefa.engine.queries.log import Block, spans, unpack

#: With fewer pairs than this, the error is reported as infinite.
FEWEST_PAIRS = 6


class Sample:
    """A block's first pairs, weighted so that phi = D/p + sum(weight * odd part * centred mask).

    Each size has the same weight in all, which its pairs share. Two expected draws of a size
    guarantee one; below that, a pair is weighted by its chance of being drawn. `of_all` gives the
    weights that the pairs have once every pair is queried.
    """

    def __init__(self, block: Block, n_pairs: int, of_all: bool = False) -> None:
        p = self.n_players = block.n_players
        self.seed, self._device = block.notes["seed"], block.known.device
        self._smaller = block.coalitions[: 2 * n_pairs : 2]
        sizes = sizes_of(self._smaller)
        # A pair stands for sizes s and p - s, which coincide in the middle.
        multiplicity, totals = 2 - (2 * sizes == p), pair_totals(p)[sizes]
        drawn, expected = np.bincount(sizes)[sizes], n_pairs * multiplicity / (p - 1)
        counts = (
            totals if of_all else np.where((expected >= 2) | (drawn == totals), drawn, expected)
        )
        weight = multiplicity * p / (sizes * (p - sizes) * counts)
        seen = counts * 0.0 if block.notes["repeats"] else counts / totals
        #: Per pair: size / players, the weight, and the share of its size that has been queried.
        self.share, self.weight, self.seen = upload(
            np.stack([sizes / p, weight, seen]), self._device
        )

    def __len__(self) -> int:
        return len(self._smaller)

    @cached_property
    def part(self) -> Tensor:
        """Each pair's part in the mean over sizes."""
        return self.weight * self.share * (1 - self.share) * self.n_players / (self.n_players - 1)

    @cached_property
    def cost(self) -> Tensor:
        """In proportion to what a pair's squared residual adds to the squared error."""
        return self.weight * self.part * (1 - self.seen)

    def centred(self, start: int, stop: int) -> Tensor:
        """(pairs, players): masks less their means."""
        masks = upload(unpack(self._smaller[start:stop], self.n_players), self._device)
        return masks.to(self.share.dtype).sub_(self.share[start:stop, None])

    def chunks(self, start: int, stop: int) -> Iterator[tuple[slice, Tensor]]:
        """Yield the centred masks of these pairs in bounded chunks."""
        for first, last in spans(start, stop, self.n_players):
            yield slice(first, last), self.centred(first, last)


@dataclass(frozen=True)
class Observed:
    """Outputs of many scalar games on one design, less each game's output with no player."""

    outputs: Tensor  # (games, queries)
    total: Tensor  # (games,): the output with all players, D
    empty: Tensor  # (games,): what was subtracted

    def __getitem__(self, games: slice | Tensor) -> "Observed":
        return Observed(self.outputs[games], self.total[games], self.empty[games])

    def odd(self, start: int, stop: int) -> Tensor:
        """(v(S) - v(N - S)) / 2 for these pairs: the only part that Shapley values depend on."""
        outputs = self.outputs[:, 2 * start : 2 * stop]
        return (outputs[:, 0::2] - outputs[:, 1::2]) / 2


@dataclass(frozen=True)
class Fit:
    """A game g with known Shapley values, fitted to the first pairs of each of many games."""

    #: (games, players): the Shapley values of g. They sum to D.
    values: Tensor
    #: (games, pairs): the odd part of v - g on the fitted pairs.
    residuals: Tensor
    #: The same, with each pair left out of the fit that predicts it. This removes the bias.
    held_out: Tensor
    #: The odd part of g, (games, pairs), from the centred masks and shares of later pairs.
    predict: Callable[[Tensor, Tensor], Tensor]
    #: (games, 1) or a number: how far to go from `residuals` to `held_out` for unseen pairs.
    correction: Tensor | float = 1.0
    #: (games, 1) or a number: by how much tuning makes the held-out errors look too small.
    inflation: Tensor | float = 1.0
    #: (games, players) or a number: variance that the residuals do not show.
    variance: Tensor | float = 0.0


class Control(Protocol):
    """Built once for a sample, then fitted to any number of games that share it."""

    #: The most games to fit at once.
    capacity: int

    def fit(self, observed: Observed) -> Fit: ...


def paired_estimate(
    sample: Sample, observed: Observed, control: Control, prior: Tensor | None = None
) -> Estimate:
    """Estimate every game. `prior` is a guess at the values, which the control shrinks towards."""
    if prior is not None:
        observed = _less_prior(sample, observed, prior)
    values, variance = observed.total.new_empty(2, len(observed.total), sample.n_players)
    for start in range(0, len(values), control.capacity):
        games = slice(start, start + control.capacity)
        estimate = _corrected(sample, observed[games], control.fit(observed[games]))
        values[games], variance[games] = estimate.values, estimate.variance
    return Estimate(values if prior is None else values + prior, variance)


def exact_share(block: Block, outputs: Tensor) -> Tensor:
    """What a block's first pairs add to D/p in the sum over all coalitions."""
    odd = (outputs[:, 0::2] - outputs[:, 1::2]) / 2
    n_pairs = odd.shape[1]
    sample = Sample(block, n_pairs, of_all=True)
    share = odd.new_zeros(len(odd), block.n_players)
    for pairs, centred in sample.chunks(0, n_pairs):
        share += (odd[:, pairs] * sample.weight[pairs]) @ centred
    return share


def _corrected(sample: Sample, observed: Observed, fit: Fit) -> Estimate:
    """Add the estimate of v - g: known on the queried pairs, held out for the unseen ones."""
    values = fit.values.clone()
    spread = Spread(sample, fit)
    n_fitted = fit.residuals.shape[1]
    for pairs, centred in sample.chunks(0, n_fitted):
        weight, seen, held_out = sample.weight[pairs], sample.seen[pairs], fit.held_out[:, pairs]
        residuals = fit.residuals[:, pairs].lerp(held_out, (1 - seen) * fit.correction)
        values += (residuals * weight) @ centred
        spread.add(pairs, held_out, centred)
    for pairs, centred in sample.chunks(n_fitted, len(sample)):
        odd = observed.odd(pairs.start, pairs.stop)
        residuals = odd - fit.predict(centred, sample.share[pairs])
        values += (residuals * sample.weight[pairs]) @ centred
        spread.add(pairs, residuals, centred)
    return Estimate(values, spread.variance())


def _less_prior(sample: Sample, observed: Observed, prior: Tensor) -> Observed:
    outputs, total = observed.outputs[:, : 2 * len(sample)].clone(), prior.sum(1, keepdim=True)
    for pairs, centred in sample.chunks(0, len(sample)):
        smaller = prior @ centred.T + total * sample.share[pairs]
        outputs[:, 0::2][:, pairs] -= smaller
        outputs[:, 1::2][:, pairs] -= total - smaller
    return Observed(outputs, observed.total - total[:, 0], observed.empty)


class Spread:
    """Running sums for the variance of sum(weight * residual * centred mask).

    The plain sum of squared terms is about right on average but too unsteady for 95% intervals.
    `variance` widens it by factors that benchmarks/score.py checks.
    """

    def __init__(self, sample: Sample, fit: Fit) -> None:
        self.sample, self.fit = sample, fit
        self.squares = torch.zeros_like(fit.values)
        self.total, self.total_of_squares = fit.values.new_zeros(2, len(fit.values), 1)

    def add(self, pairs: slice, residuals: Tensor, centred: Tensor) -> None:
        weight, seen = self.sample.weight[pairs], self.sample.seen[pairs]
        squares = residuals.square()
        self.squares += (squares * (weight.square() * (1 - seen))) @ centred.square()
        terms = squares.mul_(self.sample.cost[pairs])
        self.total += terms.sum(1, keepdim=True)
        self.total_of_squares += terms.square_().sum(1, keepdim=True)

    def variance(self) -> Tensor:
        if len(self.sample) < FEWEST_PAIRS:
            return torch.full_like(self.squares, torch.inf)
        # One player's sum rests on few large terms, so it borrows half from all players'.
        steady = self.squares.lerp(self.squares.mean(1, keepdim=True), 0.5)
        # Like Student's t, with as many degrees of freedom as there are terms that matter.
        scarcity = (self.total_of_squares / self.total.square()).nan_to_num(1)
        widening = (1.1 + 1.5 * scarcity) * (1 + 1.5 * self._dependence()) * self.fit.inflation
        return steady * widening + self.fit.variance

    def _dependence(self) -> Tensor:
        """From 0 to 1. Where a control interpolates a dense sample, neighbouring pairs predict
        each other and their residuals are correlated, which the squares do not show."""
        fit, sample = self.fit, self.sample
        cost = sample.cost[: fit.residuals.shape[1], None]
        kept = (fit.residuals.square() @ cost / (fit.held_out.square() @ cost)).nan_to_num(1)
        return (1 - kept.sqrt()).clamp(0, 1) * (sample.seen @ sample.part) / sample.part.sum()
