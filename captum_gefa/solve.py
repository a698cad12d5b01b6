"""From games to a Result: the one path that every face takes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from captum_gefa._bar import is_shown
from captum_gefa.engine.estimators.estimate import Outcome
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.asking import Call
from captum_gefa.engine.queries.log import Log
from captum_gefa.engine.queries.rechecks import MOST_RECHECKS, ModelChanged, recheck
from captum_gefa.engine.runs.loop import Loop, Run, check_assumptions
from captum_gefa.engine.runs.sampling import SamplingRun
from captum_gefa.engine.seeds import derive, drawn_seed
from captum_gefa.games.base import ModelGame
from captum_gefa.models import borrowing
from captum_gefa.progress import Progress
from captum_gefa.result import Result
from captum_gefa.result.checkpoint import Checkpoint
from captum_gefa.result.cost import Cost, cost_of, total_cost
from captum_gefa.result.fields import Logged, Part, UnevenOutputs, fields_of
from captum_gefa.result.resuming import identity, resumed
from captum_gefa.result.storage import Contents


def solve(
    games: ModelGame | Sequence[ModelGame],
    options: Options,
    resume: Result | None = None,
    run_type: type[Run] = SamplingRun,
    *,
    resumable: bool = True,
) -> Result | Any:
    """Estimate the Shapley values of one game, or of several, joined along the examples.

    If the model raises or the user interrupts, the exception carries the work so far as
    `partial_result`, which `resume` takes. That is None if nothing was answered. A caller that
    keeps only the values saves the inputs' fingerprints by not asking for a `resumable` Result.
    A dry run returns a `Cost`, which the type leaves out to spare all other callers a check.
    """
    games = [games] if isinstance(games, ModelGame) else list(games)
    if not games or not all(game.n_examples for game in games):
        raise ValueError("there are no examples to explain")
    if isinstance(resume, Result) and resume._pairs:
        options = replace(options, interactions=True)
    if (options.top_k or 0) > (n_players := max(game.n_players for game in games)):
        raise ValueError(f"top_k is {options.top_k}, and there are only {n_players} players")
    solver = _Solver(games, options, resume, run_type, resumable)
    if options.dry_run:
        return solver.cost()
    try:
        with borrowing():
            solver.play()
        result = solver.result()
        result = result.with_interactions() if options.interactions else result
        solver.close(result, failed=False)
        return result
    except BaseException as error:
        solver.attach_partial(error)
        raise


class _Solver:
    """One call: a log and a loop for each game."""

    def __init__(
        self,
        games: list[ModelGame],
        options: Options,
        resume: Result | None,
        run_type: type[Run],
        resumable: bool,
    ) -> None:
        self.games, self.options, self.call = games, options, Call()
        self.declared = [bool(game.stochastic) for game in games]
        self.checkpoint = None if options.checkpoint is None else Checkpoint(options.checkpoint)
        self.earlier, seed = None, options.seed
        if resume is not None or self.checkpoint:
            self.earlier = resumed(games, options, run_type.kind, resume, self.checkpoint)
        if self.earlier:
            self.logs, seed = self.earlier.logs, self.earlier.seed
        else:
            if seed is None:
                seed = 0 if options.dry_run else drawn_seed()
            places = (k * (game.row_numbers is None) for k, game in enumerate(games))
            self.logs = [
                Log.of(game, derive(seed, k)) for game, k in zip(games, places, strict=True)
            ]
        self.settings: dict[str, Any] = {
            "kind": run_type.kind,
            "sampling": options.sampling,
            "seed": seed,
        }
        self.fingerprints = self._fingerprints() if resumable else []
        if self.checkpoint:
            size = self.earlier.size if self.earlier else 0
            self.checkpoint.follow(self.logs, self._part, self.settings, size)
        pairs = zip(games, self.logs, strict=True)
        self.loops = [Loop(game, log, options, run_type, self.call) for game, log in pairs]
        self.outcomes: list[Outcome] = []

    def play(self) -> None:
        argument = self.earlier.argument if self.earlier else "resume"
        if self.earlier:
            failed = any(log.notes.get("failed") for log in self.logs)
            self.call.n_calm = 0 if failed else None
            askers = [loop.asker for loop in self.loops]
            self.settings["n_resume_queries"] = recheck(askers, failed, argument)
        self.call.checkpoint = self.checkpoint.after_batch if self.checkpoint else None
        check_assumptions(self.loops, argument)
        shown = is_shown(self.options.show_progress)
        progress = Progress(self.loops, self.call, self.options) if shown else None
        try:
            for loop in self.loops:
                self.outcomes.append(loop.play(progress.follow(loop) if progress else _ignore))
        finally:
            if progress:
                progress.close(finished=len(self.outcomes) == len(self.loops))

    def cost(self) -> Cost:
        rechecks = [MOST_RECHECKS * bool(self.earlier), *[0] * (len(self.loops) - 1)]
        return total_cost(map(cost_of, self.loops, rechecks))

    def result(self) -> Result:
        """With the estimates of unfinished games as they stand."""
        for loop in self.loops:
            loop.asker.read_meter()
        waiting = self.loops[len(self.outcomes) :]
        outcomes = self.outcomes + [
            own.run.estimate(own.log, own.log.everyone()) for own in waiting
        ]
        parts = [self._part(k) for k in range(len(self.games))]
        estimates = fields_of(parts, self.logs, outcomes, self.games[0].device)
        return Result(**estimates, **self.settings, _parts=tuple(parts))

    def close(self, result: Result, failed: bool) -> None:
        """A checkpoint is left alone until the model is known to be its own."""
        for log in self.logs:
            log.note({"failed": failed})
        if self.checkpoint and self.call.checkpoint:
            self.checkpoint.write(Contents.of(result).fields)

    def attach_partial(self, error: BaseException) -> None:
        vars(error)["partial_result"] = None
        if isinstance(error, ModelChanged | UnevenOutputs) or not any(
            log.spent.any() for log in self.logs if log.output_shape is not None
        ):
            return
        self.fingerprints = self.fingerprints or self._fingerprints()
        partial = vars(error)["partial_result"] = self.result()
        error.add_note(
            f"The {int(partial.n_queries.sum()):,} queries answered so far are kept in this "
            "exception's `partial_result`; pass that as `resume=` to go on."
        )
        with suppress(OSError):  # the error in hand says more
            self.close(partial, failed=isinstance(error, Exception))

    def _part(self, k: int) -> Part:
        game = self.games[k]
        logged = Logged(*self.fingerprints[k], self.logs[k]) if self.fingerprints else None
        return Part(game.n_examples, game.n_players, game.describe(), logged)

    def _fingerprints(self) -> list[tuple[dict[str, Any], dict[str, torch.Tensor]]]:
        return [
            (
                identity(game, self.options) | {"stochastic": declared},
                game.example_fingerprints() if game.n_examples > 1 else {},
            )
            for game, declared in zip(self.games, self.declared, strict=True)
        ]


def _ignore(outcome: Outcome) -> None:
    """Nobody watches."""
