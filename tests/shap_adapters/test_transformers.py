import io
from functools import partial

import numpy as np
import pytest
import shap
import torch
import transformers

from shap_adapters import GEFAExplainer
from tests.shap_adapters.helpers import image_masker

close = partial(np.testing.assert_allclose, atol=1e-3)


@pytest.fixture(scope="module")
def classifier(pretrained):
    name = pretrained("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    return transformers.pipeline("sentiment-analysis", name, device="cpu")


def test_a_text_pipeline_scores_every_class_and_keeps_our_options(classifier):
    explainer = GEFAExplainer(classifier, seed=3, max_evals=16)
    ours = explainer(["not bad at all", "dreadful"])
    assert (explainer.result.seed, explainer.result.n_queries.tolist()) == (3, [16, 4])
    assert ours.output_names == ["NEGATIVE", "POSITIVE"]
    assert list(ours[0].data) == ["", "not ", "bad ", "at ", "all", ""]
    assert not ours[0].values[[0, -1]].any()
    close(ours[0].values.sum(1), 0)  # what one class gains, the other loses
    total = ours[1, :, "NEGATIVE"].values.sum() + ours.base_values[1, 0]
    close(total, classifier("dreadful")[0]["score"])
    assert "POSITIVE" in shap.plots.text(ours, display=False)


def test_shaps_wrapper_of_a_pipeline_keeps_its_logits(classifier):
    wrapped = shap.models.TransformersPipeline(classifier, rescale_to_logits=True)
    ours = GEFAExplainer(wrapped)(["so so"])
    best = wrapped(["so so"])[0].max()
    close(sorted(ours.values[0].sum(0) + ours.base_values[0]), [-best, best])


def test_a_language_model_is_explained_on_each_token_of_its_answer(pretrained):
    name = pretrained("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    explainer = GEFAExplainer(model, tokenizer)
    assert isinstance(explainer.masker, shap.maskers.OutputComposite)
    prompts, answers = ["Capital of France", "Two dogs"], [" is Paris", " ran far away"]
    ours = explainer(prompts, answers)
    assert explainer.result.n_queries.tolist() == [14, 4]
    for i, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
        assert list(ours[i].output_names) == answer.split()
        scores = explainer.model(np.array([prompt]), np.array([answer]))[0]
        close(ours[i].values.sum(0) + ours[i].base_values, scores)
        assert ours[i].error_std.shape == (len(prompt.split()), len(scores))
    assert "Paris" in shap.plots.text(ours[0], display=False)

    model.config.task_specific_params["text-generation"] = {"max_new_tokens": 2, "do_sample": False}
    model.config.is_decoder = True  # or under transformers 4, SHAP takes the prompt for an output
    generator = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
    model.generation_config.update(max_new_tokens=2, do_sample=False)
    ids = model.generate(**tokenizer("Two dogs", return_tensors="pt"))[0, 2:]
    generated = GEFAExplainer(generator)(["Two dogs"])
    assert generated.output_names == [tokenizer.decode(i).strip() for i in ids]


def test_an_image_pipeline_is_explained_and_saved():
    labels = dict(enumerate("abcdefg"))  # more than the pipeline's five
    config = transformers.ResNetConfig(
        embedding_size=4,
        hidden_sizes=[8],
        depths=[1],
        id2label=labels,
        label2id={name: i for i, name in labels.items()},
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    pipeline = transformers.pipeline(
        "image-classification", network, image_processor=processor, device="cpu"
    )
    images = np.random.default_rng(0).integers(0, 255, (1, 16, 16, 3), dtype=np.uint8)
    file = io.BytesIO()
    GEFAExplainer(pipeline, image_masker(0, (16, 16, 3)), groups=8).save(file)
    ours = GEFAExplainer.load(io.BytesIO(file.getvalue()))(images)
    assert ours.output_names == list("abcdefg")
    scores = network(**processor(images[0], return_tensors="pt")).logits.softmax(1).detach()
    np.testing.assert_allclose(ours.values.sum((1, 2, 3)) + ours.base_values, scores, atol=1e-6)


def test_other_pipelines_are_refused(classifier):
    features = transformers.pipeline(
        "feature-extraction", classifier.model.distilbert, tokenizer=classifier.tokenizer
    )
    with pytest.raises(TypeError, match="feature-extraction pipeline"):
        GEFAExplainer(features)
