"""Rows follow the model to its device."""

import pandas as pd
import pytest
import torch

from captum_gefa.datasets import explain as call
from captum_gefa.datasets.worker import Worker
from tests.datasets.helpers import assert_same, explained, network, randn

ROWS = randn(5, 10)
ROWS[2, 0] = torch.nan


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:1 of 5 rows")
@pytest.mark.parametrize("moved_by", ["user", "worker"])
@pytest.mark.parametrize("data", [ROWS, pd.DataFrame(ROWS.numpy())], ids=["tensor", "frame"])
def test_a_gpu_agrees_with_the_cpu(data, moved_by, tmp_path, monkeypatch):
    options = {"target": "predicted", "background": randn(2, 10, seed=1), "n_samples": 80}
    wanted = explained(network(), data, tmp_path / "cpu", **options)
    model, devices = network(), set()
    model.register_forward_pre_hook(lambda _, args: devices.add(args[0].device.type))
    if moved_by == "user":
        model.to("cuda")
    else:  # as on Ray, with num_gpus=1
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(call, "Worker", lambda *arguments: Worker(*arguments, "cuda"))
    frame = explained(model, data, tmp_path / "gpu", **options)
    assert devices == {"cuda"}
    assert_same(frame.drop(index=2), wanted.drop(index=2))
    assert frame.error[2] == wanted.error[2]
