"""The progress bar: queries spent, or the way to a precision."""

from collections.abc import Callable, Sequence

from captum_gefa._bar import progress_bar
from captum_gefa.engine.estimators.estimate import Outcome
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.asking import Call
from captum_gefa.engine.runs.loop import Loop
from captum_gefa.engine.runs.stopping import noise_share


class Progress:
    """One bar for all games of a call, each weighing as much as its queries."""

    def __init__(self, loops: Sequence[Loop], call: Call, options: Options) -> None:
        self.precision, call.on_answers = options.precision, self._answered
        self.start = self.size = self.queries = 0
        style = {"desc": "GEFA", "unit": "query"}
        if self.precision:
            layout = "{l_bar}{bar}| [{elapsed}{postfix}]"
            style = {"desc": f"GEFA to precision {self.precision:g}", "bar_format": layout}
        elif options.top_k:
            style["desc"] = f"GEFA until the top {options.top_k} is certain, or the cap"
        total = sum(loop.most_queries() for loop in loops)
        self.bar = progress_bar(options.show_progress, total=total, **style)

    def follow(self, loop: Loop) -> Callable[[Outcome], None]:
        """Count all earlier games as done. Returns what is to hear of this one's estimates."""
        self.start, self.size = self.start + self.size, loop.most_queries()
        self._reach(self.start)
        self._answered(int(loop.log.spent.sum()))
        return self._report

    def close(self, finished: bool) -> None:
        if finished:
            self._reach(self.start + self.size)
        self.bar.close()

    def _report(self, outcome: Outcome) -> None:
        """Variance falls about as 1/queries, so the squared ratio is the share of the way gone."""
        if self.precision is None:
            return
        share = noise_share(outcome)
        done = (self.precision / share).square().clamp_max(1).nan_to_num(0).mean()
        self.bar.set_description_str(
            f"GEFA at {float(share.max()):.2g}, to precision {self.precision:g} "
            f"({int((share < self.precision).sum())}/{len(share)} there)",
            refresh=False,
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
