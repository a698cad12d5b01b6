"""This project's estimators."""

from typing import Any

import torch
from torch import Tensor

import captum_gefa
from captum_gefa.engine.options import Options, whole_number
from captum_gefa.engine.seeds import derive
from captum_gefa.solve import solve
from shap_adapters import classical
from shap_adapters.classical.moments import layers_of
from shapley_bench.explainers.base import Explainer
from shapley_bench.explainers.shared import tensors, training_sample, without_network, without_path
from shapley_bench.setup.adapters import Unwrapped
from shapley_bench.setup.task import Task

#: The standard deviation of ImageNet's pixels in [0, 1], which GEEX's paper divides by.
_PIXEL_SPREAD = 0.226


class Exact(Explainer):
    """The Shapley values from every coalition.

    Parameters
    ----------
    max_players : int, optional
        It does not apply to more. By default 16 of a table, and otherwise 10.
    """

    name, budgeted, enumerates = "Exact", False, True

    def __init__(self, *, max_players: int | None = None) -> None:
        self.max_players = max_players
        if max_players is not None:
            self.max_players = whole_number("max_players", max_players, minimum=1)

    def cannot_play(self, task: Task) -> str | None:
        most = self.max_players or (16 if task.kind == "table" else 10)
        if (p := task.n_players) > min(most, classical.enumeration.MAX_PLAYERS):
            return f"{p:,} players would take 2^{p} queries for each input"
        return None

    def explain(self, task: Task, budget: int | None, seed: int) -> Tensor:
        return classical.exact(task.game()).values


class GEFA(Explainer):
    """`captum_gefa.shapley_values` with these settings.

    Parameters
    ----------
    sampling : {"stratified", "bernoulli"}
        How coalitions are drawn. "bernoulli" is the GEFA paper's literal estimator.
    control_variate : {"auto", "none", "size", "linear", "learned"}
        What is fitted to the queries to lower the error, as in `shapley_values`.
    """

    def __init__(self, *, sampling: str = "stratified", control_variate: str = "auto") -> None:
        Options(control_variate=control_variate, sampling=sampling)  # checks them
        self.sampling, self.control_variate = sampling, control_variate
        if sampling == "bernoulli":
            self.name = "GEFA literal" if control_variate == "none" else "GEFA literal cv"
        else:
            self.name = "GEFA" if control_variate == "auto" else f"GEFA {control_variate}"

    def explain(self, task: Task, budget: int | None, seed: int) -> Tensor:
        game = task.game()
        if self.sampling != "bernoulli":
            game.stochastic = None  # as in the default call, whose budget pays for a check
        return solve(
            game, Options(budget, seed, self.control_variate, self.sampling, None, False)
        ).values


class UnbiasedKernelSHAP(Explainer):
    """`shap_adapters.classical.unbiased_kernel_shap`, in pairs."""

    name = "Unbiased KernelSHAP"

    def explain(self, task: Task, budget: int | None, seed: int) -> Tensor:
        return classical.unbiased_kernel_shap(task.game(), n_samples=budget, seed=seed).values


class MonteCarlo(Explainer):
    """`shap_adapters.classical.monte_carlo`."""

    name = "Monte Carlo"

    def explain(self, task: Task, budget: int | None, seed: int) -> Tensor:
        return classical.monte_carlo(task.game(), n_samples=budget, seed=seed).values


class DASP(Explainer):
    """`shap_adapters.classical.dasp`. A pass of a mean with its variance counts as one query."""

    name = "DASP"

    def cannot_play(self, task: Task) -> str | None:
        if reason := without_network(task):
            return reason
        if task.scale != task.network_scale:
            return f"it explains the network's own output, and the game's scale is {task.scale}"
        assert task.network is not None
        wrapper = next((own for own in task.network.modules() if isinstance(own, Unwrapped)), None)
        try:
            layers_of(wrapper.network if wrapper else task.network)
        except TypeError as error:
            return str(error)
        if wrapper:
            return "it needs a network that returns (rows, outputs); leave out the last Flatten"
        return None

    def caveat(self, task: Task) -> str:
        return "it takes the network's units for independent Gaussians, and so is biased"

    def explain(self, task: Task, budget: int | None, seed: int) -> Tensor:
        assert task.network is not None
        inputs, targets, background = tensors(task)
        options: dict[str, Any] = {"feature_mask": task.feature_mask, "n_samples": budget}
        before = task._box.counter.rows
        results = [
            classical.dasp(task.network, inputs, row[None], targets, **options)
            for row in background
        ]
        seen = task._box.counter.rows - before  # a network of one layer sees its own calls
        task.count(sum(int(result.n_queries.sum()) for result in results) - seen)
        return torch.stack([result.values for result in results]).mean(0).cpu()


class GEEX(Explainer):
    """`captum_gefa.GEEX`, which estimates Integrated Gradients without gradients.

    Parameters
    ----------
    sigma : float
        The noise, in standard deviations of a column, or of the pixels.
    """

    name = "GEEX"

    def __init__(self, *, sigma: float = 0.3) -> None:
        if isinstance(sigma, bool) or not isinstance(sigma, int | float) or not 0 < sigma < 1e6:
            raise ValueError(f"sigma must be a positive number, not {sigma!r}")
        self.sigma = sigma

    def cannot_play(self, task: Task) -> str | None:
        return without_path(task)

    def caveat(self, task: Task) -> str:
        return "it estimates Integrated Gradients of the smoothed model, not Shapley values"

    def explain(self, task: Task, budget: int | None, seed: int) -> Tensor:
        inputs, targets, background = tensors(task)
        unit = torch.tensor(_PIXEL_SPREAD)
        if task.kind == "table":
            unit = training_sample(task).std(0, correction=0)
        unit, model = torch.where(unit > 0, unit, 1).to(inputs), task.model
        method = captum_gefa.GEEX(lambda rows: model(rows * unit))
        options: dict[str, Any] = {"perturbations_per_eval": "auto", "sigma": self.sigma}
        total: Any = 0
        for k, row in enumerate(background):
            ends = inputs / unit, row[None] / unit
            total += method.attribute(
                *ends, targets, n_samples=budget, seed=derive(seed, k), **options
            )
        return task.per_player(total / len(background))


class Random(Explainer):
    """Standard normal values, which ask the model nothing."""

    name, budgeted, is_baseline = "Random", False, True

    def caveat(self, task: Task) -> str:
        return "its values are noise"

    def explain(self, task: Task, budget: int | None, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        return torch.randn(len(task), task.n_players, generator=generator, dtype=torch.float64)
