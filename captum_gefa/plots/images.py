"""A signed overlay on an image."""

from typing import TYPE_CHECKING, Any

import numpy as np

from captum_gefa._help import documented
from captum_gefa.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@documented(style.PARAMETERS)
def overlay(
    image: Any,
    values: Any,
    *,
    std_error: Any = None,
    label: str = "Shapley value",
    ax: "Axes | None" = None,
) -> "Axes":
    """Tint a grey copy of an image, red where values are positive and blue where negative.

    It returns the matplotlib axes. The strongest 0.5% of pixels may pass the end of the scale.

    Parameters
    ----------
    image : array, Tensor or PIL image
        (height, width), or with an axis of channels first or last, on any scale. A PIL image's EXIF
        tag is not applied.
    values : array or Tensor
        (height, width): the value of each pixel's player. Or (channels, height, width): channels
        that all repeat one map count once, and others are added. Both may be batches of one.
    std_error : array or Tensor, optional
        (height, width).
        {std_error}
    """
    values = _by_pixel(style.as_array("values", values, None))
    grey = _grey(image, values.shape)
    errors = style.as_errors(std_error, values)
    height, width = values.shape
    ax = style.axes(ax, 5.6, float(np.clip(4.4 * height / width, 2, 7)) + 0.3)
    # A few extreme pixels would leave all the others white, so they go past the scale's end.
    sizes = np.abs(values)
    limit = np.quantile(sizes, 0.995, method="higher") or sizes.max()
    scale = style.signed_scale(limit)
    kept, legend = style.fading(values, errors, limit)
    tints = kept * values.clip(-limit, limit)
    strength = np.abs(tints) / (limit or 1)
    # The image only shades the colours, so that they still match the colour bar.
    shade = 1 - (0.7 - 0.35 * strength) * (1 - grey)
    ax.imshow(scale.to_rgba(tints)[..., :3] * shade[..., None])
    ax.set_axis_off()
    ends = "both" if limit < sizes.max() else "neither"
    style.colour_bar(ax, scale, label, legend, pad=0.03, extend=ends)
    return ax


def _by_pixel(values: np.ndarray) -> np.ndarray:
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    if values.ndim == 3 and len(values) <= 4:
        values = values[0] if (values == values[:1]).all() else values.sum(0)
    if values.ndim != 2:
        raise ValueError(
            "values must be one image's (height, width) or (channels, height, width), "
            f"not shape {values.shape}"
        )
    return values


def _grey(image: Any, size: tuple[int, ...]) -> np.ndarray:
    """The image's brightness, stretched to run from 0 to 1."""
    if hasattr(image, "convert"):
        image = image.convert("F")
    grey = style.as_array("image", image, None)
    grey = grey[0] if grey.ndim == 4 and len(grey) == 1 else grey
    if grey.ndim == 3 and grey.shape[:2] == size:
        grey = np.moveaxis(grey, -1, 0)
    if grey.ndim not in (2, 3) or grey.shape[-2:] != size:
        raise ValueError(
            f"image must have the values' size {size}, not shape {tuple(np.shape(image))}"
        )
    if grey.ndim == 3:
        grey = grey[: 3 if len(grey) > 2 else 1].mean(0)
    return (grey - grey.min()) / np.ptp(grey) if np.ptp(grey) else np.ones(size)
