"""Explainers by name."""

import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from shapley_bench.explainers import gradients, hosts, learned, own
from shapley_bench.explainers.base import Explainer

_BUILT_IN: dict[str, Callable[[], Explainer]] = {
    "Exact": own.Exact,
    "GEFA": own.GEFA,
    "GEFA literal": partial(own.GEFA, sampling="bernoulli", control_variate="none"),
    "KernelSHAP": hosts.KernelSHAP,
    "Unbiased KernelSHAP": own.UnbiasedKernelSHAP,
    "Monte Carlo": own.MonteCarlo,
    "shapiq": hosts.Shapiq,
    "PartitionSHAP": hosts.PartitionSHAP,
    "GEEX": own.GEEX,
    "DASP": own.DASP,
    "DeepExplainer": gradients.DeepExplainer,
    "GradientExplainer": gradients.GradientExplainer,
    "Integrated Gradients": gradients.IntegratedGradients,
    "Vanilla gradient": gradients.VanillaGradient,
    "FastSHAP": learned.FastSHAP,
    "ViT-Shapley": learned.ViTShapley,
    "Random": own.Random,
}


def names() -> list[str]:
    """List the built-in explainers' names. "shapiq" is there only if it is installed."""
    return [name for name in _BUILT_IN if name != "shapiq" or find_spec("shapiq")]


def get(name: str) -> Explainer:
    """Make a built-in explainer with its default settings.

    Parameters
    ----------
    name : str
        One of `names()`. Letter case, spaces and dashes do not matter.
    """
    if not isinstance(name, str):
        raise TypeError(f"an explainer's name must be a string, not {name!r:.80}")
    for known, make in _BUILT_IN.items():
        if _key(known) == _key(name):
            return make()
    if name.casefold().startswith("shapiq "):  # as the table labels it
        return hosts.Shapiq(approximator=name.partition(" ")[2].strip())
    raise ValueError(f"there is no explainer {name!r}; the names are {', '.join(names())}")


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())
