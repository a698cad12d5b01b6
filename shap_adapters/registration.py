"""`shap.Explainer(..., algorithm="gefa")`. SHAP has no registry, so this wraps its constructor."""

import functools
from typing import Any

import shap

from shap_adapters.explainer import GEFAExplainer


def register() -> None:
    """Make `shap.Explainer(model, masker, algorithm="gefa")` build a `GEFAExplainer`.

    Every other call reaches SHAP's own constructor unchanged. Nothing is patched until this is
    called, and a second call does nothing.
    """
    stock = shap.Explainer.__init__
    if getattr(stock, "knows_gefa", False):
        return

    @functools.wraps(stock)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        algorithm = args[3] if len(args) > 3 else kwargs.get("algorithm")
        if type(self) is shap.Explainer and algorithm == "gefa":
            self.__class__ = GEFAExplainer  # as SHAP does for its own algorithms
            GEFAExplainer.__init__(self, *args, **kwargs)
        else:
            stock(self, *args, **kwargs)

    __init__.knows_gefa = True  # type: ignore[attr-defined]
    shap.Explainer.__init__ = __init__
