"""Before logs are resumed, a few of their questions are asked again, in case the model changed."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import Asker, ask
from captum_gefa.engine.queries.game import Queries, as_sums
from captum_gefa.engine.queries.log import CHECKS, ENDS, Block
from captum_gefa.engine.seeds import derive

#: Queries for a whole call, and for one that follows a failure, as it may many times over.
MOST_RECHECKS, _AFTER_FAILURE = 8, 2
#: A random model has changed if answers moved by this many times their variance.
_NOISE_RATIO = 400

#: Logged queries of distinct examples, and their answers.
Question = tuple[Queries, Tensor]


class ModelChanged(ValueError):
    def __init__(self, argument: str) -> None:
        super().__init__(
            f"{argument}: the model does not repeat the answers in this Result, so it has changed. "
            f"Start again without this {argument}, and with stochastic=True if the model is random"
        )


def recheck(askers: Sequence[Asker], failed: bool, argument: str) -> int:
    """Refuse a model that now answers differently. Returns the model rows that this took."""
    begun = [asker for asker in askers if asker.log.output_shape is not None]
    rng = np.random.default_rng(derive(sum(int(own.log.spent.sum()) for own in begun)))
    n_queries, n_rows = _AFTER_FAILURE if failed else MOST_RECHECKS, 0
    # Telling noise from change takes repeats, which one game must have to itself.
    chosen = rng.permutation(len(begun))[: n_queries if all(map(_is_steady, begun)) else 1]
    for turn, number in enumerate(chosen):
        check = _Recheck(begun[number], rng)
        if not check.passes(len(range(turn, n_queries, len(chosen)))):
            raise ModelChanged(argument)
        n_rows += check.n_rows
    return n_rows


def _is_steady(asker: Asker) -> bool:
    """By the user's word, or by a check."""
    return asker.game.stochastic is False or asker.game.assumptions.noisy is False


class _Recheck:
    """Of one game. An aligned one is asked whole copies of its batch, and at least one."""

    def __init__(self, asker: Asker, rng: np.random.Generator) -> None:
        self.game, self.log, self.rng, self.n_rows = asker.game, asker.log, rng, 0
        self.copy = self.game.n_examples if self.game.aligned else 1
        self.ends, self.steady = self.log.blocks[ENDS], _is_steady(asker)
        self.inner = [own for name, own in self.log.blocks.items() if name not in (ENDS, CHECKS)]

    def passes(self, n_queries: int) -> bool:
        n = max(n_queries // (self.copy * self.log.rows_per_query), 1)
        if self.log.stochastic:
            return not (
                self._input_moved(min(n, 2)) or (n >= MOST_RECHECKS and self._coalitions_moved())
            )
        questions = self._draw(self.inner, n - n // 4)
        questions += self._draw([self.ends], n - len(questions))
        if self.steady:
            return self._agree(*self._ask(questions))
        half = (len(questions) + 1) // 2
        for some in (questions[:half], questions[half:]):
            logged, answers = self._ask(some)
            if not self._agree(logged, answers):
                return self._is_noise(some, logged, answers)
        return True

    def _is_noise(self, questions: list[Question], logged: Tensor, answers: Tensor) -> bool:
        """For a log that has never looked for it. A random model is then known to be one."""
        again = self._ask(questions)[1]
        if answers.shape != logged.shape or torch.equal(answers, again):
            return False
        self.game.assumptions.noisy = True
        n_more = (MOST_RECHECKS - self.n_rows) // (len(logged) * self.log.rows_per_query)
        more = self._ask(questions * n_more)[1]
        repeats = torch.cat([answers, again, more]).unflatten(0, (-1, len(logged)))
        noise = 2 * repeats.var(0).sum(1).mean()
        return bool((answers - logged).square().sum(1).median() <= _NOISE_RATIO * noise)

    def _input_moved(self, n: int) -> bool:
        """Its repeats in the log show its noise."""
        depths, n_ends = self.ends.depths(), self.log.n_ends
        examples = torch.arange(self.copy, device=self.log.device)
        if len(repeats := self.ends.outputs[: depths[examples].min() : n_ends, examples]) < 4:
            return False
        question = Queries(self.ends.masks(0, 1)[0, examples], examples, examples * 0), repeats[0]
        answers = self._ask([question] * n)[1].unflatten(0, (n, -1))
        return all(self._beyond(own, repeats) for own in answers)

    def _coalitions_moved(self) -> bool:
        """Each of two shows its noise in three new answers."""
        asked = [self._ask([question] * 3) for question in self._draw(self.inner, 2)]
        pairs = [(logged[: self.copy], new.unflatten(0, (3, -1))) for logged, new in asked]
        return len(pairs) == 2 and all(self._beyond(*pair) for pair in pairs)

    def _beyond(self, answer: Tensor, repeats: Tensor) -> bool:
        """Whether these repeats of a question are too far from that answer to it."""
        if answer.shape != repeats.shape[1:]:
            return True
        blocks = self.log.blocks.values()
        seen = torch.cat([own.outputs[own.known].flatten() for own in blocks])
        if torch.isin(torch.cat([answer[None], repeats]), seen).all():  # labels repeat by chance
            return False
        far = (answer - repeats.mean(0)).square().sum() > _NOISE_RATIO * repeats.var(0).sum()
        return bool(far) and not self._agree(repeats[0], answer)

    def _agree(self, expected: Tensor, answers: Tensor) -> bool:
        context = self.ends.outputs[self.ends.known]  # so that their range sets the tolerance
        if answers.shape != expected.shape:
            return False
        expected, answers = (torch.cat([own, context]) for own in (expected, answers))
        return self.game.assumptions.agree(expected, answers)

    def _ask(self, questions: list[Question]) -> tuple[Tensor, Tensor]:
        """The logged answers and the new ones, each (queries, outputs)."""
        if not questions:
            return (nothing := self.log.zeros(0, self.log.n_outputs)), nothing
        columns = ((own.masks, own.examples, own.references, old) for own, old in questions)
        masks, examples, references, logged = map(torch.cat, zip(*columns, strict=True))
        with self.game.assumptions.repeated():
            answers = ask(self.game, Queries(masks, examples, references).to(self.game.device))
        self.n_rows += len(answers) * self.log.rows_per_query
        return logged, as_sums(answers, self.log.device).reshape(len(answers), -1)

    def _draw(self, blocks: list[Block], n: int) -> list[Question]:
        """Up to `n` at random."""
        runs = [self._whole_copies(block) for block in blocks]
        stops, found = np.cumsum([0, *map(len, runs)]), []
        for number in self.rng.choice(stops[-1], min(n, stops[-1]), replace=False):
            own = stops.searchsorted(number, side="right") - 1
            block, (row, run) = blocks[own], runs[own][number - stops[own]].tolist()
            columns = slice(run * self.copy, (run + 1) * self.copy)
            masks = block.masks(row, row + 1)[0, columns]
            queries = Queries(masks, block.examples[columns], block.references[columns])
            found.append((queries, block.outputs[row, columns]))
        return found

    def _whole_copies(self, block: Block) -> Tensor:
        """(answered copies, 2): the row of each, and its place there. The first thousands do."""
        width = len(block.examples) // self.copy * self.copy
        known = block.known[: max(2**16 // max(width, 1), 2), :width]
        rising = (block.examples[:width].view(-1, self.copy).diff() > 0).all(1)
        return (known.unflatten(1, (-1, self.copy)).all(2) & rising).nonzero()
