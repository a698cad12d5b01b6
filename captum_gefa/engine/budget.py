"""How many queries there are, and how they are spread over a background."""

import math

from captum_gefa.engine.design import n_coalitions
from captum_gefa.engine.estimators.controls import linear
from captum_gefa.engine.options import MAX_PLAYERS, MAX_QUERIES, Options
from captum_gefa.engine.oracle import Oracle

#: A run keeps its outputs while they are at most this many numbers; then it keeps sums.
KEPT_OUTPUTS = 2**24
_FEWEST_ROWS = 8


def default_budget(n_players: int, n_references: int = 1) -> int:
    """20 queries per player; with a background, 4 per player for each of up to 100 rows."""
    return max(20 * n_players, 4 * n_players * min(n_references, 100), 2)


def total_budget(oracle: Oracle, options: Options) -> int:
    """The cap on queries per example, checked before any model call."""
    game, budget, name = oracle.game, options.n_samples, options.budget_name
    if game.n_players > MAX_PLAYERS:
        raise ValueError(f"{game.n_players:,} players are past the limit of {MAX_PLAYERS:,}")
    if budget is None:
        budget = default_budget(game.n_players, oracle.n_references)
        return min(budget if options.precision is None else 25 * budget, MAX_QUERIES)
    if budget < 2:
        raise ValueError(
            f"{name}={budget} is too small: the minimum is 2, for the input and the baseline"
        )
    needed = min(budget, 2 + enumeration_cost(oracle, options.sampling))
    if needed > MAX_QUERIES and options.precision is None:
        raise ValueError(
            f"{name} asks for {needed:,} queries per example; the limit is {MAX_QUERIES:,}"
        )
    return min(budget, MAX_QUERIES)


def enumeration_cost(oracle: Oracle, sampling: str) -> int:
    """Queries per example, end points aside, after which there is nothing left to ask."""
    if oracle.game.stochastic or sampling == "bernoulli":
        return 2**61
    return min(oracle.n_references * n_coalitions(oracle.n_relevant), 2**61)


def spread_over_pool(budget: int, oracle: Oracle, control: str) -> tuple[int, int]:
    """(background rows to use, queries for each). Both grow with the budget.

    A row's control needs a little more than a pair per player, so rows join only as the budget
    can give them that; a few come first, to show the spread between rows.
    """
    p, n_references = oracle.n_relevant, oracle.n_references
    fitted = control not in ("none", "size") and p <= linear.MAX_PLAYERS
    enough = 2 * (math.ceil(1.25 * p) + 2) if fitted else 32
    if not oracle.game.stochastic:
        enough = min(enough, max(n_coalitions(p), 2))
    if budget >= n_references * enough or oracle.n_relevant < 2:
        return n_references, budget // n_references
    width = max(budget // enough, min(n_references, _FEWEST_ROWS, max(budget // 2, 1)))
    # Depth must not shrink as the budget grows, or a resumed run could pass its cap.
    shallow = 2 if budget < 2 * _FEWEST_ROWS and width < n_references else enough
    return width, min(budget // width, shallow)
