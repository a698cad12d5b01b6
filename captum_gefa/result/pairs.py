"""A Result's interactions: a matrix for each example and output, and who its players are."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from captum_gefa.engine.estimators.crossed.values import crossed_pairs
from captum_gefa.engine.estimators.interactions.pool import (
    ALL_PAIRS,
    PairPool,
    check,
    paired_players,
)
from captum_gefa.engine.queries.game import moved, work_device
from captum_gefa.engine.queries.log import Log

#: "players", (examples, m), and "values" and "std_error", (examples, [outputs,] m, m).
PairFields = dict[str, Tensor]


def pairs_of(logs: Sequence[Log], values: Tensor) -> PairFields:
    """From the games' logs, and the values that all of them gave."""
    each, shape = [], values.shape[1:-1]
    by_game = values.reshape(len(values), shape.numel(), -1).split([log.n_examples for log in logs])
    for log, own in zip(logs, by_game, strict=True):
        check(log)
        own = moved(own[:, : log.n_outputs, : log.n_players], log.device)
        if "split" in log.notes:
            estimate = crossed_pairs(log, (chosen := paired_players(own))[0])
        else:
            chosen, estimate = (pool := PairPool(log, own)).players, pool.estimate()
        each.append((chosen, estimate.values, estimate.variance.sqrt()))
    m, device = max(players.shape[1] for players, *_ in each), work_device(values.device)

    def joined(tensors: Sequence[Tensor]) -> Tensor:
        gaps = ((m - own.shape[-1], shape.numel() - own.shape[1]) for own in tensors)
        padded = [pad(t, (0, k, 0, k, 0, n)) for t, (k, n) in zip(tensors, gaps, strict=True)]
        return torch.cat(padded).reshape(len(values), *shape, m, m).to(device)

    players, found, errors = zip(*each, strict=True)
    numbers = torch.cat([pad(own, (0, m - own.shape[1])) for own in players]).to(device)
    return {"players": numbers, "values": joined(found), "std_error": joined(errors)}


def picked(pairs: PairFields, examples: list[int], n_players: int) -> PairFields:
    """Some examples, which have at most so many players."""
    cut: Any = slice(n_players)
    matrices = {name: pairs[name][examples][..., cut, cut] for name in ("values", "std_error")}
    return matrices | {"players": pairs["players"][examples][:, cut]}


def by_player(pairs: PairFields, name: str, values: Tensor) -> Tensor:
    """One of the matrices over all of the `values`' players: sparse, if only some were paired."""
    matrices, p = moved(pairs[name], values.device), values.shape[-1]
    if p <= ALL_PAIRS:
        return matrices
    places = ((pairs["values"] != 0) | (pairs["std_error"] != 0)).nonzero().T.to(values.device)
    players = pairs["players"].to(values.device)[places[0], places[-2:]]
    indices, shape = torch.cat([places[:-2], players]), (*values.shape, p)
    return torch.sparse_coo_tensor(
        indices, matrices[tuple(places)], shape, check_invariants=False
    ).coalesce()
