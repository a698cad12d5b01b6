"""Captum's and SHAP's samplers behind one call. Absent features are zero."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from captum.attr import KernelShap, ShapleyValueSampling


@dataclass(frozen=True)
class Peer:
    name: str
    #: (forward, inputs, queries per input, seed, batch size) -> values, shaped like the inputs.
    explain: Callable
    #: It averages independent draws of this many passes over the players. 0: it fits a regression.
    passes: int = 0
    #: It explains one row at a time.
    loops: bool = True

    def whole(self, queries, n_players):
        """The next budget that it can spend."""
        draw = self.passes * n_players or 1
        return math.ceil(queries / draw - 1e-9) * draw


def shapley_value_sampling(forward, inputs, queries, seed, batch_size):
    torch.manual_seed(seed)
    options = {"n_samples": queries // inputs.shape[1], "perturbations_per_eval": batch_size}
    return ShapleyValueSampling(forward).attribute(inputs, **options)


def kernel_shap(forward, inputs, queries, seed, batch_size):
    torch.manual_seed(seed)
    options = {"n_samples": queries, "perturbations_per_eval": batch_size}
    return torch.cat([KernelShap(forward).attribute(row, **options) for row in inputs.split(1)])


def shap_permutation(forward, inputs, queries, seed, batch_size):
    import shap

    model, rows, zeros = _as_arrays(forward, inputs, batch_size)
    explainer = shap.PermutationExplainer(model, shap.maskers.Independent(zeros), seed=seed)
    draw = 2 * rows.shape[1]
    max_evals = queries // draw * (draw + 1)
    return torch.from_numpy(explainer(rows, max_evals=max_evals, silent=True).values)


def shap_kernel(forward, inputs, queries, seed, batch_size):
    import shap

    model, rows, zeros = _as_arrays(forward, inputs, batch_size)
    np.random.seed(seed)  # noqa: NPY002 (KernelExplainer has no other seed)
    explainer = shap.KernelExplainer(model, zeros)
    return torch.from_numpy(
        explainer.shap_values(rows, nsamples=queries, l1_reg=False, silent=True)
    )


def _as_arrays(forward, inputs, batch_size):
    """SHAP hands over many rows at once, and leaves batching to the model's function."""

    def model(rows):
        parts = torch.tensor(rows).to(inputs).split(batch_size)
        return torch.cat([forward(part) for part in parts]).cpu().numpy()

    rows = inputs.cpu().numpy()
    return model, rows, np.zeros_like(rows[:1])


STANDARD = Peer("ShapleyValueSampling", shapley_value_sampling, passes=1, loops=False)
#: Those whose budgets are cheap to find come first, and limit the others' search.
PEERS = (
    STANDARD,
    Peer("SHAP Permutation", shap_permutation, passes=2),
    Peer("SHAP Kernel", shap_kernel),
    Peer("KernelShap", kernel_shap),
)
