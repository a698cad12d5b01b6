"""Players that the model never reads get exactly 0.

A *probe* is a chain of coalitions. It starts from any one, and each step flips a group of suspects:
players whose values are within their error of 0. In its block, row r has flipped r groups. Player
2g stands for group g's members that start present, and 2g + 1 for the others.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from captum_gefa.engine.estimators.estimate import Outcome
from captum_gefa.engine.queries.asking import Plan
from captum_gefa.engine.queries.game import Game, upload
from captum_gefa.engine.queries.log import Block, Log, pack
from captum_gefa.engine.seeds import bits, derive

#: A player is unread after steps that changed nothing at so many different outputs. A step at an
#: output that was seen before counts for little, as the model may be flat there.
_ENOUGH, _REPEAT = 4, 1 / 8
#: A suspect is within so many standard errors of 0. Half as many, once a sparse fit has shrunk it
#: and the model is seen to read some players only at times, as a tree does.
_SUSPECT = 4.5
#: Differences below this share of the outputs may be a float32 model's rounding.
_ROUNDING = 2**-21


def probing_room(log: Log, budget: int) -> int:
    """The queries that are set aside: none until the values have had 8 per player."""
    p = log.n_relevant
    share = budget // 64 if log.n_references == 1 else max(budget // 20, min(budget // 8, 8 * p))
    room = min((budget - 8 * p) // 6, max(p + 24, min(share, 1024)), 2**23 // log.n_players)
    return room * (room >= 10)


def n_probed(log: Log) -> Tensor:
    """Per example, the queries of the probes that were begun."""
    used = log.spent * 0
    for block in _probes(log).values():
        used.index_add_(0, block.examples, block.by_column["depth"])
    return used


def begun_probes(log: Log) -> Iterator[Plan]:
    """Each example's chains go as deep as it has groups."""
    for name, block in _probes(log).items():
        if not len(block):
            _plan_steps(log, name)
        depths = block.by_column["depth"]
        for depth in depths[block.depths() < depths].unique().tolist():
            live = (~log.everyone()).index_fill(0, block.examples[depths == depth], True)
            yield Plan(name, depth, live)


def probes(
    game: Game, log: Log, outcome: Outcome, budget: int, room: int, live: Tensor
) -> Iterator[Plan]:
    """Up to `room` queries for each example, with those of the probes at smaller budgets.

    One chain clears most suspects of a smooth model. More follow for the others, in two rounds.
    """
    for turn, n_chains in enumerate((1, _ENOUGH, min(max(room // 8, 1), 32))):
        left = room - n_probed(log)
        left = left[live].min().expand_as(left) if game.aligned else left
        left = left - (left // 4).clamp_min(2 * _ENOUGH) * (turn == 0)
        if (left < 2 * n_chains).all():
            continue
        evidence, wanted = _findings(log, outcome)
        wanted &= (live & ~outcome.exact)[:, None]
        wanted &= evidence < _ENOUGH * (1 if turn < 2 else 4)
        if turn == 2 and log.n_references == 1:  # in a background it may not have differed yet
            wanted &= evidence > 0
        n_groups = wanted.sum(1).minimum(left // n_chains - 1).clamp_min(0)
        if (
            name := f"probes {budget} {log.n_relevant} {turn}"
        ) not in log.blocks and n_groups.any():
            examples = (live if game.aligned else n_groups > 0).nonzero()[:, 0]
            need = wanted / (1 + evidence).square()
            _open(game, log, name, examples.repeat(n_chains, 1), need, n_groups)
            yield from begun_probes(log)


def with_zeros(log: Log, outcome: Outcome, exact_only: bool) -> Outcome:
    """Also for values that are only rounding. The others make up the sum, by their variances."""
    values, std_error = outcome.values, outcome.std_error
    sizes = values.abs()
    largest = sizes.amax(2, keepdim=True) if sizes.numel() else sizes
    zero = sizes <= (_SUSPECT * std_error).minimum(_ROUNDING * largest) + 2**-44 * largest
    if exact_only:
        zero &= outcome.exact[:, None, None]
    if _probes(log) and not log.stochastic:
        evidence, suspects = _findings(log, outcome)
        unread = ((evidence >= _ENOUGH) & suspects)[:, None]
        # Many players who seldom matter can be plain together, though none is alone.
        pulls = (values / std_error).nan_to_num(0).masked_fill(~unread, 0).sum(2, keepdim=True)
        plausible = pulls.square() <= _SUSPECT**2 * unread.sum(2, keepdim=True)
        zero |= unread & plausible.all(1, keepdim=True)
    if not (removed := values * zero).count_nonzero():
        return outcome
    weights = std_error.square().clamp(1e-200, 1e200) * (log.relevant[:, None] & ~zero)
    shares = (weights / weights.sum(2, keepdim=True)).nan_to_num(0)
    values = values.masked_fill(zero, 0).addcmul_(shares, removed.sum(2, keepdim=True))
    widened = std_error.maximum(removed.abs() / 1.5).where(std_error > 0, 0)
    return replace(outcome, values=values, std_error=widened)


def _probes(log: Log) -> dict[str, Block]:
    return {name: own for name, own in log.blocks.items() if name.startswith("probes")}


def _open(game: Game, log: Log, name: str, chains: Tensor, need: Tensor, n_groups: Tensor) -> None:
    """`chains` is (chains, examples). A lone one starts from the input; of more, one is empty."""
    most, p, examples = int(n_groups.max()), log.n_players, chains.flatten()
    keys, turns = log.keys[chains, None].cpu().numpy(), np.arange(len(chains))[:, None, None]
    draws = bits(derive(log.seed, name), keys, turns, np.arange(2 * p + 2)) / 2**63
    players, order, gamma, place = upload(draws, log.device).flatten(0, 1).split([p, p, 1, 1], 1)
    references, active = _telling_references(game, log, examples, place[:, 0], need[examples])
    counts = n_groups[examples, None]
    flipped = (need[examples] > 0) & active & (counts > 0)
    groups = (order - flipped.long()).argsort(1).argsort(1) % counts.clamp_min(1)
    gamma = 0.15 + 0.7 * gamma  # or two chains might start at one end
    gamma[: chains.shape[1]] = len(chains) == 1
    labels = 2 * groups.where(flipped, most) + (players >= gamma)
    depths = torch.full_like(examples, most + 1) if game.aligned else counts[:, 0] + 1
    columns = {"examples": examples, "references": references, "labels": labels.int()}
    log.open(name, 2 * most, columns | {"by_column": {"depth": depths}})


def _telling_references(
    game: Game, log: Log, examples: Tensor, draws: Tensor, need: Tensor
) -> tuple[Tensor, Tensor]:
    """For each chain, of a few rows the one that differs most where needed, and where it does."""
    n, tried = log.n_references, torch.arange(min(log.n_references, 4), device=log.device)
    rows = ((draws * n).long() + tried[:, None]) % n
    asked = (own.to(game.device) for own in (examples.repeat(len(tried)), rows.flatten()))
    active = game.active(*asked).to(log.device).unflatten(0, rows.shape)
    best, chain = (active * need).sum(2).argmax(0), torch.arange(len(examples), device=log.device)
    return rows[best, chain], active[best, chain]


def _plan_steps(log: Log, name: str) -> None:
    n_groups = log.blocks[name].n_players // 2
    flipped = np.arange(n_groups + 1)[:, None] > np.arange(n_groups)
    log.plan(name, pack(np.stack([~flipped, flipped], 2).reshape(n_groups + 1, -1)))


def _findings(log: Log, outcome: Outcome) -> tuple[Tensor, Tensor]:
    """(examples, players): the evidence that each is unread, and who is still a suspect.

    A change clears a player who was alone in its step. If none of several is its likely cause, they
    need far more evidence. All need twice as much of a model that reads some only at times.
    """
    evidence, cleared = log.zeros(2, log.n_examples, log.n_players)
    blocks = [own for own in _probes(log).values() if own.outputs.shape[2]]
    scales, signed = outcome.values.abs().sum(2), outcome.base_value.minimum(outcome.output) <= 0
    steps = [_steps(own, scales, signed) for own in blocks]
    weights = _chain_weights(blocks, scales)
    for block, (quiet, moved), weight in zip(blocks, steps, weights, strict=True):
        evidence.index_add_(0, block.examples, quiet * weight[:, None])
        cleared.index_add_(0, block.examples, (moved & (_in_group(block, moved) == 1)).to(cleared))
    likely, blamed = (evidence == 0) | (cleared > 0), cleared.clone()
    for block, (_, moved) in zip(blocks, steps, strict=True):
        unexplained = moved & (_in_group(block, likely[block.examples]) == 0)
        blamed.index_add_(0, block.examples, unexplained.to(blamed))
    fitful = ((blamed > 0) & (evidence > 0)).any(1, keepdim=True)
    reach = _SUSPECT / (1 + fitful[..., None] * (outcome.control == "learned")) * outcome.std_error
    suspects = (outcome.values.abs() <= reach).all(1) & log.relevant & (cleared == 0)
    return evidence / (1 + fitful), suspects & ((blamed == 0) | (evidence >= 3 * _ENOUGH))


def _steps(block: Block, scales: Tensor, signed: Tensor) -> tuple[Tensor, Tensor]:
    """(chains, players): who was flipped in a step that changed nothing, and in one that did."""
    assert block.labels is not None
    outputs, known, sizes = block.outputs, block.known[1:] & block.known[:-1], block.outputs.abs()
    sizes = sizes.where(outputs == outputs.float(), sizes.minimum(scales[block.examples]))
    sizes = sizes.maximum((scales * signed)[block.examples] / 4)  # unlike a probability, near 0
    same = (outputs.diff(dim=0).abs() <= _ROUNDING * sizes[1:]).all(2)
    groups = block.labels.long() // 2
    quiet, moved = (pad((known & own).T, (0, 1)).gather(1, groups) for own in (same, ~same))
    return quiet, moved


def _in_group(block: Block, marked: Tensor) -> Tensor:
    """(chains, players): how many of each one's group are marked."""
    assert block.labels is not None
    groups = block.labels.long() // 2
    counts = groups.new_zeros(len(groups), len(block)).scatter_add_(1, groups, marked.long())
    return counts.gather(1, groups)


def _chain_weights(blocks: list[Block], scales: Tensor) -> list[Tensor]:
    """Per block, (chains,): 1 for the first of a baseline game to start at its output."""
    if not blocks:
        return []
    columns = ((own.examples, own.references, own.outputs[0]) for own in blocks)
    examples, references, starts = map(torch.cat, zip(*columns, strict=True))
    levels = (1e4 * starts / scales[examples]).nan_to_num(0, 0, 0).round()
    orders = starts.abs().log().nan_to_num(0, 0, 0).mul(16).round()  # for tiny probabilities
    keys = torch.column_stack([examples, references, levels, orders]).cpu().numpy() + 0.0  # no -0
    weights = np.full(len(keys), _REPEAT)
    weights[np.unique(keys, axis=0, return_index=True)[1]] = 1
    return list(upload(weights, scales.device).split([len(own.examples) for own in blocks]))
