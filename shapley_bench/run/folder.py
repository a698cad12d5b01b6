"""The folder of finished work, with a subfolder for each game."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch
from torch import Tensor

from captum_gefa.storage.fingerprints import digest, weights_digest
from captum_gefa.storage.store import Store
from shapley_bench.setup.game import Game
from shapley_bench.setup.task import Task

KIND, VERSION = "shapley-bench cell", 2
#: Model rows for each input: of the explained score, and of all outputs.
_PROBES = {"table": (64, 512), "image": (3, 3), "text": (3, 8)}


def game_store(store: Store, label: str, tasks: Sequence[Task], models: Sequence[Any]) -> Store:
    """The subfolder of these tasks, which differ only in their models, for any number of inputs."""
    if store.root is None:
        return store
    first = tasks[0]
    game = [first.background, first.feature_mask, first.player_names[0], first.scale]
    pairs = zip(tasks, models, strict=True)
    weights = [weights_digest(own._box.text.source if own._box.text else m) for own, m in pairs]
    answers = [game_answers(own) for own in tasks]
    answers += [_answers(own, own._outputs, _PROBES[own.kind][1]) for own in tasks]
    key = digest(first.dataset.fingerprint(), game, weights, release())
    return store.of_model(label, key, torch.cat(answers, 1))


def game_answers(task: Task) -> Tensor:
    """(inputs, probes): the values of fixed coalitions."""
    return _answers(task, task.game, _PROBES[task.kind][0])


def _answers(task: Task, game_of: Callable[[int], Game], count: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    shares = torch.linspace(1, 0.2, max(count // task.rows_per_query, min(count, 8)))[:, None]
    answers = [
        game(torch.rand(len(shares), game.n_players, generator=generator) < shares)
        for game in map(game_of, range(len(task)))
    ]
    return torch.stack(answers).flatten(1)


def release() -> str:
    with suppress(PackageNotFoundError):
        return version("captum-gefa")
    return "unknown"
