"""The blurred image that stands in for absent pixels."""

import math

import torch
from torch import Tensor

from captum_gefa.engine.queries.game import sum_dtype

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
    sharp = blurred = images.to(sum_dtype(images.device))
    for _ in range(2):
        blurred = _blur_rows(blurred, sigma).transpose(-1, -2)
    # A flat region stays exactly as it was, so that its players cost no queries.
    rounding = 64 * torch.finfo(sharp.dtype).eps * sharp.abs().amax((-2, -1), keepdim=True)
    blurred = torch.where((blurred - sharp).abs() <= rounding, sharp, blurred)
    if not images.is_floating_point():
        blurred = blurred.round()
    return blurred.to(images.dtype).contiguous()


def _blur_rows(images: Tensor, sigma: float) -> Tensor:
    """By Fourier transform, whose cost does not grow with the kernel."""
    length, radius = images.shape[-1], math.ceil(3 * sigma)
    kernel = (-0.5 * (torch.arange(-radius, radius + 1).to(images) / sigma) ** 2).softmax(0)
    # Mirroring by index also works where the kernel is wider than the image.
    period = max(2 * length - 2, 1)
    index = torch.arange(-radius, length + radius, device=images.device) % period
    spectrum = torch.fft.rfft(images[..., torch.minimum(index, period - index)])
    spectrum = spectrum * torch.fft.rfft(kernel, len(index))
    return torch.fft.irfft(spectrum, len(index))[..., 2 * radius :]
