import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from captum_gefa.games.image.blur import blur


def test_the_default_is_the_papers_blur():
    functional = pytest.importorskip("torchvision.transforms.functional")
    images = torch.rand(2, 3, 40, 50, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(blur(images), functional.gaussian_blur(images, 31, 5.0))


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 2, 5]))
def test_images_smaller_than_the_kernel_match_scipy(height, width, sigma):
    image = np.random.default_rng(0).random((height, width))
    expected = gaussian_filter(image, sigma, mode="mirror", truncate=3)
    np.testing.assert_allclose(blur(torch.from_numpy(image), sigma), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32])
@pytest.mark.parametrize("level", [0, 77.7])
def test_a_flat_region_is_unchanged(dtype, level):
    image = torch.full((3, 9, 41), level).to(dtype)
    image[..., 0] = 200
    assert torch.equal(blur(image)[..., 16:], image[..., 16:])


@pytest.mark.parametrize("sigma", [0, -1, float("nan")])
def test_a_bad_sigma_is_refused(sigma):
    with pytest.raises(ValueError, match="sigma"):
        blur(torch.ones(4, 4), sigma)
