"""How much of an accuracy after retraining needs no pixel's value at all."""

import math

import torch
from torch import Tensor

from captum_gefa._extras import require

_CELLS = 16


def mask_accuracy(kept: Tensor, labels: Tensor, tested: Tensor) -> float:
    """The test accuracy of a logistic regression that sees only where the kept pixels lie."""
    side = math.isqrt(kept.shape[1])
    planes = (mask.view(1, side, side).float() for mask in kept)
    cells = torch.cat([torch.nn.functional.adaptive_avg_pool2d(own, _CELLS) for own in planes])
    x, y, test = cells.flatten(1).numpy(), labels.numpy(), tested.numpy()
    model = require("sklearn.linear_model", "bench").LogisticRegression(max_iter=1000)
    return float(model.fit(x[~test], y[~test]).score(x[test], y[test]))
