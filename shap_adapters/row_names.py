"""An Explanation whose rows each have their own output names, whatever its shape.

SHAP infers the output axis from shapes. It takes (rows, outputs) names for two output axes when
there are as many rows as the last feature axis is long, as with three RGB images, and it infers
again at every slice.
"""

from typing import Any

import numpy as np
from slicer import Obj

from shap_adapters.error_bars import Explanation


def named_explanation(values: Any, output_names: Any, **fields: Any) -> Explanation:
    """An Explanation with these names, pinned to their axes if SHAP would misread them."""
    if not (isinstance(output_names, np.ndarray) and output_names.shape == values.shape[-2:]):
        return Explanation(values, output_names=output_names, **fields)
    explanation = _PinnedExplanation(values, **fields)
    explanation.output_names = Obj(output_names, [0, values.ndim - 1])
    return explanation


class _PinnedExplanation(Explanation):
    def __copy__(self) -> "_PinnedExplanation":
        twin = object.__new__(_PinnedExplanation)
        twin.__dict__.update(vars(self), _s=self._s[...], op_history=list(self.op_history))
        return twin


#: Its name in older pickles.
_Pinned = _PinnedExplanation
