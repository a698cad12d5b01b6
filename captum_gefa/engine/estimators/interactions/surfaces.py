"""The interactions of a fitted process, as it is and behind a link. Diagonals mean nothing."""

import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.learned.surface import ENUMERATED, Link, Surface
from captum_gefa.engine.estimators.interactions.index import of_table, spread_rows
from captum_gefa.engine.queries.log import spans

#: The multiplications that sampling a link's interactions may take, and its range of points.
_WORK, _FEWEST_POINTS, _MOST_POINTS = 2**32, 16, 512


def direct(surface: Surface, players: Tensor) -> Tensor:
    """The path integral of `Surface.values`, with two players' slopes in place of one."""
    (terms, along), signs = surface.along_path(surface.even), surface.signs[:, players]
    strength, sums = surface.relevance[:, None, players].tanh(), terms.new_zeros(())
    for node, own in zip(along[..., players].split(1, 1), terms.split(1, 1), strict=True):
        slopes = (signs - node) * (strength / (1 - node.square()))
        sums = sums + (slopes.mT * own) @ slopes
    rises = surface.by_size.diff(dim=1)
    return 2 * sums + (rises[:, -1] - rises[:, 0])[:, None, None] / (surface.n_players - 1)


def linked(surface: Surface, link: Link, players: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Those of link(surface), and their variance."""
    if surface.n_players <= ENUMERATED:
        return (found := of_table(link(surface.everywhere()), players)), torch.zeros_like(found)
    n, m = len(surface.signs), len(players)
    n_points = min(max(_WORK // (n * m * m), _FEWEST_POINTS), _MOST_POINTS) // 2 * 2
    points, weights = surface.path(n_points, seed)
    total, variance = surface.odd.new_zeros(2, len(surface.odd), m, m)
    for start, stop in spans(0, n_points // 2, 4 * len(total) * max(n, m) * m):
        own = slice(2 * start, 2 * stop)
        gains = _second_differences(surface, link, points[own], players) * weights[own, None, None]
        total += gains.sum(1)
        variance += (gains[:, 0::2] - gains[:, 1::2]).square().sum(1)  # neighbours in size
    return _with_row_sums(
        total, surface, link, players
    ) if m == surface.n_players else total, variance


def _second_differences(surface: Surface, link: Link, points: Tensor, players: Tensor) -> Tensor:
    """(games, points, players, players), at each point and its complement together."""
    here, once = surface.with_flips(points)
    twice, signs = link(surface.with_two_flips(points, players)), points[:, players]
    changes = twice - spread_rows(link(once[..., players])) + link(here)[..., None, None]
    return changes.sum(1) * signs[:, None] * signs[..., None]


def _with_row_sums(sampled: Tensor, surface: Surface, link: Link, players: Tensor) -> Tensor:
    """A player's interactions sum to its gain on joining last, less that on joining first."""
    p, (here, once) = surface.n_players, surface.with_flips(torch.ones_like(surface.signs[:1]))
    wanted = (link(here)[..., None] - link(once[..., players])).sum((1, 2))
    gaps = wanted - sampled.sum(2) + sampled.diagonal(dim1=1, dim2=2)
    return sampled + spread_rows(gaps - gaps.sum(1, keepdim=True) / (2 * p - 2)) / (p - 2)
