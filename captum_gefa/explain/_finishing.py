"""Solving, with a last step that an interrupted run's Result gets too."""

from collections.abc import Callable, Sequence

from captum_gefa.engine.options import Options
from captum_gefa.games.base import ModelGame
from captum_gefa.games.batching import keeping_statistics, warn_if_training
from captum_gefa.result import Result
from captum_gefa.solve import solve


def solve_and_finish(
    model: object,
    games: Sequence[ModelGame],
    options: Options,
    resume: Result | None,
    finish: Callable[[Result], Result] = lambda result: result,
) -> Result:
    """`finish` the Result of these games of one model, or an error's `partial_result`."""
    warn_if_training(model, games[0].stochastic)
    try:
        with keeping_statistics(model):
            return finish(solve(list(games), options, resume=resume))
    except BaseException as error:
        partial = getattr(error, "partial_result", None)
        if partial is not None:
            vars(error)["partial_result"] = finish(partial)
        raise
