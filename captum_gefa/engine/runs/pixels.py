"""The paper's pixel mode. Its coalitions are so large that the log keeps only running sums."""

from collections.abc import Iterator
from typing import ClassVar, cast

import torch
from torch import Tensor

from captum_gefa.engine.designs.blobs import Blobs, PixelGame
from captum_gefa.engine.estimators.pixels import PIXELS, pixel_outcome, with_pairs
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.asking import Plan, batches_at_once
from captum_gefa.engine.queries.game import Game
from captum_gefa.engine.queries.log import ENDS, Log, Packed, pack
from captum_gefa.engine.runs.sampling import UNLIMITED

_ROUND_PAIRS, _ROUND_PIXELS = 32, 2**22


class PixelRun:
    """Complementary pairs of blobs, in rounds. The control is fitted again after each."""

    kind: ClassVar[str] = "ranking"
    distinct: ClassVar[bool] = False
    default_budget = 5000  # the paper's
    estimate = staticmethod(pixel_outcome)

    def __init__(self, game: Game, log: Log, options: Options) -> None:
        _check(options)
        self.game, self.log = game, log
        self._round = min(max(_ROUND_PIXELS // game.n_players, 1), _ROUND_PAIRS)

    def least(self) -> int:
        block = self.log.blocks.get(PIXELS)
        begun = 0 if block is None else block.n_summed + (block.reach() + 1) // 2 * 2
        return len(self.log.blocks.get(ENDS, ())) + begun

    def ceiling(self) -> int:
        return UNLIMITED if self.log.n_relevant > 1 else 2

    def plans(self, budget: int, live: Tensor) -> Iterator[Plan]:
        log, n_pairs = self.log, (budget - 2) // 2
        if PIXELS not in log.blocks:
            log.open(PIXELS, log.n_players, {})
        while (done := log.blocks[PIXELS].n_summed // 2) < n_pairs:
            stop = min(done + self._pairs_at_once(done), n_pairs)
            if new := range(done + len(log.blocks[PIXELS]) // 2, stop):
                log.plan(PIXELS, blob_pairs(self.game, log, new))
            yield Plan(PIXELS, 2 * (stop - done), live)
            while done < stop:
                n = min(self._round - done % self._round, stop - done)
                done += n
                log.sum_up(PIXELS, 2 * n, with_pairs(log, n, refit=done % self._round == 0), {})

    def _pairs_at_once(self, done: int) -> int:
        """On a CPU, the rest of the round. Elsewhere, enough batches to keep the device busy."""
        if (batches := batches_at_once(self.game)) == 1:
            return self._round - done % self._round
        return self.game.batch_size * batches // 2


def blob_pairs(game: Game, log: Log, numbers: range) -> Packed:
    blobs = Blobs(cast(PixelGame, game), log.relevant[0].nonzero()[:, 0], log.seed)
    masks = torch.stack([blobs.mask(pair) for pair in numbers])
    return pack(torch.stack([masks, ~masks], 1).flatten(0, 1))


def _check(options: Options) -> None:
    fitted = options.control_variate not in ("auto", "none", "size")
    refused = [f"control_variate={options.control_variate!r}"] * fitted
    if refused := refused + options.for_shapley_values():
        raise ValueError(
            f"{refused[0]} is for Shapley values, and smoothed pixel masks give a ranking; "
            "use patches or superpixels as players, or smoothing=0"
        )
