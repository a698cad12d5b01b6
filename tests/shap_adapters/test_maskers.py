from functools import partial

import numpy as np
import pandas as pd
import pytest
import shap

from captum_gefa import Result
from shap_adapters import GEFAExplainer, to_explanation
from tests.reference import exact_shapley
from tests.shap_adapters.helpers import (
    Counted,
    image_masker,
    probabilities,
    sentiment,
    table,
    tangled,
)

close = partial(np.testing.assert_allclose, atol=1e-6)


def definition(model, masker, row, elements):
    """Exact values, asking the masker about one coalition at a time."""

    def value(masks):
        return np.array([model(*masker(mask[elements], row))[0] for mask in masks.numpy()])

    return exact_shapley(value, elements.max() + 1).numpy().T


@pytest.mark.parametrize("link", [shap.links.identity, shap.links.logit])
@pytest.mark.parametrize("n_references", [1, 6])
def test_a_function_that_masks_agrees_with_the_table(link, n_references):
    background, x = table(n_references, 4, seed=1), table(2, 4)
    model = Counted(probabilities)
    explainer = GEFAExplainer(model, lambda mask, row: np.where(mask, row, background), link=link)
    ours = explainer(pd.DataFrame(x, columns=list("abcd")), max_evals=16, batch_size=4)
    close(ours.values, GEFAExplainer(probabilities, background, link=link)(x).values)
    assert ours.feature_names == list("abcd")
    assert (model.rows, max(model.batches)) == (2 * 16 * n_references, 4)
    for max_evals in 2, 3, 9:
        model.batches.clear()
        explainer(x[:1], max_evals=max_evals)
        assert model.rows <= max_evals * n_references


def test_a_masker_that_writes_in_place_changes_nothing():
    def masker(mask, row):
        row[~mask] = 0
        return row[None]

    x = np.array([[1.0, 2, 3]])
    close(GEFAExplainer(lambda rows: rows.sum(1), masker)(x).values, [[1, 2, 3]])
    assert x.tolist() == [[1, 2, 3]]


def test_a_subclass_that_masks_in_its_own_way_is_called():
    class Halving(shap.maskers.Independent):
        def __call__(self, mask, x):
            return np.where(mask, x, x / 2)[None]

    ours = GEFAExplainer(lambda rows: rows.sum(1), Halving(np.zeros((1, 2))))(np.array([[2.0, 6]]))
    close(ours.values, [[1, 3]])


def test_several_inputs_give_one_explanation_each():
    def masker(mask, a, b):
        return (a * mask[:2])[None], (b * mask[2:])[None]

    explainer = GEFAExplainer(lambda a, b: a[:, 0] * b[:, 2] + a[:, 1], masker)
    first, second = explainer(np.array([[2.0, 1]]), np.array([[5.0, 5, 3]]))
    close(first.values, [[3, 1]])
    close(second.values, [[0, 0, 3]])
    assert second.data.tolist() == [[5, 5, 3]]


def test_a_fixed_label_is_passed_on():
    masker = shap.maskers.Composite(
        shap.maskers.Independent(np.zeros((2, 2))), shap.maskers.Fixed()
    )
    explainer = GEFAExplainer(lambda x, y: x.sum(1) * y, masker)
    close(explainer(np.array([[1.0, 2]]), np.array([3]))[0].values, [[3, 6]])


def test_texts_agree_with_the_definition(tmp_path):
    texts, masker = ["not good at all", "good fun", "?!", "fun"], shap.maskers.Text()
    explainer = GEFAExplainer(sentiment, masker, output_names=["bad", "good"])
    ours = explainer(pd.Series(texts, index=[9, 8, 7, 6]))
    assert ours.shape == (4, None, 2)
    for i in 0, 1, 3:
        players = np.arange(len(texts[i].split()))
        close(ours[i].values, definition(sentiment, masker, texts[i], players))
        assert ours[i, :, "good"].error_std.shape == players.shape
        assert "".join(ours[i].data) == texts[i]
    assert list(ours[1].feature_names) == ["good", "fun"]
    explainer.result.save(tmp_path / "texts")
    assert list(to_explanation(Result.load(tmp_path / "texts"))[1].data) == ["good ", "fun"]


def test_each_text_has_its_own_top_output():
    explainer = GEFAExplainer(sentiment, shap.maskers.Text(), output_names=["bad", "good"])
    texts = ["not good at all", "good fun"]
    top, whole = explainer(texts, outputs=shap.Explanation.argsort.flip[:1]), explainer(texts)
    for i in range(2):
        assert list(top[i].output_names) == [["bad", "good"][i]]
        close(top[i].values[:, 0], whole[i].values[:, i])


@pytest.mark.parametrize("fill", [7, "blur(3,3)", "inpaint_telea"])
def test_each_patch_shares_its_value_among_its_pixels(fill):
    images = np.random.default_rng(0).integers(0, 255, (3, 4, 6, 3)).astype(float)
    patches = np.repeat(np.array([[0, 0, 0, 1, 1, 1]] * 3 + [[2, 2, 2, 3, 3, 3]])[..., None], 3, 2)

    def model(x):
        return tangled(x / 1000)

    model = Counted(model)
    ours = GEFAExplainer(model, image_masker(fill, (4, 6, 3)), groups=3)(images)
    assert model.rows == 3 * 2**4 + 6
    assert ours.values.shape == ours.error_std.shape == ours.data.shape == images.shape
    for image, values in zip(images, ours.values, strict=True):
        exact = definition(model, image_masker(fill, (4, 6, 3)), image, patches.ravel())
        close(values, (exact / np.bincount(patches.ravel()))[patches])


@pytest.mark.parametrize(
    "masker", [partial(image_masker, 0, (2, 3, 1)), partial(np.zeros, (1, 2, 3, 1))]
)
def test_each_image_can_have_its_own_segments(masker):
    images = np.array([[[1.0, 3, 5], [5, 5, 9]], [[2, 2, 2], [2, 2, 2]]])[..., None]
    explainer = GEFAExplainer(lambda x: x.sum((1, 2, 3)), masker(), groups=lambda x: x[..., 0] > 4)
    ours = explainer(images)
    close(ours.values[..., 0], [[[2, 2, 6], [6, 6, 6]], [[2, 2, 2], [2, 2, 2]]])
    close(explainer.result.values, [[4, 24], [12, 0]])


def test_a_large_image_is_cut_into_patches_by_default():
    model = Counted(lambda x: x[:, :4, :4].sum((1, 2, 3)))
    explainer = GEFAExplainer(model, image_masker(0, (32, 32, 3)), seed=0)
    ours = explainer(np.ones((1, 32, 32, 3)), max_evals=300, batch_size=50)
    assert explainer.result.values.shape == (1, 64)
    assert (model.rows, max(model.batches)) == (300, 50)
    assert ours.values[0, :4, :4].min() > 0.9


@pytest.mark.parametrize(
    ("masker", "rows", "message"),
    [
        (shap.maskers.Text, "one text", r"pass \[X\]"),
        (shap.maskers.Text, ["text", None], "row 1 of X must be a text"),
        (shap.maskers.Text, [], "not 0"),
        (lambda: np.multiply, np.ones((1, 2)), "a batch of rows"),
        (shap.maskers.Text, ["text", ""], "row 1 of X is blank"),
        (lambda: lambda mask, text: [text], ["text"], "shap.maskers.Text"),
        (lambda: lambda mask, x: np.ones((1 + mask.sum(), 2)), np.ones((1, 2)), "same length"),
        (partial(image_masker, 0, (4, 6, 3)), np.ones((1, 5, 6, 3)), "not the masker's"),
    ],
)
def test_bad_input_is_named(masker, rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GEFAExplainer(pytest.fail, masker())(rows)


def test_an_explanation_too_large_is_refused_and_its_result_kept(monkeypatch):
    monkeypatch.setattr("shap_adapters.explanation.MAX_VALUES", 100)
    explainer = GEFAExplainer(lambda x: x.sum((1, 2, 3)), image_masker(0, (4, 6, 3)), groups=3)
    with pytest.raises(ValueError, match="144 values, past the limit"):
        explainer(np.ones((2, 4, 6, 3)))
    close(to_explanation(explainer.result[1]).values, np.ones((1, 4, 6, 3)))
