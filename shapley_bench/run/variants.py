"""Shapley residuals and interval Shapley values, which describe the game and not an explainer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from captum_gefa.storage.files import Tree
from captum_gefa.storage.store import Store, named
from shap_adapters.classical import interval_shapley_values, shapley_residuals
from shapley_bench.report.records import DatasetResults
from shapley_bench.run.folder import game_store
from shapley_bench.run.progress import Progress
from shapley_bench.run.truth import padded
from shapley_bench.setup.task import Task
from shapley_bench.setup.tasks import make_task

_LISTED = 5


def add_residuals(results: DatasetResults, task: Task, store: Store, progress: Progress) -> None:
    def one(row: int) -> Tree:
        found = shapley_residuals(task.game(row))
        return {"norm": found.norm[0], "share": found.share[0]}

    rows = progress.over(range(len(task)), "residuals")
    entries = [store.fetch(named("residuals", row), partial(one, row)) for row in rows]
    results.residuals = padded([entry["norm"] for entry in entries], task)
    shares = padded([entry["share"] for entry in entries], task)
    results.notes.append(
        "Shapley residuals, as a share of each player's marginal contributions: "
        + _largest(shares, task, ".0%")
    )


def add_intervals(
    results: DatasetResults, task: Task, models: Sequence[Any], store: Store, progress: Progress
) -> None:
    """The ensemble is the task's model and these, all on its inputs, class and scale."""
    members = [task, *(_same_game(task, model) for model in models)]
    store = game_store(store, "ensemble", members, [None, *models])

    def one(row: int) -> Tree:
        games = [member.game(row) for member in members]
        found = interval_shapley_values(
            lambda masks: torch.stack([game(masks) for game in games], 1), games[0].n_players
        )
        return {"lower": found.lower[0], "upper": found.upper[0]}

    rows = progress.over(range(len(task)), "intervals")
    entries = [store.fetch(named("intervals", row), partial(one, row)) for row in rows]
    lower, upper = (padded([entry[end] for entry in entries], task) for end in ("lower", "upper"))
    results.intervals = np.stack([lower, upper], -1)
    results.notes.append(
        f"Widths of the interval Shapley values over {len(members)} models: "
        + _largest(upper - lower, task, ".3g")
    )


def _same_game(task: Task, model: Any) -> Task:
    scale = None if task.scale == "value" else task.scale
    member = make_task(task.dataset, model, len(task), scale, task.background, task.patch)
    if member.player_names != task.player_names:
        raise ValueError("the models of ensemble must cut a text into the same players")
    return replace(member, targets=task.targets)


def _largest(table: np.ndarray, task: Task, style: str) -> str:
    """The mean over all players, and a table's largest."""
    line = f"mean {table.sum() / sum(map(len, task.player_names)):{style}}"
    if task.kind != "table":
        return f"{line}."
    means = table.mean(0)
    top = (f"{task.player_names[0][i]} {means[i]:{style}}" for i in np.argsort(-means)[:_LISTED])
    return f"{line}; largest {', '.join(top)}."
