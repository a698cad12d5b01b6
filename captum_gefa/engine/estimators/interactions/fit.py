"""One baseline game's interactions: those of a process fitted to its queries, and the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.learned.control import Learner
from captum_gefa.engine.estimators.controls.learned.models import Direct, Warped
from captum_gefa.engine.estimators.interactions import surfaces
from captum_gefa.engine.estimators.interactions.index import even_targets, index_sum
from captum_gefa.engine.estimators.sample import Observed, Sample
from captum_gefa.engine.seeds import derive

#: A quick fit takes so many steps, on so many draws.
_QUICK_STEPS, _QUICK_DRAWS = 3, 96
#: A term of size 1 in the outputs has an index of 4, and one pair may miss 4 times its share.
_REACH = 16


@dataclass(frozen=True)
class Pairs:
    """Each (games, players, players), and meant to be averaged over baseline games."""

    #: The fit's, with its errors on the queried coalitions put right.
    values: Tensor
    #: What held-out errors say of the other coalitions. It removes the bias, and is noisy.
    correction: Tensor
    noise: Tensor
    #: The size of what the fit may have missed, given how little it leaves unexplained.
    reach: Tensor


@dataclass(frozen=True)
class _Fit:
    """Of the even part. Residuals are (games, end points and draws)."""

    residuals: Tensor
    held_out: Tensor
    predict: Callable[[Tensor], Tensor]
    #: For some players, the fit's interactions and their variance.
    interactions: Callable[[Tensor], tuple[Tensor, Tensor | float]]
    relevance: Tensor


class PairFitter:
    """For many games on one design. Unless `thorough`, it tunes little and tries no warp."""

    def __init__(self, sample: Sample, thorough: bool) -> None:
        self.sample, self.thorough, self.learner = sample, thorough, Learner(sample)
        self.cost = sample.weight.square() * (1 - sample.seen)

    def estimate(self, observed: Observed, players: Tensor) -> Pairs:
        step = self.learner.capacity
        starts = range(0, len(observed.total), step)
        parts = (vars(self._estimate(observed[k : k + step], players)).values() for k in starts)
        return Pairs(*map(torch.cat, zip(*parts, strict=True)))

    def _estimate(self, observed: Observed, players: Tensor) -> Pairs:
        unit, learner = observed.unit(), self.learner
        observed = observed.over(unit)
        given = learner.signs, learner.outputs(observed)
        models: list[Direct | Warped] = [Direct(*given, whole=True)]
        if self.thorough:
            models.append(Warped(*given, observed.empty, unit))
            learner.tune_early(models)
            learner.tune_late(models)
        else:
            for step in range(_QUICK_STEPS):
                models[0].tune(min(len(learner.signs), _QUICK_DRAWS), step)
        fits = [self._fit(own) for own in models]
        found = self._corrected(self._blend(fits[0], fits[-1]), observed, players)
        unit, failed = unit[..., None], ~found.values.isfinite()  # such a fit says nothing
        means = ((own * unit).masked_fill(failed, 0) for own in (found.values, found.correction))
        noise, reach = found.noise * unit**2, found.reach * unit
        return Pairs(*means, *(own.masked_fill(failed, torch.inf) for own in (noise, reach)))

    def _fit(self, model: Direct | Warped) -> _Fit:
        sides, seed = 1 + self.sample.paired, derive(self.sample.seed, "interactions")
        surface, residuals, held_out = model.process.condition(n := len(self.learner.signs))
        if isinstance(model, Direct):
            return _Fit(
                residuals[:, -1],
                held_out[:, -1],
                lambda signs: surface.at(signs)[:, :sides].mean(1),
                lambda players: (surfaces.direct(surface, players), 0.0),
                surface.relevance,
            )
        link = model.link(held_out)
        plain, held = (model.misses(link, own, n).mean(1) for own in (residuals, held_out))
        return _Fit(
            plain,
            held,
            lambda signs: link(surface.at(signs)[:, :sides]).mean(1),
            lambda players: surfaces.linked(surface, link, players, seed),
            surface.relevance,
        )

    def _blend(self, first: _Fit, second: _Fit) -> _Fit:
        """With the least held-out error. A warp that adds little is not worth its sampling."""
        start, change = (
            own[:, self.learner.n_ends :]
            for own in (first.held_out, second.held_out - first.held_out)
        )
        cost = self.cost[: change.shape[1], None]
        share = (-(start * change) @ cost / (change.square() @ cost)).nan_to_num(0).clamp(0, 1)
        share = share.masked_fill(share < 0.1, 0).masked_fill(start.sum(1, True).isnan(), 1)
        if first is second or not share.any():
            return first

        def mix(
            a: Tensor | float, b: Tensor | float, own: Tensor = share, power: int = 1
        ) -> Tensor:
            return (a * (1 - own) ** power).where(own < 1, 0) + (b * own**power).where(own > 0, 0)

        def interactions(players: Tensor) -> tuple[Tensor, Tensor]:
            (a, _), (b, variance) = first.interactions(players), second.interactions(players)
            return mix(a, b, share[..., None]), mix(0, variance, share[..., None], 2)

        return _Fit(
            mix(first.residuals, second.residuals),
            mix(first.held_out, second.held_out),
            lambda signs: mix(first.predict(signs), second.predict(signs)),
            interactions,
            mix(first.relevance, second.relevance),
        )

    def _corrected(self, fit: _Fit, observed: Observed, players: Tensor) -> Pairs:
        sample, n_ends, n = self.sample, self.learner.n_ends, self.learner.n_draws
        values, sampling = fit.interactions(players)
        ends = 2 * fit.residuals[:, :n_ends].mean(1)[:, None, None]
        values = values + ends / (sample.n_players - 1)
        correction, noise = values.new_zeros(2, *values.shape)
        residuals, held_out = fit.residuals[:, n_ends:], fit.held_out[:, n_ends:]
        for draws, centred in chain(sample.chunks(0, n), sample.chunks(n, len(sample))):
            plain, held = residuals[:, draws], held_out[:, draws]
            if draws.start >= n:
                targets = even_targets(sample, observed.outputs, draws)
                plain = held = targets - fit.predict(centred.sign())
            masks, weight, seen = centred > 0, sample.weight[draws], sample.seen[draws]
            values += index_sum(masks, plain * weight * seen, players)
            correction += index_sum(masks, held * weight * (1 - seen), players)
            noise += index_sum(masks, held.square() * self.cost[draws], players, power=2)
        return Pairs(
            values, correction, self._widened(noise, fit) + sampling, self._reach(fit, players)
        )

    def _widened(self, noise: Tensor, fit: _Fit) -> Tensor:
        """As a `Spread` is: steadied across pairs, and for residuals that predict each other."""
        sample, n, n_ends = self.sample, self.learner.n_draws, self.learner.n_ends
        plain, held = (
            own[:, n_ends:].square() * self.cost[:n] for own in (fit.residuals, fit.held_out)
        )
        kept = (plain.sum(1) / held.sum(1)).nan_to_num(1)
        dependence = (1 - kept.sqrt()).clamp(0, 1) * (sample.seen @ sample.part) / sample.part.sum()
        scarcity = (held.square().sum(1) / held.sum(1).square()).nan_to_num(1)
        widening = (1 + scarcity) * (1 + 1.5 * dependence)
        steady = noise.lerp(off_diagonal_mean(noise), 0.5)
        return steady * widening[:, None, None]

    def _reach(self, fit: _Fit, players: Tensor) -> Tensor:
        """The held-out errors' energy, shared among the pairs as the process would expect."""
        sample, n = self.sample, self.learner.n_draws
        squares = fit.held_out[:, self.learner.n_ends :].square()
        energy = squares @ sample.weight[:n] / sample.weight[:n].sum()
        shares = fit.relevance / fit.relevance.sum(1, keepdim=True)
        shares = shares.lerp(shares.mean(1, keepdim=True), 0.5)[:, players]
        return _REACH * (energy[:, None, None] * shares[:, None] * shares[..., None]).sqrt()


def off_diagonal_mean(matrices: Tensor) -> Tensor:
    m = matrices.shape[-1]
    total = matrices.sum((-2, -1)) - matrices.diagonal(dim1=-2, dim2=-1).sum(-1)
    return (total / max(m * (m - 1), 1))[..., None, None]
