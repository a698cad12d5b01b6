"""Finding image files."""

import os
from pathlib import Path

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
    for root, folders, files in os.walk(folder.absolute(), followlinks=True):
        above = {own.resolve() for own in (Path(root), *Path(root).parents)}  # links may loop
        inside = [name for name in folders if not hidden(name)]
        folders[:] = [name for name in inside if Path(root, name).resolve() not in above]
        paths = (Path(root, name) for name in files if not hidden(name))
        found += [path for path in paths if path.suffix.lower() in SUFFIXES]
        if len(found) > MOST_IMAGES:
            raise ValueError(f"{folder} holds more than the {MOST_IMAGES:,} images that are read")
    return sorted(found, key=lambda path: path.parts)
