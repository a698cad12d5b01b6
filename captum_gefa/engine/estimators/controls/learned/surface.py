"""A fitted process as a game: its outputs and its Shapley values. No model query is spent."""

import math
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.queries.game import upload
from captum_gefa.engine.queries.log import spans

#: From latent outputs to the game's own.
Link = Callable[[Tensor], Tensor]

_SIZE_TERMS = 24
#: Up to this many players, a link is valued on every coalition; above, by sampling.
ENUMERATED = 16


def size_terms(mean_signs: Tensor, parity: int = 0) -> Tensor:
    """(draws, terms): Chebyshev polynomials, of falling size. Those of the other parity are 0."""
    degrees = torch.arange(_SIZE_TERMS, dtype=mean_signs.dtype, device=mean_signs.device)
    sizes = degrees.clamp_min(0.7) ** -1.5 * (parity * (-1) ** degrees >= 0)
    return (mean_signs.clamp(-1, 1).acos()[:, None] * degrees).cos() * sizes


class Surface:
    """sinh(inner) @ odd + cosh(inner) @ even + t @ slopes + a function of size, for each game.

    `inner` is sum_j relevance_j t_j t'_j, for the `signs` t' of each fitted draw. Large products
    are taken in `dtype`.
    """

    def __init__(
        self,
        signs: Tensor,
        relevance: Tensor,
        odd: Tensor,
        even: Tensor,
        slopes: Tensor,
        levels: Tensor,
        dtype: torch.dtype,
    ) -> None:
        self.signs, self.relevance, self.odd, self.even = signs, relevance, odd, even
        self.n_players, self.dtype = signs.shape[1], dtype
        #: The games that size a chunk. On a card, their number already suits its memory.
        self._n_chunked = len(odd) if odd.is_cpu else 1
        self.slopes = slopes - relevance * (odd @ signs)
        grid = torch.linspace(-1, 1, self.n_players + 1, dtype=signs.dtype, device=signs.device)
        self.by_size = levels @ size_terms(grid).T - even.sum(1, keepdim=True)

    def at(self, points: Tensor) -> Tensor:
        """(games, 2, points): at each point, and at its complement."""
        weights = (own[..., None].to(self.dtype) for own in (self.odd, self.even))
        return self._sums(points, *weights)[..., 0] + self._plain(points)

    def values(self) -> Tensor:
        """Up to a constant: GEFA's path integral of each term, by Gauss-Legendre quadrature.

        exp(inner) is prod_j cosh(a_j) (1 + l_j t_j t'_j) with l = tanh(a). That product's value
        for player i is the mean over x in [-1, 1] of 2 l_i t'_i prod_{j != i} (1 + l_j x t'_j).
        """
        terms, along = self.along_path(self.odd)
        others = (terms @ self.signs - along * terms.sum(2, keepdim=True)) / (1 - along.square())
        return self.relevance.tanh() * others.sum(1) + 2 * self.slopes

    def along_path(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """At each node x: the weighted products, (games, nodes, draws), and l x for each player."""
        nodes, widths = map(self.signs.new_tensor, _quadrature(min(self.n_players // 2 + 1, 16)))
        along = self.relevance.tanh()[:, None] * nodes[:, None]
        up, down = along.log1p(), (-along).log1p()
        scale = self.relevance.cosh().log().sum(1)[:, None, None]
        logs = (up - down) @ self.signs.T / 2 + (up + down).sum(2, keepdim=True) / 2 + scale
        return logs.exp() * weights[:, None] * widths[:, None], along

    def linked_values(self, link: Link, n_points: int, seed: int) -> tuple[Tensor, Tensor]:
        """Up to a constant, those of link(surface), and their variance."""
        if self.n_players <= ENUMERATED:
            return _table_values(link(self.everywhere())), torch.zeros_like(self.slopes)
        points, weights = self.path(n_points // 4 * 2, seed)
        gains = []
        for start, stop in spans(0, len(points), self._n_chunked * self.n_players * 4):
            here, flipped = self.with_flips(chunk := points[start:stop])
            change = link(here)[..., None] - link(flipped)
            gains.append((change[:, 0] - change[:, 1]) * chunk * weights[start:stop, None])
        gain = torch.cat(gains, dim=1)
        # Neighbouring points are alike in size, so their differences measure the noise. That of
        # the sum over players is known, from the end points, and serves as a control variate.
        noise = gain[:, 0::2] - gain[:, 1::2]
        noise_sum = noise.sum(2, keepdim=True)
        slope = (noise * noise_sum).sum(1) / noise_sum.square().sum(1).clamp_min(1e-300)
        total = -link(self.at(torch.ones_like(points[:1]))).diff(dim=1)[:, 0]
        values = gain.sum(1) + slope * (total - gain.sum((1, 2))[:, None])
        return values, (noise - noise_sum * slope[:, None]).square().sum(1)

    def path(self, n: int, seed: int) -> tuple[Tensor, Tensor]:
        """Points along half of GEFA's path, denser where the draws are, and their weights."""
        shares = (1 - self.signs.mean(1).abs().cpu().numpy()) / 2
        counts, edges = np.histogram(shares, 8, (0, 0.5))
        mass = np.concatenate([[0], (0.7 * counts / counts.sum() + 0.3 / 8).cumsum()])
        borders, rng = np.interp(np.linspace(0, 1, n + 1), mass, edges), np.random.default_rng(seed)
        gammas = borders[:-1] + np.diff(borders) * rng.random(n)
        masks = rng.random((n, self.n_players), np.float32) < gammas[:, None]
        points, weights = (upload(own, self.signs.device) for own in (masks, np.diff(borders)))
        return 2 * points.to(weights) - 1, weights

    def _plain(self, points: Tensor) -> Tensor:
        sizes, linear = (points > 0).sum(1), self.slopes @ points.T
        levels = self.by_size[:, torch.stack([sizes, self.n_players - sizes])]
        return levels + torch.stack([linear, -linear], 1)

    @cached_property
    def _scaled(self) -> Tensor:
        return (self.signs * self.relevance[:, None]).mT.to(self.dtype)

    @cached_property
    def _with_rates(self) -> tuple[Tensor, Tensor]:
        """Weights for the terms, and then for their derivative in each player's sign."""
        odd, even = self.odd[..., None].to(self.dtype), self.even[..., None].to(self.dtype)
        signs = self.signs.to(self.dtype)
        return torch.cat([odd, even * signs], 2), torch.cat([even, odd * signs], 2)

    def _sums(self, points: Tensor, by_sinh: Tensor, by_cosh: Tensor) -> Tensor:
        """(games, 2, points, columns), for weights (games, draws, columns)."""
        sums = []
        for start, stop in spans(0, len(points), self._n_chunked * len(self.signs)):
            rising = (points[start:stop].to(self.dtype) @ self._scaled).exp_()
            falling = rising.reciprocal()
            sinh, cosh = (rising - falling) @ by_sinh, rising.add_(falling) @ by_cosh
            sums.append(torch.stack([cosh + sinh, cosh - sinh], 1))
        return torch.cat(sums, 2).to(points.dtype).div_(2)

    def with_flips(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """As `at`, and (games, 2, points, players) with each player flipped.

        A flip multiplies each term by one of two factors, so all flips cost one more product.
        """
        sums, both = self._sums(points, *self._with_rates), torch.stack([points, -points])
        twice, slopes = 2 * self.relevance[:, None, None], self.slopes[:, None, None]
        terms, linear = sums[..., :1], both * slopes
        sizes = (both > 0).sum(2, keepdim=True) - both.long()
        flipped = terms * twice.cosh() - both * sums[..., 1:] * twice.sinh()
        flipped += linear.sum(3, keepdim=True) - 2 * linear + self.by_size[:, sizes]
        return terms[..., 0] + self._plain(points), flipped

    def with_two_flips(self, points: Tensor, players: Tensor) -> Tensor:
        """(games, 2, points, players, players): as `with_flips`, for each two of these players."""
        sums, both = self._sums(points, *self._with_rates), torch.stack([points, -points])
        inner, draws = points.to(self.dtype) @ self._scaled, self.signs[:, players].to(self.dtype)
        odd, even = (
            inner.sinh() * self.odd[:, None].to(inner),
            inner.cosh() * self.even[:, None].to(inner),
        )
        products = (draws.T * torch.stack([even + odd, even - odd], 1)[..., None, :]) @ draws
        twice, linear = (
            2 * self.relevance[:, None, None, players],
            both * self.slopes[:, None, None],
        )
        own, keep, turn = both[..., players], twice.cosh(), both[..., players] * twice.sinh()
        half = (sums[..., :1] * keep / 2 - turn * sums[..., 1:][..., players])[..., None] * keep[
            ..., None, :
        ]
        half += (linear.sum(3, keepdim=True) / 2 - 2 * linear[..., players])[..., None]
        sizes = (both > 0).sum(2)[..., None, None] - (own[..., None] + own[..., None, :]).long()
        flipped = half + half.mT + products * turn[..., None] * turn[..., None, :]
        return flipped + self.by_size[:, sizes.clamp(0, self.n_players)]

    def everywhere(self) -> Tensor:
        """(games, 2**players); player j is bit j of the index.

        The terms are products over players, so they are applied one player at a time.
        """
        p = self.n_players
        index = ((self.signs > 0).long() << torch.arange(p, device=self.signs.device)).sum(1)
        table = self.odd.new_zeros(len(self.odd), 2**p)
        table.index_add_(1, index, self.even + self.odd)
        table.index_add_(1, 2**p - 1 - index, self.even - self.odd)
        decay, linear = (-2 * self.relevance).exp(), torch.zeros_like(self.slopes[:, :1])
        for player in range(p):
            table = table.view(len(table), -1, 2, 2**player)
            table = torch.addcmul(table, table.flip(2), decay[:, player, None, None, None])
            slope = self.slopes[:, player, None]
            linear = torch.cat([linear - slope, linear + slope], dim=1)
        gain = self.relevance.sum(1, keepdim=True).exp() / 2
        return gain * table.flatten(1) + linear + self.by_size[:, _sizes(p, table.device)]


def _table_values(table: Tensor) -> Tensor:
    """Shapley values, up to a constant, of games given on every coalition."""
    p = table.shape[1].bit_length() - 1
    weights = [0.0, *(p / (s * (p - s) * math.comb(p, s)) for s in range(1, p)), 0.0]
    table, values = table * table.new_tensor(weights)[_sizes(p, table.device)], []
    for _ in range(p):
        absent, present = table.chunk(2, dim=1)
        values.append(present.sum(1))
        table = absent + present
    return torch.stack(values[::-1], dim=1)


def _sizes(n_players: int, device: torch.device) -> Tensor:
    sizes = torch.zeros(1, dtype=torch.long, device=device)
    for _ in range(n_players):
        sizes = torch.cat([sizes, sizes + 1])
    return sizes


@cache
def _quadrature(n: int) -> tuple[list[float], list[float]]:
    nodes, weights = np.polynomial.legendre.leggauss(n)
    return nodes.tolist(), weights.tolist()
