"""What saved work depends on: the data, the model, the game and each explainer's code."""

import inspect
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.storage.fingerprints import describe, digest
from shapley_bench.explainer import Explainer
from shapley_bench.setup.estimators import fitted_state
from shapley_bench.setup.task import Task

#: Model rows for each input.
_PROBES = {"table": 64, "image": 3, "text": 3}


def game_key(task: Task, model: Any) -> str:
    """All that is known without asking the model. More inputs leave it as it is."""
    model = task._box.text.source if task._box.text else model
    if isinstance(model, nn.Module):
        own = describe(model)
    else:
        own = describe(getattr(model, "__code__", None), code=True), fitted_state(model)
    game = [task.background, task.feature_mask, task.player_names[0]]
    return digest(task.dataset.fingerprint(), own, game, task.scale, installed("captum-gefa"))


def game_answers(task: Task) -> Tensor:
    """(inputs, probes): the values of fixed coalitions, which tell one function from another."""
    generator = torch.Generator().manual_seed(0)
    count = _PROBES[task.kind]
    shares = torch.linspace(1, 0.2, max(count // task.rows_per_query, min(count, 8)))[:, None]
    games = (task.game(row) for row in range(len(task)))
    return torch.stack(
        [own(torch.rand(len(shares), own.n_players, generator=generator) < shares) for own in games]
    )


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
