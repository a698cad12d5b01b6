"""What `model` tells without being called. The explainers of `shap_adapters` are duck-typed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import pandas as pd

from captum_gefa.datasets.csv_columns import Expected
from captum_gefa.datasets.csv_source import Wanted
from captum_gefa.models.containers import as_pandas, is_frame, is_sparse
from captum_gefa.models.estimators import classes_of, owner_of, scoring_function
from captum_gefa.models.pipelines import IMAGE, Pipeline
from captum_gefa.result import Result


class Predictor(Protocol):
    """A trained network that gives values in one pass. An explainer's `_predictor()` returns it."""

    @property
    def function(self) -> Any:
        """What gives the model's scores, or None without a model."""

    @property
    def columns(self) -> dict[Any, pd.Series] | None:
        """If it was trained on a frame, a few cells of each column, with all known categories."""

    @property
    def eps(self) -> float:
        """The coarsest rounding on the way to an answer."""

    @property
    def weights(self) -> str:
        """A hash of the network's."""

    def describe(self, rows: Any) -> tuple[Any, list[str] | None, int]:
        """The `Players`, and the outputs' names and number. Rows of another form are refused."""

    def check(self) -> int:
        """Refuse a model that has changed since training. Returns the number of queries."""

    def __call__(self, rows: Any, batch_size: int | str) -> Result:
        """The values of every output, for one query of each row."""


def predictor_of(model: Any) -> Predictor | None:
    return model._predictor() if hasattr(type(model), "_predictor") else None


def arguments_of(model: Any) -> dict[str, Any] | None:
    """An explainer that samples, as its `_dataset_arguments()` for `explain_dataset`."""
    return model._dataset_arguments() if hasattr(type(model), "_dataset_arguments") else None


def kind_for(model: Any) -> str | None:
    """What a transformers pipeline reads."""
    if (pipeline := Pipeline.of(model)) is None or pipeline.kind is None:
        return None
    return "image" if pipeline.kind == IMAGE else "text"


def for_model(wanted: Wanted, model: Any, references: Any, csv: bool) -> Wanted:
    """With the columns that the model says it reads, and for a CSV file what they hold.

    A background or a baseline shows that too. `model` is None if it is not loaded yet.
    """
    if (predictor := predictor_of(model)) is not None:
        cells, function = predictor.columns or {}, predictor.function
        fitted = list(cells)
    else:
        if isinstance(references, pd.Series | Mapping) and not is_sparse(references):
            references = pd.DataFrame([dict(references)])
        cells = dict(as_pandas(references).items()) if csv and is_frame(references) else {}
        # A table's columns all go to a method, as they always have.
        fitted = list(getattr(owner_of(model) if csv else model, "feature_names_in_", ()))
        function = scoring_function(model) if csv and model is not None else None
    if not csv:
        return replace(wanted, likely=fitted or None)
    if cells and not (fitted and set(fitted) <= set(cells)):
        fitted = [name for name in cells if name not in (wanted.target, wanted.id_column)]
    if getattr(classes := classes_of(function), "ndim", None) == 1 and wanted.target is not None:
        cells = cells | {wanted.target: pd.Series(classes)}
    expected = {name: Expected.like(own) for name, own in cells.items()}
    return replace(wanted, likely=fitted or None, expected=expected)
