import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from matplotlib.figure import Figure
from PIL import Image

from captum_gefa import explain_image_text
from tests.reference import exact_shapley
from tests.small_clip import small_clip

PHOTO = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
WORDS = ["a", "grey", "cat"]


@pytest.fixture
def clip():
    return small_clip()


@pytest.mark.parametrize(
    ("family", "padding"), [("CLIP", {}), ("Siglip", {"padding": "max_length", "max_length": 40})]
)
def test_values_match_enumeration_through_the_stock_processor(family, padding):
    model, processor = small_clip(family)

    def similarity(mask):
        shown = mask[:2].numpy().repeat(8)[:, None, None]
        text = " ".join(word for word, kept in zip(WORDS, mask[2:], strict=True) if kept)
        inputs = processor(text=[text], images=Image.fromarray(PHOTO * shown), return_tensors="pt")
        inputs |= processor.tokenizer([text], **padding, return_tensors="pt")
        output = model(**inputs)
        return (output.image_embeds * output.text_embeds).sum()

    truth = exact_shapley(lambda masks: torch.stack([similarity(mask) for mask in masks]), 5)
    result = explain_image_text(
        model, PHOTO, " ".join(WORDS), processor, patch_size=(8, 16), baseline="black"
    )
    assert result.player_names == [["row 0, column 0", "row 1, column 0", *WORDS]]
    assert truth.abs().min() > 1e-4
    torch.testing.assert_close(result.values[0], truth, atol=1e-6, rtol=0)


def test_each_distinct_image_and_text_is_encoded_once(clip):
    model, processor = clip
    rows = {"vision_model": [], "text_model": []}
    for name, seen in rows.items():
        getattr(model, name).register_forward_hook(lambda *call, seen=seen: seen.extend(call[2][0]))
    result = explain_image_text(
        model, PHOTO, "a a cat", processor, patch_size=8, n_samples=16, batch_size=10
    )
    assert (int(result.n_queries), len(rows["vision_model"]), len(rows["text_model"])) == (
        16,
        16,
        6,
    )


def test_two_plain_encoders():
    image = np.zeros((8, 16, 3))
    image[:, :8, 0] = image[:, 8:, 2] = 1

    def encode_texts(texts):
        return np.array([["red" in text, 0, "blue" in text] for text in texts], float)

    encoders = (lambda images: images.mean((2, 3)), encode_texts)
    result = explain_image_text(encoders, image, ["a red flag", "blue"], patch_size=8, baseline=0)
    left, right, a, red, flag = result.values[0].tolist()
    assert min(left, red) > 0 > right
    assert (a, flag) == pytest.approx((0, 0))
    assert result[1].values[0].tolist() == pytest.approx([right, left, red])


def test_the_processor_is_found_and_both_halves_are_shown(clip, tmp_path):
    for part in clip:
        part.save_pretrained(tmp_path)
    model = transformers.AutoModel.from_pretrained(tmp_path)
    result = explain_image_text(model, Image.fromarray(PHOTO).convert("L"), "a cat", n_samples=40)
    figure = Figure()
    assert result.plot(ax=figure.add_subplot()).images
    assert {"a", "cat"} <= {text.get_text() for ax in figure.axes for text in ax.texts}
    assert ">cat</span>" in result._repr_html_()
    with pytest.raises(ValueError, match="different image"):
        explain_image_text(model, PHOTO, "a cat", resume=result)


def test_an_empty_text_leaves_the_patches(clip):
    result = explain_image_text(clip[0], PHOTO, "", clip[1], patch_size=8)
    assert (result.values.shape, bool(result.exact)) == ((1, 4), True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": "cat " * 20}, "62 tokens and the model takes 40"),
        ({"text": None}, "text must be a string"),
        ({"text": []}, "0 entries"),
        ({"text": ["a"] * 3, "image": [PHOTO] * 2}, "3 entries for 2 images"),
        ({"processor": None}, "pass its processor"),
        ({"processor": len}, "an image processor and a tokenizer"),
        ({"model": len}, "get_image_features"),
    ],
)
def test_bad_input_is_named(clip, arguments, message):
    given = {"model": clip[0], "image": PHOTO, "text": "a cat", "processor": clip[1]}
    with pytest.raises((ValueError, TypeError), match=message):
        explain_image_text(**given | arguments)


def test_a_tables_column_of_captions_is_a_list():
    def encode_texts(texts):
        return np.array([["red" in text, "green" in text, 0] for text in texts])

    captions = pd.Series(["red", "green"], index=[1, 0])
    encoders = (lambda images: images.mean((2, 3)), encode_texts)
    red = np.ones((6, 6, 3)) * [1, 0, 0]
    assert explain_image_text(encoders, red, captions, n_samples=2).output.tolist() == [1, 0]
