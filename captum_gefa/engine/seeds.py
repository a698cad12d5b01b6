"""Counter-based random numbers: any draw can be made again, alone, on any machine."""

import hashlib

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def drawn_seed() -> int:
    """From torch's global generator, so that `torch.manual_seed` fixes it."""
    return int(torch.randint(2**62, (), device="cpu"))


def derive(seed: int, *labels: int | str) -> int:
    """An independent 63-bit seed for each tuple of labels."""
    text = repr((seed, *labels)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little") >> 1


def bits(seed: int, *counters: ArrayLike) -> NDArray[np.int64]:
    """63 random bits for each element of the broadcast counters (SplitMix64's finaliser)."""
    state = np.array([seed], dtype=np.uint64)
    for counter in counters:
        state = state + (np.atleast_1d(counter).astype(np.uint64) + 1) * _GOLDEN
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return (state >> 1).astype(np.int64)
