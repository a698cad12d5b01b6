"""GEFA's `attribute` and `explain`, for a trained explainer."""

from dataclasses import replace
from typing import Any, Unpack

import torch
from captum.attr import PerturbationAttribution
from captum.log import log_usage
from torch import Tensor

from captum_gefa._bar import progress_bar
from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa.engine.options import Options, whole_number
from captum_gefa.engine.queries.game import moved
from captum_gefa.games.table.rows import as_array
from captum_gefa.games.tensor.arguments import check_feature_mask, check_frozen
from captum_gefa.keywords import RunOptions, read_options, spelt_out
from captum_gefa.models.containers import column_names, is_frame
from captum_gefa.result import Result, description_of, with_description
from captum_gefa.result.fields import PER_EXAMPLE
from shap_adapters._parameters import TRAINED
from shap_adapters.learned.answering import (
    Answer,
    Sampling,
    by_target,
    counting_rows,
    dry_cost,
    marked,
)
from shap_adapters.learned.removal import BaselineRemoval, MarginalRemoval
from shap_adapters.learned.rows import named_row
from shap_adapters.learned.trained import Trained

Inputs = Tensor | tuple[Tensor, ...]


class CaptumFace(PerturbationAttribution):
    """A `PerturbationAttribution` whose game was fixed in training."""

    _state: Trained | None = None

    @property
    def _trained(self) -> Trained:
        if self._state is None:
            raise RuntimeError(f"this {self.get_name()} is not trained; call fit() or load()")
        if self.forward_func is not self._state.removal.box.source:
            raise ValueError("forward_func is not the model that the explainer was trained for")
        return self._state

    @classmethod
    def get_name(cls) -> str:
        """The class's name, for Captum's tools."""
        return cls.__name__

    @documented(TRAINED, ESTIMATOR)
    @log_usage()
    def attribute(
        self,
        inputs: Inputs,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Inputs | None = None,
        n_samples: int | None = None,
        perturbations_per_eval: int | str | None = None,
        show_progress: bool | None = None,
        *,
        seed: int | None = None,
        control_variate: str = "auto",
        sampling: str = "stratified",
        background: Inputs | None = None,
        frozen: Tensor | tuple[Tensor | None, ...] | None = None,
        stochastic: bool | None = None,
    ) -> Inputs:
        """Give the network's Shapley values in one pass, with the signature of `GEFA.attribute`.

        Parameters
        ----------
        baselines, background, feature_mask : optional
            Training has fixed these. Leave them out, or pass the same; any other is an error.
        additional_forward_args, frozen : None
            They are refused: the network has learned one function of all its players.
        n_samples : int, optional
            Refine the values with at most this many queries for each row. `control_variate`,
            `sampling` and `stochastic=True` need it. By default they are not refined.
        perturbations_per_eval : int or "auto", optional
            When refining: copies of the batch in one call. By default as many as suit the device.

        Returns
        -------
        Tensor
            In the inputs' shape, with an axis of outputs after the first if several are explained.
            A group's value is repeated on each of its elements.
        """
        given = {name: value for name, value in locals().items() if name != "self"}
        return self.explain(**given).attributions

    @documented(attribute, ESTIMATOR)
    @spelt_out
    def explain(
        self,
        inputs: Inputs,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Inputs | None = None,
        n_samples: int | None = None,
        perturbations_per_eval: int | str | None = None,
        show_progress: bool | None = None,
        *,
        seed: int | None = None,
        background: Inputs | None = None,
        frozen: Tensor | tuple[Tensor | None, ...] | None = None,
        stochastic: bool | None = None,
        **keywords: Unpack[RunOptions],
    ) -> Result:
        """Give the network's Shapley values as a `Result`, with the signature of `GEFA.explain`.

        With `n_samples`, `precision`, `top_k`, `interactions`, `resume` or `checkpoint`, queries
        refine the values, as in `refine`. A dry run counts as if nothing were resumed.

        Returns
        -------
        Result
            `values` and `std_error` are (rows, [outputs,] players). Unless refined, it has
            `kind="predicted"`, and its standard errors are the validation error, scaled to each
            row. With a surrogate, `output` and `base_value` are the surrogate's.
        """
        trained = self._trained
        options, resume = read_options(
            n_samples, seed=seed, show_progress=show_progress, **keywords
        )
        rows, unseen = rows_of(trained, inputs)
        _check_game(trained, rows, baselines, background, feature_mask)
        _check_extras(rows, additional_forward_args, frozen)
        size = "auto" if perturbations_per_eval is None else perturbations_per_eval
        if size != "auto":
            size = whole_number("perturbations_per_eval", size, minimum=1) * len(rows)
        choice = by_target(trained, target, len(rows))
        given = any(own is not None for own in (n_samples, options.checkpoint, resume))
        refines = given or options.has_goal or options.interactions
        if options.dry_run:
            return dry_cost(trained, rows, options if refines else None)
        if refines:
            how = Sampling(counting_rows(options), resume, stochastic, options.checkpoint)
            return like_inputs(Answer(trained, rows, choice, size, how).result(), inputs, unseen)
        _check_not_sampling(options, stochastic)
        with progress_bar(show_progress, total=len(rows), desc=self.get_name()) as bar:
            result = Answer(trained, rows, choice, "auto").result()
            bar.update(len(rows))
        return like_inputs(result, inputs, unseen)


def rows_of(trained: Trained, inputs: Any) -> tuple[Tensor, Tensor | None]:
    """The inputs, encoded, and which of them hold an unseen category."""
    rows, unseen = trained.removal.box.codec.without_unseen("inputs", _only("inputs", inputs))
    return trained.encode("inputs", rows), unseen


def like_inputs(result: Result, inputs: Any, unseen: Tensor | None = None) -> Result:
    """On the inputs' device, with attributions of their dtype, in a tuple if they are."""
    given, description = _only("inputs", inputs), description_of(result)
    layout = description.layout
    assert layout is not None
    layout = replace(layout, is_tuple=isinstance(inputs, tuple))
    columns: dict[str, Any] = {}
    if isinstance(given, Tensor):
        double = given.dtype == torch.float64
        layout = replace(layout, dtype=torch.float64 if double else torch.float32)
        columns = {name: moved(getattr(result, name), given.device) for name in PER_EXAMPLE}
    result = with_description(replace(result, **columns), replace(description, layout=layout))
    return in_order_of(marked(result, unseen), given)


def in_order_of(result: Result, rows: Any) -> Result:
    """With attributions in a frame's own order of columns. The players keep that of training."""
    description = description_of(result)
    layout, notes = description.layout, description.notes
    if layout is None or not is_frame(rows) or not notes.get("columns"):
        return result
    if (columns := list(map(str, column_names(rows) or ()))) == notes["columns"]:
        return result
    place = {name: i for i, name in enumerate(notes["columns"])}
    layout = replace(layout, players=(layout.players[0][:, [place[name] for name in columns]],))
    notes = {**notes, "columns": columns}
    return with_description(result, replace(description, layout=layout, notes=notes))


def _only(name: str, value: Any) -> Any:
    if isinstance(value, tuple) and len(value) != 1:
        raise ValueError(f"{name} has {len(value)} entries, but a trained explainer has one input")
    return value[0] if isinstance(value, tuple) else value


def _check_game(
    trained: Trained, rows: Tensor, baselines: Any, background: Any, feature_mask: Any
) -> None:
    removal, codec = trained.removal, trained.removal.box.codec
    if (baselines := _only("baselines", baselines)) is not None:
        if is_frame(named_row(baselines)):
            baselines = codec.encode_one("baselines", baselines)
        given = torch.tensor(as_array("baselines", baselines))
        if not (isinstance(removal, BaselineRemoval) and _same(given, removal.baseline, rows)):
            raise _another("baselines", trained)
    if (background := _only("background", background)) is not None:
        pool = codec.encode("background", background)
        if not (
            isinstance(removal, MarginalRemoval)
            and len(pool) == len(removal.weights)
            and bool((removal.weights == removal.weights[0]).all())
            and _same(pool, removal.background, pool)
        ):
            raise _another("background", trained)
    if feature_mask is not None:
        (groups,) = check_feature_mask(feature_mask, (rows,))
        if not (groups.cpu().unique(return_inverse=True)[1] == removal.groups).all():
            raise ValueError(
                f"feature_mask must have the {removal.players.count} groups of training, in their "
                "order; leave it out, or train another explainer with groups="
            )


def _check_extras(rows: Tensor, additional_forward_args: Any, frozen: Any) -> None:
    empty = isinstance(additional_forward_args, tuple) and not additional_forward_args
    if additional_forward_args is not None and not empty:
        raise ValueError(
            "additional_forward_args cannot be honoured: the network has learned one function of "
            "the inputs. Bind them to the model before training"
        )
    if frozen is not None and check_frozen(frozen, (rows,))[0].any():
        raise ValueError("frozen cannot be honoured: the network was trained with every player")


def _check_not_sampling(options: Options, stochastic: bool | None) -> None:
    changed = {
        "control_variate": options.control_variate != "auto",
        "sampling": options.sampling != "stratified",
        "stochastic": stochastic,
    }
    for name in filter(changed.get, changed):
        raise ValueError(f"{name} applies only to refining; pass n_samples too")


def _same(given: Tensor, own: Tensor, like: Tensor) -> bool:
    try:
        given, own = (tensor.cpu().double().expand(like.shape) for tensor in (given, own))
    except RuntimeError:
        return False
    return torch.allclose(given, own, rtol=1e-6, atol=0, equal_nan=True)


def _another(name: str, trained: Trained) -> ValueError:
    return ValueError(
        f"{name} cannot be honoured: the network has learned a {trained.removal.name} game, and "
        f"not this one. Leave {name} out, train another explainer, or use GEFA"
    )
