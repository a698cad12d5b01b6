"""Hugging Face pipelines, called with their own settings and read as scores."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from captum_gefa._extras import require
from captum_gefa.models.forms import as_array

TEXT, IMAGE, ZERO_SHOT = "TextClassification", "ImageClassification", "ZeroShotClassification"
ANSWERS, ENTITIES, EMBEDDING = "QuestionAnswering", "TokenClassification", "FeatureExtraction"
GENERATION = "TextGeneration"

#: By the name of a pipeline's class: its kind, and the call that explains it.
_KINDS: dict[str, tuple[str | None, str | None]] = {
    **{kind: (kind, "explain_text") for kind in (TEXT, ZERO_SHOT, ANSWERS, ENTITIES, EMBEDDING)},
    IMAGE: (IMAGE, "explain_image"),
    GENERATION: (GENERATION, "explain_generation"),
    "Text2TextGeneration": (GENERATION, "explain_generation"),
    "ZeroShotImageClassification": (None, "explain_image_text(pipeline.model, image, text)"),
}
_NOT_FOR_GENERATE = {
    *("generation_config", "prefix_length", "num_return_sequences"),
    *("transformers_version", "_from_model_config"),
}


class Pipeline:
    """A pipeline with its settings: those it was built with, and those that a `partial` binds."""

    def __init__(self, source: Any, keywords: dict[str, Any]) -> None:
        self.source, self.keywords, self.network = source, keywords, source.model
        names = (kind.__name__.removesuffix("Pipeline") for kind in type(source).__mro__)
        self.kind, self._call = next((_KINDS[n] for n in names if n in _KINDS), (None, None))
        #: A subclass may read and answer in its own way, so only calling it shows how.
        self.is_stock = type(source).__module__.startswith("transformers.")
        before, self._forward, after = source._sanitize_parameters(**keywords)
        self.reading = source._preprocess_params | before
        self.answering = source._postprocess_params | after

    @staticmethod
    def of(model: Any) -> "Pipeline | None":
        keywords = {}
        if isinstance(model, partial) and not model.args:
            model, keywords = model.func, model.keywords
        if getattr(model, "__name__", None) in ("__call__", "predict", "transform"):
            model = getattr(model, "__self__", model)
        is_pipeline = all(hasattr(model, n) for n in ("_sanitize_parameters", "_preprocess_params"))
        return Pipeline(model, keywords) if is_pipeline else None

    @property
    def problem_type(self) -> str:
        """What a classifier makes of its logits, in the words of a model's configuration.

        Versions of transformers differ in that, so its last step is tried on made-up logits.
        """
        logits = torch.linspace(3, 2, self.network.config.num_labels)[None]
        made_up = require("transformers.modeling_outputs", "text").SequenceClassifierOutput
        best = self.source.postprocess(made_up(logits=logits), **self.answering | {"top_k": 1})
        score = (best[0] if isinstance(best, list) else best)["score"]
        if math.isclose(score, 3, rel_tol=1e-4):
            return "regression"
        is_sigmoid = math.isclose(score, float(logits[0, 0].sigmoid()), rel_tol=1e-4)
        return "multi_label_classification" if is_sigmoid else "single_label_classification"

    @property
    def reads_plainly(self) -> bool:
        """Whether its model gets just the tokenizer's ids, perhaps cut to a length."""
        own = {name for name, value in self.reading.items() if value not in (None, False)}
        usual = self.reading.get("truncation") in (None, False, True, "longest_first")
        usual = usual and self.reading.get("padding") != "max_length"
        return self.is_stock and usual and own <= {"truncation", "max_length", "padding"}

    @property
    def cut_length(self) -> int | None:
        """The most tokens that it reads, if it cuts a longer text."""
        cuts = self.reading.get("truncation")
        most = self.reading.get("max_length")
        if cuts or (cuts is None and most and not self.reading.get("padding")):
            return most or self.source.tokenizer.model_max_length
        return None

    @property
    def prompting(self) -> dict[str, Any]:
        """A generator's `prefix`, `add_special_tokens`, `tools` and `documents`."""
        reading = self.reading | self.reading.get("tokenizer_encode_kwargs", {})
        return {"prefix": getattr(self.source, "prefix", None)} | reading

    @property
    def generating(self) -> dict[str, Any]:
        """The arguments for `generate` that it was given."""
        given = getattr(self.source, "_generate_kwargs", None)
        if given is None:  # transformers 4 keeps them in a configuration, among its own defaults
            defaults = self.source._default_generation_config.to_diff_dict()
            own = self.source.generation_config.to_diff_dict()
            given = {k: v for k, v in own.items() if defaults.get(k) != v}
        elif "generation_config" in given:
            given = given["generation_config"].to_diff_dict() | given
        given = given | self.source._forward_params | self._forward
        return {name: value for name, value in given.items() if name not in _NOT_FOR_GENERATE}

    def bare_network(self, kind: str) -> Any:
        """The model inside, for a call that takes the pipeline's steps itself."""
        self.require(kind)
        if not self.is_stock and any(
            map(self._overrides, ("preprocess", "_forward", "postprocess"))
        ):
            raise TypeError(
                f"model is a {type(self.source).__name__} with steps of its own, which this call "
                "would skip; pass its .model, or a function of it to GEFAExplainer or explain_text"
            )
        return self.network

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.source(*inputs, **self.keywords | options)

    def require(self, *kinds: str) -> None:
        """Refuse a pipeline of another kind, and name the call that explains it."""
        if self.kind not in kinds:
            raise self.refusal()

    def _overrides(self, step: str) -> bool:
        return not getattr(self.source, step).__module__.startswith("transformers.")

    def refusal(self, why: str = "") -> TypeError:
        task = f"{self.source.task} pipeline" if self.source.task else type(self.source).__name__
        if self._call is not None:
            return TypeError(f"model is a {task}{why}; explain it with {self._call}")
        return TypeError(
            f"model is a {task}, which has no fixed outputs to explain; wrap it in a function "
            "that returns a row of numbers for each input, for explain_text, explain_image or "
            "shapley_values"
        )


class Scorer:
    """A function from a list of a pipeline's inputs to (inputs, outputs) scores."""

    names: list[str] | None = None

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.network = pipeline.network if isinstance(pipeline.network, nn.Module) else None

    def __call__(self, rows: Any) -> Any:
        return self.pipeline(list(rows))


class _Classes(Scorer):
    """Every class's score, also of those that the pipeline's own `top_k` leaves out."""

    names: list[str]

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        config = pipeline.network.config
        self.names = [config.id2label[column] for column in range(config.num_labels)]

    def __call__(self, rows: Any) -> Any:
        if self.pipeline.kind == IMAGE:
            answers = self.pipeline(_pictures(rows), top_k=len(self.names), batch_size=len(rows))
        else:
            texts = [_text_or_pair(row) for row in texts_of(self.pipeline, rows)]
            answers = self.pipeline(texts, top_k=None, batch_size=self._batch_size(len(texts)))
        if not (isinstance(answers[0], list) and isinstance(answers[0][0], dict)):
            return answers  # a subclass's own numbers
        by_label = [{entry["label"]: entry["score"] for entry in answer} for answer in answers]
        if not self.pipeline.is_stock and not by_label[0].keys() <= set(self.names):
            self.names = sorted(by_label[0])
        return np.array([[row.get(name, 0) for name in self.names] for row in by_label], np.float32)

    def _batch_size(self, n_texts: int) -> int:
        pad_id = getattr(self.pipeline.network.config, "pad_token_id", None)
        return 1 if None in (self.pipeline.source.tokenizer.pad_token, pad_id) else n_texts


class _Topics(Scorer):
    """A zero-shot pipeline's candidate labels, in the order in which they were given."""

    names: list[str]

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self.names = list(pipeline.reading.get("candidate_labels", ()))
        if not self.names:
            raise ValueError(
                "model is a zero-shot pipeline without topics; build it with candidate_labels=, "
                "or pass functools.partial(pipeline, candidate_labels=[...]) to explain_text"
            )

    def __call__(self, rows: Any) -> Any:
        texts = texts_of(self.pipeline, rows)
        if not isinstance(texts[0], str):
            raise ValueError("text_pair: a zero-shot pipeline reads one text")
        answers = (self.pipeline(text or " ") for text in texts)  # it refuses an empty one
        scores = (dict(zip(own["labels"], own["scores"], strict=True)) for own in answers)
        return np.array([[row[name] for name in self.names] for row in scores], np.float32)


def classifying(model: Any) -> Scorer | None:
    """The scores of a pipeline whose outputs are the same for every input; None for no pipeline."""
    if (pipeline := Pipeline.of(model)) is None:
        return None
    if pipeline.kind is None and not pipeline.is_stock:
        return Scorer(pipeline)
    pipeline.require(TEXT, IMAGE, ZERO_SHOT)
    return _Topics(pipeline) if pipeline.kind == ZERO_SHOT else _Classes(pipeline)


def texts_of(pipeline: Pipeline, rows: Any) -> Sequence[Any]:
    """Strings, or pairs of them."""
    texts = rows.tolist() if hasattr(rows, "tolist") else rows
    if not isinstance(texts, list) or not isinstance(texts[0], str | tuple):
        raise pipeline.refusal(", which reads texts and not numbers")
    return texts


def _text_or_pair(row: Any) -> Any:
    return row if isinstance(row, str) else {"text": row[0], "text_pair": row[1]}


def _pictures(rows: Any) -> list[Any]:
    pixels = np.asarray(as_array(rows))
    if pixels.dtype != np.uint8:
        raise ValueError(
            f"an image pipeline needs uint8 pixels, not {pixels.dtype}; explain_image takes any"
        )
    return list(map(require("PIL.Image", "vision").fromarray, pixels))
