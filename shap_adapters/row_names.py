"""An Explanation whose rows each have their own output names, whatever its shape.

SHAP infers the output axis from shapes. It takes (rows, outputs) names for two output axes when
there are as many rows as the last feature axis is long, as with three RGB images, and it infers
again at every slice.
"""

from typing import Any

import numpy as np
import shap
from slicer import Obj


def named_explanation(values: Any, output_names: Any, **fields: Any) -> shap.Explanation:
    """A plain `shap.Explanation`, unless SHAP would misread its names."""
    if not (isinstance(output_names, np.ndarray) and output_names.shape == values.shape[-2:]):
        return shap.Explanation(values, output_names=output_names, **fields)
    explanation = _Pinned(values, **fields)
    explanation.output_names = Obj(output_names, [0, values.ndim - 1])
    return explanation


class _Pinned(shap.Explanation):
    def __copy__(self) -> "_Pinned":
        twin = object.__new__(_Pinned)
        twin.__dict__.update(vars(self), _s=self._s[...], op_history=list(self.op_history))
        return twin
