"""From SHAP's budget, coalitions per background row, to the engine's, queries per example."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from captum_gefa.engine.options import MAX_QUERIES, Options, whole_number
from captum_gefa.engine.runs.loop import GOAL_ROOM
from captum_gefa.engine.runs.sampling import enough_for_a_fit
from captum_gefa.games.base import ModelGame

#: `shap.Explainer` enumerates up to this many features, and otherwise takes 500 coalitions.
ENUMERATED, DEFAULT_EVALS = 10, 500
#: It cuts a table to this many rows.
SHAPS_ROWS = 100
#: Our share of its model rows, by the background's. More rows' errors cancel, until it is sampled.
_SHARES = {1: 0.33, SHAPS_ROWS: 0.24, 2 * SHAPS_ROWS: 0.29}
#: Whatever that comes to, there is enough to fit so many background rows.
_FEWEST_ROWS = 150
#: With `top_k` the cap is this many times as large, which a near tie will use up.
_TOP_ROOM = 10
#: Room beside the largest enumeration, to find out if the model is random.
_CHECKS = 8


def with_budget(
    options: Options,
    games: Sequence[ModelGame],
    evals: Any,
    max_rows: Any,
    differing: Callable[[], float] | None = None,
    own_base: bool = False,
) -> Options:
    """The options with the cap that `evals` coalitions and `max_rows` model rows allow.

    `differing` gives the share of the players in which two rows of a background table differ.
    `own_base` says that a pool's base value differs by example, and so comes out of the cap.
    """
    automatic, pool = isinstance(evals, str) and evals == "auto", games[0].background_weights
    if automatic:
        evals = _hosts_evals(options, n_players := max(game.n_players for game in games))
        if differing and pool is not None and max_rows is None and options.precision is None:
            return _against_table(options, n_players, evals, len(pool), differing)
        evals *= GOAL_ROOM if options.has_goal else 1
    queries = whole_number(options.budget_name, evals, minimum=2)
    if pool is not None:
        queries *= len(pool)
    if max_rows is not None and (allowed := _allowed(games, max_rows)) < queries:
        queries, options = allowed, replace(options, budget_name="max_rows")
    if own_base and pool is not None:
        queries = max(queries - 1, 2)  # of two queries, the second is never used
    return replace(options, n_samples=min(queries, MAX_QUERIES) if automatic else queries)


def _against_table(
    options: Options, n_players: int, evals: int, n_references: int, differing: Callable[[], float]
) -> Options:
    """Exact where the host is with its `evals`, and otherwise a share of its model rows."""
    if 2**n_players + _CHECKS <= evals and n_references <= SHAPS_ROWS:
        return replace(options, default_budget=lambda p: n_references * 2**p + 2)
    rows = _hosts_rows(options, n_players, evals) * differing() * min(n_references, SHAPS_ROWS)
    aim = max(int(np.interp(n_references, [*_SHARES], [*_SHARES.values()]) * rows), 1)
    budget = partial(_table_budget, n_references, aim)
    if options.top_k is not None:
        return replace(options, default_budget=lambda p: _TOP_ROOM * budget(p))
    return replace(options, aim=aim, default_budget=budget)


def _hosts_evals(options: Options, n_players: int) -> int:
    """As many coalitions as `KernelExplainer` or `shap.Explainer` would take."""
    if options.budget_name == "nsamples":
        return 2 * n_players + 2048
    return 2**ENUMERATED + _CHECKS if n_players <= ENUMERATED else DEFAULT_EVALS


def _hosts_rows(options: Options, n_players: int, evals: int) -> int:
    """For a background row that differs in every player. Permutations are taken whole."""
    if 2**n_players <= evals or options.budget_name == "nsamples":
        return min(2**n_players, evals)
    return evals // (2 * n_players + 1) * 2 * n_players


def _table_budget(n_references: int, aim: int, n_relevant: int) -> int:
    """It does not depend on which other rows are explained."""
    return max(aim, min(n_references, _FEWEST_ROWS) * enough_for_a_fit(n_relevant) + _CHECKS)


def less_main_effects(max_rows: Any, needed: int) -> Any:
    """What they leave of `max_rows`."""
    if max_rows is None or not needed:
        return max_rows
    if whole_number("max_rows", max_rows) < needed + 2:
        raise ValueError(
            f"max_rows must be at least {needed + 2:,} with main_effects, not {max_rows:,}"
        )
    return max_rows - needed


def _allowed(games: Sequence[ModelGame], max_rows: Any) -> int:
    rows = max(game.rows_per_query for game in games)
    if whole_number("max_rows", max_rows, minimum=2) < 2 * rows:
        raise ValueError(
            f"max_rows must be at least {2 * rows}, not {max_rows}: under this link or masker, "
            f"each coalition takes all {rows} background rows"
        )
    return int(max_rows) // rows
