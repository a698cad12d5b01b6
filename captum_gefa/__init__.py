"""Shapley values for models that can only be queried."""

from typing import TYPE_CHECKING, Any

from captum_gefa.explain.causal import asymmetric_shapley_values, causal_shapley_values
from captum_gefa.explain.function import shapley_values
from captum_gefa.explain.generation import explain_generation
from captum_gefa.explain.image import explain_image
from captum_gefa.explain.image_text import explain_image_text
from captum_gefa.explain.ranking import deletion_ranking
from captum_gefa.explain.text import explain_text
from captum_gefa.result import Result

if TYPE_CHECKING:
    from captum_gefa.attr import GEEX, GEFA
    from captum_gefa.datasets import explain_dataset as explain_dataset

# Without explain_dataset, so that `import *` needs no extra.
__all__ = [
    "GEEX",
    "GEFA",
    "Result",
    "asymmetric_shapley_values",
    "causal_shapley_values",
    "deletion_ranking",
    "explain_generation",
    "explain_image",
    "explain_image_text",
    "explain_text",
    "shapley_values",
]


def __getattr__(name: str) -> Any:
    # Importing Captum loads pyplot, which only those who use Captum should wait for.
    if name in ("GEEX", "GEFA"):
        from captum_gefa import attr

        return getattr(attr, name)
    if name == "explain_dataset":
        from captum_gefa import datasets

        return datasets.explain_dataset
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
