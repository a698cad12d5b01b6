"""The progress bar: queries spent, or the way to a precision."""

from collections.abc import Callable, Sequence

from torch import Tensor
from tqdm.auto import tqdm

from captum_gefa.engine.queries.asking import Call
from captum_gefa.engine.runs.loop import Loop


class Progress:
    """One bar for all games of a call, each weighing as much as its queries."""

    def __init__(self, loops: Sequence[Loop], call: Call, precision: float | None) -> None:
        self.precision, call.on_answers = precision, self._answered
        self.start = self.size = self.queries = 0
        total = sum(map(_size, loops))
        if precision is None:
            self.bar = tqdm(total=total, desc="GEFA", unit="query")
        else:
            layout = "{l_bar}{bar}| [{elapsed}{postfix}]"
            self.bar = tqdm(total=total, desc=f"GEFA to precision {precision:g}", bar_format=layout)

    def follow(self, loop: Loop) -> Callable[[Tensor], None]:
        """Count all earlier games as done. Returns what is to hear of this one's noise."""
        self.start, self.size = self.start + self.size, _size(loop)
        self._reach(self.start)
        self._answered(int(loop.log.spent.sum()))
        return self._report

    def close(self, finished: bool) -> None:
        if finished:
            self._reach(self.start + self.size)
        self.bar.close()

    def _report(self, noise_share: Tensor) -> None:
        """Variance falls about as 1/queries, so the squared ratio is the share of the way gone."""
        assert self.precision is not None
        done = (self.precision / noise_share).square().clamp_max(1).mean()
        finished = int((noise_share < self.precision).sum())
        self.bar.set_description_str(
            f"GEFA at {float(noise_share.max()):.2g}, to precision {self.precision:g} "
            f"({finished}/{len(noise_share)} there)"
        )
        self._reach(self.start + int(float(done) * self.size))

    def _answered(self, n_queries: int) -> None:
        self.queries += n_queries
        if self.precision is None:
            self.bar.update(n_queries)
        else:
            self.bar.set_postfix_str(f"{self.queries} queries", refresh=False)
            self.bar.update(0)

    def _reach(self, position: int) -> None:
        self.bar.update(max(position - self.bar.n, 0))


def _size(loop: Loop) -> int:
    return (loop.cap + loop.checks.cost) * loop.game.n_examples
