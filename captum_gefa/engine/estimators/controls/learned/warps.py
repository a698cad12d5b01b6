"""Rising transforms of the outputs, which undo a model's saturation, and the links back."""

from itertools import product

import torch
from torch import Tensor

_LEVELS = (0.0, 0.1, 0.3, 1.0)
#: Mixtures of: a line, a log from below, a log from above, a step over a gap, and the outputs'
#: own link: the logit of probabilities, or the log of other outputs that are never negative.
_MIXTURES = [(*mix, 0.0) for mix in product(_LEVELS, repeat=4) if max(mix[:3]) == 1] + [
    (line, below, above, 0.0, 1.0) for line, below, above in product(_LEVELS[:3], repeat=3)
]
_TABLE = 512


class Shapes:
    """The rising functions that a warp mixes, placed on each game's own outputs."""

    def __init__(self, outputs: Tensor, empty: Tensor, unit: Tensor) -> None:
        ordered = outputs.flatten(1).sort(1).values
        self.ordered, self.empty, self.unit = ordered, empty[:, None], unit
        self.low, self.high = ordered[:, :1], ordered[:, -1:]
        span = (self.high - self.low).clamp_min(1e-30)
        # One wide gap between the outputs, as when a score carries the winning class's sign.
        gap, place = ordered.diff(dim=1).max(1, keepdim=True)
        self.gap = gap * ((gap > 0.15 * span) & (gap < 0.95 * span))
        self.gap_start, self.span = ordered.gather(1, place), span - self.gap
        position = self._position(ordered)[0]
        # Outputs that differ only by a model's rounding must not set the scale of a log.
        self.margins = tuple(_least_above(x, 1e-5) for x in (position, 1 - position))
        own = ordered * unit + self.empty
        self.is_positive = own[:, :1] >= -1e-12 * unit
        self.is_probability = self.is_positive & (own[:, -1:] <= 1 + 1e-12)
        #: What is 1 to the link.
        self.top = unit.masked_fill(self.is_probability, 1)
        self.floors = tuple(
            torch.where(x.amin(1, keepdim=True) > 1e-14, 1e-16, _least_above(x, 1e-14) / 2)
            for x in (own / self.top, 1 - own)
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
            (self.ordered[:, :2], -1, -self.empty / self.unit),
            (self.ordered[:, -2:].flip(1), 1, (1 - self.empty) / self.unit),
        )
        for side, (last, sign, certain) in enumerate(ends):
            end, has_pole = last[:, :1], mixture[:, 1 + side, None] > 0
            room = torch.where(has_pole, self.margins[side], 32) * self.span
            bounded = self.is_probability if side else self.is_positive
            room = room.minimum((certain - end).abs()).where(bounded, room)
            room = room * ((end - last[:, 1:]).abs() > 1e-6 * room)
            knots.append(end + sign * room * steps[::2] ** 3)
            nearing = (-25 * steps.square()).exp()
            knots.append(end + sign * (room - (room + self.span / 2) * nearing))
        return torch.cat(knots, dim=1).sort(1).values

    def _raw(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        x, step = self._position(outputs)
        below, above = (
            (y + m).clamp_min(1e-14) for y, m in zip((x, 1 - x), self.margins, strict=True)
        )
        own = (outputs * self.unit + self.empty) / self.top
        yes, no = own.maximum(self.floors[0]), (1 - own).maximum(self.floors[1])
        link = (yes / no.where(self.is_probability, 1)).log() * self.is_positive
        link_slope = (1 / yes + self.is_probability / no) * self.span * self.unit / self.top
        heights = [x, below.log(), -above.log(), step, link]
        slopes = [torch.ones_like(x), 1 / below, 1 / above, 0 * x, link_slope * self.is_positive]
        return torch.stack(heights, 2), torch.stack(slopes, 2)

    def _position(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """From 0 to 1 with the gap closed, and from 0 to 1 across the gap."""
        crossed = (outputs - self.gap_start).clamp_min(0).minimum(self.gap)
        position = (outputs - self.low - crossed) / self.span
        return position, crossed / self.gap.clamp_min(1e-30)


def best_mixture(whitened: list[Tensor], slopes: Tensor) -> Tensor:
    """(games, shapes): the warp under which the outputs are most likely.

    `whitened` has each independent part of the shapes' heights, (games, draws, shapes), in units
    of its covariance; `slopes` is (games, queries, shapes).
    """
    mixtures = slopes.new_tensor(_MIXTURES).T
    evidence = (slopes @ mixtures).log().sum(1)
    for own in whitened:
        misfit = (own.mT @ own @ mixtures * mixtures).sum(1)
        evidence -= own.shape[1] / 2 * misfit.clamp_min(1e-30).log()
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
