"""The run whose folders are kept in `version1/cells` and `version2/cells`."""

import torch

from shapley_bench import Benchmark
from shapley_bench.datasets import Dataset, Split


def sample_run(folder, slope=1):
    rows = Split(torch.arange(12.0).view(4, 3) * 7 % 11, torch.zeros(4, dtype=torch.long))
    data = Dataset("toy", "table", rows, rows, rows, ["a", "b", "c"])
    settings = {"budgets": [2], "seeds": 1, "folder": folder, "show_progress": False}
    return Benchmark(
        ["Monte Carlo"], "exact", data, ["l2"], 2, model=lambda x: slope * x.prod(1), **settings
    ).run()
