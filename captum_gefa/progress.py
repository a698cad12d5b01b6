"""The progress bar: queries spent, or the way to a precision."""

from collections.abc import Sequence

from torch import Tensor
from tqdm.auto import tqdm

from captum_gefa.engine.options import Options
from captum_gefa.engine.run import Run


class Progress:
    """One bar for all runs of a call, each run weighing as much as its queries."""

    def __init__(self, runs: Sequence[Run], options: Options) -> None:
        self.precision = options.precision
        self.bar: tqdm | None = None
        self.start = self.size = self.queries = 0
        if not options.show_progress:
            return
        total = sum(map(_size, runs))
        if self.precision is None:
            self.bar = tqdm(total=total, desc="GEFA", unit="query")
        else:
            layout = "{l_bar}{bar}| [{elapsed}{postfix}]"
            label = f"GEFA to precision {self.precision:g}"
            self.bar = tqdm(total=total, desc=label, bar_format=layout)

    def follow(self, run: Run) -> None:
        """Count all earlier runs as done, and listen to this one."""
        self.start, self.size = self.start + self.size, _size(run)
        if self.bar is not None:
            self._reach(self.start)
            run.oracle.on_answers = self._answered
            self._answered(int(run.n_queries.sum()))

    def report(self, noise_share: Tensor) -> None:
        """Variance falls about as 1/queries, so the squared ratio is the share of the way gone."""
        if self.bar is not None and self.precision is not None:
            done = (self.precision / noise_share).square().clamp_max(1).mean()
            finished = int((noise_share < self.precision).sum())
            self.bar.set_description_str(
                f"GEFA at {float(noise_share.max()):.2g}, to precision {self.precision:g} "
                f"({finished}/{len(noise_share)} there)"
            )
            self._reach(self.start + int(float(done) * self.size))

    def close(self, finished: bool) -> None:
        if self.bar is not None:
            if finished:
                self._reach(self.start + self.size)
            self.bar.close()

    def _answered(self, n_queries: int) -> None:
        assert self.bar is not None
        self.queries += n_queries
        if self.precision is None:
            self.bar.update(n_queries)
        else:
            self.bar.set_postfix_str(f"{self.queries} queries", refresh=False)
            self.bar.update(0)

    def _reach(self, position: int) -> None:
        assert self.bar is not None
        self.bar.update(max(position - self.bar.n, 0))


def _size(run: Run) -> int:
    return (run.cap + run.checks.cost) * run.oracle.game.n_examples
