"""Transformers pipelines, unwrapped here because SHAP's constructor would call ours again."""

from typing import Any

import numpy as np
import shap
from shap.utils.transformers import is_transformers_lm

from captum_gefa.models.pipelines import Pipeline, Scorer, classifying


def without_pipeline(model: Any, masker: Any) -> tuple[Any, Any]:
    """The model as SHAP holds it, and the pipeline's tokenizer if there is no other masker."""
    if isinstance(model, shap.models.TransformersPipeline):
        return model, model.inner_model.tokenizer if masker is None else masker
    if (pipeline := Pipeline.of(model)) is None:
        return model, masker
    masker = pipeline.source.tokenizer if masker is None else masker
    if not is_transformers_lm(pipeline.network):
        return shap.models.Model(classifying(model)), masker
    if pipeline.prompting["prefix"]:
        raise pipeline.refusal(" with a prefix, which SHAP's wrapper of a language model drops")
    return pipeline.network, masker


def pipeline_function(model: Any) -> Scorer | None:
    """For SHAP's wrapper of a classifier, which scores 0 beyond `top_k`: every class's score."""
    if type(model) is shap.models.Model and isinstance(model.inner_model, Scorer):
        return model.inner_model
    if type(model) is not shap.models.TransformersPipeline:
        return None
    scorer = classifying(model.inner_model)
    return _LogOdds(scorer) if scorer and model.rescale_to_logits else scorer


class _LogOdds(Scorer):
    def __init__(self, scorer: Scorer) -> None:
        super().__init__(scorer.pipeline)
        self.scorer, self.names = scorer, scorer.names

    def __call__(self, rows: Any) -> Any:
        scores = np.asarray(self.scorer(rows), np.float64)
        return np.log(scores / (1 - scores))
