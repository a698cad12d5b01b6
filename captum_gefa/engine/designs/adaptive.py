"""Draws that follow the answers, in up to three rounds: which sizes, and whether to pair.

A size gets queries in proportion to the spread of its outputs times its weight in the Shapley
value, over the root of its cost. Sizes go by their angle, from 0 to 1, which widens both ends.
"""

import numpy as np
from numpy.typing import NDArray

from captum_gefa.engine.designs.pairs import (
    Ints,
    Urn,
    are_larger,
    are_paired,
    complements,
    evenly_spread,
    n_coalitions,
    product,
    sizes_of,
    stratified,
    turns,
    with_complements,
)
from captum_gefa.engine.queries.log import Block, Packed

Floats = NDArray[np.float64]

#: Where the first two rounds end: at this share of the queries, and between these numbers.
_ROUNDS = ((0.15, 16, 256), (0.45, 48, 1024))
#: Below this many queries per player, a fit needs every query to be an equation of its own.
_FEWEST_PAIRED = 2.2
#: Pairs end where they would need this many times the queries, were their halves unrelated.
_MOST_LOSS = 1.18
#: No size's spread counts as less than this share of the mean, for what a pilot may have missed.
_FLOOR = 0.08
#: Where few players matter, sizes near a half find them soonest: by this power of their spread.
_CENTRAL = 1.5
_KNOTS, _WIDTH = np.linspace(0, 1, 21), 0.05


def adaptive(block: Block, n_pairs: int) -> Packed:
    """The next round, of a block that is marked to adapt. Once unpaired, it stays so.

    A *blind* block follows only its budget, as its examples must not sway each other.
    """
    if "adapts" not in block.notes:
        return stratified(block, n_pairs)
    p, total = block.n_players, len(block) + 2 * n_pairs
    sizes, paired = np.arange(1, p), are_paired(block.coalitions, p)
    spread, n_read = _spread(block)
    # While queries are fewer than players, they tell most about who matters near half of them.
    weight = (p / (sizes * (p - sizes))) ** (min(total / p, 1) - 0.5) * spread
    mirrored = np.sqrt((weight**2 + weight[::-1] ** 2) / 2)
    if not len(block):
        paired = total >= min(_FEWEST_PAIRED * p + 6, n_coalitions(p))
        weight = mirrored = (sizes * (p - sizes)) ** max(0.5 - total / p / 2, 0)
    elif paired and 2 * len(block) <= total < n_coalitions(p):
        # A small pilot's spread is uneven by chance.
        paired = (mirrored.sum() / weight.sum()) ** 2 < _MOST_LOSS + 6 / n_read
    if not paired:
        weight = weight / np.sqrt(1 - block.notes["adapts"] * (1 - sizes / p))
    ends = (min(max(int(share * total), least), most) // 2 * 2 for share, least, most in _ROUNDS)
    stop = next((end for end in ends if len(block) + 8 <= end <= total - 8), total)
    if block.notes.get("central") and not paired and total < _FEWEST_PAIRED * p:
        weight = (sizes * (p - sizes)) ** _CENTRAL
    stop = total if block.notes.get("blind") else stop
    wanted = _lacking(block, mirrored if paired else weight, stop)
    return (_pairs if paired else _singles)(block, wanted, stop - len(block))


def _spread(block: Block) -> tuple[Floats, int]:
    """By size from 1, that of the outputs around their mean, and the rows that it rests on.

    Each output of each example counts alike.
    """
    p, depths = block.n_players, block.depths()
    if block.notes.get("blind") or not (n := min(int(depths.max()), 4096)):
        return np.ones(p - 1), 1
    outputs = block.outputs[:n, depths >= n].flatten(1).cpu().numpy()
    angles = _angles(sizes_of(block.coalitions[:n]), p)
    outputs = (outputs - outputs[0]) / np.ptp(outputs, axis=0).clip(1e-300)
    near = _near(_KNOTS, angles)
    squares = (outputs - product(_near(angles, _KNOTS, 0.02), product(near, outputs))) ** 2
    squares = (squares / squares.mean(0).clip(1e-300)).mean(1)
    # Where outputs are mostly one number, a few others say little of where more would lie.
    ties = (outputs == np.median(outputs, axis=0)).mean()
    spread = np.sqrt(product(near, squares) + 8 * ties**2 * (squares**2).mean() / n)
    # In coarse steps, so that a model's rounding hardly ever changes a draw.
    spread = np.exp(np.round(5 * np.log(spread + _FLOOR)) / 5)
    return np.interp(_angles(np.arange(1, p), p), _KNOTS, spread), n


def _angles(sizes: Ints, p: int) -> Floats:
    return np.arcsin(np.sqrt(sizes / p)) * 2 / np.pi


def _near(points: Floats, others: Floats, width: float = _WIDTH) -> Floats:
    """(points, others): the weights of a local mean."""
    weights = np.exp(-0.5 * ((points[:, None] - others) / width) ** 2) + 1e-200
    return weights / weights.sum(1, keepdims=True)


def _lacking(block: Block, density: Floats, n: int) -> Floats:
    """By size from 1, about how far the block falls short of `n` rows of that density."""
    p = block.n_players
    bands = (_angles(np.arange(1, p), p) * (len(_KNOTS) / 2)).astype(np.int64)
    goal = density * (n / density.sum())
    logged = np.bincount(bands[sizes_of(block.coalitions) - 1], minlength=bands[-1] + 1)
    return goal * (1 - logged[bands] / np.bincount(bands, goal)[bands]).clip(0.02)


def _pairs(block: Block, wanted: Floats, n: int) -> Packed:
    p, logged = block.n_players, block.coalitions[::2]
    urn = Urn(block, logged)
    sizes = _allotted(block, _by_side(wanted).sum(0), urn.room, n // 2)
    return with_complements(urn.draw(sizes, logged, _n_tried(p)), p)


def _singles(block: Block, wanted: Floats, n: int) -> Packed:
    """A large coalition is drawn as the complement of a small one."""
    p, larger = block.n_players, are_larger(block.coalitions, block.n_players)
    logged = np.where(larger[:, None], complements(block.coalitions, p), block.coalitions)
    urns = [Urn(block, logged[larger == side], side) for side in (0, 1)]
    room = np.concatenate([urn.room for urn in urns])
    sides, sizes = np.divmod(_allotted(block, _by_side(wanted).ravel(), room, n), p // 2 + 1)
    small = urns[0].draw(sizes[sides == 0], logged, _n_tried(p))
    large = urns[1].draw(sizes[sides == 1], np.concatenate([logged, small]), _n_tried(p))
    drawn = np.empty((n, logged.shape[1]), np.uint8)
    drawn[sides == 0], drawn[sides == 1] = small, complements(large, p)
    return drawn


def _by_side(wanted: Floats) -> Floats:
    """(2, smaller sizes from 0): for smaller coalitions, and for their complements."""
    p = len(wanted) + 1
    sides = np.pad(np.stack([wanted, wanted[::-1]])[:, : p // 2], ((0, 0), (1, 0)))
    sides[:, -1] /= 2 - p % 2
    return sides


def _allotted(block: Block, wanted: Floats, room: Floats, n: int) -> Ints:
    """`n` places in `wanted`, in proportion to it as far as they have room."""
    places = np.zeros(0, np.int64)
    while len(places) < n:
        shares = (wanted * (np.bincount(places, minlength=len(room)) < room)).cumsum()
        points = evenly_spread(block, len(block) + len(places), n - len(places))
        places = np.concatenate([places, shares.searchsorted(points * shares[-1], "right")])
        places = places[turns(places) < room[places]]
    return places


def _n_tried(p: int) -> int:
    """Candidates for each balanced draw. They cost more, and gain less, as the players grow."""
    return min(2**18 // p**2, 64)
