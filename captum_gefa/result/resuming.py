"""Taking up the logs of a Result or a checkpoint, if they belong to the games at hand."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.game import work_device
from captum_gefa.engine.queries.log import Log
from captum_gefa.games.base import Description, ModelGame
from captum_gefa.result.checkpoint import Checkpoint
from captum_gefa.result.fields import Logged
from captum_gefa.result.result import Result
from captum_gefa.result.storage import Contents
from captum_gefa.storage.files import PathLike
from captum_gefa.storage.migrations.results import log_of

_KINDS = {"deletion_ranking": "a deletion ranking", "ranking": "a ranking of pixels"}


@dataclass(frozen=True)
class Resumed:
    """Copies of the logs, on the games' devices."""

    argument: str
    logs: list[Log]
    seed: int
    #: The bytes of the checkpoint that they came from, if their changes can be appended to those.
    size: int


def resumed(
    games: Sequence[ModelGame],
    options: Options,
    kind: str,
    resume: Result | None,
    checkpoint: Checkpoint | None,
) -> Resumed | None:
    """From whichever holds more queries. An error names what has changed."""
    found = [
        _take_up(name, own, games, options, kind) for name, own in _sources(resume, checkpoint)
    ]
    if len({own.seed for own in found}) > 1:
        raise ValueError("checkpoint: the file holds another run than resume; name a new one")
    return max(found, key=lambda own: sum(int(log.spent.sum()) for log in own.logs), default=None)


def earlier_description(resume: Result | None, path: PathLike | None) -> Description | None:
    """Of the first game, for a caller that needs it before it can make its own."""
    checkpoint = None if path is None else Checkpoint(path)
    return next((own.parts[0].description for _, own in _sources(resume, checkpoint)), None)


def earlier_seed(resume: Result | None, path: PathLike | None) -> int | None:
    """For a caller whose games draw too."""
    checkpoint = None if path is None else Checkpoint(path)
    return next((own.fields["seed"] for _, own in _sources(resume, checkpoint)), None)


def identity(game: ModelGame, options: Options) -> dict[str, object]:
    """Everything that must stay the same for old queries to hold, by the user's names for it."""
    return {
        **game.fingerprint(),
        "number of examples": game.n_examples,
        "number of players": game.n_players,
        "stochastic": bool(game.stochastic),
        "sampling": options.sampling,
    }


def _sources(resume: Result | None, checkpoint: Checkpoint | None) -> list[tuple[str, Contents]]:
    if not isinstance(resume, Result | None):
        raise TypeError(
            f"resume must be a Result, not {type(resume).__name__}; read a file with Result.load, "
            "or pass it as checkpoint"
        )
    sources = {"checkpoint": checkpoint and checkpoint.read()}
    sources["resume"] = None if resume is None else Contents.of(resume)
    return [(name, own) for name, own in sources.items() if own]


def _take_up(
    argument: str, saved: Contents, games: Sequence[ModelGame], options: Options, kind: str
) -> Resumed:
    logged = [part.logged.settled() for part in saved.parts if part.logged]
    if len(logged) < len(saved.parts):
        raise ValueError(
            f"{argument}: this Result holds no queries. It was not sampled by GEFA, repeats an "
            "example, or was picked from a file of version 1 or 2, and not resumed whole first"
        )
    if (then := saved.fields["kind"]) != kind:
        then, kind = (_KINDS.get(own, f"of the kind {own!r}") for own in (then, kind))
        raise ValueError(f"{argument}: the Result is {then}, and that of this call {kind}")
    if len(logged) != len(games):
        raise ValueError(f"{argument}: the inputs differ from those that the Result was made for")
    for game, part in zip(games, saved.parts, strict=True):
        game.remember(part.description)
    for game, own in zip(games, logged, strict=True):
        if changed := _changed(own, game, options):
            advice = "; pass only the picked examples, in that order" * (
                None in own.identity.values()
            )
            raise ValueError(
                f"{argument}: the Result was made with different {', '.join(changed)}{advice}"
            )
    if options.seed not in (None, seed := saved.fields["seed"]):
        raise ValueError(
            f"{argument}: the Result was made with seed={seed}, not {options.seed}; "
            "leave seed out to go on with it"
        )
    logs = [
        Log.from_tree(own.log.tree(), work_device(game.device))
        if isinstance(own.log, Log)
        else log_of(game, **own.log)
        for game, own in zip(games, logged, strict=True)
    ]
    return Resumed(
        argument, logs, seed, saved.size * all(isinstance(own.log, Log) for own in logged)
    )


def _changed(logged: Logged, game: ModelGame, options: Options) -> list[str]:
    """Of picked examples, an argument that differs by example has only their numbers left."""
    then, now = logged.identity, identity(game, options)
    rows = game.example_fingerprints() if None in then.values() else {}

    def same(name: str) -> bool:
        if name in rows and name in logged.by_example and then[name] is None:
            return torch.equal(rows[name], logged.by_example[name])
        return then.get(name) == now.get(name)

    return [name for name in now | then if not same(name)]
