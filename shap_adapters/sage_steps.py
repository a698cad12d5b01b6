"""Sharing model rows between SAGE's two levels, step by step until their sum is precise."""

from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.options import Options, whole_number
from captum_gefa.engine.queries.game import Game
from captum_gefa.engine.queries.log import Log
from captum_gefa.engine.queries.rechecks import MOST_RECHECKS
from captum_gefa.engine.runs.sampling import SamplingRun, enough_for_a_fit
from captum_gefa.games.table.losses import Level, Losses
from captum_gefa.result import Result
from captum_gefa.solve import solve

#: The default cap on model rows for each player.
_ROWS_PER_PLAYER = 2**19
#: By default, the length of the standard errors over that of the values.
_SETTLED = 0.03
#: The labelled rows that each level starts with, and the fewest that give error bars.
_FIRST, _FEWEST = (128, 12), 8


def cap_of(losses: Losses, max_rows: int | None) -> int:
    least = _overhead(losses) + _FEWEST * sum(map(_row_cost, losses.levels()))
    if max_rows is None:
        return least + _ROWS_PER_PLAYER * losses.table.n_players
    if whole_number("max_rows", max_rows) < least:
        raise ValueError(
            f"max_rows must be at least {least:,} for this table and background, not {max_rows:,}"
        )
    return int(max_rows)


def _overhead(losses: Losses) -> int:
    """Every row's own prediction, the background's, and the questions of a resumed step."""
    return (
        len(losses.labels)
        + len(losses.weights)
        + MOST_RECHECKS * (1 + losses.levels()[-1].rows_per_query)
    )


def _row_cost(level: Level) -> int:
    """The model rows for one labelled row."""
    return (enough_for_a_fit(level.n_players) + 4) * level.rows_per_query


def until_precise(
    levels: list[Level],
    options: Options,
    result: Result | None,
    precision: float | None,
    cap: int,
    bar: Any,
) -> Result:
    """Each step goes on from the last, and gives each level its share for the least error."""
    losses, sizes = levels[0].losses, torch.tensor([own.rows_per_query for own in levels])
    costs = torch.tensor([*map(_row_cost, levels)], dtype=torch.float64)
    spent, wanted = _FEWEST * costs, costs * costs.new_tensor(_FIRST[: len(levels)])
    room = cap - _overhead(losses) - float(spent.sum())
    while True:
        more = (wanted - spent).clamp_min(0)
        budgets = spent + more * min(room / float(more.sum()), 1)
        for level, budget in zip(levels, (budgets / sizes).tolist(), strict=True):
            level.budget = int(budget)
        result = solve(levels, options, result, LevelRun)
        bar.update(losses.n_rows - bar.n)
        spent = budgets.maximum(result.n_queries)
        room = (
            cap
            - max(losses.n_rows, _overhead(losses) + float(spent.sum()))
            - MOST_RECHECKS * int(sizes.max())
        )
        if (excess := excess_of(result, precision)) <= 1 or room < 0.02 * cap:
            return result
        needs = (variances(result).sum(1).clamp(1e-300, 1e300) * spent).sqrt()
        wanted = needs / needs.sum() * spent.sum() * min(max(excess, 1.2), 2.5)


class LevelRun(SamplingRun):
    """Seeds the level's draws of blocks anew."""

    def __init__(self, game: Game, log: Log, options: Options) -> None:
        super().__init__(game, log, options)
        assert isinstance(game, Level)
        game.reseed(int(log.spent))


def variances(result: Result) -> Tensor:
    """By level. A second one that has missed nothing so far is taken at its word."""
    blank = ~result.values.any(1, keepdim=True) & result.std_error.isinf()
    return result.std_error.square().masked_fill(blank, 0)


def excess_of(result: Result, precision: float | None) -> float:
    """The variance over the one that is wanted."""
    noise, squares = variances(result).sum(0), result.values.sum(0).square()
    share = noise.max() / squares.max() if precision else noise.sum() / squares.sum()
    return float(share.nan_to_num(0)) / (precision or _SETTLED) ** 2
