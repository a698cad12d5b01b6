"""What KEAR and ROAR found."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Report:
    """The held-out accuracies that KEAR or ROAR found after retraining.

    Attributes
    ----------
    keep : tuple of float
        The kept shares of the features.
    accuracies : ndarray
        (shares, repeats).
    random_accuracies : ndarray
        (shares, repeats), with as many features kept at random.
    masks_alone : ndarray
        (shares,), of a logistic regression that sees which features are kept, and not their values.
    """

    keep: tuple[float, ...]
    accuracies: np.ndarray
    random_accuracies: np.ndarray
    masks_alone: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        """(shares,): the mean accuracy over repeats."""
        return self.accuracies.mean(1)

    @property
    def std(self) -> np.ndarray:
        """(shares,): the sample standard deviation over repeats; NaN for a single one."""
        return _spread(self.accuracies)

    @property
    def random_mean(self) -> np.ndarray:
        """(shares,): the mean accuracy with features kept at random."""
        return self.random_accuracies.mean(1)

    @property
    def random_std(self) -> np.ndarray:
        """(shares,): the standard deviation of that over repeats; NaN for a single one."""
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
