"""Checking that a Result belongs to the games at hand, before it is resumed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from captum_gefa.engine.options import Options
from captum_gefa.engine.run import Run
from captum_gefa.games.base import ModelGame
from captum_gefa.result import Result


def identity(game: ModelGame, options: Options) -> dict[str, Any]:
    """Everything that must stay the same for old queries to hold, by the user's names for it."""
    return {
        **game.fingerprint(),
        "number of examples": game.n_examples,
        "number of players": game.n_players,
        "stochastic": bool(game.stochastic),
        "sampling": options.sampling,
    }


def resumed_options(
    options: Options, resume: Result, identities: Sequence[dict[str, Any]]
) -> Options:
    """The options with the saved seed, or an error that names what has changed."""
    if not isinstance(resume, Result):
        raise TypeError(
            f"resume must be a Result, not {type(resume).__name__}; read a file with Result.load"
        )
    if resume._runs is None:
        raise ValueError(
            "resume: this Result holds no queries; a part taken from a Result, or one "
            "that GEFA's sampler did not make, cannot be resumed"
        )
    if len(resume._runs) != len(identities):
        raise ValueError("resume: the inputs differ from those that the Result was made for")
    for saved, now in zip(resume._runs, identities, strict=True):
        then = saved["identity"]
        if changed := [name for name in now | then if then.get(name) != now.get(name)]:
            raise ValueError(f"resume: the Result was made with different {', '.join(changed)}")
    if options.seed not in (None, resume.seed):
        raise ValueError(
            f"resume: the Result was made with seed={resume.seed}, not {options.seed}; "
            "leave seed out to go on with it"
        )
    return replace(options, seed=resume.seed)


def restore_runs(runs: Sequence[Run], resume: Result, options: Options) -> None:
    """Load the saved queries, and check that the new total covers them."""
    for run, saved in zip(runs, resume._runs or (), strict=True):
        run.restore(saved["state"])
        least = run.least_total() + run.checks.cost
        if options.n_samples is None:
            begun = run.pending[0] + run.checks.cost if run.pending else 0
            run.allowed = max(run.allowed, least, begun)
        elif run.allowed < least:
            raise ValueError(
                f"{options.budget_name} is the new total, and must allow the {least:,} queries "
                f"per example that the resumed Result has used or begun, not {run.allowed:,}"
            )
