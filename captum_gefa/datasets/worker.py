"""What holds the model and turns blocks into shards, in this process or in one of Ray's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from captum_gefa.datasets import lines
from captum_gefa.datasets.batched import Batched
from captum_gefa.datasets.faults import cause_of, stopped
from captum_gefa.datasets.one_by_one import OneByOne
from captum_gefa.datasets.reader import Block
from captum_gefa.datasets.settings import ONE_BY_ONE, Plan, Settings
from captum_gefa.engine.options import Options
from captum_gefa.models import borrowing
from captum_gefa.models.estimators import scoring_function
from captum_gefa.models.modules import device_of
from captum_gefa.storage.fingerprints import networks, weights_digest

#: The rows whose outputs tell one model from another.
_N_WITNESSES = 8
_ENDS_ONLY = Options(n_samples=2, seed=0, control_variate="none")


@dataclass(frozen=True)
class Trial:
    """What a few rows showed about the model."""

    plan: Plan
    weights: str | None
    #: By row number, its outputs and base values.
    answers: dict[int, list[float]]
    #: A row that the model answered. If it stops doing so, the fault is not with the rows.
    good_row: Block
    #: It gave that row the same answer twice. Asked only when a job is resumed.
    steady: bool = True


@dataclass(frozen=True)
class Shard:
    """The lines of rows `start` to `stop`, with the hash of the data that they explain."""

    start: int
    stop: int
    digest: str
    n_bad: int
    table: pa.Table


class Worker:
    """Loads the model once. Without a `device`, the model stays where it is."""

    def __init__(
        self, model: Any, loader: bool, settings: Settings, device: str | None = None
    ) -> None:
        self.model, self.settings = model() if loader else model, settings
        scoring_function(self.model)  # refuses what is no model
        if device == "cuda" and not torch.cuda.is_available():
            raise RuntimeError(
                "num_gpus gave this worker a GPU, but its torch finds no CUDA device"
            )
        modules = networks(self.model)
        for module in modules if device else ():
            module.to(device)
        self.device = torch.device(device) if device else device_of(modules) if modules else None
        self._explainer: Batched | OneByOne | None = None

    def try_out(self, rows: list[Block], seed: int, plan: Plan | None) -> Trial:
        """Check that the model works, and plan the job unless it has its `plan`."""
        failures: list[Any] = []
        steady = True
        with self._querying():
            answered = list(islice(self._attempts(rows, self._ends, failures), _N_WITNESSES))
            if not answered:
                raise _nothing_works(failures)
            good, answers = [row for row, _ in answered], {r.start: own for r, own in answered}
            good_row = self._first(good, partial(self._check, seed))
            if plan is None:
                plan = self._for(good_row).plan(seed, good_row)
                options = self._options(plan)
                self._first(good, lambda row: self._for(row).attempt(row, options))
            elif self.settings.stochastic is None:
                again = self._attempts([good_row], self._ends, failures)
                steady = all(np.allclose(own, answers[good_row.start], atol=0) for _, own in again)
        return Trial(plan, weights_digest(self.model), answers, good_row, steady)

    def explain(self, block: Block, plan: Plan, good_row: Block) -> Shard:
        explainer = self._for(good_row)

        def check_model() -> None:
            try:
                self._ends(good_row)
            except Exception as error:
                raise stopped("the model", good_row.start, cause_of(error)) from error

        digest, tables, errors = block.digest(), [], dict(block.errors)
        with self._querying():
            self._check(plan.seed, good_row)
            for table, causes in explainer.explain(block, plan, self._options(plan), check_model):
                tables += [] if table is None else [table]
                errors |= causes
        table = lines.joined(tables, errors, lines.schema(self.settings.kind, plan))
        return Shard(block.start, block.stop, digest, len(errors), table)

    def explain_all(self, blocks: Iterable[Block], plan: Plan, good_row: Block) -> Iterator[Shard]:
        return (self.explain(block, plan, good_row) for block in blocks)

    def _ends(self, row: Block) -> list[float]:
        return self._for(row).attempt(row, _ENDS_ONLY)

    def _check(self, seed: int, row: Block) -> None:
        if isinstance(explainer := self._for(row), Batched):
            explainer.check(row, seed)

    def _first(self, rows: list[Block], attempt: Callable[[Block], Any]) -> Block:
        """The first row on which the attempt works."""
        failures: list[Any] = []
        for row, _ in self._attempts(rows, attempt, failures):
            return row
        raise _nothing_works(failures)

    def _attempts(
        self, rows: list[Block], attempt: Callable[[Block], Any], failures: list[Any]
    ) -> Iterator[tuple[Block, Any]]:
        for row in rows:
            if row.errors:
                failures.append((row.start, row.errors[row.start], None))
                continue
            self._for(row)  # a bad argument is no fault of the row's
            try:
                yield row, attempt(row)
            except Exception as error:
                failures.append((row.start, cause_of(error), _bare(error)))

    def _for(self, example: Block) -> Batched | OneByOne:
        if self._explainer is None:
            if self.settings.kind in ONE_BY_ONE:
                self._explainer = OneByOne(self.model, self.settings)
            else:
                self._explainer = Batched(self.model, self.settings, self.device, example)
        return self._explainer

    def _options(self, plan: Plan) -> Options:
        chosen = {name: getattr(plan, name) for name in ("seed", "n_samples", "control_variate")}
        return replace(self.settings.options, **chosen)

    @contextmanager
    def _querying(self) -> Iterator[None]:
        try:
            with borrowing():
                yield
        except BaseException as error:
            _bare(error)
            raise


def _bare(error: BaseException) -> BaseException:
    """Without the offer of a partial Result: a dataset resumes by shards."""
    if vars(error).pop("partial_result", None) is not None:
        error.__notes__ = [note for note in error.__notes__ if "partial_result" not in note]
    return error


def _nothing_works(failures: list[Any]) -> RuntimeError:
    row, cause, error = next((f for f in failures if f[2] is not None), failures[0])
    failure = RuntimeError(
        f"none of the {len(failures)} rows that were tried can be explained, so the job was not "
        f"run. Row {row}: {cause}"
    )
    failure.__cause__ = error
    return failure
