"""The blurred image that stands in for absent pixels."""

import math

import torch
from torch import Tensor

#: The paper's blur, for 299 x 299 pixels: a standard deviation of 5 and a kernel of 31.
PAPER_SIGMA = 5.0
PAPER_SIDE = 299


def blur(images: Tensor, sigma: float | None = None) -> Tensor:
    """Gaussian blur over the last two axes, mirrored at the edges, for images of any size.

    The kernel reaches three `sigma` each way. The default is the paper's, and grows in
    proportion for images larger than the paper's.
    """
    if sigma is None:
        sigma = PAPER_SIGMA * max(1.0, min(images.shape[-2:]) / PAPER_SIDE)
    if not 0 < sigma < math.inf:
        raise ValueError(f"sigma must be a positive number of pixels, not {sigma}")
    blurred = images.to(torch.promote_types(images.dtype, torch.float32))
    for _ in range(2):
        blurred = _blur_rows(blurred, sigma).transpose(-1, -2)
    if not images.is_floating_point():
        blurred = blurred.round()
    return blurred.to(images.dtype).contiguous()


def _blur_rows(images: Tensor, sigma: float) -> Tensor:
    length, radius = images.shape[-1], math.ceil(3 * sigma)
    kernel = (-0.5 * (torch.arange(-radius, radius + 1).double() / sigma) ** 2).softmax(0)
    # Mirroring by index also works where the kernel is wider than the image.
    period = max(2 * length - 2, 1)
    index = torch.arange(-radius, length + radius, device=images.device) % period
    padded = images[..., torch.minimum(index, period - index)]
    # Summing differences leaves a flat region exactly as it was, so it costs no queries.
    blurred = images.clone()
    for start, weight in enumerate(kernel.tolist()):
        blurred.add_(padded[..., start : start + length] - images, alpha=weight)
    return blurred
