"""shap's and shapiq's black-box estimators. They are handed masks in place of rows."""

import importlib
import inspect
import re
from importlib.util import find_spec
from typing import Any

import numpy as np

from captum_gefa._extras import require
from captum_gefa.engine.seeds import derive
from shap_adapters import classical
from shapley_bench.explainers.base import Explainer
from shapley_bench.explainers.shared import numpy_seeded, training_sample
from shapley_bench.setup.game import Game
from shapley_bench.setup.task import Task

_BEST_FIRST = ("OddSHAP", "LeverageSHAP", "KernelSHAP")
#: OddSHAP keeps one term for each ten queries, so with fewer it gives some players zero.
ODD_QUERIES = 10


class KernelSHAP(Explainer):
    """`shap.KernelExplainer`, without the feature selection that zeroes all but ten values."""

    name = "KernelSHAP"

    def cannot_play(self, task: Task) -> None:
        require("shap", "bench")

    def explain_game(self, game: Any, budget: Any, seed: int) -> Any:
        everybody = np.ones(game.n_players)
        with numpy_seeded(seed):
            explainer = require("shap", "bench").KernelExplainer(game, 0 * everybody[None])
            return explainer.shap_values(everybody, nsamples=budget - 2, l1_reg=False, silent=True)


class PartitionSHAP(Explainer):
    """`shap.PartitionExplainer`, on its own tree of correlated columns, rectangles or phrases."""

    name = "PartitionSHAP"

    def cannot_play(self, task: Task) -> None:
        require("shap", "bench")

    def caveat(self, task: Task) -> str:
        return "it gives Owen values of a hierarchy of the players, not Shapley values"

    def explain(self, task: Task, budget: Any, seed: int) -> Any:
        if task.n_players == 1:
            return classical.exact(task.game()).values
        shap, everybody, values = require("shap", "bench"), np.ones((1, task.n_players)), []
        # It asks in pairs, and would pass an odd budget.
        options = {"max_evals": budget // 2 * 2, "silent": True}
        options["batch_size"] = max(budget // 32, 10)  # its own 10 would be timed on call overhead
        with numpy_seeded(seed):
            tree = None if task.kind == "text" else _tree(shap, task)
        for row in range(len(task)):
            own = _phrases(shap, task.player_names[row]) if tree is None else tree
            with numpy_seeded(derive(seed, row)):
                explainer = shap.PartitionExplainer(task.game(row), _masker(shap, own))
                values.append(explainer(everybody, **options).values[0])
        return np.stack(values)


def _tree(shap: Any, task: Task) -> np.ndarray:
    if task.kind == "table":
        # Centred, or a large constant column would absorb the jitter that shap adds to it.
        rows = training_sample(task)
        return shap.maskers.Partition((rows - rows.mean(0)).numpy()).clustering
    assert task.feature_mask is not None
    across = len(task.feature_mask[0, 0].unique())
    return shap.maskers.Image(np.zeros((task.n_players // across, across, 1))).clustering


def _phrases(shap: Any, tokens: list[str]) -> np.ndarray:
    words = [re.sub(r"\s+", "", token) or "_" for token in tokens]
    return shap.maskers.Text(" ").clustering(" ".join(words))


def _masker(shap: Any, tree: np.ndarray) -> Any:
    class Coalitions(shap.maskers.Masker):
        shape, clustering = (1, len(tree) + 1), tree

        def __call__(self, mask: Any, row: np.ndarray) -> tuple[np.ndarray]:
            return (np.array(self._standardize_mask(mask, row), dtype=bool)[None],)

    return Coalitions()


def best_of(host: Any, queries_per_player: float) -> str:
    """The strongest approximator at this budget in this version's `shapiq.approximator`."""
    usable = _BEST_FIRST if queries_per_player >= ODD_QUERIES else _BEST_FIRST[1:]
    return next(name for name in usable if hasattr(host, name))


class Shapiq(Explainer):
    """One of shapiq's estimators, if that package is installed.

    Parameters
    ----------
    approximator : str, optional
        A class's name in `shapiq.approximator`, such as "RegressionMSR". By default the best there
        is. In shapiq 1.8, which needs Python 3.12, that is OddSHAP (with `lightgbm`), or
        LeverageSHAP below ten queries per player. In 1.4 it is KernelSHAP, in pairs and with all
        sizes equally likely.
    """

    def __init__(self, *, approximator: str | None = None) -> None:
        if not find_spec("shapiq"):
            raise ImportError("shapiq is not installed. Run: pip install shapiq lightgbm")
        host = importlib.import_module("shapiq.approximator")
        if approximator is None:
            #: For small budgets, and for large ones.
            self.approximators = [best_of(host, 1), best_of(host, ODD_QUERIES)]
        elif isinstance(approximator, str) and hasattr(
            getattr(host, approximator, None), "approximate"
        ):
            self.approximators = [approximator] * 2
        else:
            raise ValueError(f"approximator: the installed shapiq has no {approximator!r}")
        small, large = self.approximators
        self.name = f"shapiq {small}" if small == large else "shapiq"

    def explain_game(self, game: Game, budget: Any, seed: int) -> Any:
        if game.n_players == 1:
            return classical.exact(game).values[0].numpy()
        p = game.n_players
        name = self.approximators[budget >= ODD_QUERIES * p]
        kind = getattr(importlib.import_module("shapiq.approximator"), name)
        # Those that also estimate interactions are told not to.
        taken = inspect.signature(kind).parameters
        wanted: dict[str, Any] = {"index": "SV", "max_order": 1}
        options = {key: own for key, own in wanted.items() if key in taken}
        if name == "KernelSHAP":
            options |= {"pairing_trick": True, "sampling_weights": np.ones(p + 1)}
        with numpy_seeded(seed):  # shapiq warns of a budget past the number of coalitions
            found = kind(n=p, random_state=seed, **options).approximate(min(budget, 2**p), game)
        return np.array([found[(player,)] for player in range(p)], dtype=np.float64)
