"""An enumeration that is too large for the log is asked and summed a window at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from captum_gefa.engine.designs.pairs import complements, numbered_pairs, numbers_of
from captum_gefa.engine.queries import log as limits
from captum_gefa.engine.queries.asking import Plan
from captum_gefa.engine.queries.log import Block, Log, Packed
from captum_gefa.engine.runs.summing import window_sums

_MOST_PAIRS = 2**17


def window_for(log: Log, block: Block) -> int:
    """In rows."""
    return 2 * min(
        max(limits.MAX_NUMBERS // (8 * len(block.examples) * log.n_outputs), 1), _MOST_PAIRS
    )


def enumerate_in_windows(log: Log, name: str) -> Iterator[Plan]:
    """Pairs go in the order of their `numbers_of`, less those that were sampled before."""
    block = log.blocks[name]
    p, notes = block.n_players, block.notes
    if "sampled" not in notes:
        sampled = np.sort(numbers_of(_completed(log, name), p))
        notes = {"sampled": sampled, "next": 1, "step": window_for(log, block) // 2}
        yield from _summed(log, name, notes)
    for start in range(notes["next"], 2 ** (p - 1), notes["step"]):
        stop = min(start + notes["step"], 2 ** (p - 1))
        if not len(log.blocks[name]):
            sampled = notes["sampled"][slice(*notes["sampled"].searchsorted([start, stop]))]
            log.plan(name, numbered_pairs(np.setdiff1d(np.arange(start, stop), sampled), p))
        yield from _summed(log, name, {"next": stop})


def _completed(log: Log, name: str) -> Packed:
    """A block's coalitions, after it is given the complements that it lacks."""
    block = log.blocks[name]
    logged, others = {*map(bytes, block.coalitions)}, complements(block.coalitions, block.n_players)
    if lacking := [own for own in others if bytes(own) not in logged]:
        log.plan(name, np.stack(lacking))
    return log.blocks[name].coalitions


def _summed(log: Log, name: str, notes: dict[str, Any]) -> Iterator[Plan]:
    block, sums = log.blocks[name], {}
    if len(block):
        yield Plan(name, len(block), log.everyone())
        sums = window_sums(log, block)
    log.sum_up(name, len(block), sums, notes)
