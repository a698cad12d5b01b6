"""Two encoders: each query brings a new coalition for each, until one has had all of its own."""

from collections.abc import Iterator
from typing import ClassVar, Protocol, cast

import numpy as np
from torch import Tensor

from captum_gefa.engine.designs.adaptive import adaptive
from captum_gefa.engine.designs.pairs import n_coalitions
from captum_gefa.engine.estimators.crossed.side import CROSSED, own_block, players_of
from captum_gefa.engine.estimators.crossed.values import crossed_outcome
from captum_gefa.engine.options import Options, default_budget
from captum_gefa.engine.queries.asking import Plan
from captum_gefa.engine.queries.game import Game
from captum_gefa.engine.queries.log import ENDS, Log, pack, unpack

#: The log holds two vectors for each.
MOST_QUERIES = 2**14


class TwoSidedGame(Protocol):
    """One example, which answers with (2, vector). Each side has a relevant player."""

    #: The first player of the second side.
    split: int


class CrossedRun:
    kind: ClassVar[str] = "shapley"
    distinct: ClassVar[bool] = False
    estimate = staticmethod(crossed_outcome)

    def __init__(self, game: Game, log: Log, options: Options) -> None:
        self.log, self.default_budget = log, default_budget(log.n_players)
        if CROSSED not in log.blocks:
            log.note({"split": cast(TwoSidedGame, game).split})
            notes = {"repeats": log.stochastic, "adapts": 0.0, "blind": True}
            log.open(CROSSED, log.n_players, {"notes": notes})

    def least(self) -> int:
        return len(self.log.blocks.get(ENDS, ())) + self.log.blocks[CROSSED].reach()

    def ceiling(self) -> int:
        return min(2 + max(self._room(0), self._room(1)), MOST_QUERIES)

    def plans(self, budget: int, live: Tensor) -> Iterator[Plan]:
        log, depth = self.log, (budget - 2) // 2 * 2
        if (n := depth - len(log.blocks[CROSSED])) > 0:
            masks = np.ones((n, log.n_players), bool)
            for side in (0, 1):
                block = own_block(log, side)[0]
                if (n_pairs := min(n, self._room(side) - len(block)) // 2) > 0:
                    new = unpack(adaptive(block, n_pairs), block.n_players)
                    masks[: len(new), players_of(log, side).cpu().numpy()] = new
            log.plan(CROSSED, pack(masks))
        yield Plan(CROSSED, depth, live)

    def _room(self, side: int) -> int:
        room = n_coalitions(len(players_of(self.log, side)))
        return MOST_QUERIES if room and self.log.stochastic else room
