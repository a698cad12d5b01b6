"""Global importance as a share of the loss: SAGE (Covert, Lundberg and Lee, 2020)."""

from collections.abc import Sequence
from typing import Any

from captum_gefa._bar import progress_bar
from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa._warn import warn
from captum_gefa.engine.options import Options
from captum_gefa.engine.seeds import drawn_seed
from captum_gefa.games.table.game import TableGame
from captum_gefa.games.table.losses import Loss, Losses
from captum_gefa.models import Model
from captum_gefa.result import Result
from captum_gefa.result.cost import Cost
from captum_gefa.result.importance import Importance
from captum_gefa.result.resuming import earlier_seed
from captum_gefa.storage.files import PathLike
from shap_adapters._parameters import SHAP
from shap_adapters.backgrounds import background_of
from shap_adapters.named_losses import loss_and_labels
from shap_adapters.sage_steps import cap_of, excess_of, until_precise, variances


@documented(SHAP, ESTIMATOR)
def loss_importance(
    model: Any,
    X: Any,
    y: Any,
    background: Any = None,
    loss: str | Loss | None = None,
    *,
    groups: Any = None,
    feature_names: Sequence[str] | None = None,
    precision: float | None = None,
    max_rows: int | None = None,
    seed: int | None = None,
    batch_size: int | str = "auto",
    resume: Result | None = None,
    checkpoint: PathLike | None = None,
    dry_run: bool = False,
    show_progress: bool | None = None,
) -> Importance | Any:
    """Estimate how much each feature lowers the model's mean loss on labelled rows (SAGE).

    The values add up to the loss of the background's mean prediction, less the model's own loss. A
    feature that the model uses to no avail gets about 0, or less. The method is that of Covert,
    Lundberg and Lee (NeurIPS 2020).

    Parameters
    ----------
    X : array, tensor, sparse matrix or DataFrame
        The rows.
    y : array or Series
        A label for each: an amount, one of a classifier's `classes_`, or a class's number from 0.
    background : table of rows, optional
        The rows that stand in for absent features: a table like `X`, the result of `shap.kmeans` or
        an `Independent` masker. By default all of `X`.
    loss : {"cross_entropy", "mse", "zero_one"} or callable, optional
        A function takes arrays of predictions and of labels, and returns a loss for each row. The
        default is cross-entropy for a classifier, which must give probabilities, and the squared
        error for a regressor. Where that cannot be told, it must be given.
    groups : dict, int or array of int, optional
        Features that count as one: a dict such as `{"place": ["town", "country"]}`, the side of an
        image's patches, or a label for each element. By default each column is one.
    precision : float, optional
        Stop once the largest standard error is below this share of the largest value. By default,
        once the errors' Euclidean length is below 3% of the values'.
    max_rows : int, optional
        The most rows sent to the model in all. By default about 524,288 for each feature, with a
        warning if that is not enough.
    resume : Result, optional
        The `partial_result` of the exception that interrupted this call. By default it starts anew.

    Returns
    -------
    captum_gefa.Importance
        To print or plot. `values` and `std_error` are (features,), on the scale of the loss. The
        errors are those of the values for these rows, and not for others like them.

    Examples
    --------
    >>> import numpy as np
    >>> from shap_adapters import loss_importance
    >>> X = np.random.default_rng(0).normal(size=(20, 3))
    >>> int(loss_importance(lambda rows: rows[:, 1], X, X[:, 1], loss="mse").values.argmax())
    1
    """
    Options(seed=seed, precision=precision, checkpoint=checkpoint, dry_run=dry_run)  # checks them
    if seed is None and (seed := earlier_seed(resume, checkpoint)) is None:
        seed = 0 if dry_run else drawn_seed()
    if (pool := background_of(X if background is None else background)) is None:
        raise TypeError("X and background must be tables of rows")
    shared: dict[str, Any] = {"feature_names": feature_names, "batch_size": batch_size}
    shared["groups"] = pool.groups if groups is None else groups
    table = TableGame(caller := Model(model), X, pool.rows, pool.weights, **shared)
    function, labels, name = loss_and_labels(loss, y, caller, table.n_examples)
    losses = Losses(table, labels, function, seed)
    levels, cap = losses.levels(), cap_of(losses, max_rows)
    if dry_run:
        return Cost(cap // levels[0].rows_per_query, cap)
    options = Options(None, seed, "linear", show_progress=False, checkpoint=checkpoint)
    with progress_bar(show_progress, desc="SAGE", unit="row") as bar:
        result = until_precise(levels, options, resume, precision, cap, bar)
    values, error = result.values.sum(0), variances(result).sum(0).sqrt()
    if max_rows is None and excess_of(result, precision) > 1:
        warn(f"the values are less precise than asked after {cap:,} model rows; raise max_rows")
    names = table.describe().player_names or [f"Feature {i}" for i in range(table.n_players)]
    return Importance(values, error, names, f"fall in {name} (SAGE)", losses.n_rows)
