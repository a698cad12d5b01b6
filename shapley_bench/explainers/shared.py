"""What several adapters need."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from captum_gefa.models.containers import as_pandas
from captum_gefa.models.forms import auto_batch_size, row_size_of
from captum_gefa.models.modules import device_of
from shapley_bench.setup.task import Task

#: Training rows that a column's spread or the columns' correlations are taken from.
SAMPLE_ROWS = 2048


@contextmanager
def numpy_seeded(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, which shap draws from, and put it back."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed % 2**32)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002


def without_path(task: Task) -> str | None:
    """Why there is no straight line from the baseline to the input, if there is none."""
    if task.background is None:
        return "it needs continuous inputs, and this game removes tokens"
    finite = task.inputs.isfinite().all() and task.background.isfinite().all()
    if not finite or _sees_missing_numbers(task):
        return "it needs continuous inputs, and these have missing values"
    return None


def _sees_missing_numbers(task: Task) -> bool:
    """A function gets NaN for a missing number's code, and the median for any point near it."""
    data = task.dataset
    if task.network is not None or data._columns is None or task.background is None:
        return False
    missing = as_pandas(data.frame(torch.cat([task.inputs, task.background]))).isna().to_numpy()
    return bool(missing[:, ~np.array(data.categorical)].any())


def without_network(task: Task) -> str | None:
    """Why a method that looks inside the model cannot."""
    if task.kind != "text" and task.network is None:
        return "it needs a torch module, and this model can only be queried"
    return without_path(task)


def network_device(task: Task) -> torch.device:
    return device_of([] if task.network is None else [task.network])


def tensors(task: Task) -> tuple[Tensor, Tensor, Tensor]:
    """Copies of the inputs, the targets and the background, beside the network's weights."""
    assert task.background is not None
    device = network_device(task)
    inputs, targets, background = (
        own.to(device, copy=True) for own in (task.inputs, task.targets, task.background)
    )
    return inputs, targets, background


def gradient_rows(task: Task) -> int:
    """Rows in one backward pass, which keeps every layer's activations."""
    rows = auto_batch_size(network_device(task), row_size_of(task.inputs), [task.model])
    return max(rows // 4, 1)


def training_sample(task: Task) -> Tensor:
    """A table's first training rows, in float64, with a column's mean for its missing cells."""
    rows = task.dataset.train.x[:SAMPLE_ROWS].double()
    return torch.where(rows.isnan(), rows.nanmean(0).nan_to_num(), rows)
