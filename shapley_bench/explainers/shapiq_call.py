"""The call into shapiq, on a plain function of NumPy masks."""

import importlib
from collections.abc import Callable
from types import ModuleType

import numpy as np

_BEST_FIRST = ("OddSHAP", "RegressionMSR", "LeverageSHAP", "KernelSHAP")


def best_of(host: ModuleType) -> str:
    """The strongest approximator in this version's `shapiq.approximator`."""
    return next(name for name in _BEST_FIRST if hasattr(host, name))


def approximate(
    name: str, value: Callable[[np.ndarray], np.ndarray], n_players: int, budget: int, seed: int
) -> np.ndarray:
    """(players,) Shapley values from the approximator of this name."""
    kind = getattr(importlib.import_module("shapiq.approximator"), name)
    options = {}
    if name == "KernelSHAP":
        options = {"pairing_trick": True, "sampling_weights": np.ones(n_players + 1)}
    # shapiq warns of a budget that is past the number of coalitions.
    budget = min(budget, 2**n_players)
    found = kind(n=n_players, random_state=seed, **options).approximate(budget, value)
    return np.array([found[(player,)] for player in range(n_players)], dtype=np.float64)
