"""Explainers that are trained once and then answer in one pass."""

from shap_adapters.learned.checking import Check
from shap_adapters.learned.fastshap import FastSHAP
from shap_adapters.learned.vit_shapley import ViTShapley

__all__ = ["Check", "FastSHAP", "ViTShapley"]
