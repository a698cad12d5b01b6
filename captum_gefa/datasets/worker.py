"""What holds the model and turns rows into lines, in this process or in one of Ray's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import torch

from captum_gefa.datasets import pace
from captum_gefa.datasets.batched import Batched
from captum_gefa.datasets.explainers import arguments_of, predictor_of
from captum_gefa.datasets.faults import cause_of, insist, nothing_works
from captum_gefa.datasets.one_by_one import OneByOne
from captum_gefa.datasets.predicted import Predicted
from captum_gefa.datasets.reader import Block
from captum_gefa.datasets.settings import ENDS_ONLY, ONE_BY_ONE, Plan, Settings
from captum_gefa.datasets.witnesses import Trial, Witness
from captum_gefa.engine.options import Options
from captum_gefa.models import borrowing
from captum_gefa.models.estimators import scoring_function
from captum_gefa.models.modules import device_of
from captum_gefa.storage.fingerprints import networks, weights_digest

#: The rows whose outputs and base values are logged.
_N_ENDS = 8


@dataclass(frozen=True)
class Step:
    """The lines of some rows of the shard that begins at `start`."""

    start: int
    n_rows: int
    lines: pa.Table
    seconds: float


class Worker:
    """Loads the model once. Without a `device`, the model stays where it is."""

    def __init__(
        self, model: Any, loader: bool, settings: Settings, device: str | None = None
    ) -> None:
        self.model, self.settings = model() if loader else model, settings
        if arguments_of(self.model) is not None:
            raise TypeError("with loader=True, model must return a model or a trained explainer")
        scoring_function(self.model)  # refuses what is no model
        if device == "cuda" and not torch.cuda.is_available():
            raise RuntimeError(
                "num_gpus gave this worker a GPU, but its torch finds no CUDA device"
            )
        modules = networks(self.model)
        for module in modules if device else ():
            module.to(device)
        self.explainer: Batched | OneByOne | Predicted
        if (predictor := predictor_of(self.model)) is not None:
            self.explainer = Predicted(predictor, settings)
        elif settings.kind in ONE_BY_ONE:
            self.explainer = OneByOne(self.model, settings)
        else:
            self.explainer = Batched(
                self.model, settings, device_of(modules) if modules else device
            )

    def try_out(self, rows: list[Block], seed: int) -> tuple[Plan, Trial]:
        """See that the model works, plan the job, and log a few answers."""
        explainer, before = self.explainer, self.explainer.n_queries
        with _querying():
            good, ends = zip(*islice(_working(rows, self._witness), _N_ENDS), strict=True)
            good_row, _ = next(_working(good, explainer.check))
            plan = explainer.plan(seed)
            next(_working(good, lambda row: explainer.attempt(row, self._options(plan))))
            spread = rows[:: -(-len(rows) // explainer.n_witnesses)]
            spread = list({row.start: row for row in [*spread, *good]}.values())
            masked = _working(spread, lambda row: self._witness(row, explainer.masks(row, seed)))
            logged = [witness for _, witness in islice(masked, explainer.n_witnesses)]
        return plan, self._trial([*ends, *logged], good_row, before)

    def ask_again(self, asked: list[tuple[Block, Witness]]) -> Trial:
        """Today's answers to logged questions. Those that the model fails on are left out."""
        before, masks = self.explainer.n_queries, iter(own.get("masks") for _, own in asked)
        rows = [row for row, _ in asked]
        with _querying():
            good_row, _ = next(_working(rows, self.explainer.check))
            answered = [own for _, own in _working(rows, lambda r: self._witness(r, next(masks)))]
        return self._trial(answered, good_row, before)

    def explain_all(self, blocks: Iterable[Block], plan: Plan, good_row: Block) -> Iterator[Step]:
        """The blocks' lines, a few seconds' worth at a time."""
        own = pace.Pace(plan.most_at_once)
        for block in blocks:
            for rows in chain.from_iterable(map(own.steps, self._groups(block, plan, good_row))):
                yield (step := self._explain(rows, plan, good_row))
                own.note(step.n_rows, step.seconds)

    def explain(self, block: Block, plan: Plan, good_row: Block) -> list[Step]:
        """The lines of rows that the caller has paced."""
        return [self._explain(rows, plan, good_row) for rows in self._groups(block, plan, good_row)]

    def _groups(self, block: Block, plan: Plan, good_row: Block) -> Iterator[Block]:
        with _querying():
            insist("the model", good_row.start, lambda: self.explainer.check(good_row))
        return self.explainer.groups(block, plan)

    def _explain(self, rows: Block, plan: Plan, good_row: Block) -> Step:
        def check_model() -> None:
            insist("the model", good_row.start, lambda: self._witness(good_row))

        began = pace.now()
        with _querying():
            lines = self.explainer.explain(rows, plan, self._options(plan), check_model)
        return Step(rows.start, len(rows.rows), lines, pace.now() - began)

    def _witness(self, row: Block, masks: list[list[int]] | None = None) -> Witness:
        witness = Witness(row=row.start, digest=row.digest(), outputs=[])
        if masks is None:
            result = self.explainer.attempt(row, ENDS_ONLY)
            outputs = torch.cat([result.output, result.base_value])
        else:
            witness["masks"], outputs = masks, self.explainer.answers(row, masks)
        witness["outputs"] = outputs.flatten().tolist()
        return witness

    def _trial(self, witnesses: list[Witness], good_row: Block, before: int) -> Trial:
        predictor, cost = predictor_of(self.model), self.explainer.n_queries - before
        weights = weights_digest(self.model) if predictor is None else predictor.weights
        return Trial(witnesses, weights, self.explainer.eps, good_row, cost)

    def _options(self, plan: Plan) -> Options:
        chosen = {name: getattr(plan, name) for name in ("seed", "n_samples", "control_variate")}
        if (self.settings.options.control_variate, plan.control_variate) == ("auto", "linear"):
            chosen |= {"control_variate": "auto", "learns": False}
        return replace(self.settings.options, **chosen)


def _working(rows: Iterable[Block], attempt: Callable[[Block], Any]) -> Iterator[tuple[Block, Any]]:
    """The rows on which the attempt works, with its result. There must be one."""
    failures, worked = [], False
    for row in rows:
        try:
            with _querying():
                result = attempt(row)
        except Exception as error:
            failures.append((row.start, cause_of(error), error))
        else:
            worked = True
            yield row, result
    if not worked:
        raise nothing_works(len(failures), *failures[0][:2]) from failures[0][2]


@contextmanager
def _querying() -> Iterator[None]:
    """Errors lose their offer of a partial Result: a dataset resumes by shards."""
    try:
        with borrowing():
            yield
    except BaseException as error:
        if vars(error).pop("partial_result", None) is not None:
            error.__notes__ = [note for note in error.__notes__ if "partial_result" not in note]
        raise
