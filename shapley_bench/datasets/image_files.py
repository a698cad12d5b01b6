"""Finding image files and labelling them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from shapley_bench.datasets.dataset import Split
from shapley_bench.datasets.images import Images

MOST_IMAGES = 2_000_000
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".jp2"),
}
_SYSTEM = {"__macosx", "__pycache__", "@eadir", "$recycle.bin"}


def hidden(name: str) -> bool:
    """Whether a system or an editor, and not the user, put this in a folder."""
    return name.startswith((".", "~$")) or name.casefold() in _SYSTEM


def image_files(folder: Path) -> list[Path]:
    """The images at any depth, in an order that is the same on every system."""
    found: list[Path] = []
    above = {str(folder): {os.path.realpath(folder)}}
    for root, folders, files in os.walk(folder, followlinks=True):
        seen, inside = above.pop(root), [name for name in folders if not hidden(name)]
        folders.clear()
        for name in inside:
            if (real := os.path.realpath(path := os.path.join(root, name))) not in seen:
                folders.append(name)
                above[path] = seen | {real}
        paths = (Path(root, name) for name in files if not hidden(name))
        found += [path for path in paths if path.suffix.lower() in SUFFIXES]
        if len(found) > MOST_IMAGES:
            raise ValueError(f"{folder} holds more than the {MOST_IMAGES:,} images that are read")
    return sorted(found, key=lambda path: path.parts)


@dataclass(frozen=True)
class Reading:
    """How images are brought to one size."""

    size: tuple[int, int]
    crop: bool

    def images(self, paths: Sequence[Path]) -> Images:
        return Images(map(Path.absolute, paths), self.size, crop=self.crop)

    def split(self, paths: Sequence[Path], labels: Sequence[str], classes: Sequence[str]) -> Split:
        index = {name: i for i, name in enumerate(classes)}
        y = torch.tensor([index[label] for label in labels], dtype=torch.int64)
        return Split(self.images(paths), y)

    def by_folder(self, folder: Path, classes: Sequence[str]) -> Split:
        """The images in a subfolder for each class."""
        files = {name: image_files(folder / name) for name in classes}
        if empty := [name for name in classes if not files[name]]:
            raise FileNotFoundError(f"there are no images in {folder / empty[0]}")
        labels = [name for name in classes for _ in files[name]]
        return self.split([path for own in files.values() for path in own], labels, classes)
