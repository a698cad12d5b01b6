"""What the reader is told about a task."""

from typing import Any

import numpy as np
import torch

from shapley_bench.report.records import DatasetResults
from shapley_bench.setup.estimators import unknown_levels
from shapley_bench.setup.task import Task
from shapley_bench.setup.tasks import grid

_THUMBNAILS, _SIDE = 12, 112


def described(task: Task, model: Any, background: Any, name: str = "") -> DatasetResults:
    """Results with no cells yet. `name` is that of a model that the benchmark made."""
    dataset = task.dataset
    return DatasetResults(
        name=dataset.name,
        kind=task.kind,
        credit=dataset.credit,
        model=(name or task._box.description) + _accuracy(task, model),
        game=_game(task, background),
        scale=task.scale,
        player_names=task.player_names,
        classes=_classes(task, model),
        truth=None,
        cells=[],
        thumbnails=_thumbnails(task),
        grid=grid(task),
        rows_per_query=task.rows_per_query,
        notes=[*task._box.notes, *(unknown_levels(model, dataset) if task.kind == "table" else ())],
    )


def _game(task: Task, background: Any) -> str:
    if task._box.text is not None:
        return f"an absent {'token' if task._box.text.tokens else 'word'} is removed"
    player = "feature" if task.patch is None else f"patch of {task.patch} pixels"
    if background is None:
        fill = "its training mean, or its commonest category"
        return f"an absent {player} takes {'the mean colour' if task.patch else fill}"
    if task.rows_per_query == 1:
        return f"an absent {player} takes its value from one baseline"
    return f"an absent {player} is averaged over {task.rows_per_query} background rows"


def _classes(task: Task, model: Any) -> list[str]:
    """The model's own names for its outputs, or else the data's."""
    if task.scale == "value":
        return ["output"] * len(task)
    names = _labels(task, model) or []
    return [names[i] if names else f"class {i}" for i in task.targets.tolist()]


def _labels(task: Task, model: Any) -> list[str] | None:
    whole = torch.ones(1, len(task.player_names[0]), dtype=torch.bool)
    width = task._probabilities(0)(whole).shape[1]
    own = getattr(getattr(model, "__self__", model), "classes_", ())
    for names in (own, task.dataset.class_names or ()):
        if len(names) == width:
            return [str(name) for name in names]
    return None


def _accuracy(task: Task, model: Any) -> str:
    """It shows at a glance when a model is fed the wrong units."""
    names = task.dataset.class_names
    if task.scale == "value" or names is None or set(_labels(task, model) or ()) != set(names):
        return ""
    test = task.dataset.test
    rows = [i for i in range(len(test)) if task.kind != "text" or test.x[i].strip()]
    truths = [names[i] for i in test.y[rows[: len(task)]].tolist()]
    right = sum(a == b for a, b in zip(_classes(task, model), truths, strict=True))
    return f"; right on {right} of the {len(task)} inputs"


def _thumbnails(task: Task) -> np.ndarray | None:
    if task.kind != "image":
        return None
    images = task.inputs[:_THUMBNAILS]
    if (longest := max(images.shape[2:])) > _SIDE:
        size = [max(side * _SIDE // longest, 1) for side in images.shape[2:]]
        images = torch.nn.functional.interpolate(images, size, mode="area")
    return images.clamp(0, 1).mul(255).round().byte().permute(0, 2, 3, 1).contiguous().numpy()
