"""All explainers on one dataset: the truth, the cells and their scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from captum_gefa.storage.fingerprints import inventory
from captum_gefa.storage.store import Store, alike
from shapley_bench.explainers.base import Explainer
from shapley_bench.report._performance import performance
from shapley_bench.report._view import RESOLVED, STATUSES
from shapley_bench.report.records import Cell, DatasetResults, Truth
from shapley_bench.run import variants
from shapley_bench.run.folder import game_answers, game_store
from shapley_bench.run.metrics import CURVES, DISTANCES, Metric
from shapley_bench.run.progress import Progress
from shapley_bench.run.runner import FAILURES, Runner, explained
from shapley_bench.run.scoring import Scorer
from shapley_bench.run.truth import TruthPlan
from shapley_bench.setup.plugins import name_of
from shapley_bench.setup.task import Task

#: The reference's seed, which no judged run can have.
_REFERENCE_SEED = -1


@dataclass(frozen=True)
class Rules:
    """What all datasets share."""

    explainers: list[Explainer]
    reference: Explainer | None
    truth: TruthPlan
    metrics: dict[str, Metric | None]
    budgets: list[int]
    seeds: list[int]

    @property
    def against_truth(self) -> dict[str, Metric]:
        wanted = {"l2": None, **self.metrics} if "p" in self.metrics else self.metrics
        found = {name: metric or DISTANCES.get(name) for name, metric in wanted.items()}
        return {name: metric for name, metric in found.items() if metric is not None}


class Contest:
    """A part that fails leaves a note, and the others go on."""

    def __init__(
        self,
        rules: Rules,
        task: Task,
        model: Any,
        ensemble: list[Any],
        results: DatasetResults,
        store: Store,
        progress: Progress,
    ) -> None:
        self.rules, self.task, self.ensemble = rules, task, ensemble
        self.results, self.progress = results, progress
        self.machines: set[str] = set()
        # Also without a folder: a model that cannot take masked inputs should say so at once.
        self.noisy = not alike(game_answers(task)[:2], game_answers(task[:2]))
        if self.noisy:
            results.notes.append(
                "The model answers the same question differently each time, so the ground truth "
                "is sampled, and judges its mean answer."
            )
        for note in results.notes:
            progress.say(note)
        self.store = game_store(store, task.dataset.name, [task], [model])

    def run(self) -> DatasetResults:
        rules, results = self.rules, self.results
        if rules.against_truth:
            self._attempt("The ground truth", self._find_truth)
        results.cells = [cell for at in range(len(rules.explainers)) for cell in self._cells(at)]
        if len(self.machines) > 1:
            results.notes.append("The times come from several machines or numbers of threads.")
        self._score()
        self._variants()
        return results

    def _find_truth(self) -> None:
        reference, rules = self.rules.reference, self.rules
        if reference is None:
            self.results.truth = rules.truth.compute(
                self.task, self.store, self.progress, self.noisy
            )
        else:
            runner = Runner(reference, self.task, self.store, self.progress)
            level = math.ceil((rules.truth.queries or 0) / self.task.n_players) or rules.budgets[-1]
            self.results.truth = _agreement(runner.run([level], [_REFERENCE_SEED])[0])
        self.progress.say(f"ground truth: {self.results.truth.description}")

    def _cells(self, at: int) -> list[Cell]:
        rules, explainer = self.rules, self.rules.explainers[at]
        is_reference = inventory(rules.reference) == inventory(explainer)
        runner = Runner(explainer, self.task, self.store, self.progress)
        cells = runner.run(rules.budgets, rules.seeds)
        self.machines |= runner.machines
        for cell in cells:
            cell.reference = is_reference
        stopped = [cell for cell in cells if cell.status != "ok"]
        problems = dict.fromkeys(f"{STATUSES[cell.status]}: {cell.note}" for cell in stopped)
        done = "done" if runner.n_run else "read from the folder"
        place = f"{at + 1}/{len(rules.explainers)}"
        self.progress.say(f"{place} {name_of(explainer)}: {'; '.join(problems) or done}")
        return cells

    def _score(self) -> None:
        rules, results = self.rules, self.results
        cells = [cell for cell in results.cells if cell.status == "ok"]
        scorer = Scorer(self.task, cells, self.progress, results.notes)
        if (truth := results.truth) is not None:
            for name, metric in rules.against_truth.items():
                scorer.metric(name, metric, truth)
            if "p" in rules.metrics:
                shares = performance(results)
                for cell in (cell for cell in cells if id(cell) in shares):
                    cell.scores["p"] = shares[id(cell)]
            ranked = [cell for cell in cells if cell.ranked and "l2" in cell.scores]
            if close := [c.label for c in ranked if c.scores["l2"].mean < RESOLVED * truth.error]:
                results.notes.append(
                    f"The truth's own error is over a third of the L2 of {', '.join(close)}, "
                    "which it inflates; raise truth_queries."
                )
        if names := [name for name in rules.metrics if name in CURVES]:
            self._attempt("The curves", partial(scorer.curves, names, rules.seeds, self.store))

    def _variants(self) -> None:
        results, task, p = self.results, self.task, self.task.n_players
        steps = {
            "residuals": partial(variants.add_residuals, results, task),
            "intervals": partial(variants.add_intervals, results, task, self.ensemble),
        }
        for name in (name for name in steps if name in self.rules.metrics):
            if self.rules.truth.method == "exact" or 2**p <= self.rules.truth.cap(task, p):
                self._attempt(f"The {name}", partial(steps[name], self.store, self.progress))
            else:
                results.notes.append(
                    f"The {name} need all 2^{p} coalitions, which is more than truth_queries."
                )

    def _attempt(self, what: str, step: Callable[[], None]) -> None:
        try:
            step()
        except FAILURES as error:
            self.results.notes.append(f"{what} failed with {explained(error)}")
            self.progress.say(self.results.notes[-1])


def _agreement(cell: Cell) -> Truth:
    if cell.values is None:
        raise ValueError(f"{cell.explainer} {STATUSES[cell.status]}: {cell.note}")
    line = f"the values of {cell.label}, so distances measure agreement and not accuracy"
    return Truth("agreement", line, cell.values[0], None, math.nan, cell.scores["queries"].mean)
