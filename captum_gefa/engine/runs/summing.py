"""What a log keeps in place of the answers that it has no room for."""

from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.estimators.interactions.index import exact_pair_share
from captum_gefa.engine.estimators.interactions.pool import PairPool
from captum_gefa.engine.estimators.sample import exact_share
from captum_gefa.engine.estimators.shapley import Ends, Group
from captum_gefa.engine.queries.log import Block, Log

Notes = dict[str, Any]


def drop_block(log: Log, number: int, name: str) -> None:
    """It is added to the open stage's sums."""
    group, block = Group(log, Ends(log), number), log.blocks[name]
    sums = group.sums([block], log.everyone())
    pairs = PairPool(log, sums.x).after_block(block) if log.notes.get("interactions") else {}
    log.drop([name], _notes(group), {f"sums {number}": vars(sums)} | pairs)


def close_stage(log: Log, number: int, notes: Notes, by_example: Notes) -> None:
    """It is merged with the earlier ones, and the next is noted in the same step."""
    group = Group(log, Ends(log), number)
    earlier = group.merged(*group.stage(log.everyone()))
    pairs = PairPool(log, earlier.values).after_stage() if log.notes.get("interactions") else {}
    by_example = by_example | {f"earlier {number}": vars(earlier)} | pairs
    log.drop([*log.blocks_of(number)], notes | _notes(group), by_example)


def window_sums(log: Log, block: Block) -> dict[str, Tensor]:
    """By column, of an enumeration so far."""
    outputs, players = block.outputs.flatten(1).T, torch.arange(block.n_players, device=log.device)
    shares = {"share": exact_share(block, outputs)}
    if log.notes.get("interactions"):
        shares["pair share"] = exact_pair_share(block, outputs, players)
    log.note({"pairs summed": log.notes.get("interactions")})
    return {
        name: own.unflatten(0, block.outputs.shape[1:]) + block.by_column.get(name, 0)
        for name, own in shares.items()
    }


def _notes(group: Group) -> Notes:
    return {
        f"control {group.number}": group.control,
        "pairs summed": group.log.notes.get("interactions"),
    }
