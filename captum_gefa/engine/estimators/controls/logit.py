"""The cheap control for probabilities: a linear fit on their logit, blended with the plain one.

A classifier saturates, and its logit does not. All games share the fits' factorisations.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.linear import LinearControl, ridge_solvers, size_hats
from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.estimators.sample import Fit, Observed, Sample, blend, corrected

#: A float32 probability can come about this close to 1.
_CLIP = 1e-7
_TILT_RIDGE, _MOST_KNOTS, _NODES = 0.03, 3, 12
#: The normal approximation's squared error, as a share of the values', for one dominant player.
_APPROXIMATION = 0.05


def are_probabilities(observed: Observed) -> Tensor:
    """(games,) bool."""
    low, high = observed.outputs.aminmax(dim=1)
    return (low + observed.empty >= -1e-9) & (high + observed.empty <= 1 + 1e-9)


class LogitControl:
    """For pairs. Their odd parts give each player's slope, and the even ones its change with size.

    `n_pooled` such estimates will be averaged, which leaves some of the approximation's error.
    """

    def __init__(self, sample: Sample, n_pooled: int = 1) -> None:
        self.sample, self.linear, self.n_pooled = sample, LinearControl(sample), n_pooled
        self.capacity, p, n = self.linear.capacity, sample.n_players, len(self.linear.share)
        self.n_knots = min(max(n // 12, 1), _MOST_KNOTS, (p - 1) // 2)
        self.features = self._even_features(self.linear.features[:, :p], self.linear.share)
        solvers, slack = ridge_solvers(self.features, self.linear.weight, p, [_TILT_RIDGE])
        self.solver, self.slack = solvers[0], slack[0]
        edges = np.unique(np.round(np.sin(np.linspace(0, np.pi / 2, _NODES + 1)) ** 2 * (p - 1)))
        #: Sizes, as shares, that stand for bands of this width. They are dense at both ends.
        self.nodes, self.widths = sample.share.new_tensor(
            np.stack([(edges[:-1] + edges[1:] + 1) / 2, np.diff(edges)]) / p
        )

    def estimate(self, observed: Observed) -> Estimate:
        plain, logit = self.linear.fit(observed), self._fit(observed)
        cost, change = self.linear.cost[:, None], logit.held_out - plain.held_out
        doubt = logit.variance * (self.sample.n_players / (self.sample.n_players - 1))
        share = -(plain.held_out * change) @ cost / (change.square() @ cost + doubt)
        share = share.nan_to_num(0).clamp(0, 1) * are_probabilities(observed)[:, None]
        fit = replace(
            blend(plain, logit, share), correction=plain.correction, inflation=plain.inflation
        )
        return corrected(self.sample, observed, fit)

    def _fit(self, observed: Observed) -> Fit:
        sample, linear, p = self.sample, self.linear, self.sample.n_players
        empty, total, n = observed.empty[:, None], observed.total[:, None], len(linear.share)
        small, large = (
            (observed.outputs[:, side : 2 * n : 2] + empty).contiguous() for side in (0, 1)
        )
        target = (small - large) / 2
        small, large, start, end = (
            own.logit(_CLIP) for own in (small, large, empty, empty + total)
        )
        rise, middle = end - start, (start + end) / 2
        odd, even = (small - large) / 2, small.lerp(large, 0.5)
        slopes, _, odd_left, odd_held, _ = linear.best_ridge(odd - rise * sample.line(linear.share))
        tilts = (even - middle) @ self.solver
        even_left = even - middle - tilts @ self.features.T

        def latent(centred: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
            odd = rise * sample.line(share) + slopes @ linear.features_of(centred, share).T
            return odd, middle + tilts @ self._even_features(centred, share).T

        sides = latent(self.nodes.new_zeros(len(self.nodes), p), self.nodes.minimum(1 - self.nodes))
        means = sides[1] + sides[0] * (0.5 - self.nodes).sign()
        by_size = slopes[:, None, :p].addcmul(tilts[:, None, :p], (1 - 2 * self.nodes)[:, None])
        values = self._values(means, by_size)
        return Fit(
            values + total / p,
            target - _odd_part(odd - odd_left, even - even_left),
            target - _odd_part(odd - odd_held, even - even_left / self.slack),
            lambda *draws: _odd_part(*latent(*draws)),
            variance=self._approximation(values, slopes[:, :p]),
        )

    def _even_features(self, centred: Tensor, share: Tensor) -> Tensor:
        hats = size_hats(share, self.n_knots, paired=False)[:, self.n_knots :]
        return torch.cat([centred * (1 - 2 * share[:, None]), hats], dim=1)

    def _values(self, means: Tensor, slopes: Tensor) -> Tensor:
        """Less their mean, from the logit's means (games, nodes) and slopes (games, nodes, p).

        At each size, a player's gain is the mean output with it less that without. The others'
        sum is taken for normal, and a sigmoid's mean over a normal is about a flatter sigmoid.
        """
        p, share = self.sample.n_players, self.nodes[:, None]
        squares = slopes.square()
        others = squares.sum(2, keepdim=True).sub(squares, alpha=p / (p - 1)).clamp_min_(0)
        sides = []
        for present in (0, 1):
            size = share * p - present
            spread = size * (p - 1 - size) * (math.pi / 8 / ((p - 1) * (p - 2)))
            shifted = means[..., None].addcmul(slopes, (present - share) * (p / (p - 1)))
            sides.append(shifted.mul_((others * spread).add_(1).rsqrt_()).sigmoid_())
        values = self.widths @ sides[1].sub_(sides[0])
        return values - values.mean(1, keepdim=True)

    def _approximation(self, values: Tensor, slopes: Tensor) -> Tensor:
        """(games, 1): each value's variance. A sum is far from normal where few terms dominate."""
        squares = slopes.square()
        total = squares.sum(1, keepdim=True)
        # The players' dominance, times the squared share of the curve's width that they make up.
        roughness = squares.square().sum(1, keepdim=True) / (total + 32 / math.pi).square()
        size = values.square().mean(1, keepdim=True)
        return _APPROXIMATION * math.sqrt(self.n_pooled) * roughness * size


def _odd_part(odd: Tensor, even: Tensor) -> Tensor:
    """Of a pair's probabilities, from the two parts of their logits."""
    return (even + odd).sigmoid_().sub_((even - odd).sigmoid_()).div_(2)
