"""SHAP's maskers and summaries that are a plain table of background rows."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from captum_gefa._extras import require
from captum_gefa.games.table.rows import check_shapes


@dataclass(frozen=True)
class Background:
    """Rows that stand in for absent features."""

    rows: Any
    weights: Any = None
    #: Named groups that came with the rows.
    groups: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        check_shapes(tuple(self.rows.shape), tuple(self.rows.shape))


def summarised(masker: Any) -> Background | None:
    """The table of an `Independent`, a `Partition` or `shap.kmeans`; None for anything else."""
    if isinstance(own := getattr(masker, "background", masker), Background):  # a `TableMasker`'s
        return own
    if (shap := sys.modules.get("shap")) is None:
        return None
    if type(masker).__call__ is shap.maskers.Independent.__call__:
        if masker.output_dataframe:
            return Background(_frame(masker.data, masker.feature_names))
        return summarised(masker.data) or Background(masker.data)
    return _summary(masker) if isinstance(masker, shap.utils._legacy.Data) else None


def _summary(data: Any) -> Background:
    """What `shap.kmeans` returns. It names an array's columns "0", "1" and so on."""
    if data.groups is None:
        return Background(data.data, data.weights)
    rows, names = data.data.T if data.transposed else data.data, data.group_names
    if not all(np.array_equal(group, [i]) for i, group in enumerate(data.groups)):
        return Background(rows, data.weights, dict(zip(names, data.groups, strict=True)))
    is_index = isinstance(names, require("pandas", "shap").Index)
    if is_index or list(names) != list(map(str, range(len(names)))):
        rows = _frame(rows, names)
    return Background(rows, data.weights)


def _frame(rows: Any, names: Any) -> Any:
    return require("pandas", "shap").DataFrame(rows, columns=names).infer_objects()
