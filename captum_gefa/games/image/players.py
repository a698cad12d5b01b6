"""Dividing an image into players, and hiding the absent ones."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa._extras import require
from captum_gefa.engine.options import one_of, whole_number
from captum_gefa.games.base import Description, Layout
from captum_gefa.games.image.canvas import Canvas
from captum_gefa.games.image.reading import is_picture, opened
from captum_gefa.storage.fingerprints import digest

KINDS = ("patches", "superpixels", "pixels")
#: By default, patches along the longer side and superpixels in all.
PATCHES_PER_SIDE, SUPERPIXELS = 7, 50
#: Past this many players, they go by their numbers.
MAX_NAMED = 2**18


@dataclass(frozen=True)
class Segments:
    """The players of an image."""

    ids: Tensor  # (height, width) long: each pixel's player, or -1 if it is always present
    count: int
    names: list[str] | None


def find_segments(canvas: Canvas, players: Any, patch_size: Any, n_superpixels: Any) -> Segments:
    """Players from the user's arguments; see `captum_gefa.explain_image`."""
    if isinstance(players, str) and players not in KINDS and Path(players).suffix:
        players = Path(players)
    kind = players if isinstance(players, str) else None
    if kind is not None:
        one_of("players", kind, KINDS)
    if patch_size is not None and kind != "patches":
        raise ValueError("patch_size needs players='patches'")
    if n_superpixels is not None and kind != "superpixels":
        raise ValueError("n_superpixels needs players='superpixels'")
    if kind == "superpixels":
        return _superpixels(canvas.shown, SUPERPIXELS if n_superpixels is None else n_superpixels)
    if kind is None:
        return _given(canvas, players)
    if patch_size is None:
        patch_size = 1 if kind == "pixels" else math.ceil(max(canvas.size) / PATCHES_PER_SIDE)
    return _patches(canvas.size, patch_size)


def _patches(size: tuple[int, int], patch_size: Any) -> Segments:
    """A grid from the top left; the last row and column take what is left."""
    sides = patch_size if isinstance(patch_size, list | tuple) else (patch_size, patch_size)
    if len(sides) != 2:
        raise ValueError(f"patch_size must be a number or (height, width), not {patch_size!r}")
    rows, columns = (
        torch.arange(length) // whole_number("patch_size", side, minimum=1)
        for length, side in zip(size, sides, strict=True)
    )
    n_rows, n_columns = int(rows[-1]) + 1, int(columns[-1]) + 1
    names = None
    if n_rows * n_columns <= MAX_NAMED:
        names = [f"row {row}, column {column}" for row, column in np.ndindex(n_rows, n_columns)]
    return Segments(rows[:, None] * n_columns + columns, n_rows * n_columns, names)


def _superpixels(shown: Tensor, count: Any) -> Segments:
    slic = require("skimage.segmentation", "vision").slic
    count = whole_number("n_superpixels", count, minimum=1)
    # As RGB, since SLIC's compactness is in the units of Lab.
    labels = slic(shown.expand(-1, -1, 3).numpy(), count, compactness=20, sigma=1, start_label=0)
    found, ids = torch.from_numpy(labels).long().unique(return_inverse=True)
    return Segments(ids, len(found), [f"superpixel {i}" for i in range(len(found))])


def _given(canvas: Canvas, segmentation: Any) -> Segments:
    """One player per id that is not negative, in order, even if a crop removes it."""
    labels = _labels(segmentation)
    found, ids = labels.unique(return_inverse=True)
    ids = (ids - int((found < 0).sum())).clamp(min=-1)
    found = found[found >= 0]
    names = [f"segment {i}" for i in found.tolist()] if len(found) <= MAX_NAMED else None
    return Segments(canvas.warp(ids), len(found), names)


def _labels(segmentation: Any) -> Tensor:
    if is_picture(segmentation):
        with opened("players", segmentation) as image:
            segmentation = _ids_of(image)
    if isinstance(segmentation, Tensor):
        segmentation = segmentation.detach().cpu().numpy()
    array = np.asarray(segmentation)
    while array.ndim > 2 and len(array) == 1:
        array = array[0]
    whole = array.dtype.kind in "biu" or (
        array.dtype.kind == "f" and np.isfinite(array).all() and (array == array.round()).all()
    )
    if array.ndim != 2 or not whole:
        raise ValueError(
            f"players must be one of {', '.join(map(repr, KINDS))} or a (height, width) map of "
            f"integer ids, not {array.dtype} of shape {array.shape}"
        )
    return torch.from_numpy(array.astype(np.int64))


def _ids_of(image: Any) -> np.ndarray:
    """A picture's palette indices or grey levels, also where an editor saved them as RGB."""
    if image.format in ("JPEG", "MPO"):
        raise ValueError(
            "players is a JPEG, whose compression makes up ids along every edge; "
            "save the original map as PNG"
        )
    ids = np.atleast_3d(require("PIL.ImageOps", "vision").exif_transpose(image))
    ids = ids[..., :-1] if image.mode in ("LA", "PA", "RGBA") else ids
    if (ids != ids[..., :1]).any():
        raise ValueError("players is a colour picture; give a grey or palette image of the ids")
    return ids[..., 0]


class MaskedImage:
    """An image's players and baseline, on the model's device."""

    def __init__(
        self,
        canvas: Canvas,
        segments: Segments,
        baseline: Any,
        device: torch.device,
        dtype: torch.dtype | None,
    ) -> None:
        dtype = dtype if canvas.inputs.is_floating_point() else None
        self.canvas, self.segments = canvas, segments
        self.inputs = canvas.inputs.to(device, dtype)
        self._given_baseline = canvas.baseline(baseline)
        self._baseline = self._given_baseline.to(device, dtype)
        self._columns = segments.ids.to(device).flatten() + 1
        changed = (self.inputs != self._baseline).any(0).flatten()
        #: (players,) bool: False where a player equals the baseline.
        self.active = self._columns[changed].bincount(minlength=segments.count + 1)[1:] > 0

    def __call__(self, masks: Tensor) -> Tensor:
        """(n, channels, height, width), with the baseline in place of absent players."""
        present = torch.nn.functional.pad(masks, (1, 0), value=True)[:, self._columns]
        return torch.where(present.view(-1, 1, *self.canvas.size), self.inputs, self._baseline)

    def fingerprint(self) -> dict[str, str]:
        return {
            "image": digest(self.canvas.inputs),
            "players": digest(self.segments.ids, self.segments.count),
            "baseline": digest(self._given_baseline),
        }

    def describe(self) -> Description:
        ids = self.segments.ids[None]
        layout = Layout((ids[:, None],), (tuple(self.inputs.shape),))
        data = {"image": self.canvas.shown[None], "segments": ids}
        return Description(self.segments.names, layout=layout, data=data)
