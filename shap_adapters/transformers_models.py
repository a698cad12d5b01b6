"""Transformers pipelines, unwrapped here because SHAP's constructor would call ours again."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import shap
from shap.utils import safe_isinstance
from shap.utils.transformers import is_transformers_lm

from captum_gefa._extras import require
from captum_gefa.games.table_rows import as_array

_CLASSIFIERS = ("TextClassificationPipeline", "ImageClassificationPipeline")


def without_pipeline(model: Any, masker: Any) -> tuple[Any, Any]:
    """The model as SHAP holds it, and the pipeline's tokenizer if there is no other masker."""
    if isinstance(model, shap.models.TransformersPipeline):
        return model, model.inner_model.tokenizer if masker is None else masker
    if not safe_isinstance(model, "transformers.pipelines.Pipeline"):
        return model, masker
    masker = model.tokenizer if masker is None else masker
    if is_transformers_lm(model.model):
        return model.model, masker
    if not _classifies(model):
        raise TypeError(
            f"model is a {model.task} pipeline, which has no fixed outputs to explain; wrap it "
            "in a function that returns a row of numbers for each input"
        )
    return shap.models.TransformersPipeline(model), masker


def pipeline_function(model: Any) -> Callable[[Any], Any] | None:
    """For SHAP's wrapper of a classifier, a function that scores every class, in batches."""
    if type(model) is shap.models.TransformersPipeline and _classifies(model.inner_model):
        return partial(_scores, model.inner_model, model.inner_model.model, model.rescale_to_logits)
    return None


def _classifies(pipeline: Any) -> bool:
    return any(kind.__name__ in _CLASSIFIERS for kind in type(pipeline).__mro__)


def _scores(pipeline: Any, network: Any, logits: bool, rows: Any) -> Any:
    """SHAP's wrapper scores 0 for the classes that the pipeline's own `top_k` leaves out."""
    config = network.config
    if pipeline.tokenizer is None:
        answers = pipeline(_pictures(rows), top_k=config.num_labels, batch_size=len(rows))
    else:
        pads = None not in (pipeline.tokenizer.pad_token, getattr(config, "pad_token_id", None))
        answers = pipeline(list(map(str, rows)), top_k=None, batch_size=len(rows) if pads else 1)
    labels = [config.id2label[column] for column in range(config.num_labels)]
    by_label = ({entry["label"]: entry["score"] for entry in answer} for answer in answers)
    scores = np.array([[answer[label] for label in labels] for answer in by_label])
    return np.log(scores / (1 - scores)) if logits else scores


def _pictures(rows: Any) -> list[Any]:
    pixels = as_array("X", rows)
    if pixels.dtype != np.uint8:
        raise ValueError(f"an image pipeline needs uint8 pixels in X, not {pixels.dtype}")
    return list(map(require("PIL.Image", "vision").fromarray, pixels))
