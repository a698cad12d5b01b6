"""Small models and data, and reading a folder back."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import torch
from torch import nn

from captum_gefa import explain_dataset

WEIGHTS = torch.arange(1.0, 5.0, dtype=torch.float64)


def randn(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def network(n_features=10, n_outputs=3, seed=0):
    """In float64, so that the size of a batch hardly changes its rounding."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        layers = nn.Linear(n_features, 16), nn.Tanh(), nn.Linear(16, n_outputs)
        return nn.Sequential(*layers).double().eval()


def additive(rows):
    """Against zero, a row's values are `row * WEIGHTS`."""
    return rows @ WEIGHTS


def run(model, data, folder, **options):
    return explain_dataset(model, data, folder, **{"seed": 0, "show_progress": False} | options)


def explained(model, data, folder, **options):
    run(model, data, folder, **options)
    return pd.read_parquet(folder)


def values(frame, name="values"):
    if name in frame:
        return np.stack(frame[name])
    return frame.filter(regex=rf"^{name[:-1]}\.").to_numpy()


def assert_same(frame, other):
    for name in ("row", "target", "n_queries", "exact", "converged"):
        assert frame[name].tolist() == other[name].tolist(), name
    for name in ("output", "base_value"):
        np.testing.assert_allclose(frame[name], other[name], atol=1e-12)
    for name in ("values", "std_errors"):
        np.testing.assert_allclose(values(frame, name), values(other, name), atol=1e-8)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != ".lock"}


def shards(folder):
    return sorted(folder.glob("rows-*.parquet"))


def n_written(folder):
    """The lines on disk."""
    return sum(pq.read_metadata(file).num_rows for file in shards(folder))
