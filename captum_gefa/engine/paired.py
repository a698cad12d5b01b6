"""The bounded estimator on a paired design: phi(v) = phi(g) + estimate(v - g)."""

from torch import Tensor

from captum_gefa.engine.design import PairedDesign
from captum_gefa.engine.error_bars import Spread
from captum_gefa.engine.estimate import Estimate, Observed
from captum_gefa.engine.estimators.controls import make_control
from captum_gefa.engine.estimators.controls.base import Fit
from captum_gefa.engine.sample import Sample


def paired_estimate(
    design: PairedDesign, observed: Observed, control_name: str, prior: Tensor | None = None
) -> Estimate:
    """Estimate every game. `prior` is a guess at the values, which the control shrinks towards."""
    sample = Sample.first(design, observed.outputs.shape[1] // 2)
    if control_name == "learned":
        prior = None  # It needs the outputs as they are, and has pairs enough to find the slopes.
    if prior is not None:
        observed = _less_prior(sample, observed, prior)
    control = make_control(control_name, sample)
    values, variance = observed.total.new_empty(2, len(observed.total), design.n_players)
    for start in range(0, len(values), control.capacity):
        games = slice(start, start + control.capacity)
        estimate = _corrected(sample, observed[games], control.fit(observed[games]))
        values[games], variance[games] = estimate.values, estimate.variance
    return Estimate(values if prior is None else values + prior, variance)


def exact_share(design: PairedDesign, outputs: Tensor, start: int) -> Tensor:
    """What pairs `start` onwards add to D/p in the sum over all coalitions."""
    odd = (outputs[:, 0::2] - outputs[:, 1::2]) / 2
    n_pairs = odd.shape[1]
    sample = Sample.of(design, design.schedule.exact_weights(start, start + n_pairs), start)
    share = odd.new_zeros(len(odd), design.n_players)
    for pairs, centred in sample.chunks(0, n_pairs):
        share += (odd[:, pairs] * sample.weight[pairs]) @ centred
    return share


def _corrected(sample: Sample, observed: Observed, fit: Fit) -> Estimate:
    """Add the estimate of v - g: known on the queried pairs, held out for the unseen ones."""
    values = fit.values.clone()
    spread = Spread(sample, fit)
    n_fitted = fit.residuals.shape[1]
    for pairs, centred in sample.chunks(0, n_fitted):
        weight, seen, held_out = sample.weight[pairs], sample.seen[pairs], fit.held_out[:, pairs]
        residuals = fit.residuals[:, pairs].lerp(held_out, (1 - seen) * fit.correction)
        values += (residuals * weight) @ centred
        spread.add(pairs, held_out, centred)
    for pairs, centred in sample.chunks(n_fitted, len(sample)):
        odd = observed.odd(pairs.start, pairs.stop)
        residuals = odd - fit.predict(centred, sample.share[pairs])
        values += (residuals * sample.weight[pairs]) @ centred
        spread.add(pairs, residuals, centred)
    return Estimate(values, spread.variance())


def _less_prior(sample: Sample, observed: Observed, prior: Tensor) -> Observed:
    outputs, total = observed.outputs[:, : 2 * len(sample)].clone(), prior.sum(1, keepdim=True)
    for pairs, centred in sample.chunks(0, len(sample)):
        smaller = prior @ centred.T + total * sample.share[pairs]
        outputs[:, 0::2][:, pairs] -= smaller
        outputs[:, 1::2][:, pairs] -= total - smaller
    return Observed(outputs, observed.total - total[:, 0], observed.empty)
