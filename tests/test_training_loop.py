"""The one training loop, against a plain one."""

import copy

import pytest
import torch
from torch import nn

from captum_gefa.training import Loop
from tests.learned.helpers import built, normal

BATCHES = normal(3, 4, 2, 3, 3)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_an_interrupted_loop_ends_where_a_plain_one_does(layout, tmp_path):
    start = built(lambda: nn.Sequential(nn.Conv2d(2, 3, 2, bias=False), nn.BatchNorm2d(3)))
    plain, calls = copy.deepcopy(start).train(), []
    optimiser = torch.optim.AdamW(plain.parameters(), weight_decay=0.1)
    for step, batch in enumerate([*BATCHES] * 2):
        optimiser.param_groups[0]["lr"] = 0.1 / (step + 1)
        optimiser.zero_grad()
        plain(batch).exp().mean().backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
        optimiser.step()

    def run():
        network = copy.deepcopy(start).to(memory_format=layout)

        def loss(batch, _):
            calls.append(network(batch).exp().mean())
            if len(calls) == 5:
                raise KeyboardInterrupt
            return calls[-1]

        parts = network, lambda _: (own for own in BATCHES), loss
        options = {"weight_decay": 0.1, "clip": 0.5, "checkpoint": tmp_path / "file"}
        Loop(*parts, lambda at: 0.1 / (at.total_steps + 1), epochs=2, seed=0, **options).run()
        return network

    with pytest.raises(KeyboardInterrupt):
        run()
    for _ in range(2):
        torch.testing.assert_close(run().state_dict(), plain.state_dict())
        assert len(calls) == 7
