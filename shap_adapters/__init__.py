"""The SHAP face of GEFA. Names that need shap are imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from captum_gefa._extras import require

if TYPE_CHECKING:
    from shap_adapters.explainer import GEFAExplainer
    from shap_adapters.explanation import to_explanation
    from shap_adapters.learned import FastSHAP, ViTShapley
    from shap_adapters.registration import register

__all__ = ["FastSHAP", "GEFAExplainer", "ViTShapley", "register", "to_explanation"]

_NEED_SHAP = {
    "GEFAExplainer": "explainer",
    "register": "registration",
    "to_explanation": "explanation",
}


def __getattr__(name: str) -> Any:
    if name in ("FastSHAP", "ViTShapley"):  # these work without shap
        return getattr(importlib.import_module(f"{__name__}.learned"), name)
    if name not in _NEED_SHAP:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("shap", "shap")
    return getattr(importlib.import_module(f"{__name__}.{_NEED_SHAP[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
