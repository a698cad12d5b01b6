"""Each unit's own random numbering of the players, through which it sees a shared design."""

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.ledger import Ledger
from captum_gefa.engine.queries.game import upload
from captum_gefa.engine.seeds import bits


def relabel(ledger: Ledger, played: Tensor, seed: int) -> Tensor:
    """Number each unit's played players in a random order of its own, and the others after them."""
    units = ledger.oracle.game.draw_keys(ledger.examples), ledger.references
    examples, references = (t.cpu().numpy()[:, None] for t in units)
    keys = bits(seed, examples, references, np.arange(played.shape[1])) >> 1
    keys[~played.cpu().numpy()] = 2**62
    order = upload(keys.argsort(1), played.device)  # several times faster than torch's
    places = torch.arange(played.shape[1], device=played.device).expand_as(order)
    return torch.empty_like(order).scatter_(1, order, places)


def columns_of(masks: Tensor, columns: Tensor) -> Tensor:
    """`masks[:, columns]`. Gathering is slow, so eight rows at a time go as the bits of a byte."""
    n = len(masks)
    if n < 8:
        return masks.gather(1, columns.expand(n, -1))
    shifts = torch.arange(8, dtype=torch.uint8, device=masks.device)[:, None]
    rows = torch.nn.functional.pad(masks, (0, 0, 0, -n % 8)).unflatten(0, (-1, 8))
    packed = (rows.view(torch.uint8) << shifts).sum(1, dtype=torch.uint8)
    gathered = packed.gather(1, columns.expand(len(packed), -1))
    return (gathered[:, None] & (1 << shifts)).clamp_max_(1).view(torch.bool).flatten(0, 1)[:n]
