"""A cap on tokens, as a cap on queries: each counts as if no text were removed."""

from collections.abc import Callable
from dataclasses import replace

from captum_gefa.engine.options import Options, default_budget
from captum_gefa.engine.queries.checks import CHECK_ROOM
from captum_gefa.engine.queries.rechecks import MOST_RECHECKS
from captum_gefa.engine.runs.loop import GOAL_ROOM
from captum_gefa.games.text.answer_game import AnswerGame
from captum_gefa.result.cost import Cost


def within(game: AnswerGame, options: Options) -> Options:
    """With the most queries that the cap pays for. An answer yet to come may be short."""
    if (cap := game.meter.cap) is None:
        return options
    meter, each = game.meter, game.n_tokens() if game.is_prepared else game.n_prompt + 1
    rechecks = MOST_RECHECKS * bool(meter.n_earlier)
    left = (cap - meter.tokens) // each - rechecks
    most = max(min(cap // each - game.n_preparing, meter.n_earlier + left), meter.n_earlier)
    if most < 2 or left < 0:
        least = max((game.n_preparing + 2) * each, meter.tokens + (rechecks or 2) * each)
        raise ValueError(
            f"token_budget={cap:,} is too small: a query takes up to {each:,} tokens, "
            f"{meter.tokens:,} are spent, and this call needs at least {least:,} in all"
        )
    if options.n_samples is not None:
        return replace(options, n_samples=min(options.n_samples, most))
    usual = (options.default_budget or _for_a_goal)(game.n_players)
    if most >= max(usual, meter.n_earlier) + CHECK_ROOM:
        return options
    return replace(options, n_samples=min(most, max(usual, meter.n_earlier)))


def cost_within(game: AnswerGame, options: Options, dry_run: Callable[[Options], Cost]) -> Cost:
    """With the tokens of preparing, and under the cap."""
    cost = dry_run(options)  # it also tells the meter what was spent
    if game.meter.cap is not None:
        cost = dry_run(within(game, options))
    tokens = (cost.queries + game.n_preparing * (not game.is_prepared)) * game.n_tokens()
    left = tokens if game.meter.cap is None else game.meter.cap - game.meter.tokens
    return replace(cost, tokens=min(tokens, left))


def _for_a_goal(n_players: int) -> int:
    return GOAL_ROOM * default_budget(n_players)
