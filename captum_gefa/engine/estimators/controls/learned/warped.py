"""A Gaussian process on warped outputs: g = link(latent). It suits models that saturate."""

import math
from itertools import product

import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.learned.process import (
    Kernel,
    Surface,
    condition,
    factorise,
    fit_kernel,
    starting_kernel,
)
from captum_gefa.engine.estimators.paired import Fit
from captum_gefa.engine.queries.log import spans

_LEVELS = (0.0, 0.1, 0.3, 1.0)
#: Mixtures of: a line, a log from below, a log from above, a step over a gap, and the logit.
_MIXTURES = [(*mix, 0.0) for mix in product(_LEVELS, repeat=4) if max(mix[:3]) == 1] + [
    (line, below, above, 0.0, 1.0) for line, below, above in product(_LEVELS[:3], repeat=3)
]
_TABLE = 512


class Shapes:
    """The rising functions that a warp mixes, placed on each game's own outputs."""

    def __init__(self, outputs: Tensor, empty: Tensor) -> None:
        ordered = outputs.flatten(1).sort(1).values
        self.ordered, self.empty = ordered, empty[:, None]
        self.low, self.high = ordered[:, :1], ordered[:, -1:]
        span = (self.high - self.low).clamp_min(1e-30)
        # One wide gap between the outputs, as when a score carries the winning class's sign.
        gap, place = ordered.diff(dim=1).max(1, keepdim=True)
        self.gap = gap * ((gap > 0.15 * span) & (gap < 0.95 * span))
        self.gap_start, self.span = ordered.gather(1, place), span - self.gap
        position = self._position(ordered)[0]
        # Outputs that differ only by a model's rounding must not set the scale of a log.
        self.margins = tuple(_least_above(x, 1e-5) for x in (position, 1 - position))
        self.is_probability = (self.low + self.empty >= -1e-12) & (
            self.high + self.empty <= 1 + 1e-12
        )
        chance = (ordered + self.empty).clamp(0, 1)
        self.floors = tuple(
            torch.where(x.amin(1, keepdim=True) > 1e-14, 1e-16, _least_above(x, 1e-14) / 2)
            for x in (chance, 1 - chance)
        )
        spread, self.mean = torch.std_mean(self._raw(ordered)[0], dim=1, keepdim=True)
        self.spread = spread.clamp_min(1e-6)

    def at(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Standardised heights and slopes, (games, n, shapes), at outputs (games, n)."""
        heights, slopes = self._raw(outputs)
        return (heights - self.mean) / self.spread, slopes / self.spread

    def knots(self, mixture: Tensor) -> Tensor:
        """(games, n): rising outputs at which to tabulate a warp, dense near its poles.

        They reach past the outputs seen, as unseen coalitions do, unless an end was hit twice.
        """
        steps = torch.linspace(0, 1, 192, dtype=mixture.dtype, device=mixture.device)
        knots = [self.low.lerp(self.high, steps), self.gap_start, self.gap_start + self.gap]
        ends = (
            (self.ordered[:, :2], -1, -self.empty),
            (self.ordered[:, -2:].flip(1), 1, 1 - self.empty),
        )
        for side, (last, sign, certain) in enumerate(ends):
            end, has_pole = last[:, :1], mixture[:, 1 + side, None] > 0
            room = torch.where(has_pole, self.margins[side], 4) * self.span
            room = room.minimum((certain - end).abs()).where(self.is_probability, room)
            room = room * ((end - last[:, 1:]).abs() > 1e-6 * room)
            knots.append(end + sign * room * steps[::4])
            knots.append(
                end + sign * (room - (room + self.span / 2) * (-25 * steps.square()).exp())
            )
        return torch.cat(knots, dim=1).sort(1).values

    def _raw(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        x, step = self._position(outputs)
        below, above = (
            (y + m).clamp_min(1e-14) for y, m in zip((x, 1 - x), self.margins, strict=True)
        )
        chance = (outputs + self.empty).clamp(0, 1)
        yes, no = chance.maximum(self.floors[0]), (1 - chance).maximum(self.floors[1])
        logit, logit_slope = (yes / no).log(), (1 / yes + 1 / no) * self.span
        heights = [x, below.log(), -above.log(), step, logit * self.is_probability]
        slopes = [
            torch.ones_like(x),
            1 / below,
            1 / above,
            0 * x,
            logit_slope * self.is_probability,
        ]
        return torch.stack(heights, 2), torch.stack(slopes, 2)

    def _position(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """From 0 to 1 with the gap closed, and from 0 to 1 across the gap."""
        crossed = (outputs - self.gap_start).clamp_min(0).minimum(self.gap)
        position = (outputs - self.low - crossed) / self.span
        return position, crossed / self.gap.clamp_min(1e-30)


def best_mixture(kernel: Kernel, signs: Tensor, heights: Tensor, slopes: Tensor) -> Tensor:
    """(games, shapes): the warp under which the outputs are most likely.

    `heights` and `slopes` are (games, 2, pairs, shapes).
    """
    mixtures = signs.new_tensor(_MIXTURES).T
    evidence = (slopes.flatten(1, 2) @ mixtures).log().sum(1)
    for parity, part in enumerate(kernel.parts(signs, signs)):
        halves = heights[:, 0] + (2 * parity - 1) * heights[:, 1]
        factor = factorise(kernel.gram(signs, part, parity))
        whitened = torch.linalg.solve_triangular(factor, halves, upper=False)
        misfit = (whitened.mT @ whitened @ mixtures * mixtures).sum(1)
        evidence -= len(signs) / 2 * misfit.clamp_min(1e-30).log()
    return mixtures.T[evidence.nan_to_num(-torch.inf).argmax(1)]


class Link:
    """From a latent mean back to the output that is expected, given the latent's noise."""

    def __init__(self, shapes: Shapes, mixture: Tensor, noise: Tensor) -> None:
        fractions = torch.linspace(0, 1, _TABLE, dtype=noise.dtype, device=noise.device)
        outputs = shapes.knots(mixture)
        heights = shapes.at(torch.cat([shapes.low, shapes.high, outputs], dim=1))[0]
        latent = (heights @ mixture[..., None])[..., 0]
        low, high, latent = latent[:, :1], latent[:, 1:2], latent[:, 2:].cummax(1).values
        beyond = (high - low) / 2 + noise
        self.start = low - beyond
        self.step = ((high + beyond - self.start) / (_TABLE - 1)).clamp_min(1e-12)
        grid = self.start + self.step * fractions * (_TABLE - 1)
        quantiles = torch.special.ndtri(fractions[8::16])
        points = (grid[..., None] + noise[..., None] * quantiles).flatten(1)
        right = torch.searchsorted(latent, points).clamp(1, latent.shape[1] - 1)
        before, after = latent.gather(1, right - 1), latent.gather(1, right)
        between = ((points - before) / (after - before).clamp_min(1e-30)).clamp(0, 1)
        table = outputs.gather(1, right - 1).lerp(outputs.gather(1, right), between)
        self.spreads, self.means = torch.var_mean(table.view(len(table), _TABLE, -1), dim=2)

    def __call__(self, latent: Tensor) -> Tensor:
        return self._look_up(self.means, latent)

    def variance(self, latent: Tensor) -> Tensor:
        return self._look_up(self.spreads, latent)

    def _look_up(self, table: Tensor, latent: Tensor) -> Tensor:
        place = ((latent.flatten(1) - self.start) / self.step).nan_to_num_(0)
        left = place.clamp_(0, _TABLE - 1.001).long()
        rises = table.diff(dim=1).gather(1, left)
        return table.gather(1, left).addcmul_(rises, place.frac_()).view(latent.shape)


def _least_above(values: Tensor, threshold: float) -> Tensor:
    return values.masked_fill(values <= threshold, 1).amin(1, keepdim=True)


#: Up to this many players, g is valued on every coalition; above, by sampling.
_ENUMERATED = 16


class WarpedModel:
    """`outputs` is (games, 2, pairs): each pair's smaller coalition, then its complement."""

    def __init__(self, signs: Tensor, outputs: Tensor, empty: Tensor, seed: int) -> None:
        self.signs, self.outputs, self.seed = signs, outputs, seed
        self.shapes = Shapes(outputs, empty)
        heights, slopes = (t.unflatten(1, (2, -1)) for t in self.shapes.at(outputs.flatten(1)))
        few = max(128, 2 * signs.shape[1])
        tuning = signs[:few], heights[:, :, :few], slopes[:, :, :few]
        self.kernel = starting_kernel(signs, torch.zeros_like(outputs[:, 0]), n_parities=2)
        # The warp and the kernel depend on each other, so they are chosen in turn.
        for turn, schedule in enumerate(([few], [few, max(few, 256)])):
            self.mixture = best_mixture(self.kernel, *tuning)
            self.latent = (heights @ self.mixture[:, None, :, None])[..., 0]
            halves = self._halves(len(signs))
            if turn == 0:
                self.kernel = starting_kernel(signs, halves[0], n_parities=2)
            rough = self.kernel.to(torch.float32), signs.float(), [h.float() for h in halves]
            self.kernel = fit_kernel(*rough, schedule).to(signs.dtype)

    def held_out(self, n: int) -> Tensor:
        return self._condition(n)[3]

    def fit(self, n: int, cost: Tensor) -> Fit:
        surface, link, residuals, held_out, expected = self._condition(n)
        if self.signs.shape[1] <= _ENUMERATED:
            values, variance = (
                _table_values(link(surface.everywhere())),
                torch.zeros_like(link.step),
            )
        else:
            values, variance = _sampled_values(surface, link, self.seed)

        # A steep link errs rarely but widely, so a run may show none of the errors it expects.
        variance = (
            variance + ((expected - held_out.square()) @ cost[: n - 1, None]).clamp_min(0) / 2
        )

        def predict(centred: Tensor, share: Tensor) -> Tensor:
            odd, even = surface.halves(2 * (centred + share[:, None]) - 1)
            return (link(even + odd) - link(even - odd)) / 2

        return Fit(values, residuals, held_out, predict, variance=variance)

    def _halves(self, n: int) -> list[Tensor]:
        smaller, larger = self.latent[:, :, :n].unbind(1)
        return [(smaller - larger) / 2, (smaller + larger) / 2]

    def _condition(self, n: int) -> tuple[Surface, Link, Tensor, Tensor, Tensor]:
        """The fit, its residuals, its held-out ones, and the squares that it expects of those."""
        odd, even = condition(self.kernel, self.signs[:n], self._halves(n))
        noise = (odd.held_out.square() + even.held_out.square()).mean(1, keepdim=True).sqrt()
        link = Link(self.shapes, self.mixture, noise)

        def predicted(odd: Tensor, even: Tensor) -> Tensor:
            return (self.latent[:, :, :n] - torch.stack([even + odd, even - odd], dim=1))[..., 1:]

        def misses(latent: Tensor) -> Tensor:
            errors = self.outputs[:, :, 1:n] - link(latent)
            return (errors[:, 0] - errors[:, 1]) / 2

        fitted = predicted(odd.residuals, even.residuals)
        held_out = predicted(odd.held_out, even.held_out)
        surface = Surface(self.kernel, self.signs[:n], odd.weights, even.weights)
        odd_share = odd.held_out.square().mean(1, keepdim=True) / noise.square()
        expected = link.variance(held_out).mean(1) * odd_share.nan_to_num(0).clamp_max(0.5)
        return surface, link, misses(fitted), misses(held_out), expected


def _table_values(table: Tensor) -> Tensor:
    """Shapley values, up to a constant, of games given on every coalition."""
    p = table.shape[1].bit_length() - 1
    sizes = torch.zeros(1, dtype=torch.long, device=table.device)
    for _ in range(p):
        sizes = torch.cat([sizes, sizes + 1])
    weights = [0.0, *(p / (s * (p - s) * math.comb(p, s)) for s in range(1, p)), 0.0]
    table, values = table * table.new_tensor(weights)[sizes], []
    for _ in range(p):
        absent, present = table.chunk(2, dim=1)
        values.append(present.sum(1))
        table = absent + present
    return torch.stack(values[::-1], dim=1)


def _sampled_values(surface: Surface, link: Link, seed: int) -> tuple[Tensor, Tensor]:
    """Mean marginal contributions along the path, and their variance. No model query is spent."""
    signs = surface.signs
    n, p = min(max(2 * len(signs), 512), 1536), signs.shape[1]
    draws = torch.rand(n, p + 1, generator=torch.Generator().manual_seed(seed), device="cpu")
    gamma = (torch.arange(n, device="cpu") + draws[:, 0]) / (2 * n)
    points = torch.where(draws[:, 1:] < gamma[:, None], 1.0, -1.0).to(signs)
    gains = []
    for start, stop in spans(0, n, 4 * len(surface.odd) * max(len(signs), p)):
        chunk = points[start:stop]
        latent, flipped = surface.with_flips(chunk)
        here, there = (link(latent)[..., None] - link(flipped)).chunk(2, dim=1)
        gains.append((here - there) * chunk / 2)
    gain = torch.cat(gains, dim=1)
    # Neighbouring draws share their gamma, so their differences measure the noise. The noise in
    # the sum over players is known, from the end points, and serves as a control variate.
    noise = gain[:, 0::2] - gain[:, 1::2]
    noise_sum = noise.sum(2, keepdim=True)
    slope = (noise * noise_sum).sum(1) / noise_sum.square().sum(1).clamp_min(1e-30)
    odd, even = surface.halves(-signs[:1])
    values = gain.mean(1)
    gap = link(even + odd) - link(even - odd) - values.sum(1, keepdim=True)
    variance = (noise - noise_sum * slope[:, None]).square().sum(1) / n**2
    return values + slope * gap, variance
