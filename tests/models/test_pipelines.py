"""A pipeline is explained as it answers: against enumeration of its own calls."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers
from torch.testing import assert_close

from captum_gefa import GEFA, Result, explain_generation, explain_image, explain_text
from tests.reference import exact_shapley
from tests.text_models import build, classifier, language_model

TEXT = "not good film"
close = partial(assert_close, atol=1e-5, rtol=0, check_dtype=False)


def made(task, model_and_tokenizer, **settings):
    model, tokenizer = model_and_tokenizer
    return transformers.pipeline(task, model, tokenizer=tokenizer, device="cpu", **settings)


def enumerated(score, text=TEXT):
    words = np.array(text.split())

    def value(masks):
        return torch.tensor(np.array([score(" ".join(words[mask.numpy()])) for mask in masks]))

    return exact_shapley(value, len(words))


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"function_to_apply": "sigmoid"},
        {"function_to_apply": "none"},
        {"top_k": 1},
        {"truncation": True, "max_length": 8, "padding": "max_length"},
    ],
)
def test_a_classifiers_settings(settings, bound):
    pipeline = made("text-classification", classifier(), **{} if bound else settings)
    pipeline = partial(pipeline, **settings) if bound else pipeline

    def score(text):
        found = {own["label"]: own["score"] for own in pipeline([text], top_k=None)[0]}
        return [found[name] for name in ("sad", "flat", "glad")]

    close(explain_text(pipeline, TEXT).values[0], enumerated(score))


@pytest.mark.parametrize("multi_label", [False, True])
def test_zero_shot_topics(multi_label):
    labels = {"contradiction": 0, "neutral": 1, "entailment": 2}
    names = {"label2id": labels, "id2label": dict(enumerate(labels))}
    model = build(transformers.AutoModelForSequenceClassification, "bert", **names)
    topics = ["plot", "acting"]
    settings = {"candidate_labels": topics, "multi_label": multi_label}
    pipeline = made("zero-shot-classification", model, **settings)

    def score(text):
        found = pipeline(text or " ")
        return [found["scores"][found["labels"].index(topic)] for topic in topics]

    result = explain_text(pipeline, TEXT)
    assert result.output_names == topics
    close(result.values[0], enumerated(score))
    with pytest.raises(ValueError, match="candidate_labels"):
        explain_text(made("zero-shot-classification", model), TEXT)


def test_entities(pretrained, tmp_path):
    name, text = pretrained("dslim/bert-base-NER"), "Anna left Paris"
    pipeline = transformers.pipeline("ner", name, aggregation_strategy="simple", device="cpu")

    def score(text):
        found = {(own["word"], own["entity_group"]): own["score"] for own in pipeline(text or " ")}
        return [found.get(key, 0) for key in (("Anna", "PER"), ("Paris", "LOC"))]

    result = explain_text(pipeline, text)
    assert result.output_names == ["Anna", "Paris"]
    close(result.values[0], enumerated(score, text))
    explain_text(pipeline, text, target="Paris", n_samples=4).save(tmp_path / "first")
    rest = explain_text(pipeline, text, target="Paris", resume=Result.load(tmp_path / "first"))
    close(rest.values[0], result.values[0, 1])
    with pytest.raises(ValueError, match="finds no entity"):
        explain_text(pipeline, "it rained")


def test_embeddings():
    pipeline = made("feature-extraction", build(transformers.AutoModel, "bert"))

    def score(text):
        part, whole = (torch.tensor(pipeline(own))[0].mean(0) for own in (text, TEXT))
        return float(torch.cosine_similarity(part, whole, dim=0))

    result = explain_text(pipeline, [TEXT, "dull plot"])
    close(result[0].values.flatten(), enumerated(score))
    close(result.output.flatten(), torch.ones(2))


class QuestionAnsweringPipeline(transformers.Pipeline):
    """Answers as the pipeline of transformers 4 does, which version 5 no longer has."""

    def _sanitize_parameters(self, top_k=1):
        return {}, {}, {"top_k": top_k}

    def __call__(self, question, context, **settings):
        return super().__call__((question, context), **settings)

    def preprocess(self, pair):
        return self.tokenizer(*pair, return_tensors="pt")

    def _forward(self, inputs):
        words = inputs["token_type_ids"][0].nonzero()[:-1, 0]
        scores = self.model(**inputs).start_logits[0, words].softmax(0)
        return {"ids": inputs["input_ids"][0, words], "scores": scores}

    def postprocess(self, found, top_k):
        best = found["scores"].argsort(descending=True)[:top_k]
        answers = self.tokenizer.convert_ids_to_tokens(found["ids"][best])
        scores = found["scores"][best].tolist()
        return [{"answer": a, "score": s} for a, s in zip(answers, scores, strict=True)]


def test_question_answering():
    model, tokenizer = build(transformers.AutoModelForQuestionAnswering, "bert")
    kind = getattr(transformers, "QuestionAnsweringPipeline", QuestionAnsweringPipeline)
    pipeline = kind(model=model.float(), tokenizer=tokenizer, device="cpu")
    best = pipeline(question="who", context=TEXT, top_k=50)[0]
    result = explain_text(pipeline, "who", text_pair=TEXT)
    assert result.output_names == [best["answer"]]
    close(result.output.item(), best["score"])
    close(result.values.sum().item(), best["score"])
    with pytest.raises(ValueError, match="takes the context as text_pair"):
        explain_text(pipeline, TEXT)


def test_a_generators_prefix_and_settings():
    model, tokenizer = language_model("llama")
    settings = {"prefix": " a plot", "do_sample": False, "repetition_penalty": 5.0}
    pipeline = made("text-generation", (model, tokenizer), **settings)
    answer = pipeline(" who is", max_new_tokens=4, return_tensors=True)[0]["generated_token_ids"]
    result = explain_generation(pipeline, " who is", max_new_tokens=4)
    spans = [(8, 11), (12, 14)]
    plain = explain_generation(
        model, " a plot who is", tokenizer, answer=answer[-4:], players=spans
    )
    assert result.player_names == [["who", "is"]]
    close(result.values, plain.values)


def test_a_generators_lengths():
    short = made("text-generation", language_model("llama"), do_sample=False, max_length=6)
    assert explain_generation(short, " who is").values.shape == (1, 1 + 4, 2)
    with pytest.raises(ValueError, match="would cut it to 1"):
        explain_generation(partial(short, truncation=True, max_length=1), " who is")


def test_a_pipelines_method_stands_for_it():
    pipeline = made("text-classification", classifier())
    close(explain_text(pipeline.predict, TEXT).values, explain_text(pipeline, TEXT).values)


def test_another_calls_pipeline_is_refused_with_that_calls_name():
    reader, writer = made("text-classification", classifier()), language_model()
    with pytest.raises(TypeError, match="explain it with explain_generation"):
        explain_text(made("text-generation", writer), TEXT)
    with pytest.raises(TypeError, match="explain it with explain_text"):
        explain_generation(reader, TEXT)
    with pytest.raises(TypeError, match="explain it with explain_text"):
        explain_image(reader, np.zeros((8, 8, 3), np.uint8))
    with pytest.raises(TypeError, match="explain it with explain_text"):
        GEFA(reader).attribute(torch.ones(1, 3))
    with pytest.raises(TypeError, match="wrap it in a function"):
        explain_text(made("fill-mask", build(transformers.AutoModelForMaskedLM, "bert")), TEXT)
