"""The paper's draws: a uniform gamma, then each player present with probability gamma."""

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.queries.log import Block, Packed, pack, spans


def bernoulli(block: Block, n: int) -> tuple[Packed, dict[str, Tensor]]:
    """The next coalitions, and their gammas, which lie strictly between 0 and 1."""
    p, rng = block.n_players, np.random.default_rng([block.notes["seed"], len(block)])
    gammas = (rng.integers(2**52, size=n) + 0.5) / 2**52
    chunks = [pack(rng.random((b - a, p)) < gammas[a:b, None]) for a, b in spans(0, n, p)]
    return np.concatenate(chunks), {"gamma": torch.from_numpy(gammas).to(block.known.device)}
