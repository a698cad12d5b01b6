"""Captum's and SHAP's samplers behind one call. Absent features are zero."""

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
    #: It averages independent draws, so its error falls as 1/queries.
    permutes: bool = False
    #: It explains one row at a time.
    loops: bool = True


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

    model, rows, zeros = _as_arrays(forward, inputs)
    explainer = shap.PermutationExplainer(model, shap.maskers.Independent(zeros), seed=seed)
    draw = 2 * rows.shape[1]
    max_evals = queries // draw * (draw + 1)
    return torch.from_numpy(
        explainer(rows, max_evals=max_evals, batch_size=draw + 1, silent=True).values
    )


def shap_kernel(forward, inputs, queries, seed, batch_size):
    import shap

    model, rows, zeros = _as_arrays(forward, inputs)
    np.random.seed(seed)  # noqa: NPY002 (KernelExplainer has no other seed)
    explainer = shap.KernelExplainer(model, zeros)
    return torch.from_numpy(
        explainer.shap_values(rows, nsamples=queries, l1_reg=False, silent=True)
    )


def _as_arrays(forward, inputs):
    def model(rows):
        return forward(torch.tensor(rows).to(inputs)).numpy()

    rows = inputs.cpu().numpy()
    return model, rows, np.zeros_like(rows[:1])


#: Those whose errors are cheap to find come first, and limit the others' ladders.
PEERS = (
    Peer("ShapleyValueSampling", shapley_value_sampling, permutes=True, loops=False),
    Peer("SHAP Permutation", shap_permutation, permutes=True),
    Peer("SHAP Kernel", shap_kernel),
    Peer("KernelShap", kernel_shap),
)
