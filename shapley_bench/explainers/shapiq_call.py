"""The call into shapiq, on a plain function of NumPy masks."""

import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

_BEST_FIRST = ("OddSHAP", "LeverageSHAP", "KernelSHAP")
#: OddSHAP keeps one term for each ten queries, so with fewer it gives some players zero.
ODD_QUERIES = 10


def best_of(host: ModuleType, queries_per_player: float) -> str:
    """The strongest approximator at this budget in this version's `shapiq.approximator`."""
    usable = _BEST_FIRST if queries_per_player >= ODD_QUERIES else _BEST_FIRST[1:]
    return next(name for name in usable if hasattr(host, name))


def approximate(
    name: str, value: Callable[[np.ndarray], np.ndarray], n_players: int, budget: int, seed: int
) -> np.ndarray:
    """(players,) Shapley values from the approximator of this name."""
    kind = getattr(importlib.import_module("shapiq.approximator"), name)
    options: dict[str, Any] = {}
    if name == "KernelSHAP":
        options = {"pairing_trick": True, "sampling_weights": np.ones(n_players + 1)}
    # Those that also estimate interactions are told not to.
    taken = inspect.signature(kind).parameters
    options |= {key: own for key, own in (("index", "SV"), ("max_order", 1)) if key in taken}
    # shapiq warns of a budget that is past the number of coalitions.
    budget = min(budget, 2**n_players)
    found = kind(n=n_players, random_state=seed, **options).approximate(budget, value)
    return np.array([found[(player,)] for player in range(n_players)], dtype=np.float64)
