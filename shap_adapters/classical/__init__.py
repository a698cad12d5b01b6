"""The classical Shapley estimators, and two variants of the value. None of them needs shap."""

from shap_adapters.classical.enumeration import exact
from shap_adapters.classical.intervals import Intervals, interval_shapley_values
from shap_adapters.classical.permutations import monte_carlo
from shap_adapters.classical.propagation import dasp
from shap_adapters.classical.regression import kernel_shap, unbiased_kernel_shap
from shap_adapters.classical.residuals import Residuals, shapley_residuals

__all__ = [
    "Intervals",
    "Residuals",
    "dasp",
    "exact",
    "interval_shapley_values",
    "kernel_shap",
    "monte_carlo",
    "shapley_residuals",
    "unbiased_kernel_shap",
]
