"""Choosing the inputs, the players, the background and the class that all explainers share."""

import math
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.games.table.rows import as_array
from captum_gefa.models.containers import as_pandas, is_frame, is_sparse
from shapley_bench.datasets import Dataset
from shapley_bench.setup.adapters import Counter
from shapley_bench.setup.models import BlackBox, black_box
from shapley_bench.setup.task import Task

DEFAULT_SAMPLES = {"table": 100, "image": 10, "text": 10}
#: Without a ViT to follow, an image has at most this many players along a side, as in BONES.
_GRID = 14
_COLOUR_IMAGES = 64


def make_task(
    dataset: Dataset,
    model: Any,
    num_samples: int | None = None,
    scale: str | None = None,
    background: Any = None,
    patch: int | None = None,
) -> Task:
    """The first held-out inputs, each explained at the class that the model predicts."""
    inputs = _inputs(dataset, num_samples or DEFAULT_SAMPLES[dataset.kind])
    pool = None if dataset.kind == "text" else background_of(dataset, background)
    probe = inputs[:4] if pool is None else torch.cat([inputs[:4], pool[:4]])
    if dataset.kind == "table":
        probe = torch.cat([probe, dataset.train.x[:64]])
    box = black_box(model, dataset, probe, scale)
    patch = patch or _patch(model, inputs) if dataset.kind == "image" else None
    mask, names = _players(dataset, inputs, patch, box)
    unknown = torch.zeros(len(inputs), dtype=torch.long)
    task = Task(dataset, inputs, unknown, pool, mask, patch, names, box)
    return task if box.scale == "value" else replace(task, targets=_predicted(task))


def fresh(task: Task) -> Task:
    """The task with its own inputs, network and count, so that no explainer affects another."""
    return copied(replace(task, _box=replace(task._box, counter=Counter())))


def copied(task: Task) -> Task:
    names = ("inputs", "targets", "background", "feature_mask")
    parts: dict[str, Any] = {name: getattr(task, name) for name in names}
    parts = {name: own.clone() for name, own in parts.items() if isinstance(own, Tensor)}
    return replace(task, **parts)


def rehearsal(task: Task) -> Task:
    """One input that is not judged, on which an explainer compiles and fills its caches."""
    first = task[:1]
    if task._box.text is None:
        return replace(first, inputs=task.dataset.train.x[:1].clone())
    text = "one short text to start with"
    return replace(first, inputs=[text], player_names=[task._box.text.players(text)])


def grid(task: Task) -> tuple[int, int] | None:
    """An image's rows and columns of players."""
    if task.patch is None:
        return None
    height, width = task.inputs.shape[2:]
    return math.ceil(height / task.patch), math.ceil(width / task.patch)


def _inputs(dataset: Dataset, count: int) -> Any:
    rows = dataset.test.x
    if dataset.kind == "text":
        inputs: Any = list(islice((text for text in rows if text.strip()), count))
    else:
        inputs = rows[:count].clone()
    if not len(inputs):
        raise ValueError(f"dataset {dataset.name} has no held-out input to explain")
    return inputs


def background_of(dataset: Dataset, given: Any) -> Tensor:
    """The rows that stand in for absent players."""
    train, inputs = dataset.train.x, dataset.test.x[:1]
    if given is None:
        return _baseline(dataset, inputs)
    if isinstance(given, Integral):
        if int(given) > len(train):
            raise ValueError(
                f"background={given}, but {dataset.name} has {len(train)} training rows"
            )
        return train[: int(given)].clone()
    if is_frame(given):
        given = _in_order(as_pandas(given), dataset)
    elif is_sparse(given):
        given = as_array("background", given)
    try:
        rows = torch.as_tensor(given).detach().to("cpu", torch.float32, copy=True)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"background must be a count or an array of numbers ({error})") from error
    rows = rows[None] if rows.shape == inputs.shape[1:] else rows
    if rows.shape[1:] != inputs.shape[1:] or not len(rows):
        raise ValueError(
            f"background has shape {tuple(rows.shape)}, but an input of {dataset.name} has shape "
            f"{tuple(inputs.shape[1:])}"
        )
    if not rows.isfinite().all():
        raise ValueError("background holds NaN or infinity")
    return rows


def _in_order(frame: Any, dataset: Dataset) -> Any:
    if any(dataset.categorical):
        raise ValueError(
            f"background is a DataFrame, but {dataset.name} has categories; give a number of "
            "training rows, or rows in the codes of dataset.train.x"
        )
    frame = frame.rename(columns=str)
    if missing := [name for name in dataset.feature_names if name not in frame.columns]:
        raise ValueError(f"background lacks the column {missing[0]!r}")
    return frame[dataset.feature_names].to_numpy("float32", copy=True)


def _baseline(dataset: Dataset, inputs: Tensor) -> Tensor:
    """The mean colour, or each column's mean and each category's commonest level."""
    if dataset.kind == "image":
        colour = dataset.train.x[:_COLOUR_IMAGES].double().mean((0, 2, 3), keepdim=True)
        # Rounded, so that saved work is found again whatever the order of summing.
        return (colour.mul(255).round() / 255).float().expand_as(inputs[:1]).clone()
    rows = dataset.train.x
    means = torch.from_numpy(rows.numpy().mean(0, dtype="float64")).float()
    # A model that is given a column of integers could not be given their mean.
    means = torch.where((rows == rows.round()).all(0), means.round(), means)
    return torch.where(torch.tensor(dataset.categorical), rows.mode(0).values, means)[None]


def _patch(model: Any, images: Tensor) -> int:
    """A ViT's own patches, which are those of its first convolution; else a grid."""
    if isinstance(side := getattr(model, "patch_size", None), int):
        return side
    layers = model.modules() if isinstance(model, nn.Module) else ()
    first = next((layer for layer in layers if isinstance(layer, nn.Conv2d)), None)
    if first is not None and first.kernel_size == first.stride and first.stride[0] > 7:
        return first.stride[0]
    return math.ceil(max(images.shape[2:]) / _GRID)


def _players(
    dataset: Dataset, inputs: Any, patch: int | None, box: BlackBox
) -> tuple[Tensor | None, list[list[str]]]:
    if box.text is not None:
        return None, [box.text.players(text) for text in inputs]
    if patch is None:
        return torch.arange(inputs.shape[1]), [list(dataset.feature_names)] * len(inputs)
    rows, columns = (torch.arange(side) // patch for side in inputs.shape[2:])
    height, width = int(rows[-1]) + 1, int(columns[-1]) + 1
    mask = (rows[:, None] * width + columns).expand(inputs.shape[1:]).clone()
    names = [f"patch {row}, {column}" for row in range(height) for column in range(width)]
    return mask, [names] * len(inputs)


def _predicted(task: Task) -> Tensor:
    wholes = [torch.ones(1, len(names), dtype=torch.bool) for names in task.player_names]
    scores = [task._probabilities(row)(whole) for row, whole in enumerate(wholes)]
    return torch.cat(scores).argmax(1)
