"""Warnings that point at the user's line, however deep the call."""

import inspect
import warnings

PACKAGES = {"captum", "captum_gefa", "quantus_metrics", "shap_adapters", "shapley_bench"}


def warn(message: str) -> None:
    """Issue a UserWarning from the first frame outside this project and Captum."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
