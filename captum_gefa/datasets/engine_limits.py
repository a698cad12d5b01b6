"""All that a dataset job knows of the engine's inside."""

from captum_gefa.engine.estimators.controls.choice import paid_outputs
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries import log
from captum_gefa.engine.queries.asking import Call
from captum_gefa.engine.queries.game import Game
from captum_gefa.engine.runs.loop import Loop
from captum_gefa.engine.runs.sampling import SamplingRun


def limits(game: Game, options: Options) -> tuple[int, int]:
    """The queries per row, and the outputs that a run keeps whole.

    A budget that cannot be run is refused, and the model is not called.
    """
    budget = Loop(game, log.Log.of(game, 0), options, SamplingRun, Call()).allowed
    return budget, log.MAX_NUMBERS // 2  # the other half is for relabellings


def shrinks(asked: str, chosen: str, n_references: int) -> bool:
    """Whether a run with these control variates ends by shrinking, as in `shrinks_last`."""
    return asked in ("auto", "learned") and not (chosen == "learned" and n_references == 1)


def pays_for_learning(work: int, n_outputs: int) -> bool:
    """Whether a query of so many multiplications costs more than learning these outputs."""
    return n_outputs <= paid_outputs(work)
