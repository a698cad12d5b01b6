"""What estimators return."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Estimate:
    """Values and their variances, both (..., players)."""

    values: Tensor
    variance: Tensor


@dataclass(frozen=True)
class Outcome:
    """A log's estimate, with outputs flattened to one axis."""

    values: Tensor  # (examples, outputs, players)
    std_error: Tensor
    base_value: Tensor  # (examples, outputs)
    output: Tensor
    exact: Tensor  # (examples,)
    #: The most elaborate control variate that was used.
    control: str = "none"
