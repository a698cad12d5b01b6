"""Which control each game gets. The rule reads the model's size, and never a clock."""

import torch
from torch import Tensor

from captum_gefa.engine.designs.pairs import is_balanced
from captum_gefa.engine.estimators.controls import learned, linear, logit
from captum_gefa.engine.estimators.estimate import Estimate
from captum_gefa.engine.estimators.sample import (
    FEWEST_DRAWS,
    Control,
    Observed,
    Sample,
    sampled_estimate,
)
from captum_gefa.engine.estimators.shrinkage import towards_even
from captum_gefa.engine.queries.log import Log

#: The games that are learned whatever that costs: beside a cheap model, and beside an unknown one.
FEW, MANY = 3, 64
#: A query of this many multiplications pays for learning one output.
COSTLY = 2**21


def may_shrink(log: Log) -> bool:
    """The other settings are unbiased."""
    return (
        log.notes["control_variate"] in ("auto", "learned") and log.notes["sampling"] != "bernoulli"
    )


def paid_outputs(work: int) -> float:
    """The outputs whose learning a query of so many multiplications pays for."""
    return min((work / COSTLY) ** 2, MANY)


def can_learn(n_players: int) -> bool:
    return 3 < n_players <= learned.MAX_PLAYERS


def learned_share(log: Log) -> float:
    """The share of the games, each one output of one baseline game, that get the learned control.

    What is spent regardless of the model fades in bulk, where it would change little.
    """
    if not may_shrink(log) or not log.notes.get("learns", True):
        return 0.0
    if log.notes["control_variate"] == "learned":
        return 1.0
    work, apart = log.notes.get("work"), log.notes.get("apart")
    n_columns = log.n_references * (1 if apart else log.n_examples)
    spare = MANY if work is None and not apart else FEW
    each = spare * min(spare / n_columns, 1) ** 2 / n_columns + paid_outputs(work or 0)
    return min(min(each, MANY) / log.n_outputs, 1.0)


def controlled(
    log: Log, sample: Sample, observed: Observed, guess: Tensor | None
) -> tuple[Estimate, str]:
    """Each game's estimate, and the most elaborate control among them.

    Where only some games are learned, they are those that the cheap control leaves most noisy.
    """

    def under(name: str, games: slice | Tensor = slice(None)) -> Estimate:
        # With draws enough for the slopes, a warp of the outputs as they are is worth more.
        warps = name in ("logit", "learned") and len(sample) > 1.5 * sample.n_players
        prior = None if warps or guess is None else guess[games]
        control = make_control(name, sample, log)
        return sampled_estimate(sample, observed[games], control, prior)

    width = log.n_outputs if log.notes.get("apart") else len(observed.total)
    n_learned = int(learned_share(log) * width + 1e-9) * is_learnable(sample)
    if n_learned == width:
        return under("learned"), "learned"
    estimate = under(cheap := cheap_control(log, sample, observed))
    if not (n_learned := n_learned - n_learned % 2 * (log.n_outputs == 2)):  # two classes tie
        return estimate, cheap
    if log.n_references == 1:  # as a learned fit is
        estimate = towards_even(estimate, torch.ones_like(estimate.values, dtype=torch.bool))
    order = estimate.variance.sum(1).view(-1, width).argsort(dim=1, descending=True, stable=True)
    firsts = torch.arange(0, len(observed.total), width, device=order.device)
    best = under("learned", games := (order[:, :n_learned] + firsts[:, None]).flatten())
    estimate.values[games], estimate.variance[games] = best.values, best.variance
    return estimate, "learned"


def cheap_control(log: Log, sample: Sample, observed: Observed) -> str:
    """One whose factorisation all games share."""
    asked, p = log.notes["control_variate"], sample.n_players
    if asked in ("none", "size"):
        return asked
    # Until there is a pair per player, a balanced design leaves a linear fit nothing to gain.
    if p > linear.MAX_PLAYERS or len(sample) < (p if is_balanced(p) else p // 4):
        return "size"
    suits = may_shrink(log) and sample.paired and is_learnable(sample)
    return "logit" if suits and logit.are_probabilities(observed).any() else "linear"


def make_control(name: str, sample: Sample, log: Log) -> Control:
    """The named control, prepared for this sample."""
    if name == "none":
        return linear.NoControl(sample)
    if name == "learned":
        return learned.LearnedControl(sample, log.n_references, log.notes.get("cautious", True))
    if name == "logit":
        return logit.LogitControl(sample, log.n_references)
    return linear.LinearControl(sample, per_player=name != "size")


def is_learnable(sample: Sample) -> bool:
    return can_learn(sample.n_players) and len(sample) >= FEWEST_DRAWS
