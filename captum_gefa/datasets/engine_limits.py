"""All that a dataset job knows of the engine's inside."""

import numpy as np

from captum_gefa.engine.options import MOST_LEARNED, Options
from captum_gefa.engine.queries import log
from captum_gefa.engine.queries.asking import Call
from captum_gefa.engine.queries.game import Game
from captum_gefa.engine.runs.loop import Loop
from captum_gefa.engine.runs.sampling import SamplingRun


def limits(game: Game, options: Options) -> tuple[int, int, int]:
    """The queries per row, the outputs that a run keeps whole, and the most games to learn.

    A budget that cannot be run is refused, and the model is not called.
    """
    budget = Loop(game, log.Log.of(game, 0), options, SamplingRun, Call()).allowed
    return budget, log.MAX_NUMBERS // 2, MOST_LEARNED  # the other half is for relabellings


def n_relevant(game: Game) -> np.ndarray:
    """Per row, the most players in a baseline game. Only rows of equal counts are alike."""
    return game.relevant()[1].cpu().numpy()
