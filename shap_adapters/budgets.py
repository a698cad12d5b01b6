"""From SHAP's budget, coalitions per background row, to the engine's, queries per example."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from captum_gefa.engine.options import MAX_QUERIES, Options, whole_number
from captum_gefa.engine.runs.loop import PRECISION_ROOM
from captum_gefa.games.base import ModelGame

#: `shap.Explainer` enumerates up to this many features, and otherwise takes 500 coalitions.
ENUMERATED, DEFAULT_EVALS = 10, 500
#: Room beside the largest enumeration, to find out if the model is random.
_CHECKS = 8


def with_budget(
    options: Options, games: Sequence[ModelGame], evals: Any, max_rows: Any, own_base: bool
) -> Options:
    """The options with the cap that `evals` coalitions and `max_rows` model rows allow.

    `own_base` says that a pool's base value differs by example, and so comes out of the cap.
    """
    automatic = isinstance(evals, str) and evals == "auto"
    if automatic:
        evals = _automatic(options, max(game.n_players for game in games))
    queries = whole_number(options.budget_name, evals, minimum=2)
    if (pool := games[0].background_weights) is not None:
        queries *= len(pool)
    if max_rows is not None and (allowed := _allowed(games, max_rows)) < queries:
        queries, options = allowed, replace(options, budget_name="max_rows")
    if own_base and pool is not None:
        queries = max(queries - 1, 2)  # of two queries, the second is never used
    return replace(options, n_samples=min(queries, MAX_QUERIES) if automatic else queries)


def _automatic(options: Options, n_players: int) -> int:
    """As many coalitions as `KernelExplainer` or `shap.Explainer` would take."""
    evals = 2**ENUMERATED + _CHECKS if n_players <= ENUMERATED else DEFAULT_EVALS
    if options.budget_name == "nsamples":
        evals = 2 * n_players + 2048
    return evals if options.precision is None else PRECISION_ROOM * evals


def _allowed(games: Sequence[ModelGame], max_rows: Any) -> int:
    rows = max(game.rows_per_query for game in games)
    if whole_number("max_rows", max_rows, minimum=2) < 2 * rows:
        raise ValueError(
            f"max_rows must be at least {2 * rows}, not {max_rows}: under this link or masker, "
            f"each coalition takes all {rows} background rows"
        )
    return int(max_rows) // rows
