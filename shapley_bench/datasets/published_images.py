"""ImageNette, Oxford-IIIT Pet, an ImageNet sample and Cats vs Dogs, whole or as samples."""

import math
from pathlib import Path

import torch

from shapley_bench.datasets.dataset import Dataset, Split
from shapley_bench.datasets.image_files import image_files
from shapley_bench.datasets.splits import cut, halves, shuffled, three_ways

_IMAGENETTE = {
    "n01440764": "tench",
    "n02102040": "English springer",
    "n02979186": "cassette player",
    "n03000684": "chain saw",
    "n03028079": "church",
    "n03394916": "French horn",
    "n03417042": "garbage truck",
    "n03425413": "gas pump",
    "n03445777": "golf ball",
    "n03888257": "parachute",
}
#: The GEFA paper validates and tests on 400 cats and dogs each.
_HELD_OUT_PETS = 800


def imagenette(folder: Path, seed: int) -> Dataset:
    train, held_out = (_by_folder(folder / own, [*_IMAGENETTE], seed) for own in ("train", "val"))
    names = list(_IMAGENETTE.values())
    return Dataset("imagenette", "image", train, *halves(held_out), class_names=names)


def cats_dogs(folder: Path, seed: int) -> Dataset:
    train = _by_folder(folder / "train", ["cats", "dogs"], seed)
    held_out = _by_folder(folder / "validation", ["cats", "dogs"], seed)
    held_out = held_out.take(range(min(len(held_out), _HELD_OUT_PETS)))
    return Dataset("cats_dogs", "image", train, *halves(held_out), class_names=["cat", "dog"])


def pet(folder: Path, seed: int) -> Dataset:
    """The annotated images, or all if there are no annotations, split 80/10/10."""
    paths = image_files(folder / "images")
    lists = [folder / "annotations" / f"{part}.txt" for part in ("trainval", "test")]
    if all(own.exists() for own in lists):
        lines = [line for own in lists for line in own.read_text("utf-8").splitlines()]
        listed = {line.split()[0] for line in lines if line.strip()}
        paths = [path for path in paths if path.stem in listed]
        if lost := sorted(listed - {path.stem for path in paths}):
            raise FileNotFoundError(f"{folder} lacks {len(lost)} listed images, such as {lost[0]}")
    breeds = [path.stem.rpartition("_")[0].replace("_", " ") for path in paths]
    names = sorted(set(breeds), key=str.casefold)
    whole = shuffled(_labelled(paths, breeds, names), seed)
    train, held_out = cut(whole, 2 * math.ceil(len(whole) / 10))
    return Dataset("pet", "image", train, *halves(held_out), class_names=names)


def imagenet(folder: Path, seed: int) -> Dataset:
    """Files named <wnid>_<name>. A class's index is the rank of its wnid, as in every model."""
    paths = [path for path in image_files(folder) if path.stem[1:9].isdecimal()]
    wnids = [path.stem[:9] for path in paths]
    names = {path.stem[:9]: path.stem[10:].replace("_", " ") for path in paths}
    if len(names) != 1000:
        raise ValueError(f"{folder} has images of {len(names):,} of ImageNet's 1,000 classes")
    splits = three_ways(_labelled(paths, wnids, sorted(names)), seed)
    return Dataset("imagenet", "image", *splits, class_names=[names[key] for key in sorted(names)])


def _labelled(paths: list[Path], labels: list[str], classes: list[str]) -> Split:
    return Split(paths, torch.tensor([classes.index(label) for label in labels]))


def _by_folder(folder: Path, classes: list[str], seed: int) -> Split:
    """The images in a subfolder for each class, shuffled."""
    paths, labels = [], []
    for name in classes:
        if not (own := image_files(folder / name)):
            raise FileNotFoundError(f"there are no images in {folder / name}")
        paths += own
        labels += [name] * len(own)
    return shuffled(_labelled(paths, labels, classes), seed)
