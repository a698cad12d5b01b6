"""What saved work depends on: the data, the model, the game and each explainer's code."""

import inspect
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa._digest import digest
from quantus_metrics.identity import describe
from shapley_bench.explainer import Explainer
from shapley_bench.task import Task

_PROBES = {"table": 1024, "image": 16, "text": 16}


def game_key(task: Task, model: Any) -> str:
    """All that is known of a task without asking its model."""
    model = task._box.text.source if task._box.text else model
    code = getattr(model, "__code__", None)
    own = describe(model) if isinstance(model, nn.Module) else describe(code, code=True)
    game = [task.inputs, task.targets, task.background, task.feature_mask, task.player_names]
    return digest(task.dataset.fingerprint(), own, game, task.scale, installed("captum-gefa"))


def game_answers(task: Task) -> Tensor:
    """The values of some fixed coalitions, which tell one function from another."""
    generator = torch.Generator().manual_seed(0)
    n_inputs, answers = min(len(task), 8), []
    each = max(_PROBES[task.kind] // n_inputs // task.rows_per_query, 2)
    for row in range(n_inputs):
        game = task.game(row)
        shares = torch.linspace(0.2, 1, each)[:, None]
        answers.append(game(torch.rand(each, game.n_players, generator=generator) < shares))
    return torch.cat(answers)


def explainer_key(explainer: Explainer) -> str:
    """Its settings and, unless it is ours, its methods' code."""
    settings = {name: value for name, value in vars(explainer).items() if name[0] != "_"}
    parts = [type(explainer).__qualname__, {name: _told(own) for name, own in settings.items()}]
    for kind in type(explainer).__mro__[:-1]:
        if not kind.__module__.startswith("shapley_bench."):
            parts.append({n: _told(own) for n, own in vars(kind).items() if n[:2] != "__"})
    return digest(parts)


def installed(distribution: str) -> str:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return "unknown"


def _told(thing: Any) -> Any:
    thing = getattr(thing, "__func__", thing) if isinstance(thing, staticmethod) else thing
    if hasattr(thing, "get_params") and not inspect.isclass(thing):
        return describe(thing.get_params())
    return describe(thing, code=True, depth=6)
