import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from PIL import Image
from torchvision import transforms

from captum_gefa import Result, explain_image
from tests.reference import exact_shapley

PHOTO = np.random.default_rng(0).integers(0, 256, (12, 18, 3), dtype=np.uint8)
UNIT = torch.from_numpy(PHOTO).permute(2, 0, 1) / 255


def total(images):
    return images.double().sum((1, 2, 3))


def recording(model=total):
    def call(images):
        call.rows.extend(images)
        return model(images)

    call.rows = []
    return call


def ends(image, **arguments):
    """What the model gets with all players and with none."""
    model = recording()
    explain_image(model, image, n_samples=2, **{"baseline": 0, **arguments})
    return model.rows


@pytest.fixture(scope="module")
def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(3, 4, 5), torch.nn.Tanh(), torch.nn.Flatten()
        return torch.nn.Sequential(*layers, torch.nn.Linear(4 * 8 * 14, 5)).eval()


def test_patches_match_enumeration_with_a_plain_loop(network):
    def value(masks):
        images = torch.full((len(masks), 3, 12, 18), 0.5)
        for row, patch in masks.nonzero().tolist():
            top, left = 7 * (patch // 3), 7 * (patch % 3)
            images[row, :, top : top + 7, left : left + 7] = UNIT[:, top : top + 7, left : left + 7]
        return network(images).softmax(1)[:, [3, 0]]

    result = explain_image(
        network, PHOTO, patch_size=7, baseline=0.5, target=[3, 0], scale="probability"
    )
    torch.testing.assert_close(result.values[0], exact_shapley(value, 6), atol=1e-6, rtol=0)
    assert result.player_names[0][5] == "row 1, column 2"
    assert result.attributions.shape == (1, 2, 3, 12, 18)


@given(st.integers(1, 12), st.integers(1, 18), st.integers(3, 20), st.integers(3, 20))
def test_patches_tile_any_size(height, width, down, across):
    image = UNIT[:, :height, :width]
    result = explain_image(
        total, image.numpy().transpose(1, 2, 0), patch_size=(down, across), baseline=0
    )
    tiles = [tile.sum() for band in image.split(down, 1) for tile in band.split(across, 2)]
    torch.testing.assert_close(result.values[0].float(), torch.stack(tiles), atol=1e-3, rtol=1e-4)


def test_every_form_of_an_image_reads_alike(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "photo.PNG")
    exif = Image.Exif()
    exif[0x0112] = 6  # taken with the camera on its side
    Image.fromarray(np.rot90(PHOTO)).save(tmp_path / "turned.png", exif=exif)
    forms = [
        *(tmp_path / "photo.PNG", str(tmp_path / "turned.png")),
        *(Image.fromarray(PHOTO).convert(mode) for mode in ("RGB", "RGBA", "CMYK")),
        *(PHOTO.astype(int), PHOTO / 255, PHOTO[::-1].copy()[::-1], PHOTO.transpose(2, 0, 1)),
        *(UNIT, UNIT[None], UNIT.permute(1, 2, 0), torch.from_numpy(PHOTO)),
        (PHOTO.astype(np.uint16) * 257).astype(">u2"),
    ]
    for form in forms:
        torch.testing.assert_close(ends(form)[0], UNIT)


def test_grey_images_fit_the_models_channels(network, tmp_path):
    grey = PHOTO[..., 0]
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    expected = network(UNIT[None, [0, 0, 0]])[:, 0].detach()
    for form in (grey, grey[..., None], Image.fromarray(grey).convert("LA"), tmp_path / "deep.png"):
        assert ends(form)[0].shape == (1, 12, 18)
        result = explain_image(network, form, target=0, n_samples=2)
        torch.testing.assert_close(result.output.float(), expected)


def test_transparent_parts_are_white():
    image = np.dstack([PHOTO, np.full((12, 18), 255, np.uint8)])
    image[:6, :, 3] = 0
    for form in (image, Image.fromarray(image)):
        seen = ends(form)[0]
        assert (seen[:, :6] == 1).all()
        torch.testing.assert_close(seen[:, 6:], UNIT[:, 6:])


@pytest.mark.parametrize(
    "red",
    [
        "red",
        "#ff0000",
        (255, 0, 0),
        (1.0, 0, 0),
        np.array([255, 0, 0]),
        Image.new("RGB", (5, 7), "red"),
    ],
)
def test_a_baseline_is_normalised_like_the_image(red):
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
    expected = torch.tensor([2.0, -2, -2])[:, None, None].expand(3, 12, 18)
    torch.testing.assert_close(ends(PHOTO, preprocess=steps, baseline=red)[1], expected)


def test_the_blurred_baseline():
    image = UNIT.repeat(1, 3, 3)
    expected = transforms.functional.gaussian_blur(image, 31, 5.0)
    torch.testing.assert_close(ends(image, baseline="blur")[1], expected)


def test_the_models_own_input_is_left_alone():
    bands = torch.arange(7 * 8 * 9.0).reshape(7, 8, 9)
    whole, empty = ends(bands, preprocess=False, baseline=-3)
    assert torch.equal(whole, bands)
    assert (empty == -3).all()
    assert torch.equal(ends(4 * UNIT - 2)[0], 4 * UNIT - 2)


def test_parts_that_equal_the_baseline_cost_nothing():
    other = PHOTO.copy()
    other[0, 0] = other[-1, -1] = 0
    result = explain_image(total, PHOTO, baseline=other)
    assert (int(result.n_queries), int(result.values.count_nonzero())) == (4 + 6, 2)


def test_superpixels_follow_an_edge():
    image = np.zeros((60, 60, 3), np.uint8)
    image[:, :23], image[:, 23:] = (255, 0, 0), (0, 0, 255)
    result = explain_image(
        lambda x: x[:, 0].sum((1, 2)), image, players="superpixels", n_superpixels=9, baseline=0
    )
    heat = result.attributions[0, 0]
    assert (heat[:, :22] > 50).all()
    assert (heat[:, 24:].abs() < 50).all()


@pytest.mark.parametrize("side", [40, 400])
def test_a_segmentation_is_resized_and_cropped_with_the_image(side):
    ids = np.full((120, 240), -1)
    ids[:, :20], ids[20:70, 90:130], ids[70:, 130:170] = 3, 7, 50
    image = np.dstack([ids == 3, ids == 7, ids == 50]) * 1.0
    geometry = [transforms.Resize(side), transforms.CenterCrop(side), transforms.Pad(2)]
    steps = transforms.Compose([*geometry, transforms.ToTensor()])
    result = explain_image(
        lambda x: x.sum((2, 3)), image, steps, players=ids, baseline=0, target=[1, 2]
    )
    assert result.player_names == [["segment 3", "segment 7", "segment 50"]]
    shares = result.values[0] / result.output[0, :, None]
    torch.testing.assert_close(shares, torch.eye(3)[1:].double(), atol=0.08, rtol=0)
    assert result.n_queries == 4 + 6  # the crop removed segment 3


def test_a_segmentation_file_is_read_as_ids_not_colours(tmp_path):
    ids = Image.fromarray(np.tile(np.uint8([1, 4]).repeat(9), (12, 1)))
    ids.putpalette([9] * 15)
    ids.save(tmp_path / "ids.png")
    result = explain_image(total, PHOTO, players=str(tmp_path / "ids.png"), baseline=0)
    assert result.player_names == [["segment 1", "segment 4"]]
    assert float(result.values[0, 0]) == pytest.approx(float(UNIT[..., :9].sum()))


def test_the_predicted_class_costs_no_query_and_survives_resuming(network, tmp_path):
    model = recording(network)
    first = explain_image(model, PHOTO, n_samples=30, batch_size=1, seed=0)
    first.save(tmp_path / "first")
    more = explain_image(model, PHOTO, n_samples=60, resume=Result.load(tmp_path / "first"))
    assert len(model.rows) - more.n_resume_queries == more.n_queries == 60
    top = int(network(UNIT[None]).argmax())
    assert more.output_names == [f"class {top}"]
    named = explain_image(network, PHOTO, target=top, n_samples=30, seed=0)
    named = explain_image(network, PHOTO, target=top, n_samples=60, resume=named)
    torch.testing.assert_close(more.values, named.values, atol=1e-4, rtol=0)
    for name, change in {"baseline": "black", "target": 0, "scale": "probability"}.items():
        with pytest.raises(ValueError, match=f"different {name}"):
            explain_image(network, PHOTO, resume=first, **{name: change})


def test_several_images_each_have_their_own_size_and_target():
    result = explain_image(
        lambda x: x.sum((2, 3)), [PHOTO, PHOTO[:6]], patch_size=6, baseline=0, target=[0, 2]
    )
    assert result[1].values.shape == (1, 3)
    sums = torch.stack([UNIT[0].sum(), UNIT[2, :6].sum()])
    torch.testing.assert_close(result.values.sum(1).float(), sums)


def test_the_picture_shows_what_the_model_saw():
    steps = [transforms.CenterCrop(10), transforms.ToTensor(), transforms.Normalize(0.4, (1, 2, 3))]
    result = explain_image(total, PHOTO, transforms.Compose(steps), patch_size=5)
    np.testing.assert_array_equal(result._parts[0].description.data["image"][0], PHOTO[1:11, 4:14])
    assert result.plot(ax=Figure().add_subplot()).images[0].get_array().shape == (10, 10, 3)
    assert "<img" in result._repr_html_()


NOISE = transforms.Compose([transforms.ToTensor(), torch.rand_like])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": "nowhere.jpg"}, "image: there is no file"),
        ({"image": __file__}, "cannot be read as an image"),
        ({"image": []}, "no image"),
        ({"image": [PHOTO, None]}, "image 1 must be a path"),
        ({"image": PHOTO * np.nan}, "finite"),
        ({"image": PHOTO[:0]}, "no pixels"),
        ({"image": np.zeros(5)}, "2 or 3 axes"),
        ({"image": torch.zeros(()).expand(5000, 5000)}, "the limit is"),
        ({"image": PHOTO * 1.0, "preprocess": transforms.ToTensor()}, "preprocess=False"),
        ({"image": [PHOTO] * 2, "target": [1, 2, 3]}, "target has 3 entries"),
        ({"image": [PHOTO] * 2, "target": [1, [2, 3]]}, "lists of one length"),
        ({"players": "nowhere.png"}, "players: there is no file"),
        ({"preprocess": NOISE}, "preprocess is random"),
        ({"preprocess": transforms.Resize(5)}, "preprocess must return"),
        ({"players": "squares"}, "players must be one of"),
        ({"players": np.zeros((5, 5), int)}, "players must have"),
        ({"players": PHOTO[..., 0] / 255}, "integer ids"),
        ({"players": "pixels", "patch_size": 4}, "patch_size needs"),
        ({"n_superpixels": 4}, "n_superpixels needs"),
        ({"smoothing": 2}, "smoothing needs"),
        ({"patch_size": 0}, "patch_size must be at least 1"),
        ({"baseline": "blurry"}, "baseline must be 'blur'"),
        ({"baseline": (300, 0, 0)}, "baseline: a colour"),
        ({"baseline": 0.5, "preprocess": False}, "baseline does not fit"),
        ({"target": "cat"}, "names no classes"),
        ({"scale": "odds"}, "scale must be one of"),
        ({"n_samples": 1}, "minimum is 2"),
    ],
)
def test_bad_input_is_named_before_any_query(arguments, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        explain_image(pytest.fail, **{"image": PHOTO, **arguments})


def test_bad_outputs_are_named(network):
    with pytest.raises(ValueError, match="target 5 does not fit"):
        explain_image(network, PHOTO, target=5)
    with pytest.raises(ValueError, match="NaN for image 1"):
        explain_image(lambda x: x.mean((2, 3)) / x.mean((2, 3)), [PHOTO, 0 * PHOTO], n_samples=2)


def test_a_tables_column_of_paths_is_a_batch(tmp_path):
    paths = [str(tmp_path / name) for name in ("bright.png", "dim.png")]
    for path, pixels in zip(paths, (PHOTO, PHOTO // 2), strict=True):
        Image.fromarray(pixels).save(path)
    for column in (pd.Series(paths, index=[1, 0]), np.array(paths)):
        sums = explain_image(total, column, n_samples=2).output * 255
        np.testing.assert_allclose(sums, [PHOTO.sum(), (PHOTO // 2).sum()], rtol=1e-6)


def test_a_file_cut_short_is_named_also_when_pillow_opened_it(tmp_path):
    path = tmp_path / "cut.png"
    Image.fromarray(PHOTO).save(path)
    path.write_bytes(path.read_bytes()[:-200])
    with Image.open(path) as cut, pytest.raises(ValueError, match=r"image 1: .*cut\.png cannot"):
        explain_image(total, [PHOTO, cut])
    with Image.open(path) as cut, pytest.raises(ValueError, match=r"players: .*cut\.png cannot"):
        explain_image(total, PHOTO, players=cut)


def test_twelve_bits_in_a_file_of_sixteen_get_a_warning(tmp_path):
    Image.fromarray(np.full((4, 4), 4095, np.uint16)).save(tmp_path / "scan.png")
    with pytest.warns(UserWarning, match="reaches only 4095 of 65,535"):
        ends(tmp_path / "scan.png")


def test_a_map_of_ids_as_editors_save_it(tmp_path):
    halves = Image.fromarray(np.tile(np.repeat(np.uint8([0, 200]), 9), (12, 1)))
    for mode in ("L", "LA", "P", "RGB", "RGBA"):
        halves.convert(mode).save(tmp_path / "ids.png")
        result = explain_image(total, PHOTO, players=tmp_path / "ids.png", baseline=0)
        expected = [[PHOTO[:, :9].sum(), PHOTO[:, 9:].sum()]]
        np.testing.assert_allclose(result.values * 255, expected, rtol=1e-6)
    halves.save(tmp_path / "ids.JPG")
    with pytest.raises(ValueError, match="players is a JPEG"):
        explain_image(total, PHOTO, players=tmp_path / "ids.JPG")
    with pytest.raises(ValueError, match="players is a colour picture"):
        explain_image(total, PHOTO, players=Image.fromarray(PHOTO))
