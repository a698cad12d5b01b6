"""What estimators return."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

CHEAPEST_FIRST = ("none", "size", "linear", "logit", "learned")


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

    def over(self, earlier: "Outcome | None", live: Tensor) -> "Outcome":
        """With the earlier entries of the examples that are not live."""
        if earlier is None:
            return self
        joined: dict[str, Any] = {
            name: new.where(live.view(-1, *[1] * (new.ndim - 1)), getattr(earlier, name))
            for name, new in vars(self).items()
            if name != "control"
        }
        return Outcome(
            **joined, control=max(self.control, earlier.control, key=CHEAPEST_FIRST.index)
        )
