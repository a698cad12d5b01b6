import numpy as np
import pytest
import torch
from PIL import Image

from shapley_bench.datasets import Images, load

COLOURS = {"blue": (0, 0, 255), "red": (255, 0, 0)}


def paint(path, colour):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (6, 4), COLOURS[colour.lower()]).save(path, "PNG")


def by_class(folder, count=5, spelled=str):
    for colour in COLOURS:
        for i in range(count):
            paint(folder / spelled(colour) / f"{i}.{('png', 'PNG', 'Jpg')[i % 3]}", colour)


def checked_sizes(folder, **options):
    """Every image must have the colour that its label names."""
    dataset = load(folder, image_size=4, **options)
    splits = dataset.train, dataset.validation, dataset.test
    assert dataset.class_names == ["blue", "red"]
    for split in splits:
        assert split.x[:][:, 0, 0, 0].tolist() == split.y.tolist()
    return tuple(map(len, splits))


def test_class_subfolders_inside_a_wrapper_among_hidden_files(tmp_path):
    by_class(tmp_path / "unzipped")
    for junk in ("red/._0.png", "red/Thumbs.db", ".cache/a.png", "../__MACOSX/a.png", "notes.txt"):
        (path := tmp_path / "unzipped" / junk).parent.mkdir(exist_ok=True)
        path.write_bytes(b"junk")
    (tmp_path / "unzipped/red/loop").symlink_to(tmp_path / "unzipped")
    assert checked_sizes(tmp_path) == (6, 2, 2)


@pytest.mark.parametrize(
    ("parts", "sizes"),
    [
        (["train"], (6, 2, 2)),
        (["train", "val"], (10, 5, 5)),
        (["Train", "TEST"], (8, 2, 10)),
        (["training", "valid", "test"], (10, 10, 10)),
    ],
)
def test_the_users_own_splits_are_kept(tmp_path, parts, sizes):
    for part in parts:
        by_class(tmp_path / part, spelled=str.upper if part == "TEST" else str)
    assert checked_sizes(tmp_path) == sizes


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("file,label", "images/{i:03}.png,{colour}"),
        ("Photos\nClass;Path", "{colour};C:\\Users\\me\\IMAGES\\{i:03}.PNG"),
        ("id,label", "{i},{colour}"),
        ("", "{i:03}.png\t{colour}"),
    ],
)
def test_a_table_of_labels(tmp_path, head, line):
    colours = list(COLOURS) * 5
    for i, colour in enumerate(colours):
        paint(tmp_path / "images" / f"{i:03}.png", colour)
    lines = [line.format(i=i, colour=colour) for i, colour in enumerate(colours)]
    (tmp_path / "Labels.CSV").write_text("\n".join([head, *lines]), "utf-8-sig")
    assert checked_sizes(tmp_path) == (6, 2, 2)


def test_a_table_with_splits_and_its_mistakes(tmp_path):
    lines = ["file,colour,age,split"]
    for i, colour in enumerate(list(COLOURS) * 5):
        paint(tmp_path / f"{i}.png", colour)
        lines.append(f"{i}.png,{colour},{i / 4},{'train' if i < 5 else 'test'}")
    (table := tmp_path / "photos.csv").write_text("\n".join(lines))
    assert checked_sizes(tmp_path, target="colour") == (4, 1, 5)
    assert sorted(load(tmp_path, target="age").test.y.tolist()) == [1.25, 1.5, 1.75, 2, 2.25]
    mistakes = {"x.png,red": "'x.png' is not there", "1.png,red": "twice", "1.png,": "is empty"}
    for line, message in mistakes.items():
        table.write_text("\n".join([*lines, f"{line},1,test"]))
        with pytest.raises(ValueError, match=f"line 12: .*{message}"):
            load(tmp_path, target="colour")


def read(tmp_path, image, name="a.png", size=(2, 4), **options):
    image.save(tmp_path / name, **options)
    return Images([tmp_path / name], size)[0]


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (Image.new("L", (4, 2), 51), "a.png", [0.2] * 3),
        (Image.new("1", (4, 2), 1), "a.bmp", [1] * 3),
        (Image.new("I;16", (4, 2), 13107), "a.png", [0.2] * 3),
        (Image.new("I;16B", (4, 2), 13107), "a.tif", [0.2] * 3),
        (Image.new("F", (4, 2), 0.2), "a.tif", [0.2] * 3),
        (Image.new("RGBA", (4, 2), (255, 0, 0, 204)), "a.png", [1, 0.2, 0.2]),
        (Image.new("LA", (4, 2), (0, 0)), "a.png", [1] * 3),
        (Image.new("RGB", (4, 2), "red").convert("P"), "a.gif", [1, 0, 0]),
        (Image.new("CMYK", (400, 200), (255, 0, 0, 0)), "a.jpg", [0, 1, 1]),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, image, name, colour):
    np.testing.assert_allclose(read(tmp_path, image, name)[:, 0, 0], colour, atol=0.005)


def test_exif_rotation_and_the_centre_crop(tmp_path):
    upright = np.arange(8, dtype=np.uint8).reshape(2, 4) * 30
    (exif := Image.Exif())[0x0112] = 6
    turned = read(tmp_path, Image.fromarray(np.rot90(upright)), exif=exif)
    np.testing.assert_allclose(turned[0] * 255, upright, atol=1e-4)
    centre = read(tmp_path, Image.fromarray(upright), "b.png", (2, 2))
    np.testing.assert_allclose(centre[0] * 255, upright[:, 1:3], atol=1e-4)


def test_images_index_like_a_tensor(tmp_path):
    by_class(tmp_path)
    images = load(tmp_path, image_size=(4, 6)).train.x
    tensor = torch.stack(list(images))
    assert images.shape == tensor.shape == (6, 3, 4, 6)
    masks = torch.arange(6) > 3
    for index in (1, -1, np.int64(2), torch.tensor(3), slice(1, 5, 2), [4, 0], [], masks):
        assert torch.equal(images[index], tensor[index])
    images[0].zero_()
    assert torch.equal(images[0], tensor[0])
    with pytest.raises(IndexError):
        images[6]


def test_damaged_images_are_named(tmp_path):
    by_class(tmp_path)
    (bad := tmp_path / "red/page.jpg").write_text("<html>")
    with pytest.raises(ValueError, match=r"1 files .* cannot be read .*page\.jpg"):
        load(tmp_path)
    Image.effect_noise((64, 64), 50).save(bad)
    bad.write_bytes(bad.read_bytes()[:1000])
    with pytest.raises(ValueError, match=r"page\.jpg cannot be read .*truncated"):
        Images([bad], (4, 4))[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "no images"),
        (["a.png", "b.png"], r"a\.png has no label"),
        (["red/a.png", "blue/a.png", "stray.png"], r"stray\.png has no label"),
        (["train/red/a.png", "train/blue/a.png", "test/a.png"], r"a\.png has no label"),
        (["train/red/a.png", "extra/red/a.png"], "'extra'"),
        (["train/red/a.png", "test/red/a.png"], "only the class 'red'"),
    ],
)
def test_a_folder_without_clear_labels(tmp_path, files, message):
    for file in files:
        paint(tmp_path / file, "red")
    with pytest.raises(ValueError, match=message):
        load(tmp_path)
