"""`GEFAExplainer`'s calls, for a trained explainer. Importing this needs shap."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from shap.utils import OpChain
from torch import Tensor

from captum_gefa._warn import warn
from captum_gefa.engine.options import Options, whole_number
from captum_gefa.games.base import Description
from captum_gefa.models.containers import settled
from captum_gefa.result import Result
from shap_adapters import backgrounds, budgets, legacy
from shap_adapters.explanation import to_explanation
from shap_adapters.learned.answering import Answer, Choice, Sampling, by_target, marked
from shap_adapters.learned.captum_face import in_order_of
from shap_adapters.learned.rows import named_row
from shap_adapters.learned.trained import Trained
from shap_adapters.outputs import _check, _is_one, _positions

_OPTIONS = ("batch_size", "outputs", "silent", "seed", "precision", "max_rows", "resume", "l1_reg")


def explanation(
    trained: Trained, X: Any, error_bounds: bool, options: Mapping[str, Any]
) -> tuple[Result, Any]:
    """The Result, and its `shap.Explanation`."""
    X = trained.photographs("X", X)
    start, result = time.perf_counter(), _explained(trained, X, "max_evals", options, error_bounds)
    made = to_explanation(result, X, error_bounds=error_bounds)
    made.compute_time = time.perf_counter() - start
    return result, made


def shap_values(
    trained: Trained, X: Any, nsamples: Any, options: Mapping[str, Any]
) -> tuple[Result, Any]:
    """The Result, and what `KernelExplainer.shap_values` returns."""
    if single := backgrounds.n_axes(X := settled(trained.photographs("X", X))) == len(
        trained.removal.box.codec.shape
    ):
        X = named_row(X) if isinstance(X, pd.Series) else backgrounds.with_row_axis(X)
    result = _explained(trained, X, "nsamples", {**options, "nsamples": nsamples})
    return result, legacy.legacy_values(result)[0 if single else ...]


def _explained(
    trained: Trained, X: Any, budget_name: str, given: Mapping[str, Any], error_bounds: bool = False
) -> Result:
    """The network's Result, or a refined one if a budget or a precision is given."""
    if unknown := [name for name in given if name not in (budget_name, "checkpoint", *_OPTIONS)]:
        raise TypeError(f"a trained explainer takes no argument {unknown[0]!r}")
    size, outputs, silent, seed, precision, max_rows, resume, l1_reg = map(given.get, _OPTIONS)
    options = Options(None, seed, precision=precision, show_progress=False if silent else None)
    options = replace(options, budget_name=budget_name)
    known, unseen = trained.removal.box.codec.without_unseen("X", X)
    rows, choice = trained.encode("X", known), _by_outputs(trained, outputs)
    size = "auto" if size in (None, "auto") else whole_number("batch_size", size, minimum=1)
    evals = "auto" if given.get(budget_name) is None else given[budget_name]
    if l1_reg:
        warn(f"l1_reg={l1_reg!r} has no effect: the network gives every feature's value")
    checkpoint = given.get("checkpoint")
    if (evals, precision, max_rows, checkpoint) == ("auto", None, None, None) and resume is None:
        if error_bounds and trained.error is None:
            raise ValueError("error_bounds needs the validation error: call validate(rows) first")
        return in_order_of(marked(Answer(trained, rows, choice, size).result(), unseen), X)
    how = Sampling(
        lambda game: budgets.with_budget(options, [game], evals, max_rows),
        resume,
        checkpoint=checkpoint,
    )
    return in_order_of(marked(Answer(trained, rows, choice, size, how).result(), unseen), X)


def _by_outputs(trained: Trained, outputs: Any) -> Choice:
    """Choose by SHAP's `outputs`, and describe the choice as `GEFAExplainer` does."""
    _check(outputs)
    names, width = trained.output_names, len(trained.removal.base)
    fixed = _positions(outputs, torch.zeros(width), names)  # which checks them

    def choose(full: Tensor, description: Description) -> tuple[Tensor, Description]:
        if outputs is None:
            chosen, description = by_target(trained, None, len(full))(full, description)
            return chosen.flatten(1) if chosen.ndim > 2 else chosen, description
        chosen = torch.tensor(fixed).expand(len(full), -1)
        if _is_one(outputs):
            return chosen[:, 0], description
        if isinstance(outputs, OpChain):
            chosen = torch.tensor([_positions(outputs, row.flatten(), names) for row in full])
        known = names or [f"Output {i}" for i in range(width)]
        return chosen, replace(
            description,
            output_names=[known[i] for i in chosen[0]] if (chosen == chosen[0]).all() else None,
            data={**description.data, "outputs": chosen},
            notes={**description.notes, "all_outputs": known},
        )

    return choose
