"""Looking inside a fitted estimator: what it learned, and which categories it knows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from captum_gefa.models.containers import as_pandas
from captum_gefa.storage.fingerprints import describe, named_by
from shapley_bench.datasets import Dataset

_DEPTH = 12


def fitted_state(model: Any) -> list[Any]:
    """For `digest`: the weights of the estimators, modules and arrays in the model's sight.

    Integers and lists that a function names are left out, since they are usually its logs.
    """
    kinds = np.ndarray | Tensor | nn.Module | float
    found = [own for own in named_by(model) if isinstance(own, kinds) or _is_estimator(own)]
    return [leaf for own in found for leaf in _leaves(own, _DEPTH)]


def unknown_levels(model: Any, dataset: Dataset) -> Iterator[str]:
    """Notes on categories that an encoder never saw, and may silently ignore."""
    parts = (part for own in named_by(model) for part in _parts(own, _DEPTH))
    encoders = [p for p in parts if hasattr(p, "categories_") and hasattr(p, "feature_names_in_")]
    frame = as_pandas(dataset.frame(dataset.train.x[:4096])) if encoders else None
    for encoder in encoders:
        for name, known in zip(encoder.feature_names_in_, encoder.categories_, strict=False):
            if frame is None or name not in frame.columns:
                continue
            shares = frame[name].value_counts(normalize=True)
            # A rare level may simply have been absent from the model's own training rows.
            strange = shares[~shares.index.isin(known) & (shares > 0.02)]
            if len(strange):
                yield (
                    f"The model does not know {strange.index[0]!r} in the column {name!r}; it "
                    f"knows {list(known)!r:.80}. Pass as dataset the DataFrame that it was "
                    "fitted on."
                )


def _is_estimator(thing: Any) -> bool:
    return hasattr(thing, "get_params") and not isinstance(thing, type)


def _parts(thing: Any, depth: int) -> Iterator[Any]:
    """An estimator, and those inside it."""
    inside: Any = thing if isinstance(thing, list | tuple) else ()
    if _is_estimator(thing):
        yield thing
        inside = vars(thing).values()
    for own in inside if depth else ():
        yield from _parts(own, depth - 1)


def _leaves(thing: Any, depth: int) -> Iterator[Any]:
    inside: Any = ()
    if isinstance(thing, np.ndarray) and thing.dtype.names:  # the padding between fields is junk
        inside = [thing[name] for name in thing.dtype.names]
    elif isinstance(thing, np.ndarray) and thing.dtype == object:
        inside = thing.flat
    elif isinstance(thing, Mapping):  # a search keeps its timings
        inside = [own for name, own in thing.items() if "_time" not in str(name)]
    elif isinstance(thing, list | tuple):
        inside = thing
    elif type(thing).__module__.startswith("sklearn.tree._tree"):
        inside = [thing.__getstate__()]
    elif _is_estimator(thing) or type(thing).__module__.startswith("sklearn."):
        inside = [getattr(thing, "__dict__", {})]
    else:
        yield describe(thing, depth=1)
    for own in inside if depth else ():
        yield from _leaves(own, depth - 1)
