import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from shapley_bench import Benchmark, datasets


@pytest.fixture(scope="session")
def frame():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(120, 7)).astype("float32"), columns=list("abcdefg"))
    return rows.assign(label=np.where(rows.a * rows.b + rows.c > 0, "yes", "no"))


@pytest.fixture(scope="session")
def table(frame):
    return datasets.load(frame, name="seven")


@pytest.fixture
def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(7, 12), nn.Tanh(), nn.Linear(12, 2)).eval()


@pytest.fixture
def bench(table, network):
    """A small benchmark, in which any argument can be changed."""

    def make(explainers=("Monte Carlo",), **changes):
        settings = {"dataset": table, "model": network, "metrics": ["l1", "l2"], "num_samples": 3}
        settings |= {"budgets": [4], "seeds": 2, "show_progress": False}
        return Benchmark(explainers, **settings | changes)

    return make
