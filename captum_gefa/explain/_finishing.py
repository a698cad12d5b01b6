"""Choosing the run, and solving with a last step that an interrupted run's Result gets too."""

from collections.abc import Callable, Sequence

from captum_gefa.engine.options import Options
from captum_gefa.engine.ranking import RankingRun
from captum_gefa.engine.run import Run
from captum_gefa.games.base import ModelGame
from captum_gefa.result import Result
from captum_gefa.solve import solve


def run_type(ranking: bool, resume: Result | None) -> type[Run]:
    """The run for the user's `ranking`, which a resumed Result must share."""
    if not isinstance(ranking, bool):
        raise TypeError(f"ranking must be True or False, not {ranking!r}")
    if isinstance(resume, Result) and resume._runs and (resume.kind == RankingRun.kind) != ranking:
        raise ValueError(
            f"resume: the Result is {'not ' * ranking}a deletion ranking, and this call asks for "
            f"{'one' if ranking else 'something else'}"
        )
    return RankingRun if ranking else Run


def solve_and_finish(
    games: Sequence[ModelGame],
    options: Options,
    resume: Result | None,
    finish: Callable[[Result], Result] = lambda result: result,
    ranking: bool = False,
) -> Result:
    """`finish` the Result of these games, or an error's `partial_result`."""
    try:
        return finish(solve(list(games), options, resume, run_type(ranking, resume)))
    except BaseException as error:
        partial = getattr(error, "partial_result", None)
        if partial is not None:
            vars(error)["partial_result"] = finish(partial)
        raise
