"""The k leading players, and whether any other could belong among them."""

import torch
from torch import Tensor

_RISK = 0.05
#: A run looks a dozen times or so, and mostly at the same queries. That is like this many chances.
_LOOKS = 10
#: Errors are taken to be this much more opposed than their sum of zero makes them.
_OPPOSITION = 0.1
#: Values closer than this share of the largest are tied, and either may lead.
_TIE = 1e-6
#: The players on each side of the border that are compared. So many in doubt are never certain.
_COMPARED = 64


def leading(
    values: Tensor, std_error: Tensor, k: int, by: str, present: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """From (..., players): the leaders' positions, (..., k), and whether that set is certain.

    A player who is not `present` never leads, and a place that nobody fills is -1.
    """
    scores = {"magnitude": values.abs(), "positive": values, "negative": -values}[by]
    scores = scores if present is None else scores.masked_fill(~present, -torch.inf)
    scores, order = scores.sort(dim=-1, descending=True, stable=True)
    players = order[..., :k].masked_fill(scores[..., :k].isinf(), -1)
    if k >= values.shape[-1]:
        return players, values.new_ones(values.shape[:-1], dtype=torch.bool)
    tie = _TIE * values.abs().amax(-1, keepdim=True)
    columns = torch.stack([scores, std_error.gather(-1, order), _opposition(std_error, order)])
    inside, outside = _border(columns[..., :k], 1), _border(columns[..., k:], -1)
    step = 2**22 // _COMPARED**2
    chunks = zip(
        *(own.flatten(1, -2).split(step, 1) for own in (inside, outside)),
        tie.flatten().split(step),
        strict=True,
    )
    risk = torch.cat([_risk(high, low, ties, by == "magnitude") for high, low, ties in chunks])
    return players, (risk <= _RISK / _LOOKS).view(values.shape[:-1])


def _opposition(std_error: Tensor, order: Tensor) -> Tensor:
    """Errors sum to zero, so two players' are opposed by about the product of these."""
    variance = std_error.square()
    rest = (variance.sum(-1, keepdim=True) - variance).clamp_min(1e-300)
    return (variance / rest).sqrt().gather(-1, order)


def _border(columns: Tensor, side: int) -> Tensor:
    """The players who may come nearest to the other side."""
    if columns.shape[-1] <= _COMPARED:
        return columns
    reach = (3 * columns[1] - side * columns[0]).nan_to_num(torch.inf)
    return columns.gather(-1, reach.topk(_COMPARED).indices.expand(3, *reach.shape[:-1], -1))


def _risk(inside: Tensor, outside: Tensor, tie: Tensor, either_sign: bool) -> Tensor:
    """The sum over all swaps of the chance that the swap is right."""
    (high, own, first), (low, other, second) = inside[..., None], outside[:, :, None]
    opposed = (first * second + _OPPOSITION).clamp_max(1)
    spread = (own.square() + other.square() + 2 * opposed * own * other).sqrt()
    gaps = [high - low, high + low][: 1 + either_sign]
    chances = sum(torch.special.ndtr(-(gap + tie[:, None, None]) / spread) for gap in gaps)
    return torch.as_tensor(chances).masked_fill((spread == 0) | low.isinf(), 0).sum((1, 2))
