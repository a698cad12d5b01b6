"""shap's and Captum's methods that look inside the network. Pixels are summed per player."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa._extras import require
from captum_gefa.engine.options import whole_number
from captum_gefa.engine.seeds import derive
from shapley_bench.explainers.base import Explainer
from shapley_bench.explainers.shared import gradient_rows, numpy_seeded, tensors, without_network
from shapley_bench.setup.adapters import Followed
from shapley_bench.setup.task import Task

#: GradientExplainer holds all of a call's samples, so a large budget takes several calls.
_ELEMENTS_PER_CALL = 2**23


class _WhiteBox(Explainer):
    _host: str
    _instead: str

    def cannot_play(self, task: Task) -> str | None:
        require(self._host, "bench")
        return without_network(task)

    def caveat(self, task: Task) -> str:
        return f"it gives {self._instead}, not Shapley values"


class _OnPath(_WhiteBox):
    def __init__(self, *, max_steps: int | None = None) -> None:
        self.max_steps = None if max_steps is None else whole_number("max_steps", max_steps, 2)


class VanillaGradient(_WhiteBox):
    """The gradient at the input, by Captum's `Saliency` with its signs, for a torch module."""

    name, budgeted = "Vanilla gradient", False
    _host, _instead = "captum.attr", "the gradient at the input"

    @torch.enable_grad()
    def explain(self, task: Task, budget: int | None, seed: int) -> Tensor:
        method = require(self._host, "bench").Saliency(task.model)
        return _in_batches(task, lambda x, target: method.attribute(x, target, abs=False))


class IntegratedGradients(_OnPath):
    """Captum's Integrated Gradients by the midpoint rule, for a torch module.

    Parameters
    ----------
    max_steps : int, optional
        The most steps for each input and background row. By default one for each query of the
        budget.
    """

    name = "Integrated Gradients"
    _host, _instead = "captum.attr", "the gradient's integral along a straight line"

    @torch.enable_grad()
    def explain(self, task: Task, budget: Any, seed: int) -> Tensor:
        method = require(self._host, "bench").IntegratedGradients(task.model)
        background = tensors(task)[2]
        options = {
            "n_steps": min(budget, self.max_steps or budget),
            "method": "riemann_middle",
            "internal_batch_size": gradient_rows(task),
        }

        def attribute(x: Tensor, target: Tensor) -> Any:
            maps = (method.attribute(x, row[None], target, **options) for row in background)
            return sum(maps) / len(background)

        return _in_batches(task, attribute)


class GradientExplainer(_OnPath):
    """`shap.GradientExplainer` on the benchmark's background, for a torch module.

    Parameters
    ----------
    max_steps : int, optional
        The most samples for each input and background row. By default as many as the budget allows.
    """

    name = "GradientExplainer"
    _host, _instead = "shap", "expected gradients"

    @torch.enable_grad()
    def explain(self, task: Task, budget: Any, seed: int) -> Tensor:
        inputs, targets, background = tensors(task)
        # The constructor asks about the background.
        count = min(budget - 1, self.max_steps or budget) * len(background)
        step = max(_ELEMENTS_PER_CALL // inputs[0].numel(), 1)
        maps = torch.zeros(inputs.shape, dtype=torch.float64)
        for row, target in enumerate(targets.tolist()):
            explainer = require("shap", "bench").GradientExplainer(
                _one_class(task.model, target), background, batch_size=min(gradient_rows(task), 256)
            )
            for start in range(0, count, step):
                size, own = min(step, count - start), derive(seed, row, start) % 2**31
                with numpy_seeded(own):
                    found = explainer.shap_values(inputs[row : row + 1], size, rseed=own)
                maps[row] += torch.from_numpy(found).reshape(inputs.shape[1:]) * size / count
        return task.per_player(maps)


class DeepExplainer(_WhiteBox):
    """`shap.DeepExplainer` on the game's background.

    Where shap has no rule, as for attention, layer norm or `torch.relu` in a `forward`, it takes
    the plain gradient, and its values no longer add up. The caveat then says so.
    """

    name, budgeted = "DeepExplainer", False
    _host, _instead = "shap", "DeepLIFT's multipliers"

    def cannot_play(self, task: Task) -> str | None:
        if reason := super().cannot_play(task):
            return reason
        change = task.network_scale, task.scale
        if task.scale != task.network_scale and change != ("logit", "probability"):
            return f"shap has no rule from the network's {task.network_scale} to {task.scale}"
        return None

    def caveat(self, task: Task) -> str:
        """shap's own check of the sums would end the run; this one leaves a mark."""
        first = task[: 8 if task.kind == "table" else 1]
        values = self.explain(first, None, 0)
        masks = torch.tensor([[True], [False]]).expand(2, task.n_players)
        ends = torch.stack([first.game(row)(masks) for row in range(len(first))])
        gaps = (values.sum(1) - ends[:, 0] + ends[:, 1]).abs()
        if (gaps <= 1e-2 * values.abs().sum(1) + 1e-5 * ends.abs().sum(1)).all():
            return super().caveat(task)
        return (
            "shap has no rule for a part of this network, such as attention or a function called "
            "in forward, so its values do not add up and are not DeepLIFT's"
        )

    @torch.enable_grad()
    def explain(self, task: Task, budget: int | None, seed: int) -> Tensor:
        inputs, targets, background = tensors(task)
        network: Any = task.network
        for layer in network.modules():  # backward hooks forbid it; the network is a copy
            if getattr(layer, "inplace", False) is True:
                layer.inplace = False
        if task.scale != task.network_scale:
            network = nn.Sequential(network, nn.Sigmoid() if task._box.binary else nn.Softmax(1))
        maps = torch.zeros(inputs.shape, dtype=torch.float64)
        for target in targets.unique().tolist():
            rows = targets == target
            explainer = require("shap", "bench").DeepExplainer(
                _one_class(network, target), background
            )
            found = explainer.shap_values(inputs[rows], check_additivity=False)
            maps[rows.cpu()] = torch.from_numpy(found).reshape(-1, *inputs.shape[1:])
        return task.per_player(maps)


def _one_class(model: nn.Module, target: int) -> nn.Module:
    """shap would otherwise explain every class, and pay for each."""
    return Followed(model, lambda scores: scores[:, target, None])


def _in_batches(task: Task, attribute: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    inputs, targets, _ = tensors(task)
    size = gradient_rows(task)
    batches = zip(inputs.split(size), targets.split(size), strict=True)
    maps = [attribute(x.detach().requires_grad_(), target).detach() for x, target in batches]
    return task.per_player(torch.cat(maps))
