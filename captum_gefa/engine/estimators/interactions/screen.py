"""Among many players, a quick look for pairs that stand out, whose members may have no value."""

import torch
from torch import Tensor

from captum_gefa.engine.queries.game import upload
from captum_gefa.engine.queries.log import Log, unpack

_MOST_PLAYERS, _WORK, _MOST_KEPT = 2**13, 2**36, 64
#: In standard errors, which chance hardly reaches among millions of pairs.
_PLAIN = 6.5


def in_plain_pairs(log: Log) -> Tensor:
    """(examples, players) bool, from one baseline game of each example."""
    scores, done = log.zeros(log.n_examples, log.n_players), set[int]()
    for block in log.blocks_of(0).values():
        p, depths = block.n_players, block.depths().tolist()
        for column, example in enumerate(block.examples.tolist() * (1 < p <= _MOST_PLAYERS)):
            if example in done or (n := min(depths[column], _WORK // p**2)) < 32:
                continue
            assert block.labels is not None
            masks = upload(unpack(block.coalitions[:n], p), log.device).float()
            own = _best_scores(masks, block.outputs[:n, column])
            scores[example] = torch.nn.functional.pad(own, (0, 2))[block.labels[column].long()]
            done.add(example)
    return scores > scores.topk(_MOST_KEPT).values[:, -1:].clamp_min(_PLAIN)


def _best_scores(masks: Tensor, outputs: Tensor) -> Tensor:
    """Each player's largest correlation, with any partner, to the output that varies most."""
    shares = masks.mean(1, keepdim=True)
    trend, output = (
        torch.linalg.vander(2 * shares[:, 0] - 1, N=5),
        outputs[:, outputs.var(0).argmax()],
    )
    output = ((output - output.mean()) / output.std()).nan_to_num(0).float()
    left, centred = output - trend @ (trend.pinverse() @ output), masks - shares
    sums = ((centred.T * left) @ centred).abs_().fill_diagonal_(0)
    # A pair and its complement count alike, hence the 2.
    noise = (2 * (left * (shares * (1 - shares))[:, 0]).square().sum()).sqrt()
    return (sums.amax(1) / noise).nan_to_num(0)
