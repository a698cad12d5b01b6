"""What a call would spend."""

from collections.abc import Iterable
from dataclasses import dataclass

from captum_gefa.engine.runs.loop import Loop


@dataclass(frozen=True)
class Cost:
    """The most that a call will spend on all its examples, as `dry_run=True` returns it.

    It spends less where it stops early or finds exact values, and what is resumed is left out. A
    model that turns out to be random is not enumerated, and may use its whole budget.

    Attributes
    ----------
    queries : int
        Coalitions, with those of no player, of all and for checks. Against a background, a
        coalition counts once for each row that it is asked with.
    model_rows : int
        Rows sent to the model, with those for a background's base value.
    tokens : int or None
        For a model of text that counts them, as if no text were removed.
    """

    queries: int
    model_rows: int
    tokens: int | None = None


def cost_of(loop: Loop, n_rechecks: int = 0) -> Cost:
    """What is left of one game."""
    game, log = loop.game, loop.log
    queries = max(loop.most_queries() - int(log.spent.sum()), 0) + n_rechecks
    base = 0 if log.weights is None or log.background else game.n_base_queries()
    rows, n_tokens = (queries + base) * game.rows_per_query, game.n_tokens()
    return Cost(queries, rows, n_tokens and n_tokens * rows)


def total_cost(costs: Iterable[Cost]) -> Cost:
    queries, rows, tokens = zip(*(vars(cost).values() for cost in costs), strict=True)
    return Cost(sum(queries), sum(rows), sum(filter(None, tokens)) or None)
