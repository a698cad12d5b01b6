"""Shapley values, with standard errors, for models that can only be queried.

`GEFA` explains a model of tensors, in Captum's way. `explain_text`, `explain_image`,
`explain_generation` and `explain_image_text` explain a text, an image, a language model's answer or
a similarity in one call, and `shapley_values` any function of masks. They give a `Result` to print,
plot and save. `explain_dataset` goes through a whole dataset. For tables and SHAP's plots, use
`shap_adapters.GEFAExplainer`.
"""

from typing import TYPE_CHECKING

from captum_gefa._lazy import lazy_names

if TYPE_CHECKING:
    from captum_gefa.attr import GEEX, GEFA, KernelShap, ShapleyValueSampling
    from captum_gefa.datasets import explain_dataset as explain_dataset
    from captum_gefa.datasets import read_dataset as read_dataset
    from captum_gefa.explain.causal import asymmetric_shapley_values, causal_shapley_values
    from captum_gefa.explain.function import shapley_values
    from captum_gefa.explain.generation import explain_generation
    from captum_gefa.explain.image import explain_image
    from captum_gefa.explain.image_text import explain_image_text
    from captum_gefa.explain.ranking import deletion_ranking
    from captum_gefa.explain.text import explain_text
    from captum_gefa.models.served import Served
    from captum_gefa.result import Result
    from captum_gefa.result.citations import Citation, Source
    from captum_gefa.result.cost import Cost
    from captum_gefa.result.importance import Importance
    from captum_gefa.result.top import Top

# Without explain_dataset and read_dataset, so that `import *` needs no extra.
__all__ = [
    "GEEX",
    "GEFA",
    "Citation",
    "Cost",
    "Importance",
    "KernelShap",
    "Result",
    "Served",
    "ShapleyValueSampling",
    "Source",
    "Top",
    "asymmetric_shapley_values",
    "causal_shapley_values",
    "deletion_ranking",
    "explain_generation",
    "explain_image",
    "explain_image_text",
    "explain_text",
    "shapley_values",
]

# Nobody waits for a part that they do not use: importing Captum, for one, loads pyplot.
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "GEEX": "attr",
        "GEFA": "attr",
        "Citation": "result.citations",
        "Cost": "result.cost",
        "Importance": "result.importance",
        "Top": "result.top",
        "KernelShap": "attr",
        "Result": "result",
        "Served": "models.served",
        "ShapleyValueSampling": "attr",
        "Source": "result.citations",
        "asymmetric_shapley_values": "explain.causal",
        "causal_shapley_values": "explain.causal",
        "deletion_ranking": "explain.ranking",
        "explain_dataset": "datasets",
        "explain_generation": "explain.generation",
        "explain_image": "explain.image",
        "explain_image_text": "explain.image_text",
        "explain_text": "explain.text",
        "read_dataset": "datasets",
        "shapley_values": "explain.function",
    },
)
