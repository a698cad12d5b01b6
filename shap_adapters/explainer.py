"""GEFA as a `shap.Explainer`."""

import gc
import pickle
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, BinaryIO, cast

import numpy as np
import pandas as pd
import shap
import torch

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa._warn import warn
from captum_gefa.engine.options import Options, one_of
from captum_gefa.games.table.averaged import AveragedGame
from captum_gefa.games.table.game import TableGame
from captum_gefa.models import Model
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.models.containers import take_rows
from captum_gefa.result import Result
from captum_gefa.result.cost import Cost, total_cost
from captum_gefa.result.fields import noise_warning
from captum_gefa.solve import solve
from captum_gefa.storage.files import PathLike
from shap_adapters import budgets, legacy, saving
from shap_adapters._parameters import SHAP
from shap_adapters.backgrounds import TableMasker, as_batch, background_of, in_models_order
from shap_adapters.dataset_arguments import dataset_arguments
from shap_adapters.explanation import to_explanation
from shap_adapters.interactions import check_features, main_effect_rows, with_main_effects
from shap_adapters.links import as_link, link_function
from shap_adapters.outputs import ChosenOutputs
from shap_adapters.setting import Setting
from shap_adapters.transformers_models import pipeline_function, without_pipeline

#: The constructor's arguments that are defaults for each call.
_PER_CALL = ("max_evals", "batch_size", "outputs", "silent", "seed", "precision", "max_rows")
#: A call's arguments that are the engine's own.
_PASSED_ON = ("checkpoint", "dry_run", "top_k", "top_by")
#: What the calls that return bare values take as `**options`.
_BARE = " ".join([*_PER_CALL[1:], "resume", *_PASSED_ON, "check_additivity"])
#: SHAP's other names for our arguments, and our defaults.
_SYNONYMS = {
    "data": ("masker", None),
    "nsamples": ("max_evals", "auto"),
    "random_state": ("seed", None),
}


@documented(SHAP, ESTIMATOR)
class GEFAExplainer(shap.Explainer):
    """Shapley values with standard errors, in place of `shap.Explainer` or `KernelExplainer`.

    Call it on rows to get a `shap.Explanation`. For the raw output of a bare tree model,
    `shap.TreeExplainer` is exact and faster. `max_evals`, `max_rows`, `precision`, `seed`,
    `batch_size`, `outputs` and `silent` are defaults that each call may override.

    Parameters
    ----------
    model : callable, estimator, booster, torch module or transformers pipeline
        {model}
        A two-class estimator thus has two outputs; `outputs=1` picks the second. A language model
        is explained on the log-odds of each token of its answer.
    masker, data : table, SHAP masker, tokenizer or callable
        What stands in for absent features; `data` is `KernelExplainer`'s name for it. A table of
        background rows is an array, tensor, sparse matrix, pandas or polars frame, or the result of
        `shap.kmeans`. It is not cut to 100 rows, and frames are matched by column name. Other
        maskers are `Independent`, `Partition`, `Text`, `Image`, `Composite` and `OutputComposite`,
        which all give Shapley and not Owen values, and a function `masker(mask, x)` that returns a
        batch. A transformers pipeline of texts needs none.
    link : callable, "identity" or "logit", default identity
        Applied to the model's output. Under any but the identity, each coalition takes the whole
        background, so summarise a large one.
    algorithm : {"gefa", "auto"}, default "gefa"
        Both mean GEFA. It is there for `shap.Explainer`'s signature.
    output_names : sequence of str, optional
        By default a classifier's classes.
    linearize_link : bool, optional
        By default a function is linearized, as in `shap.Explainer`, and a link given by name is
        applied to the background's mean, as in `KernelExplainer`.
    groups : dict, int, array of int or callable, optional
        {groups}
        Without groups, an `Image` masker of over 256 elements is cut into about 8 x 8 patches.
    keep_index : bool, default False
        Give a frame's masked rows the index label of the row being explained.
    nsamples : int or "auto", optional
        Another name for `max_evals`.
    random_state : int or NumPy generator, optional
        Another name for `seed`. A generator gives one.

    Attributes
    ----------
    result : captum_gefa.Result or None
        Of the latest call, even an interrupted one. It has the rows really sent as `n_queries`, and
        saves without the model.

    Examples
    --------
    >>> import numpy as np
    >>> from shap_adapters import GEFAExplainer
    >>> X = np.random.default_rng(0).normal(size=(20, 4))
    >>> explanation = GEFAExplainer(lambda rows: rows[:, 0] * rows[:, 1], X[:10])(X[10:])
    >>> explanation.values.shape, explanation.error_std.shape
    ((10, 4), (10, 4))
    """

    # No argument is keyword-only, because `shap.Explainer.load` would drop it.
    _warned = False

    def __init__(
        self,
        model: Any,
        masker: Any = None,
        link: Any = shap.links.identity,
        algorithm: str = "gefa",
        output_names: Sequence[str] | None = None,
        feature_names: Sequence[str] | None = None,
        linearize_link: bool | None = None,
        seed: int | None = None,
        precision: float | None = None,
        groups: Any = None,
        max_rows: int | None = None,
        control_variate: str = "auto",
        stochastic: bool | None = None,
        max_evals: int | str = "auto",
        batch_size: int | str = "auto",
        outputs: Any = None,
        silent: bool = False,
        keep_index: bool = False,
        data: Any = None,
        nsamples: int | str | None = None,
        l1_reg: Any = False,
        random_state: Any = None,
    ) -> None:
        arguments = _by_our_names(locals())
        masker, seed = arguments["masker"], arguments["seed"]
        one_of("algorithm", algorithm, ("gefa", "auto"))
        Options(seed=seed, precision=precision, control_variate=control_variate)  # checks them
        our_link = as_link(link, linearize_link)
        model, masker = without_pipeline(model, masker)
        background = background_of(masker)
        if background is None and not callable(masker):
            raise TypeError(
                "masker must be a table of background rows, a SHAP masker, a tokenizer or a "
                f"function, not {type(masker).__name__}"
            )
        # SHAP would cut a table to 100 rows, so it is not shown one.
        super().__init__(model, None if background else masker, link_function(link))
        if background:
            self.masker = masker if callable(masker) else TableMasker(background)
        self.output_names, self.feature_names = output_names, feature_names
        self.linearize_link = our_link is not None and our_link.linearize
        self.result: Result | None = None
        caller = Model(pipeline_function(self.model) or self.model, stochastic, strict=keep_index)
        self._arguments = arguments
        self._setting = Setting(
            caller, self.masker, background, our_link, groups, None, keep_index, Assumptions()
        )

    @documented(SHAP, ESTIMATOR)
    def __call__(
        self,
        *args: Any,
        max_evals: int | str | None = None,
        main_effects: bool = False,
        error_bounds: bool = False,
        batch_size: int | str | None = None,
        outputs: Any = None,
        silent: bool | None = None,
        seed: int | None = None,
        precision: float | None = None,
        max_rows: int | None = None,
        resume: Result | None = None,
        checkpoint: PathLike | None = None,
        l1_reg: Any = False,
        check_additivity: bool = True,
        dry_run: bool = False,
        top_k: int | None = None,
        top_by: str = "magnitude",
        interactions: bool | int = False,
    ) -> Any:
        """Explain rows, as a `shap.Explanation` with standard errors.

        `max_evals`, `max_rows`, `precision`, `seed`, `batch_size`, `outputs` and `silent` take the
        constructor's value if they are left out.

        Parameters
        ----------
        *args : array, tensor, sparse matrix, DataFrame or list of str
            The rows, for each of the model's inputs; or a language model's prompts and, if you
            like, answers. Against a table, a Series is one row, and its Explanation has no axis of
            rows.
        main_effects : bool, default False
            Also set `main_effects`, as SHAP does: each feature's gain when it is alone. That takes
            one more coalition for each feature, against the whole background and within `max_rows`.
        batch_size : int or "auto", optional
            {batch_size}
            It counts rows, where SHAP's counts masks.
        top_k : int, optional
            {top_k}
            Against a table, the default budget is then 10 times as large.
        interactions : bool, 1 or 2, default False
            True or 2 gives interaction values from the same queries, for up to 512 features:
            `values` is then (rows, features, features[, outputs]), as from `TreeExplainer`. Weak
            pairs need a larger `max_evals`, such as 500.

        Returns
        -------
        shap.Explanation, or a list with one for each of several inputs
            `values` is (rows, features[, outputs]), and `error_std` holds their standard errors, 0
            if exact. The errors follow slicing and arithmetic with numbers, and become None under a
            mean, a sum or arithmetic between Explanations. Unpickling it needs this package.
        """
        given = dict(locals())
        if interactions not in (0, 1, 2):
            raise ValueError(
                f"interactions must be True, False or 2, for pairs, not {interactions!r}"
            )
        given["interactions"] = paired = interactions is True or interactions == 2
        start, single = time.perf_counter(), False
        if len(args) == 1 and isinstance(args[0], pd.Series):
            rows, single = as_batch(args[0], self._setting.background)
            args = (rows,)
        result, tables, alone = self._solve(args, given, l1_reg, "max_evals")
        if dry_run:
            return result
        explanations = to_explanation(
            result, *tables, error_bounds=error_bounds, interactions=paired
        )
        if alone is not None:
            for own, effects in zip(
                _listed(explanations), _listed(to_explanation(alone)), strict=False
            ):
                own.main_effects = effects.values
        explanations = explanations[0] if single else explanations
        for explanation in _listed(explanations):
            explanation.compute_time = time.perf_counter() - start
        return explanations

    @documented(SHAP, ESTIMATOR, keywords=_BARE)
    def shap_values(
        self, X: Any, nsamples: int | str | None = None, l1_reg: Any = False, **options: Any
    ) -> Any:
        """Give the Shapley values alone, as `KernelExplainer.shap_values` does.

        An argument that is left out takes the constructor's value. It warns once if the budget
        leaves the values mostly noise; `result` has their standard errors.

        Parameters
        ----------
        **options
            Any of the following.

        Returns
        -------
        ndarray
            (rows, features[, outputs]), without the first axis if `X` is a single row.
        """
        return self._bare("shap_values", X, nsamples, l1_reg, options)

    @documented(SHAP, ESTIMATOR, keywords=_BARE)
    def shap_interaction_values(
        self, X: Any, nsamples: int | str | None = None, **options: Any
    ) -> Any:
        """Give the interaction values of up to 512 features, as `TreeExplainer` does.

        Each pair's Shapley interaction index is shared between its two entries, and the diagonal
        holds the rest of each feature's value. An argument that is left out takes the constructor's
        value. `result` has the standard errors.

        Parameters
        ----------
        **options
            Any of the following.

        Returns
        -------
        ndarray
            (rows, features, features[, outputs]), without the first axis if `X` is a single row.
        """
        return self._bare("shap_interaction_values", X, nsamples, False, options)

    def _bare(self, name: str, X: Any, nsamples: Any, l1_reg: Any, options: dict[str, Any]) -> Any:
        paired = name == "shap_interaction_values"
        if options.pop("gc_collect", False):
            gc.collect()
        known = {*_PER_CALL[1:], *_PASSED_ON, "resume", "check_additivity"}
        if unknown := sorted(set(options) - known):
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown[0]!r}")
        rows, single = as_batch(X, self._setting.background)
        given = {**options, "max_evals": nsamples, "interactions": paired}
        result = self._solve((rows,), given, l1_reg, "nsamples")[0]
        if options.get("dry_run"):
            return result
        n_rows = 1 if self._setting.background is None else self._setting.background.rows.shape[0]
        if not self._warned and (message := noise_warning(result, "nsamples", n_rows)):
            self._warned = True
            warn(message)
        values = legacy.legacy_values(result, paired)
        return values[0] if single else values

    @documented(SHAP, ESTIMATOR, keywords=f"nsamples l1_reg {_BARE}")
    def explain(self, incoming_instance: Any, **options: Any) -> Any:
        """Give one row's Shapley values, as `KernelExplainer.explain` does.

        Parameters
        ----------
        incoming_instance : array, Series or frame of one row
            The row to explain.
        **options
            Any of the following. One that is left out takes the constructor's value.

        Returns
        -------
        ndarray
            (features[, outputs]).
        """
        rows = as_batch(incoming_instance, self._setting.background)[0]
        if (n_rows := rows.shape[0] if hasattr(rows, "shape") else len(rows)) != 1:
            raise ValueError(f"incoming_instance must be one row, not {n_rows}; use shap_values")
        values = self.shap_values(rows, **options)
        return values if options.get("dry_run") else values[0]

    @documented(__call__, keywords=f"max_evals {_BARE}")
    def explain_row(self, *row_args: Any, **options: Any) -> dict[str, Any]:
        """Explain one row in the flat form that `shap.Explainer` defines, for SHAP's own code.

        Parameters
        ----------
        *row_args
            The row, for each of the model's inputs.
        **options
            The keywords of a call of the explainer, such as the following.

        Returns
        -------
        dict
            "values" and "error_std", each (features of all inputs[, outputs]), "expected_values"
            and the inputs' "mask_shapes".
        """
        if isinstance(options.get("main_effects"), list):  # SHAP's loop passes its own results
            del options["main_effects"]
        explained = self(*([arg] for arg in row_args), **options)
        return legacy.flat_row(explained if isinstance(explained, list) else [explained])

    @cached_property
    def expected_value(self) -> Any:
        """The model's weighted mean over the background: a float, or one for each output."""
        if (background := self._setting.background) is None:
            raise AttributeError("expected_value needs a background table; use base_values")
        rows = take_rows(in_models_order(background.rows, self.model), slice(1))
        game = self._setting.table_game(rows, None, self._arguments["batch_size"])
        assert game.background_weights is not None
        outputs = game.background_outputs(torch.arange(len(game.background_weights)))[0][0]
        return legacy.legacy_base(torch.tensordot(game.background_weights, outputs, 1))

    def save(
        self, out_file: BinaryIO, model_saver: Any = ".save", masker_saver: Any = ".save"
    ) -> None:
        """Pickle the model, the masker and all options, as SHAP does.

        Parameters
        ----------
        out_file : binary file
            Open for writing.
        model_saver, masker_saver : callable, optional
            `saver(object, file)` writes one that cannot be pickled; `load` then needs its loader.
            By default both are pickled as they were given.
        """
        pickle.dump(type(self), out_file)
        names = {"output_names": self.output_names, "feature_names": self.feature_names}
        savers = {"model": model_saver, "masker": masker_saver}
        saving.write_arguments(out_file, self._arguments | names, savers)

    @classmethod
    def load(
        cls,
        in_file: BinaryIO,
        model_loader: Any = None,
        masker_loader: Any = None,
        instantiate: bool = True,
    ) -> Any:
        """Read a saved explainer. This runs code from the file, so load only files you trust.

        Parameters
        ----------
        in_file : binary file
            What `save` wrote, open for reading.
        model_loader, masker_loader : callable, optional
            `loader(file)` reads what a saver of your own wrote. Otherwise leave them out.
        instantiate : bool, default True
            False returns a dict of the constructor's arguments in place of the explainer.
        """
        if instantiate:
            return super().load(in_file, model_loader, masker_loader)
        return saving.read_arguments(in_file, {"model": model_loader, "masker": masker_loader})

    def __str__(self) -> str:
        return "shap_adapters.GEFAExplainer()"

    def _solve(
        self, args: tuple[Any, ...], given: dict[str, Any], l1_reg: Any, name: str
    ) -> tuple[Any, tuple[Any, ...], Result | None]:
        """The Result or its cost, the rows, and the main effects if they were asked for."""
        call = {k: self._arguments[k] if given.get(k) is None else given[k] for k in _PER_CALL}
        setting = replace(
            self._setting,
            feature_names=self.feature_names,
            assumptions=Assumptions(self._setting.model),
        )
        tables, targets = setting.tables(args)
        games = setting.games(tables, targets, call["batch_size"])
        table = games[0].game if isinstance(games[0], AveragedGame) else games[0]
        varying = isinstance(
            self.masker, shap.maskers.OutputComposite | shap.maskers.FixedComposite
        )
        games = [
            ChosenOutputs(own, call["outputs"], self._names_of_outputs, varying) for own in games
        ]
        shown = not call["silent"] if call["silent"] or given.get("silent") is False else None
        options = Options(
            seed=call["seed"],
            precision=call["precision"],
            control_variate=self._arguments["control_variate"],
            show_progress=shown,
            budget_name=name,
            interactions=given["interactions"],
            **{key: given[key] for key in _PASSED_ON if key in given},
        )
        differing = table.differing_share if isinstance(table, TableGame) else None
        if options.interactions:
            check_features(max(game.n_players for game in games))
        extra = [main_effect_rows(game) * bool(given.get("main_effects")) for game in games]
        most = budgets.less_main_effects(call["max_rows"], max(extra))
        limits = (call["max_evals"], most, differing, differing is None)
        options = budgets.with_budget(options, games, *limits)
        if l1_reg := l1_reg or self._arguments["l1_reg"]:
            warn(f"l1_reg={l1_reg!r} has no effect: GEFA estimates every feature's value")
        if options.dry_run:
            rows = [n * game.n_examples for n, game in zip(extra, games, strict=True)]
            costs = (Cost(n // game.rows_per_query, n) for n, game in zip(rows, games, strict=True))
            return (
                total_cost([cast(Cost, solve(games, options, given.get("resume"))), *costs]),
                tables,
                None,
            )
        try:
            self.result = solve(games, options, given.get("resume"))
        except BaseException as error:
            self.result = getattr(error, "partial_result", self.result)
            raise
        if setting.background is not None and call["outputs"] is None:
            self.expected_value = legacy.legacy_base(self.result.base_value[0])
        return self.result, tables, with_main_effects(self.result, games) if any(extra) else None

    def _dataset_arguments(self) -> dict[str, Any]:
        """For `explain_dataset`, which takes this explainer as its model."""
        names = (self.feature_names, self._names_of_outputs())
        return dataset_arguments(self._setting, self._arguments, *names)

    def _names_of_outputs(self) -> list[str] | None:
        """Read after a model call, since a language model renames its outputs for each row."""
        own = getattr(self.model, "output_names", None)
        for names in self.output_names, self._setting.model.output_names, own:
            if names is not None:
                return [names] if isinstance(names, str) else list(map(str, names))
        return None


def _listed(explanations: Any) -> list[Any]:
    return explanations if isinstance(explanations, list) else [explanations]


def _by_our_names(given: dict[str, Any]) -> dict[str, Any]:
    arguments = {name: own for name, own in given.items() if name not in ("self", "__class__")}
    if isinstance(state := arguments["random_state"], np.random.RandomState | np.random.Generator):
        arguments["random_state"] = int.from_bytes(state.bytes(7))
    for synonym, (name, default) in _SYNONYMS.items():
        if (value := arguments.pop(synonym)) is None:
            continue
        if arguments[name] is not None and (default is None or arguments[name] != default):
            raise TypeError(f"pass {name} or {synonym}, not both: they are two names for one thing")
        arguments[name] = value
    return arguments
