"""All that a dataset job knows of the engine's inside."""

import numpy as np

from captum_gefa.engine import budget
from captum_gefa.engine.estimators.controls import MOST_LEARNED
from captum_gefa.engine.options import Options
from captum_gefa.engine.oracle import Oracle
from captum_gefa.engine.queries.game import Game


def limits(game: Game, options: Options) -> tuple[int, int, int]:
    """The queries per row, the outputs that a run keeps whole, and the most games to learn.

    A budget that cannot be run is refused, and the model is not called.
    """
    return budget.total_budget(Oracle(game), options), budget.KEPT_OUTPUTS, MOST_LEARNED


def n_relevant(game: Game) -> np.ndarray:
    """Per row, the players that can matter. A run treats rows alike only if these are equal."""
    return Oracle(game).relevant.sum(1).cpu().numpy()
