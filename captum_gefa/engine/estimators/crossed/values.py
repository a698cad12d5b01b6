"""Values and interactions from both sides' vectors."""

import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.choice import (
    cheap_control,
    is_learnable,
    make_control,
    may_shrink,
)
from captum_gefa.engine.estimators.crossed.side import Path, Side
from captum_gefa.engine.estimators.estimate import CHEAPEST_FIRST, Estimate, Outcome
from captum_gefa.engine.estimators.interactions.fit import PairFitter
from captum_gefa.engine.estimators.interactions.index import even_targets, index_sum, spread_rows
from captum_gefa.engine.estimators.interactions.sums import shrunk_pairs
from captum_gefa.engine.estimators.sample import (
    FEWEST_DRAWS,
    Observed,
    exact_share,
    sampled_estimate,
)
from captum_gefa.engine.estimators.shapley import Ends, unknown_outcome
from captum_gefa.engine.estimators.unread import with_zeros
from captum_gefa.engine.queries.log import Log

#: As Student's t, for a variance from the replicas.
_WIDENING = 1.4


def crossed_outcome(log: Log, live: Tensor) -> Outcome:
    if not Ends.are_in(log):
        return unknown_outcome(log)
    values, variance = log.zeros(2, 1, 1, log.n_players)
    sides = _sides(log)
    for own, other in (sides, sides[::-1]):
        found = _against(own, other.level)
        values[0, :, own.players], variance[0, :, own.players] = found.values, found.variance
    base, full = (sides[0].ends * sides[1].ends).sum(1).view(2, 1, 1)
    exact = live.new_full((1,), sides[0].exact and sides[1].exact)
    error = variance.sqrt().clamp_min(1e-15) * (log.relevant & ~exact)
    control = max((_control(own) for own in sides), key=CHEAPEST_FIRST.index)
    return with_zeros(
        log, Outcome(values, error.nan_to_num(0, torch.inf), base, full, exact, control), True
    )


def crossed_pairs(log: Log, players: Tensor) -> Estimate:
    """(1, 1, players, players)."""
    sides = sorted(_sides(log), key=lambda side: -side.n_players)
    chosen = [torch.isin(own.players, players).nonzero()[:, 0] for own in sides]
    places = [
        torch.searchsorted(players, own.players[k]) for own, k in zip(sides, chosen, strict=True)
    ]
    matrices = log.zeros(2, len(players), len(players))
    for k in (0, 1):
        if len(chosen[k]) > 1:
            found = _within(sides[k], sides[1 - k], chosen[k])
            matrices[:, places[k][:, None], places[k]] = torch.cat([found.values, found.variance])
    for player, place in zip(chosen[1].tolist(), places[1].tolist(), strict=True):
        found = _against(sides[0], sides[1].gains(player))
        row = torch.cat([found.values, found.variance])[:, chosen[0]]
        matrices[:, place, places[0]] = matrices[:, places[0], place] = row
    matrices.diagonal(dim1=1, dim2=2).zero_()
    return Estimate(*((matrices + matrices.mT) / 2)[:, None, None])


def _sides(log: Log) -> list[Side]:
    path = Path(log)
    return [Side(log, side, path) for side in (0, 1)]


def _against(side: Side, curves: Tensor) -> Estimate:
    """(1, players): the path integral of each one's gain times the other side's curve."""
    observed = side.against(curves, order=1)
    best = _values(side, observed[:1], _control(side))
    values = torch.cat([best.values, _values(side, observed[1:], None).values])
    means, own_errors = (
        (rise * partner).sum(-1) @ side.path.weights / side.n_players
        for rise, partner in ((side.rise[0], curves), (side.rise[1:], curves[0]))
    )
    values += means[:, None] - values.mean(1, keepdim=True)
    noise = values[1:].square().mean(0) + own_errors.square().mean()
    return Estimate(values[:1], best.variance + noise * _WIDENING)


def _control(side: Side) -> str:
    if side.sample is None or side.exact:
        return "none"
    asked = side.log.notes["control_variate"]
    if may_shrink(side.log):
        return "learned" if is_learnable(side.sample) else "linear"
    return asked


def _values(side: Side, observed: Observed, control: str | None) -> Estimate:
    even = (observed.total[:, None] / side.n_players).expand(-1, side.n_players)
    if side.sample is None:
        return Estimate(even, torch.full_like(even, torch.inf if side.n_players > 1 else 0))
    if side.exact:
        return Estimate(even + exact_share(side.block, observed.outputs), even * 0)
    control = control if control == "learned" else cheap_control(side.log, side.sample, observed)
    with torch.autocast(side.log.device.type, enabled=False):
        return sampled_estimate(side.sample, observed, make_control(control, side.sample, side.log))


def _within(side: Side, other: Side, players: Tensor) -> Estimate:
    """(1, players, players). Each row then gives up what is shared with the other side."""
    p, sample, observed = side.n_players, side.sample, side.against(other.level, order=2)
    if sample is None or not (side.exact or len(sample) >= FEWEST_DRAWS):
        nothing = side.log.zeros(1, len(players), len(players))
        return Estimate(nothing, nothing + torch.inf)
    terms = even_targets(sample, observed.outputs, slice(None)) * sample.weight
    plain = index_sum(side.masks[:: 1 + sample.paired], terms, players)
    plain += observed.total[:, None, None] / (p - 1)
    found = Estimate(plain[:1], plain[:1] * 0)
    if not side.exact:
        with torch.autocast(side.log.device.type, enabled=False):
            found = shrunk_pairs(PairFitter(sample, thorough=True).estimate(observed[:1], players))
    shared = _against(side, other.rise)
    rows = shared.values - shared.values.sum() / (2 * p - 2) * (p > 2)
    scale = 1 / (p - 2) if p > 2 else 0.5
    variance = found.variance + plain[1:].square().mean(0) * _WIDENING
    variance += spread_rows(shared.variance[:, players]) * scale**2
    return Estimate(found.values - spread_rows(rows[:, players]) * scale, variance)
