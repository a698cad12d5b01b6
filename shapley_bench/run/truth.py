"""The ground truth: exact where that is affordable, and otherwise sampled until it has settled."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from captum_gefa.engine.options import Options
from captum_gefa.engine.seeds import derive
from captum_gefa.result import Result
from captum_gefa.solve import solve
from captum_gefa.storage.files import Tree
from captum_gefa.storage.store import Store, named
from shap_adapters.classical import exact
from shapley_bench.report.records import Truth
from shapley_bench.run.progress import Progress
from shapley_bench.setup.game import Game
from shapley_bench.setup.task import Task

#: Asking for "exact" past this is refused.
MAX_EXACT_PLAYERS = 24
#: The largest standard error over the largest value: where a pilot is enough, and what the
#: truth must reach to be called converged.
STOP, CONVERGED = 5e-4, 1e-2
_PILOT, _TABLE_ROWS = 16, 2**18


@dataclass(frozen=True)
class TruthPlan:
    """`method` is "auto", "exact" or "converged". `queries` caps an input's coalitions."""

    method: str
    queries: int | None
    largest_budget: int

    def cap(self, task: Task, n_players: int) -> int:
        cheap = _TABLE_ROWS // task.rows_per_query if task.kind == "table" else 0
        return self.queries or max(16 * max(self.largest_budget, 16) * n_players, cheap)

    def check(self, name: str, n_players: int) -> None:
        if self.method == "exact" and n_players > MAX_EXACT_PLAYERS:
            raise ValueError(
                f"ground_truth is exact, but {name} has {n_players} players and "
                f'the limit is {MAX_EXACT_PLAYERS}; use "auto", which samples where it must'
            )

    def compute(self, task: Task, store: Store, progress: Progress, noisy: bool = False) -> Truth:
        entries = []
        for row in progress.over(range(len(task)), "ground truth"):
            p = len(task.player_names[row])
            cap = self.cap(task, p)
            enumerate_all = self.method == "exact" or (self.method == "auto" and 2**p <= cap)
            plan, game = None if enumerate_all and not noisy else cap, task.game(row)
            game.stochastic = noisy
            make = partial(_one, game, plan, derive(0, "ground truth", row))
            entries.append(store.fetch(named("truth", (row, plan)), make))
        return _truth(entries, task)


def _one(game: Game, cap: int | None, seed: int) -> Tree:
    """With the linear control, so as not to lean on a judged model of the interactions."""
    result: Result | None = None
    if cap is None:
        result = exact(game)
    else:
        for total in (max(cap // _PILOT, 16), cap):
            result = solve(game, Options(total, seed, "linear", show_progress=False), result)
            if result.std_error.max() <= STOP * result.values.abs().max():
                break
    assert result is not None
    return {
        "values": result.values[0],
        "std_error": result.std_error[0],
        "queries": int(result.n_queries),
        "exact": bool(result.exact),
    }


def _truth(entries: list[Tree], task: Task) -> Truth:
    values, errors = (padded([e[name] for e in entries], task) for name in ("values", "std_error"))
    coalitions = float(np.mean([entry["queries"] for entry in entries]))
    queries = coalitions * task.rows_per_query
    if all(entry["exact"] for entry in entries):
        return Truth("exact", "exact, from every coalition", values, errors, 0.0, queries)
    error, size = (float(np.linalg.norm(own, axis=1).mean()) for own in (errors, values))
    unsettled = int((errors.max(1) > CONVERGED * np.abs(values).max(1)).sum())
    description = (
        f"sampled from {coalitions:,.0f} coalitions per input, with seeds of its own, and off by "
        f"about {error / (size or 1):.2%}"
    )
    if unsettled:
        description += (
            f"; on {unsettled} of {len(entries)} inputs a standard error is still over "
            f"{CONVERGED:.0%} of the largest value, so raise truth_queries"
        )
    kind = "unconverged" if unsettled else "converged"
    return Truth(kind, description, values, errors, error, queries)


def padded(rows: list[torch.Tensor], task: Task) -> np.ndarray:
    """(inputs, players) from each input's values, with zeros after a short text's."""
    table = np.zeros((len(rows), task.n_players))
    for own, row in zip(table, rows, strict=True):
        own[: len(row)] = row.numpy()
    return table
