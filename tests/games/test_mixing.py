import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from captum_gefa.games.tensor.game import Mixer

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int64, torch.uint8]


@pytest.mark.parametrize("dtype", [*DTYPES, torch.bool, torch.complex64, torch.complex128])
@given(seed=st.integers(0, 99), periodic=st.booleans(), channels=st.sampled_from([1, 3]))
def test_mixing_is_where_bit_for_bit(dtype, seed, periodic, channels):
    generator = torch.Generator().manual_seed(seed)
    x, reference = (9 * torch.rand(n, 3, 500, generator=generator) for n in (5, 1))
    if dtype.is_floating_point:
        x[0, 0, :4] = reference[0, 1, :4] = torch.tensor([torch.nan, torch.inf, -0.0, 1e-40])
    x, reference = x.to(dtype), reference.to(dtype)
    present = torch.rand(20, channels, 500, generator=generator) < 0.5
    expected = torch.where(present, x.repeat(4, 1, 1), reference)
    mix = Mixer(x if periodic else x.repeat(4, 1, 1), reference)
    mix(~present, 5 * periodic)  # an earlier call leaves no trace
    mixed = mix(present, 5 * periodic)
    assert mixed.dtype == dtype
    assert torch.equal(mixed.view(torch.uint8), expected.view(torch.uint8))
