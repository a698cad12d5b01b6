"""Before logs are resumed, a few of their questions are asked again, in case the model changed."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import Asker, ask
from captum_gefa.engine.queries.game import Queries, as_sums
from captum_gefa.engine.queries.log import CHECKS, ENDS, Block, Log
from captum_gefa.engine.seeds import derive

#: Queries for a whole call, and for one that follows a failure, as it may many times over.
_MOST, _AFTER_FAILURE = 8, 2
#: A random model has changed if its answers moved by this many times their variance.
_NOISE_RATIO = 100


class ModelChanged(ValueError):
    def __init__(self, argument: str) -> None:
        super().__init__(
            f"{argument}: the model does not repeat the answers in this Result; it has changed, or "
            f"is random and was taken to be deterministic. Start again without this {argument}"
        )


def recheck(askers: Sequence[Asker], failed: bool, argument: str) -> int:
    """Refuse a model that now answers differently. Returns the model rows that this took."""
    n_queries = _AFTER_FAILURE if failed else _MOST
    begun = [asker for asker in askers if asker.log.output_shape is not None]
    rng = np.random.default_rng(derive(sum(int(own.log.spent.sum()) for own in begun)))
    turns = np.bincount(np.resize(rng.permutation(len(begun)), n_queries if begun else 0))
    n_rows = 0
    for asker, n in zip(begun, turns.tolist(), strict=False):
        asked = _questions(asker, n, rng) if n else []
        if asked and not _repeats(asker, asked):
            raise ModelChanged(argument)
        n_rows += sum(len(queries) for queries, _ in asked) * asker.log.rows_per_query
    return n_rows


def _questions(asker: Asker, n: int, rng: np.random.Generator) -> list[tuple[Queries, Tensor]]:
    """Logged queries and their answers: mostly between the end points, and of several examples.

    An aligned game is asked whole copies of its batch, and at least one.
    """
    log, copy = asker.log, asker.game.n_examples if asker.game.aligned else 1
    n = max(n // copy, 1)
    inner = [block for name, block in log.blocks.items() if name not in (ENDS, CHECKS)]
    found = [] if log.stochastic else _draw(inner, n - n // 4, copy, rng)
    found += _draw([log.blocks[ENDS]], n - len(found), copy, rng)
    return found


def _draw(
    blocks: list[Block], n: int, copy: int, rng: np.random.Generator
) -> list[tuple[Queries, Tensor]]:
    """Up to `n` runs of `copy` answered cells, each of as many examples."""
    runs = [_whole_runs(block, copy) for block in blocks]
    stops = np.cumsum([0, *map(len, runs)])
    found = []
    for number in rng.choice(stops[-1], min(n, stops[-1]), replace=False):
        own = stops.searchsorted(number, side="right") - 1
        block, (row, run) = blocks[own], runs[own][number - stops[own]].tolist()
        columns = slice(run * copy, (run + 1) * copy)
        masks = block.masks(row, row + 1)[0, columns]
        queries = Queries(masks, block.examples[columns], block.references[columns])
        found.append((queries, block.outputs[row, columns]))
    return found


def _whole_runs(block: Block, copy: int) -> Tensor:
    """(runs, 2): the row of each, and its place there. A block's first thousands are enough."""
    width = len(block.examples) // copy * copy
    known = block.known[: max(2**16 // max(width, 1), 2), :width].unflatten(1, (-1, copy)).all(2)
    examples = block.examples[:width].view(-1, copy)
    return (known & (examples.diff() > 0).all(1)).nonzero()


def _repeats(asker: Asker, asked: list[tuple[Queries, Tensor]]) -> bool:
    game, log = asker.game, asker.log
    columns = zip(*((own.masks, own.examples, own.references) for own, _ in asked), strict=True)
    masks, examples, references = map(torch.cat, columns)
    queries, logged = Queries(masks, examples, references), torch.cat([own for _, own in asked])
    with game.assumptions.repeated():
        answers = as_sums(ask(game, queries.to(game.device)), log.device)
    if answers.shape[1:] != log.output_shape:
        return False
    answers, ends = answers.reshape(logged.shape), log.blocks[ENDS]
    if log.stochastic:
        return _within_noise(log, queries.examples, answers - logged)
    context = ends.outputs[ends.known]  # so that the outputs' range sets the tolerance
    return game.assumptions.agree(torch.cat([logged, context]), torch.cat([answers, context]))


def _within_noise(log: Log, examples: Tensor, changes: Tensor) -> bool:
    """Each end point's repeats show the noise. Where they are few or all alike, nothing can."""
    ends, n_ends = log.blocks[ENDS], log.n_ends
    repeats = ends.outputs[: int(ends.depths()[examples].min()) // n_ends * n_ends, examples]
    if len(repeats) < 4 * n_ends:
        return True
    variance = 2 * repeats.unflatten(0, (-1, n_ends)).var(0).sum(2).amax(0)
    return not (variance > 0).all() or bool(
        (changes.square().sum(1) / variance).median() < _NOISE_RATIO
    )
