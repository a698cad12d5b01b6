"""Reading the arguments of `Benchmark`, before any model is called."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from captum_gefa.engine.options import whole_number
from captum_gefa.models.containers import column_names, is_frame
from quantus_metrics.arrays import check_parameters
from shapley_bench import datasets, explainers
from shapley_bench.datasets import Dataset
from shapley_bench.explainers.base import Explainer, FunctionExplainer
from shapley_bench.run.metrics import COLUMNS, OF_THE_GAME, RESERVED, FunctionMetric, Metric
from shapley_bench.setup.plugins import name_of

_SYNONYMS = {"kendall_tau": "kendall", "inclusion": "inclusion_auc", "exclusion": "exclusion_auc"}


def read_explainers(given: Any) -> list[Explainer]:
    """A mapping gives each explainer the name of its key."""
    found = []
    for name, thing in _entries("explainers", explainers.names() if given is None else given):
        found.append(copy(read_explainer(thing)))
        if name:
            found[-1].name = name
    _distinct("explainers", map(name_of, found))
    return found


def read_explainer(thing: Any, argument: str = "explainers") -> Explainer:
    if isinstance(thing, str):
        return explainers.get(thing)
    if isinstance(thing, type) and issubclass(thing, Explainer):
        return thing()
    if isinstance(thing, Explainer):
        return thing
    if isinstance(thing, type) or not callable(thing):
        raise TypeError(
            f"{argument} takes a name, a subclass of shapley_bench.Explainer, an instance of one "
            f"or a function(game, budget, seed), not {thing!r:.80}"
        )
    check_parameters(f"{argument}: {name_of(thing)}", thing, "game", "budget", "seed")
    return FunctionExplainer(thing)


def read_truth(given: Any) -> str | Explainer:
    """One of "auto", "exact" and "converged", or the explainer to agree with."""
    word = "auto" if given is None else given
    if isinstance(word, str) and word.lower() in ("auto", "exact", "converged"):
        return word.lower()
    try:
        explainer = read_explainer(given, "ground_truth")
    except ValueError as error:
        raise ValueError(
            f'ground_truth must be "auto", "exact", "converged" or an explainer: {error}'
        ) from None
    return "exact" if type(explainer) is type(explainers.get("exact")) else explainer


def read_metrics(given: Any) -> dict[str, Metric | None]:
    """By name. A built-in one has None."""
    found: list[tuple[str, Metric | None]] = []
    for name, thing in _entries("metrics", list(COLUMNS) if given is None else given):
        if isinstance(thing, str):
            found.append((_built_in(thing), None))
            continue
        metric = thing() if isinstance(thing, type) and issubclass(thing, Metric) else thing
        if (name or name_of(metric)).lower() in RESERVED:
            raise ValueError(f"metrics: {name or name_of(metric)!r} is a built-in one's name")
        if not isinstance(metric, Metric):
            if isinstance(metric, type) or not callable(metric):
                raise TypeError(
                    "metrics takes a name, a subclass of shapley_bench.Metric, an instance of one "
                    f"or a function(values, truth), not {thing!r:.80}"
                )
            check_parameters(f"metrics: {name_of(metric)}", metric, "values", "truth", game=None)
            metric = FunctionMetric(metric)
        found.append((name or name_of(metric), metric))
    _distinct("metrics", (name for name, _ in found))
    return dict(found)


def read_datasets(given: Any, options: Mapping[str, Any]) -> list[Dataset]:
    """An (X, y) tuple is one dataset. A function is called for its data."""
    found = []
    given = ["monks", "breast_cancer"] if given is None else given
    if isinstance(given, list | tuple) and len(given) == 2 and _are_labels(given[1]):
        given = [tuple(given)]
    for name, thing in _entries("dataset", given):
        thing = thing() if callable(thing) else thing
        if not isinstance(thing, Dataset):
            thing = datasets.load(thing, **options)
        found.append(replace(thing, name=name) if name else thing)
    _distinct("dataset", (dataset.name for dataset in found))
    return found


def read_numbers(argument: str, given: Any, minimum: int) -> list[int]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    numbers = [whole_number(argument, n, minimum) for n in (given if many else [given])]
    if not numbers:
        raise ValueError(f"{argument} is empty")
    return sorted(set(numbers))


def _are_labels(thing: Any) -> bool:
    """Whether this is the y of (X, y), and no dataset of its own."""
    if is_frame(thing):
        return len(column_names(thing) or ()) == 1
    return isinstance(thing, list) or hasattr(thing, "shape")


def _built_in(given: str) -> str:
    name = re.sub(r"[\s-]+", "_", given.strip().lower())
    name = _SYNONYMS.get(name, name)
    if name not in (*COLUMNS, *OF_THE_GAME):
        raise ValueError(
            f"metrics has no {given!r}; choose from {', '.join([*COLUMNS, *OF_THE_GAME])}"
        )
    return name


def _entries(argument: str, given: Any) -> list[tuple[str, Any]]:
    """(name or "", thing) from one thing, a list or a mapping."""
    if isinstance(given, Mapping):
        entries = [(str(name), thing) for name, thing in given.items()]
    elif isinstance(given, str | os.PathLike) or is_frame(given) or not isinstance(given, Iterable):
        entries = [("", given)]
    else:
        entries = [("", thing) for thing in given]
    if not entries:
        raise ValueError(f"{argument} is empty")
    return entries


def _distinct(argument: str, names: Iterable[str]) -> None:
    name, times = Counter(name.casefold() for name in names).most_common(1)[0]
    if times > 1:
        raise ValueError(
            f"{argument} has {times} entries called {name!r}; pass a dict to give each a name"
        )
