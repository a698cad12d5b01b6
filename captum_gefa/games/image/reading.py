"""Reading an image as users have it: a path, a PIL image, an array or a tensor."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa._extras import require
from captum_gefa._warn import warn

#: The largest image that is read, and the largest that a model is given, in pixels.
MAX_PIXELS = 2**26
MAX_MODEL_PIXELS = 2**24


def is_batch(image: Any) -> bool:
    return is_list(image) or getattr(image, "ndim", 0) == 4


def is_list(items: Any) -> bool:
    """Whether this is a list, or a table's column of paths, images or texts."""
    kind = getattr(getattr(items, "dtype", None), "kind", None)
    return isinstance(items, list | tuple) or (kind in ("O", "U", "T") and items.ndim == 1)


def named_images(image: Any) -> list[tuple[str, Any]]:
    """Each image of a list or batch, or the only one, with what error messages call it."""
    if not is_batch(image):
        return [("image", image)]
    if not len(image):
        raise ValueError("image: there is no image to explain")
    return [(f"image {number}", one) for number, one in enumerate(image)]


def is_picture(image: Any) -> bool:
    """Whether this is a path or a PIL image."""
    return isinstance(image, str | os.PathLike) or hasattr(image, "getexif")


def read_pixels(name: str, image: Any) -> Tensor:
    """(channels, height, width) in the image's own units and dtype."""
    if is_picture(image):
        with opened(name, image) as picture:
            pixels = _from_pil(name, picture)
    elif isinstance(image, Tensor | np.ndarray):
        pixels = _from_array(name, image)
    else:
        raise TypeError(
            f"{name} must be a path, a PIL image, an array or a tensor, not {type(image).__name__}"
        )
    if not pixels.numel():
        raise ValueError(f"{name} has no pixels")
    if pixels.is_complex() or (pixels.is_floating_point() and not pixels.isfinite().all()):
        raise ValueError(f"{name} must hold finite real numbers")
    return pixels


def to_unit_range(name: str, pixels: Tensor) -> Tensor:
    """Floats from 0 to 1, in one channel or three. Transparent parts lie on white."""
    if len(pixels) > 4:
        raise ValueError(
            f"{name} has {len(pixels)} channels, and a photograph at most 4; "
            "if it is already the model's input, pass preprocess=False"
        )
    white = {torch.bool: 1, torch.uint16: 65535}.get(pixels.dtype, 255)
    white = 1 if pixels.is_floating_point() else white
    unit = pixels.to(torch.promote_types(pixels.dtype, torch.float32)) / white
    if not in_unit_range(unit):
        raise ValueError(
            f"{name} runs from {unit.min() * white:.4g} to {unit.max() * white:.4g}, but "
            f"{str(pixels.dtype).removeprefix('torch.')} pixels must run from 0 to {white}; "
            "if it is already the model's input, pass preprocess=False"
        )
    if pixels.dtype == torch.uint16 and 0 < unit.max() < 1 / 16:
        warn(
            f"{name} reaches only {unit.max() * white:.0f} of 65,535, so the model sees it nearly "
            "black; if it has 12 bits or fewer, divide it by its own white level"
        )
    if len(unit) in (2, 4):
        return unit[:-1] * unit[-1] + (1 - unit[-1])
    return unit


def in_unit_range(pixels: Tensor) -> bool:
    """Whether all values lie from 0 to 1, up to the rounding of a resize."""
    return bool(pixels.min() >= -1e-4 and pixels.max() <= 1 + 1e-4)


def with_channels(unit: Tensor, channels: int | None) -> Tensor:
    """Grey as three channels, or colour as one, if that is what the model takes."""
    if channels == 3 and len(unit) == 1:
        return unit.expand(3, -1, -1)
    if channels == 1 and len(unit) == 3:
        return (unit * unit.new_tensor([0.299, 0.587, 0.114])[:, None, None]).sum(0, keepdim=True)
    return unit


def to_bytes(unit: Tensor) -> Tensor:
    """(height, width, channels) uint8, on the CPU."""
    return (unit * 255).round_().clamp_(0, 255).byte().permute(1, 2, 0).contiguous().cpu()


def to_pil(unit: Tensor, shape: torch.Size) -> Any:
    """A PIL image of this (channels, height, width), to which `unit` broadcasts."""
    pil = require("PIL.Image", "vision")
    image = pil.fromarray(to_bytes(unit.expand(shape[0], -1, -1)).squeeze(2).numpy())
    return image.resize((shape[2], shape[1]), pil.Resampling.NEAREST)


def check_size(name: str, height: int, width: int, limit: int = MAX_PIXELS) -> None:
    if height * width > limit:
        raise ValueError(f"{name} is {width} x {height}; the limit is {limit:,} pixels")


@contextmanager
def opened(name: str, picture: Any) -> Iterator[Any]:
    """The PIL image of a path or a PIL image, which may not have read its file yet.

    A fault in reading it, also within the block, names the argument.
    """
    is_path = isinstance(picture, str | os.PathLike)
    path = Path(picture).expanduser() if is_path else getattr(picture, "filename", "") or "it"
    if is_path and not os.path.isfile(path):
        raise FileNotFoundError(f"{name}: there is no file {path}")
    pil = require("PIL.Image", "vision")
    try:
        with pil.open(path) if is_path else nullcontext(picture) as image:
            yield image
    except (OSError, SyntaxError, pil.DecompressionBombError) as error:
        raise ValueError(f"{name}: {path} cannot be read as an image ({error})") from error


def _from_pil(name: str, image: Any) -> Tensor:
    """The image the right way up, as a viewer shows it."""
    check_size(name, image.height, image.width)
    image = require("PIL.ImageOps", "vision").exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's conversions would clip
        array = np.asarray(image)
        fits = array.size and array.min() >= 0 and array.max() <= 65535
        if fits and (image.mode != "I" or array.max() > 255):
            array = array.astype(np.uint16)
        return _from_array(name, array)
    if image.mode != "F":
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        image = image.convert(mode + "A" * image.has_transparency_data)
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def _from_array(name: str, image: Tensor | np.ndarray) -> Tensor:
    if image.ndim not in (2, 3):
        raise ValueError(f"{name} must have 2 or 3 axes, not shape {tuple(image.shape)}")
    if isinstance(image, Tensor):
        pixels = image.detach()
    elif image.dtype.kind in "buif":
        pixels = torch.from_numpy(np.array(image, image.dtype.newbyteorder("="), order="C"))
    else:
        raise TypeError(f"{name} must hold real numbers, not {image.dtype}")
    if pixels.ndim == 2:
        pixels = pixels[None]
    else:
        first, last = (pixels.shape[axis] <= 4 for axis in (0, -1))
        # Where the shape does not say, arrays have their channels last and tensors first.
        if last if first != last else isinstance(image, np.ndarray):
            pixels = pixels.permute(2, 0, 1)
    check_size(name, *pixels.shape[1:])
    return pixels
