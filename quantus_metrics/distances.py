"""Distances from attributions to a ground truth, and the score P of BONES."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from captum_gefa._help import documented
from captum_gefa._warn import warn
from quantus_metrics.arrays import as_tensor


def l1_distance(attributions: Any, ground_truth: Any) -> Any:
    """Give the sum of the absolute errors of each example.

    Parameters
    ----------
    attributions, ground_truth : array or Tensor
        (examples, features, ...) for one class, in the same shape; or one example's vector.

    Returns
    -------
    ndarray or float
        (examples,), or a float for one vector.
    """
    found, truth = _pair(attributions, ground_truth)
    return np.abs(found - truth).sum(-1)


@documented(l1_distance)
def l2_distance(attributions: Any, ground_truth: Any) -> Any:
    """Give the root of the sum of the squared errors of each example.

    Returns
    -------
    ndarray or float
        (examples,), or a float for one vector.
    """
    found, truth = _pair(attributions, ground_truth)
    return np.linalg.norm(found - truth, axis=-1)


@documented(l1_distance)
def kendall_tau(attributions: Any, ground_truth: Any) -> Any:
    """Give Kendall's tau-b between the signed values of each example.

    Returns
    -------
    ndarray or float
        (examples,), or a float for one vector: 1 for the same order and -1 for the reverse. An
        example whose values are all equal has no order, and gives NaN with a warning.
    """
    found, truth = _pair(attributions, ground_truth)
    taus = np.array(list(map(_tau, np.atleast_2d(found), np.atleast_2d(truth))))
    if np.isnan(taus).any():
        warn(f"example {np.isnan(taus).argmax()} has constant values, so Kendall's tau is NaN")
    return taus[0] if found.ndim == 1 else taus


def performance_score(distances: Any) -> Any:
    """The score P of each explainer: 1 at the least of these distances, and 0 at the greatest.

    Parameters
    ----------
    distances : mapping or sequence of float
        One mean distance per explainer. If all are equal, all score 1.

    Returns
    -------
    dict with the same keys, or ndarray
    """
    if isinstance(distances, Mapping):
        scores = performance_score(list(distances.values())).tolist()
        return dict(zip(distances, scores, strict=True))
    values = _finite("distances", distances)
    if values.ndim != 1:
        raise ValueError(f"distances must hold one number per explainer, not shape {values.shape}")
    return 1 - (values - values.min()) / (np.ptp(values) or 1.0)


def _finite(name: str, value: Any) -> np.ndarray:
    array = as_tensor(name, value).double().numpy()
    if not array.ndim or not array.size:
        raise ValueError(f"{name} must be an array of at least one number, not shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name}[{np.argwhere(~np.isfinite(array))[0, 0]}] holds NaN or infinity")
    return array


def _pair(attributions: Any, ground_truth: Any) -> tuple[np.ndarray, np.ndarray]:
    found, truth = _finite("attributions", attributions), _finite("ground_truth", ground_truth)
    if found.shape != truth.shape:
        raise ValueError(f"attributions has shape {found.shape}, and ground_truth {truth.shape}")
    shape = (len(found), -1) if found.ndim > 1 else (-1,)
    return found.reshape(shape), truth.reshape(shape)


def _tau(one: np.ndarray, other: np.ndarray) -> float:
    """By sorting, so that pixels can be compared; SciPy is not among the core dependencies."""
    first, second = (np.unique(values, return_inverse=True)[1] for values in (one, other))
    joint = first * len(one) + second
    pairs = len(one) * (len(one) - 1) // 2
    ties_first, ties_second, ties_both = map(_tied_pairs, (first, second, joint))
    if pairs in (ties_first, ties_second):
        return np.nan
    untied = pairs - ties_first - ties_second + ties_both
    balance = untied - 2 * _inversions(second[joint.argsort()])
    return balance / ((pairs - ties_first) * (pairs - ties_second)) ** 0.5


def _tied_pairs(values: np.ndarray) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())


def _inversions(ranks: np.ndarray) -> int:
    """Pairs out of order, each counted at the highest bit in which its two ranks differ."""
    total = 0
    for bit in range(int(ranks.max()).bit_length()):
        grouped = ranks[(ranks >> bit + 1).argsort(kind="stable")]
        prefixes, ones = grouped >> bit + 1, grouped >> bit & 1
        before = ones.cumsum() - ones
        total += int((before - before[prefixes.searchsorted(prefixes)])[ones == 0].sum())
    return total
