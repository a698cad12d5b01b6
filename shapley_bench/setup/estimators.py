"""Which categories a fitted estimator knows."""

from collections.abc import Iterator
from typing import Any

from captum_gefa.models.containers import as_pandas
from captum_gefa.storage.fingerprints import named_by
from shapley_bench.datasets import Dataset

_DEPTH = 12


def unknown_levels(model: Any, dataset: Dataset) -> Iterator[str]:
    """Notes on categories that an encoder never saw, and may silently ignore."""
    parts = (part for own in named_by(model) for part in _parts(own, _DEPTH))
    encoders = [p for p in parts if hasattr(p, "categories_") and hasattr(p, "feature_names_in_")]
    for encoder in encoders:
        frame = as_pandas(dataset.frame(dataset.train.x[:4096]))
        for name, known in zip(encoder.feature_names_in_, encoder.categories_, strict=False):
            if name not in frame.columns:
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


def _parts(thing: Any, depth: int) -> Iterator[Any]:
    """An estimator, and those inside it."""
    inside: Any = thing if isinstance(thing, list | tuple) else ()
    if hasattr(thing, "get_params") and not isinstance(thing, type):
        yield thing
        inside = vars(thing).values()
    for own in inside if depth else ():
        yield from _parts(own, depth - 1)
