"""The learned control: one process, on the outputs as they are and on warped ones, blended."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.learned.models import Direct, Warped
from captum_gefa.engine.estimators.controls.linear import Ridge
from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.estimators.sample import Fit, Observed, Sample, Spread, blend, residuals_of
from captum_gefa.engine.estimators.shrinkage import sparse_posterior

#: A process takes so many draws, or so many mask entries. Later draws only correct it.
_MAX_DRAWS, _MAX_ENTRIES = 2048, 2**23
MAX_PLAYERS = 2**15
#: Past this work, draws**2 * (draws + 4 players), a CPU finishes only the better process.
_BOTH = 2e9
#: The squared gap to the unbiased estimate, over that one's variance, up to which a fit stands.
_SOUND = 0.7


class Learner:
    """Which of a sample's draws a process takes, and the steps that tune it."""

    def __init__(self, sample: Sample) -> None:
        p, self.sample = sample.n_players, sample
        n = self.n_draws = min(len(sample), _MAX_DRAWS, 100 * p, _MAX_ENTRIES // p)
        on_cpu = sample.share.is_cpu
        self.both = not on_cpu or n**2 * (n + 4 * p) <= _BOTH
        fitting = _room(sample.share.device) // (n * max(n, 4 * p)) * self.both
        self.capacity = max(min(fitting, 32) if on_cpu else fitting, 1)
        # The end points come first: as a pair, or each alone.
        self.n_ends, signs = 2 - sample.paired, sample.centred(0, n).sign()
        ends = signs.new_tensor([[-1.0], [1.0]])[: self.n_ends].expand(-1, p)
        self.signs = torch.cat([ends, signs])
        #: The draws of early steps.
        self.few = min(max(128, 2 * p), 768, len(self.signs))

    def outputs(self, observed: Observed) -> Tensor:
        """(games, sides, draws), for `signs`."""
        width = 1 + self.sample.paired
        ends = torch.stack([torch.zeros_like(observed.total), observed.total], dim=1)
        outputs = torch.cat([ends, observed.outputs[:, : width * self.n_draws]], dim=1)
        return outputs.unflatten(1, (-1, width)).mT

    def tune_early(self, models: list[Direct | Warped]) -> None:
        """Sparse slopes need more steps."""
        n, p = self.signs.shape
        for step in range(max(round(1.7 * math.log(p)), 8) if n < min(p, 256) else 3):
            for model in models:
                model.tune(self.few, step)

    def tune_late(self, models: list[Direct | Warped]) -> None:
        """Weak interactions need more draws."""
        n, p = self.signs.shape
        for draws in (max(self.few, 256), max(min(2 * p, n), 768 if self.both or p < 100 else 512)):
            for model in models:
                model.tune(min(draws, n), None)


class LearnedControl(Learner):
    """`n_pooled` such estimates will be averaged, which leaves their bias and not their noise."""

    def __init__(self, sample: Sample, n_pooled: int = 1, cautious: bool = True) -> None:
        super().__init__(sample)
        #: Some of the fit always stays, so that the values keep its order.
        self.most_doubt, self.n_pooled = 1e3 if cautious else 0.3, n_pooled
        self.ridge = (
            Ridge(sample) if len(sample) > min(sample.n_players + 2, self.n_draws) else None
        )

    def estimate(self, observed: Observed) -> Estimate:
        given = observed.over(unit := observed.unit())
        estimate = self._corrected(given, self._fit(given, unit))
        return Estimate(estimate.values * unit, estimate.variance * unit**2)

    def _fit(self, observed: Observed, unit: Tensor) -> Fit:
        if self.ridge is None:
            return self._learn(observed, unit)
        linear = self.ridge.fit(observed)
        if (exact := self._is_exact(linear)).all():
            return linear
        learned = self._learn(observed, unit)
        share = torch.zeros_like(unit)
        if (n := self.ridge.n_draws) > self.n_draws:
            learned = self._extended(learned, observed, n)
            share = self._share(learned, linear)
        return blend(learned, linear, share.masked_fill(exact | ~_is_sound(learned), 1))

    def _learn(self, observed: Observed, unit: Tensor) -> Fit:
        given, n = (self.signs, self.outputs(observed)), len(self.signs)
        models: list[Direct | Warped] = [Direct(*given), Warped(*given, observed.empty, unit)]
        self.tune_early(models)
        if not self.both:
            first, second = (self._inner(own.fit(self.few, None)) for own in models)
            models = [models[int(self._share(first, second) > 0.5)]]
        self.tune_late(models)
        fits = [self._valued(own.fit(n, self.sample), observed) for own in models]
        return blend(fits[0], fits[-1], self._share(fits[0], fits[-1]))

    def _inner(self, fit: Fit) -> Fit:
        rows = slice(self.n_ends, None)
        return replace(fit, residuals=fit.residuals[:, rows], held_out=fit.held_out[:, rows])

    def _valued(self, fit: Fit, observed: Observed) -> Fit:
        gap = observed.total[:, None] - fit.values.sum(1, keepdim=True)
        return replace(self._inner(fit), values=fit.values + gap / self.sample.n_players)

    def _extended(self, fit: Fit, observed: Observed, n: int) -> Fit:
        """With the residuals of later draws, so that two fits can be compared."""
        later = [fit.residuals[:, :0]]
        for draws, centred in self.sample.chunks(fit.residuals.shape[1], n):
            targets = self.sample.targets(observed.outputs, draws.start, draws.stop)
            later.append(targets - fit.predict(centred, self.sample.share[draws]))
        residuals, held_out = (torch.cat([own, *later], 1) for own in (fit.residuals, fit.held_out))
        return replace(fit, residuals=residuals, held_out=held_out)

    def _error(self, residuals: Tensor) -> Tensor:
        return residuals.square() @ self.sample.cost[: residuals.shape[1], None]

    def _is_exact(self, fit: Fit) -> Tensor:
        """(games, 1): nothing is left of more draws than there are players."""
        overdetermined = fit.held_out.shape[1] > self.sample.n_players + 2
        return (self._error(fit.held_out) <= 1e-13 * self.sample.cost.sum()) & overdetermined

    def _share(self, first: Fit, second: Fit) -> Tensor:
        """(games, 1): the second fit's weight for the least held-out error."""
        change = second.held_out - first.held_out
        pull = -(first.held_out * change) @ self.sample.cost[: change.shape[1], None]
        share = (pull / self._error(change)).nan_to_num(0).clamp(0, 1) * _is_sound(second)
        return share.masked_fill(~_is_sound(first), 1)

    def _corrected(self, observed: Observed, fit: Fit) -> Estimate:
        """The fit, and of the estimate of v - g only what stands out from its own noise."""
        sample, spread = self.sample, Spread(self.sample, fit)
        values, unbiased = self._sums(observed, fit, spread)
        # Hausman's test: a sound fit differs from the unbiased estimate by less than that one's
        # noise, and the more it differs, the more of that noise it is rid of.
        noise = (spread.squares + fit.variance).sum(1, keepdim=True)
        gap = ((unbiased - values).square().sum(1, keepdim=True) / noise).nan_to_num(0)
        crowding = min(sample.n_players / len(sample), 1)
        kept = ((_SOUND + crowding) / gap).clamp_max(1) / self.n_pooled
        # Held-out errors are too large at a few draws per player, and too small at one.
        few = (
            1 - 0.8 * crowding * (1 - crowding) + crowding**6 + (8 / observed.outputs.shape[1]) ** 2
        )
        variance = spread.variance() * (1.05 - gap.clamp_max(_SOUND) * kept**4 / 2) * few
        variance = variance.minimum(self._unexplained(fit))
        apart = unbiased.lerp(values, kept)
        apart -= apart.mean(1, keepdim=True)
        doubt = self._doubt(observed, fit, variance.sum(1) / apart.square().sum(1))
        lost = apart * (1 - 1 / (1 + doubt[:, None]))
        values = observed.total[:, None] / sample.n_players + apart - lost
        return Estimate(values, variance + lost.square())

    def _unexplained(self, fit: Fit) -> Tensor:
        """(games, 1): about the most that a value's square can be wrong by, given the residuals."""
        n = fit.held_out.shape[1]
        squares = fit.held_out.square() @ self.sample.weight[:n, None] / self.sample.part[:n].sum()
        return 2 * (1 + 30 / n) ** 2 * squares / self.sample.n_players + fit.variance

    def _sums(self, observed: Observed, fit: Fit, spread: Spread) -> tuple[Tensor, Tensor]:
        """The fit's values with what is known or news to it, and with the whole correction."""
        sample, n = self.sample, self.n_draws
        known, fitted, later, later_variance = fit.values.new_zeros(4, *fit.values.shape)
        for draws, centred, residuals, held_out in residuals_of(sample, observed, fit):
            weight, seen, k = sample.weight[draws], sample.seen[draws], max(n - draws.start, 0)
            known += (residuals * weight * seen) @ centred
            terms = held_out * weight * (1 - seen)
            fitted += terms[:, :k] @ centred[:k]
            later += terms[:, k:] @ centred[k:]
            later_variance += terms[:, k:].square() @ centred[k:].square()
            spread.add(draws, held_out, centred)
        values, unbiased = fit.values + known, fit.values + known + fitted + later
        if (share := 1 - n / len(sample)) > 0:
            news = sparse_posterior(later / share, later_variance / share**2)[0]
            values = values + later * (news / later).nan_to_num(0).clamp(0, 1)
        return values, unbiased

    def _doubt(self, observed: Observed, fit: Fit, noise_share: Tensor) -> Tensor:
        """(games,): the odds against the fit, beside an even split.

        With few draws, some players explain them by chance, even held out. So a fit must then
        leave far less than it does with the players shuffled, the more so the more there are.
        """
        sample, n, p = self.sample, self.n_draws, self.sample.n_players
        doubt, n_queries = (noise_share.nan_to_num(0) / 4).square(), n * (1 + sample.paired)
        chance = math.exp(4.5 - 0.4 * n_queries / math.log(p)) * min(p / n_queries, 1) ** 2
        if chance > 0.05:
            centred, share = sample.centred(0, n), sample.share[:n]
            targets = sample.targets(observed.outputs, 0, n)
            shuffled = torch.cat([centred.roll(1 + k * (p - 1) // 4, 1) for k in range(4)])
            blind = targets - fit.predict(shuffled, share.repeat(4)).view(-1, 4, n).mean(1)
            left = (fit.held_out.square().sum(1) / blind.square().sum(1)).nan_to_num(1)
            # Queries that their size explains are no evidence for a player who matches them.
            steps = targets[:, share.argsort(stable=True)].diff(dim=1)
            news = (steps.square().mean(1) / targets.var(1) / 2).nan_to_num(0).clamp_max(1)
            doubt = doubt + (chance * (left + (-n_queries * news / 2).exp())) ** 3
        return doubt.clamp_max(self.most_doubt) * ~self._is_exact(fit)[:, 0] / self.n_pooled**2


def _room(device: torch.device) -> int:
    """Entries of one batch of matrices. A card takes all it can, as each step has its launch."""
    if device.type != "cuda":
        return 2**19
    return max(torch.cuda.mem_get_info(device)[0] // 256, 2**24)


def _is_sound(fit: Fit) -> Tensor:
    return (fit.values.sum(1, keepdim=True) + fit.held_out.sum(1, keepdim=True)).isfinite()
