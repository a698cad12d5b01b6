"""From games to a Result: the one path that every face takes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls import CHEAPEST_FIRST
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.game import moved
from captum_gefa.engine.run import Outcome, Run, check_assumptions
from captum_gefa.engine.seeds import derive
from captum_gefa.engine.stopping import noise_share, run_to_cap, run_to_precision
from captum_gefa.games.base import ModelGame
from captum_gefa.models import borrowing
from captum_gefa.progress import Progress
from captum_gefa.result import Part, Result
from captum_gefa.resuming import identity, restore_runs, resumed_options


def solve(
    games: ModelGame | Sequence[ModelGame],
    options: Options,
    resume: Result | None = None,
    run_type: type[Run] = Run,
) -> Result:
    """Estimate the Shapley values of one game, or of several, joined along the examples.

    If the model raises or the user interrupts, the exception carries the work so far as
    `partial_result`, which `resume` takes. That is None if nothing was answered.
    """
    games = [games] if isinstance(games, ModelGame) else list(games)
    if not games or not all(game.n_examples for game in games):
        raise ValueError("there are no examples to explain")
    identities = [identity(game, options) for game in games]
    if resume is not None:
        options = resumed_options(options, resume, identities)
    if options.seed is None:
        options = replace(options, seed=int(torch.randint(2**62, (), device="cpu")))
    assert options.seed is not None
    runs = [run_type(game, options, derive(options.seed, k)) for k, game in enumerate(games)]
    if resume is not None:
        restore_runs(runs, resume, options)
    outcomes: list[Outcome] = []
    try:
        with borrowing():
            check_assumptions(runs)
            _drive(runs, options, outcomes)
        _check_shapes(runs)
        return _result(games, runs, outcomes, identities, options)
    except BaseException as error:
        vars(error)["partial_result"] = None
        if any(run.oracle.spent.any() for run in runs):
            outcomes += [run.outcome(run.everyone()) for run in runs[len(outcomes) :]]
            _attach(error, _result(games, runs, outcomes, identities, options))
        raise


def _drive(runs: Sequence[Run], options: Options, outcomes: list[Outcome]) -> None:
    progress = Progress(runs, options)
    try:
        for run in runs:
            progress.follow(run)
            if options.precision is None:
                outcomes.append(run_to_cap(run))
            else:
                outcomes.append(run_to_precision(run, options.precision, progress.report))
    finally:
        progress.close(finished=len(outcomes) == len(runs))


def _attach(error: BaseException, partial: Result) -> None:
    vars(error)["partial_result"] = partial
    error.add_note(
        f"The {int(partial.n_queries.sum()):,} queries answered so far are kept in this "
        "exception's `partial_result`; pass that as `resume=` to go on."
    )


def _check_shapes(runs: Sequence[Run]) -> None:
    shapes = {run.oracle.output_shape for run in runs}
    if len(shapes) > 1:
        raise ValueError(f"the model's output has different shapes for different inputs: {shapes}")


def _result(
    games: Sequence[ModelGame],
    runs: Sequence[Run],
    outcomes: Sequence[Outcome],
    identities: Sequence[dict[str, Any]],
    options: Options,
) -> Result:
    shapes = (run.oracle.output_shape for run in runs)
    shape = next(shape for shape in shapes if shape is not None)
    n_players = max(game.n_players for game in games)
    columns = [
        _columns(run, outcome, shape, n_players, options.precision)
        for run, outcome in zip(runs, outcomes, strict=True)
    ]
    joined: dict[str, Any] = {name: torch.cat([c[name] for c in columns]) for name in columns[0]}
    return Result(
        **joined,
        _parts=tuple(Part(game.n_examples, game.n_players, game.describe()) for game in games),
        n_background_queries=sum(run.ends.background_rows for run in runs),
        kind=runs[0].kind,
        control_variate=max((run.control for run in runs), key=CHEAPEST_FIRST.index),
        sampling=options.sampling,
        seed=options.seed,
        _runs=[
            {"identity": own, "state": run.state()}
            for own, run in zip(identities, runs, strict=True)
        ],
    )


def _columns(
    run: Run, outcome: Outcome, shape: tuple[int, ...], n_players: int, precision: float | None
) -> dict[str, Tensor]:
    """One run's share of each per-example field of the Result."""
    game = run.oracle.game
    converged = outcome.exact | (precision is not None and noise_share(outcome) < precision)
    columns = {"exact": outcome.exact, "converged": converged}
    columns["n_queries"] = run.n_queries * game.rows_per_query
    for name in ("values", "std_error", "base_value", "output"):
        tensor = getattr(outcome, name)
        if run.oracle.output_shape != shape:  # not started: one placeholder for all outputs
            tensor = tensor[:, :1].repeat_interleave(torch.Size(shape).numel(), dim=1)
        if tensor.ndim == 3:
            tensor = torch.nn.functional.pad(tensor, (0, n_players - game.n_players))
        columns[name] = tensor.reshape(game.n_examples, *shape, *tensor.shape[2:])
    return {name: moved(column, game.device) for name, column in columns.items()}
