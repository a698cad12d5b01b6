"""A Gaussian process on warped outputs: g = link(latent). It suits models that saturate."""

import math

import torch
from torch import Tensor

from captum_gefa.engine.design import spans
from captum_gefa.engine.estimators.controls.base import Fit
from captum_gefa.engine.estimators.controls.learned.evidence import fit_kernel, starting_kernel
from captum_gefa.engine.estimators.controls.learned.kernel import condition
from captum_gefa.engine.estimators.controls.learned.surface import Surface
from captum_gefa.engine.estimators.controls.learned.warp import Link, Shapes, best_mixture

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
