"""The shapes of SHAP's calls that return no Explanation: `shap_values` and `explain_row`."""

from typing import Any

import numpy as np
from torch import Tensor

from captum_gefa.result import Result, description_of
from shap_adapters.explanation import to_explanation


def legacy_values(result: Result, interactions: bool = False) -> Any:
    """(rows, features[, outputs]); unlike an Explanation, with the axis of a lone output."""
    values = to_explanation(result, interactions=interactions).values
    chosen = "outputs" in description_of(result).data
    return values[..., None] if result.base_value.shape[1:] == (1,) and not chosen else values


def legacy_base(mean: Tensor) -> Any:
    """A float, or an array with one entry for each output."""
    return float(mean) if mean.ndim == 0 else mean.flatten().numpy().copy()


def flat_row(explanations: list[Any]) -> dict[str, Any]:
    """The first row of each input's Explanation, with all features along one axis."""
    base = explanations[0].base_values[0]
    rows = {
        name: np.concatenate([getattr(e, name).reshape(-1, *base.shape) for e in explanations])
        for name in ("values", "error_std")
    }
    shapes = [e.values.shape[1 : e.values.ndim - base.ndim] for e in explanations]
    return {**rows, "expected_values": base, "mask_shapes": shapes}
