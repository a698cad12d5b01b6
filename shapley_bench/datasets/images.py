"""Image files that are read when they are indexed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa._extras import require

#: Bytes of decoded images that one `Images` keeps.
_KEPT = 2**28


class Images:
    """Image files that index like a float32 (n, 3, height, width) tensor with values in [0, 1].

    `images[3]` is one image, `images[:8]` and `images[[0, 5]]` are batches, and `a + b` joins two.

    Attributes
    ----------
    paths : list of Path
        The files, which are read when they are indexed.
    size : (height, width)
        In pixels.
    crop : bool
        Whether the centre is cut out. If not, an image is stretched to the size.
    """

    def __init__(self, paths: Iterable[Path], size: tuple[int, int], *, crop: bool = True) -> None:
        self.paths, self.size, self.crop = list(paths), size, crop
        self._kept: dict[Path, np.ndarray] = {}

    @property
    def shape(self) -> torch.Size:
        """(n, 3, height, width)."""
        return torch.Size((len(self), 3, *self.size))

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"Images({len(self):,} files at {self.size[0]} x {self.size[1]})"

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __add__(self, other: Images) -> Images:
        if not isinstance(other, Images):
            return NotImplemented
        if (self.size, self.crop) != (other.size, other.crop):
            raise ValueError("only Images of the same size and crop can be joined")
        return Images(self.paths + other.paths, self.size, crop=self.crop)

    def __getitem__(self, index: Any) -> Tensor:
        rows = self._rows(index)
        pixels = np.empty((rows.size, 3, *self.size), np.uint8)
        for place, row in enumerate(rows.flat):
            pixels[place] = self._pixels(self.paths[row])
        batch = torch.from_numpy(pixels).to(torch.float32).div_(255)
        return batch.view(*rows.shape, 3, *self.size)

    def take(self, indices: Any) -> Images:
        """Return some of these `Images`, still unread.

        Parameters
        ----------
        indices : slice, mask, or sequence of int
            Their positions.
        """
        return Images((self.paths[i] for i in self._rows(indices).flat), self.size, crop=self.crop)

    def _identity(self) -> list[Any]:
        """What stands for the pixels in a hash."""
        return [self.size, self.crop, [(path.name, path.stat().st_size) for path in self.paths]]

    def _rows(self, index: Any) -> np.ndarray:
        if isinstance(index, tuple):
            raise IndexError("Images take one index; write images[rows][:, channel]")
        if isinstance(index, int | slice):
            return np.asarray(range(len(self))[index], np.int64)
        rows = np.asarray(index.cpu() if isinstance(index, Tensor) else index)
        return np.asarray(np.arange(len(self))[rows if rows.size else rows.astype(np.int64)])

    def _pixels(self, path: Path) -> np.ndarray:
        if (pixels := self._kept.get(path)) is None:
            pixels = _read(path, self.size, self.crop)
            if len(self._kept) * pixels.nbytes < _KEPT:
                self._kept[path] = pixels
        return pixels


def unreadable(path: Path) -> bool:
    """Whether a file's first bytes are not those of an image that can be opened."""
    pil = require("PIL.Image", "bench")
    try:
        pil.open(path).close()
    except (OSError, ValueError, pil.DecompressionBombError):
        return True
    return False


def _read(path: Path, size: tuple[int, int], crop: bool) -> np.ndarray:
    pil, operations = require("PIL.Image", "bench"), require("PIL.ImageOps", "bench")
    try:
        with pil.open(path) as file:
            file.draft(None, (2 * max(size),) * 2)  # a large JPEG is decoded at a smaller scale
            image = _rgb(operations.exif_transpose(file), pil)
    except (OSError, ValueError, SyntaxError, pil.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as an image ({error})") from error
    resize = operations.fit if crop else pil.Image.resize
    return np.asarray(resize(image, size[::-1], pil.Resampling.BICUBIC)).transpose(2, 0, 1)


def _rgb(image: Any, pil: Any) -> Any:
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow's own conversion clips deep greys at 255.
        values = np.asarray(image, float)
        white = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values are outside 0 to {white}; save it with 8 or 16 bits")
        image = pil.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = pil.alpha_composite(pil.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
