"""An image as the model receives it, and the baselines and segmentations that go with it."""

import math
import os
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.games.image import reading as image_input
from captum_gefa.games.image.blur import blur
from captum_gefa.games.image.models import Transform
from captum_gefa.games.image.reading import read_pixels, to_pil, to_unit_range, with_channels


class Canvas:
    """One image after preprocessing.

    The transform is a black box. What it does to a black and to a white image gives its
    normalisation, and what it does to stripes gives its geometry.

    Parameters
    ----------
    name : str
        What error messages call the image.
    transform : callable or None
        None gives the model the image at its own size, from 0 to 1.
    channels : int or None
        The channels that the model takes, if known.
    as_is : bool
        The image is already the model's input.
    """

    def __init__(
        self, name: str, image: Any, transform: Transform | None, channels: int | None, as_is: bool
    ) -> None:
        pixels = read_pixels(name, image)
        self.name, self._transform = name, transform
        self._as_is = as_is or (transform is None and _is_model_input(pixels, channels))
        if not self._as_is:
            pixels = with_channels(to_unit_range(name, pixels), channels)
        self._shape, self._dtype = pixels.shape, pixels.dtype
        #: (channels, height, width): the model's input.
        self.inputs = self._prepare(pixels).contiguous()
        self.size = (self.inputs.shape[1], self.inputs.shape[2])
        image_input.check_size(f"{name}, for the model,", *self.size, image_input.MAX_MODEL_PIXELS)
        if transform is not None and not self.inputs.isfinite().all():
            raise ValueError(f"preprocess returned NaN or infinity for {name}")
        if transform is not None and not torch.equal(self.inputs, self._prepare(pixels)):
            raise ValueError(
                "preprocess is random; pass the transform for evaluation, not training"
            )

    @cached_property
    def shown(self) -> Tensor:
        """(height, width, 1 or 3) uint8: what the model sees, in ordinary colours."""
        unit = self.inputs.float()
        if self._transform is not None:
            black, white = (
                level.flatten(1).median(1).values[:, None, None] for level in self._ends
            )
            if ((white - black).abs() > 0).all():
                return image_input.to_bytes(_grey_or_rgb((unit - black) / (white - black)))
        if not image_input.in_unit_range(unit):
            unit = (unit - unit.min()) / (unit.max() - unit.min()).clamp(min=1e-30)
        return image_input.to_bytes(_grey_or_rgb(unit))

    def baseline(self, baseline: Any) -> Tensor:
        """The model's input with every player absent."""
        if isinstance(baseline, str) and baseline == "blur":
            return blur(self.inputs)
        pixels = _colour(baseline, self._as_is)
        if pixels is None:
            batch_of_one = getattr(baseline, "ndim", 0) == 4 and len(baseline) == 1
            pixels = read_pixels("baseline", baseline[0] if batch_of_one else baseline)
        if not self._as_is:
            pixels = with_channels(to_unit_range("baseline", pixels), self._shape[0])
        elif not isinstance(baseline, Real | list | tuple | Tensor | np.ndarray):
            raise ValueError(
                "baseline: the image is already the model's input, so the baseline must be "
                "'blur', numbers or a tensor in the same units"
            )
        inputs = self._prepare(self._fitted(pixels)).to(self.inputs.device)
        if inputs.shape != self.inputs.shape or not inputs.isfinite().all():
            raise ValueError("baseline: preprocess gives it another shape than the image, or NaN")
        return inputs

    def warp(self, ids: Tensor) -> Tensor:
        """Resize and crop a (height, width) map as the image was. Padding gets -1."""
        if ids.shape == self._shape[1:] and self._transform is not None:
            black, white = self._ends
            warped = ids[self._sources(0), self._sources(1)]
            return warped.masked_fill(((white - black).sum(0) == 0).cpu(), -1)
        if ids.shape != self.size:
            raise ValueError(
                f"players must have the image's height and width {tuple(self._shape[1:])} or the "
                f"model's {self.size}, not shape {tuple(ids.shape)}"
            )
        return ids

    def _prepare(self, pixels: Tensor) -> Tensor:
        """The model's input for pixels that broadcast to the image's shape."""
        if self._transform is None:
            return pixels.expand(self._shape)
        return self._transform(to_pil(pixels, self._shape))

    def _fitted(self, pixels: Tensor) -> Tensor:
        """A baseline in the image's own dtype, and of its size unless it is one colour."""
        if len(pixels) not in (1, self._shape[0]):
            raise ValueError(f"baseline has {len(pixels)} channels, and the image {self._shape[0]}")
        if pixels.shape[1:] not in ((1, 1), self._shape[1:]):
            pixels = torch.nn.functional.interpolate(
                pixels[None].float(), self._shape[1:], mode="bilinear", antialias=True
            )[0]
            pixels = pixels if self._dtype.is_floating_point else pixels.round()
        cast = pixels.to(self._dtype)
        if not self._dtype.is_floating_point and not torch.equal(cast.double(), pixels.double()):
            raise ValueError(f"baseline does not fit the image's dtype, {self._dtype}")
        return cast

    @cached_property
    def _ends(self) -> tuple[Tensor, Tensor]:
        black, white = (torch.full((1, 1, 1), level) for level in (0.0, 1.0))
        return self._prepare(black).float(), self._prepare(white).float()

    def _sources(self, axis: int) -> Tensor:
        """The original row (axis 0) or column (1) that each of the model's pixels comes from.

        The stripes are a Gray code, so a bit lost to interpolation moves a pixel only slightly.
        """
        black, white = self._ends
        if not (white - black).abs().sum() > 0:
            raise ValueError(f"players: with this preprocess, give it the model's size {self.size}")
        length = self._shape[1 + axis]
        codes = torch.arange(length) ^ (torch.arange(length) >> 1)
        sources = torch.zeros(self.size, dtype=torch.long)
        for bit in reversed(range((length - 1).bit_length())):
            stripes = ((codes >> bit) & 1).float().unsqueeze(1 - axis)[None]
            seen = self._prepare(stripes).float()
            lit = (seen - white).abs().sum(0) < (seen - black).abs().sum(0)
            sources = 2 * sources + ((sources & 1) ^ lit.cpu())
        return sources.clamp(max=length - 1)


def _is_model_input(pixels: Tensor, channels: int | None) -> bool:
    """Whether this is no photograph: normalised already, or with channels of another meaning."""
    if not pixels.is_floating_point():
        return False
    other_channels = len(pixels) > 4 or channels == len(pixels) not in (1, 3)
    return other_channels or not image_input.in_unit_range(pixels)


def _grey_or_rgb(unit: Tensor) -> Tensor:
    return unit if len(unit) in (1, 3) else unit.mean(0, keepdim=True)


def _colour(baseline: Any, as_is: bool) -> Tensor | None:
    """A colour as an image of one pixel, or None if the baseline is no colour."""
    if isinstance(baseline, str) and not Path(baseline).expanduser().is_file():
        from matplotlib.colors import is_color_like, to_rgb

        if not is_color_like(baseline):
            raise ValueError(
                f"baseline must be 'blur', a colour or an image file, not {baseline!r}"
            )
        baseline = to_rgb(baseline)
    if isinstance(baseline, Tensor | np.ndarray) and baseline.ndim < 2:
        baseline = baseline.tolist()
    if isinstance(baseline, os.PathLike) or not isinstance(baseline, Real | list | tuple):
        return None
    levels = list(baseline) if isinstance(baseline, list | tuple) else [baseline]
    if not levels or not all(isinstance(level, Real) and math.isfinite(level) for level in levels):
        raise ValueError("baseline: a colour is one finite number, or one for each channel")
    colour = torch.tensor([float(level) for level in levels], dtype=torch.float64)[:, None, None]
    if as_is:
        return colour
    if colour.max() > 1 and all(isinstance(level, Integral) for level in levels):
        colour /= 255
    if len(colour) not in (1, 3) or not image_input.in_unit_range(colour):
        raise ValueError(
            "baseline: a colour is one or three numbers from 0 to 1, or integers up to 255, "
            f"not {baseline!r}"
        )
    return colour
