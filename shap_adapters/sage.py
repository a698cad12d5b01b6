"""Global importance as a share of the loss: SAGE (Covert, Lundberg and Lee, 2020)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from captum_gefa._bar import progress_bar
from captum_gefa._warn import warn
from captum_gefa.engine.options import Options, whole_number
from captum_gefa.engine.queries.game import Game
from captum_gefa.engine.queries.log import Log
from captum_gefa.engine.queries.rechecks import MOST_RECHECKS
from captum_gefa.engine.runs.sampling import SamplingRun, enough_for_a_fit
from captum_gefa.engine.seeds import drawn_seed
from captum_gefa.games.table.game import TableGame
from captum_gefa.games.table.losses import Level, Loss, Losses
from captum_gefa.models import Model
from captum_gefa.result import Result
from captum_gefa.result.cost import Cost
from captum_gefa.result.importance import Importance
from captum_gefa.result.resuming import earlier_seed
from captum_gefa.solve import solve
from captum_gefa.storage.files import PathLike
from shap_adapters.backgrounds import background_of
from shap_adapters.named_losses import loss_and_labels

#: The default cap on model rows for each player.
_ROWS_PER_PLAYER = 2**19
#: By default, the length of the standard errors over that of the values.
_SETTLED = 0.03
#: The labelled rows that each level starts with, and the fewest that give error bars.
_FIRST, _FEWEST = (128, 12), 8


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
    """How much each feature lowers the model's mean loss on labelled rows: its SAGE value.

    The values add up to the loss of the background's mean prediction, less the model's own loss.

    Parameters
    ----------
    model : callable, estimator, booster or torch module
        As for `GEFAExplainer`. A classifier is read by its probabilities.
    X, y
        A table, and a label for each of its rows.
    background : table, optional
        The rows that stand in for absent features, as for `GEFAExplainer`; by default all of `X`.
    loss : {"cross_entropy", "mse", "zero_one"} or callable, optional
        A function takes arrays of predictions and of labels, and returns a loss for each row. By
        default it is cross-entropy for a classifier, and the squared error for a regressor.
    groups, feature_names, seed, batch_size
        As for `GEFAExplainer`.
    precision : float, optional
        Stop once the largest standard error is below this share of the largest value. By default,
        once the errors' length is below 3% of the values'.
    max_rows : int, optional
        A cap on all the model's rows. By default it is 524,288 for each feature, and warns.
    resume, checkpoint, dry_run, show_progress
        As in `captum_gefa.shapley_values`. `resume` takes an exception's `partial_result`.

    Returns
    -------
    captum_gefa.Importance
        Its `values` are (features,). Their errors are of sampling these rows, and not others.
    """
    Options(seed=seed, precision=precision, checkpoint=checkpoint, dry_run=dry_run)  # checks them
    seed = next(
        own for own in (seed, earlier_seed(resume, checkpoint), drawn_seed()) if own is not None
    )
    if (pool := background_of(X if background is None else background)) is None:
        raise TypeError("X and background must be tables of rows")
    shared: dict[str, Any] = {"feature_names": feature_names, "batch_size": batch_size}
    shared["groups"] = pool.groups if groups is None else groups
    table = TableGame(caller := Model(model), X, pool.rows, pool.weights, **shared)
    function, labels, name = loss_and_labels(loss, y, caller, table.n_examples)
    losses = Losses(table, labels, function, seed)
    levels, cap = losses.levels(), _cap(losses, max_rows)
    if dry_run:
        return Cost(cap // levels[0].rows_per_query, cap)
    options = Options(None, seed, "linear", show_progress=False, checkpoint=checkpoint)
    with progress_bar(show_progress, desc="SAGE", unit="row") as bar:
        result = _until_precise(levels, options, resume, precision, cap, bar)
    values, error = result.values.sum(0), _variances(result).sum(0).sqrt()
    if max_rows is None and _excess(result, precision) > 1:
        warn(f"the values are less precise than asked after {cap:,} model rows; raise max_rows")
    names = table.describe().player_names or [f"Feature {i}" for i in range(table.n_players)]
    return Importance(values, error, names, f"fall in {name} (SAGE)", losses.n_rows)


def _cap(losses: Losses, max_rows: int | None) -> int:
    least = _overhead(losses) + _FEWEST * sum(map(_row_cost, losses.levels()))
    if max_rows is None:
        return least + _ROWS_PER_PLAYER * losses.table.n_players
    if whole_number("max_rows", max_rows) < least:
        raise ValueError(
            f"max_rows must be at least {least:,} for this table and background, not {max_rows:,}"
        )
    return int(max_rows)


def _overhead(losses: Losses) -> int:
    """Every row's own prediction, the background's, and the questions of a resumed step."""
    return (
        len(losses.labels)
        + len(losses.weights)
        + MOST_RECHECKS * (1 + losses.levels()[-1].rows_per_query)
    )


def _row_cost(level: Level) -> int:
    """The model rows for one labelled row."""
    return (enough_for_a_fit(level.n_players) + 4) * level.rows_per_query


def _until_precise(
    levels: list[Level],
    options: Options,
    result: Result | None,
    precision: float | None,
    cap: int,
    bar: Any,
) -> Result:
    """Each step goes on from the last, and gives each level its share for the least error."""
    losses, sizes = levels[0].losses, torch.tensor([own.rows_per_query for own in levels])
    costs = torch.tensor([*map(_row_cost, levels)], dtype=torch.float64)
    spent, wanted = _FEWEST * costs, costs * costs.new_tensor(_FIRST[: len(levels)])
    room = cap - _overhead(losses) - float(spent.sum())
    while True:
        more = (wanted - spent).clamp_min(0)
        budgets = spent + more * min(room / float(more.sum()), 1)
        for level, budget in zip(levels, (budgets / sizes).tolist(), strict=True):
            level.budget = int(budget)
        result = solve(levels, options, result, LevelRun)
        bar.update(losses.n_rows - bar.n)
        spent = budgets.maximum(result.n_queries)
        room = (
            cap
            - max(losses.n_rows, _overhead(losses) + float(spent.sum()))
            - MOST_RECHECKS * int(sizes.max())
        )
        if (excess := _excess(result, precision)) <= 1 or room < 0.02 * cap:
            return result
        needs = (_variances(result).sum(1).clamp(1e-300, 1e300) * spent).sqrt()
        wanted = needs / needs.sum() * spent.sum() * min(max(excess, 1.2), 2.5)


class LevelRun(SamplingRun):
    def __init__(self, game: Game, log: Log, options: Options) -> None:
        super().__init__(game, log, options)
        assert isinstance(game, Level)
        game.reseed(int(log.spent))


def _variances(result: Result) -> Tensor:
    """By level. A second one that has missed nothing so far is taken at its word."""
    blank = ~result.values.any(1, keepdim=True) & result.std_error.isinf()
    return result.std_error.square().masked_fill(blank, 0)


def _excess(result: Result, precision: float | None) -> float:
    """The variance over the one that is wanted."""
    variances, squares = _variances(result).sum(0), result.values.sum(0).square()
    share = variances.max() / squares.max() if precision else variances.sum() / squares.sum()
    return float(share.nan_to_num(0)) / (precision or _SETTLED) ** 2
