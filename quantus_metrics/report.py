"""What KEAR and ROAR found."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Report:
    """Held-out accuracies after retraining, for each kept share."""

    keep: tuple[float, ...]
    #: (shares, repeats)
    accuracies: np.ndarray
    #: (shares, repeats), with as many features kept at random.
    random_accuracies: np.ndarray
    #: (shares,), of a logistic regression that sees which features are kept, and not their values.
    masks_alone: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.accuracies.mean(1)

    @property
    def std(self) -> np.ndarray:
        """The sample standard deviation over repeats; NaN for a single one."""
        return _spread(self.accuracies)

    @property
    def random_mean(self) -> np.ndarray:
        return self.random_accuracies.mean(1)

    @property
    def random_std(self) -> np.ndarray:
        return _spread(self.random_accuracies)

    def __str__(self) -> str:
        columns = (self.mean, self.std, self.random_mean, self.random_std, self.masks_alone)
        rows = zip(self.keep, *columns, strict=True)
        line = "keep {:.1%}: accuracy {:.3f} ± {:.3f}, random {:.3f} ± {:.3f}, masks alone {:.3f}"
        return "\n".join(line.format(*row).replace(" ± nan", "") for row in rows)


def _spread(accuracies: np.ndarray) -> np.ndarray:
    if accuracies.shape[1] < 2:
        return np.full(len(accuracies), np.nan)
    return accuracies.std(1, ddof=1)
