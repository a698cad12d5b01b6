"""Captum's arguments, as a tensor game takes them. Only this module uses its private helpers."""

from collections.abc import Callable
from typing import Any

from captum._utils.common import _format_additional_forward_args
from captum.attr import LLMAttribution

from captum_gefa.engine.options import whole_number


def game_arguments(
    forward_func: Callable[..., Any],
    inputs: Any,
    baselines: Any,
    target: Any,
    additional_forward_args: Any,
    feature_mask: Any,
    perturbations_per_eval: int | str,
) -> dict[str, Any]:
    """Keywords for `TensorGame`."""
    return {
        "model": forward_func,
        "inputs": inputs,
        "baselines": baselines,
        "target": target,
        "args": _format_additional_forward_args(additional_forward_args) or (),
        "feature_mask": feature_mask,
        "batch_size": _copies(forward_func, perturbations_per_eval),
        "batch_name": "perturbations_per_eval",
    }


def model_behind(forward_func: Callable[..., Any]) -> object:
    """The user's model, where `LLMAttribution` has put its own function in front of it."""
    owner = getattr(forward_func, "__self__", None)
    return owner.model if isinstance(owner, LLMAttribution) else forward_func


def returns_total_and_tokens(forward_func: Callable[..., Any]) -> bool:
    """The first output is the sum of the others: `LLMAttribution`'s log-probabilities."""
    owner = getattr(forward_func, "__self__", None)
    return isinstance(owner, LLMAttribution) and owner.attr_target == "log_prob"


def _copies(forward_func: Callable[..., Any], requested: int | str) -> int | str:
    if model_behind(forward_func) is forward_func:
        return requested
    if requested != "auto" and whole_number("perturbations_per_eval", requested) != 1:
        raise ValueError(
            f"perturbations_per_eval must be 1, not {requested}: Captum's LLMAttribution "
            "evaluates one coalition per call and returns one row for any batch"
        )
    return 1
