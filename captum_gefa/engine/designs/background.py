"""Which rows of a large background come first: those that make each column look as it does in all.

A player's value against a row depends mostly on that row's own entry for the player. So a sample
whose columns are each spread like the whole background's has a fraction of a random one's error.
"""

import numpy as np
from numpy.typing import NDArray

from captum_gefa.engine.queries.game import N_STRATA

#: So many rows are chosen, each from a few candidates. The others stay in random order.
_CHOSEN, _CANDIDATES = 512, 24
#: A few hundred rows cannot balance more columns than this.
_MOST_COLUMNS = 128


def strata_shares(strata: NDArray[np.uint8]) -> NDArray[np.float64]:
    """(players, strata), from each row's strata, (references, players)."""
    return np.stack([np.bincount(own, minlength=N_STRATA) for own in strata.T]) / len(strata)


def balanced_order(
    order: NDArray[np.int64], strata: NDArray[np.uint8], seed: int
) -> NDArray[np.int64]:
    """A random order, rearranged by herding: each row undoes the imbalance of those before it."""
    n, strata = min(len(order), 8 * _CHOSEN), strata[:, :_MOST_COLUMNS]
    below = strata_shares(strata).cumsum(1).astype(np.float32)
    spread = (below * (1 - below)).clip(0)
    varies = spread > 1e-6
    scale = spread.clip(1e-6) ** -0.25 / np.sqrt(varies.sum(1, keepdims=True).clip(1, None))
    players, cuts = varies.nonzero()
    features = (strata[order[:n]].take(players, 1) <= cuts.astype(np.uint8)) - below[varies]
    features *= scale[varies].astype(np.float32)
    places, excess = np.arange(len(order)), np.zeros(len(cuts), np.float32)
    steps = np.arange(min(n, _CHOSEN))[:, None]
    draws = np.random.default_rng(seed).integers(steps, n, (len(steps), _CANDIDATES))
    for step, candidates in enumerate(draws):
        best = candidates[np.einsum("cf,f->c", features[places[candidates]], excess).argmin()]
        places[step], places[best] = places[best], places[step]
        excess += features[places[step]]
    return order[places]
