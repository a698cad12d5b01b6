"""GEFA for users of SHAP, and the explainers that are trained.

`GEFAExplainer` takes the place of `shap.Explainer`, and `loss_importance` ranks features by the
loss that they save; both need the `shap` extra. `FastSHAP` and `ViTShapley` are networks that give
Shapley values in one pass. `shap_adapters.classical` holds the classical estimators.
"""

from typing import TYPE_CHECKING

from captum_gefa._lazy import lazy_names

if TYPE_CHECKING:
    from shap_adapters.explainer import GEFAExplainer
    from shap_adapters.explanation import to_explanation
    from shap_adapters.learned import FastSHAP, ViTShapley
    from shap_adapters.registration import register
    from shap_adapters.sage import loss_importance

__all__ = [
    "FastSHAP",
    "GEFAExplainer",
    "ViTShapley",
    "loss_importance",
    "register",
    "to_explanation",
]

_NEED_SHAP = {
    "GEFAExplainer": "explainer",
    "loss_importance": "sage",
    "register": "registration",
    "to_explanation": "explanation",
}

__getattr__, __dir__ = lazy_names(
    __name__,
    {"FastSHAP": "learned", "ViTShapley": "learned", **_NEED_SHAP},
    extras=dict.fromkeys(_NEED_SHAP, "shap"),
)
