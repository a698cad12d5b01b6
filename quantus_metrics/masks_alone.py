"""How much of an accuracy after retraining needs no feature's value at all."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from captum_gefa._extras import require

_CELLS, _MOST_FEATURES = 16, 4096


def mask_accuracy(
    kept: Tensor, labels: Any, tested: Tensor, plane: tuple[int, ...] | None = None
) -> float:
    """The test accuracy of a logistic regression that sees only where the kept features lie.

    The pixels of a `plane` are pooled into a grid, and very many other features into runs.
    """
    cells = (_CELLS, _CELLS) if plane else (1, min(kept.shape[1], _MOST_FEATURES))
    parts = kept.split(max(2**22 // kept.shape[1], 1))
    planes = (own.reshape(len(own), *plane or (1, -1)).float() for own in parts)
    x = torch.cat([adaptive_avg_pool2d(own, cells) for own in planes]).flatten(1).numpy()
    y, test = np.asarray(labels), tested.numpy()
    model = require("sklearn.linear_model", "quantus").LogisticRegression(max_iter=1000)
    return float(model.fit(x[~test], y[~test]).score(x[test], y[test]))
