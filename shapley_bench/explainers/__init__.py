"""The built-in explainers. Pass one by name, or an instance with settings of your own."""

from shapley_bench.explainers.gradients import (
    DeepExplainer,
    GradientExplainer,
    IntegratedGradients,
    VanillaGradient,
)
from shapley_bench.explainers.hosts import KernelSHAP, PartitionSHAP, Shapiq
from shapley_bench.explainers.learned import FastSHAP, ViTShapley
from shapley_bench.explainers.own import (
    DASP,
    GEEX,
    GEFA,
    Exact,
    MonteCarlo,
    Random,
    UnbiasedKernelSHAP,
)
from shapley_bench.explainers.registry import get, names

__all__ = [
    "DASP",
    "GEEX",
    "GEFA",
    "DeepExplainer",
    "Exact",
    "FastSHAP",
    "GradientExplainer",
    "IntegratedGradients",
    "KernelSHAP",
    "MonteCarlo",
    "PartitionSHAP",
    "Random",
    "Shapiq",
    "UnbiasedKernelSHAP",
    "VanillaGradient",
    "ViTShapley",
    "get",
    "names",
]
