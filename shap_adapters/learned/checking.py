"""How a network's values compare with GEFA's estimate of the same game."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_gefa._warn import warn
from captum_gefa.result import Result

#: `check` warns past this relative error, or below this share of right signs.
POOR_ERROR, POOR_SIGNS = 0.5, 0.8


@dataclass(frozen=True, repr=False)
class Check:
    """What `check` found. Errors are root mean squares, as a share of the reference values'.

    Attributes
    ----------
    error : float
        The network's distance from the reference. It includes `reference_noise`.
    reference_noise : float
        The reference's own standard error; 0 if it is exact.
    sign_agreement : float
        The share of right signs, among the reference values that are over two standard errors
        from zero and over a tenth of their row's largest. NaN if there are none.
    rank_agreement : float
        Spearman's correlation over the players, averaged over examples and outputs.
    surrogate_error : float or None
        The surrogate's distance from the model on whole rows, as a share of the model's distance
        from the base value. It is no part of `error`. None without a surrogate or a model.
    predicted, reference : Result
        The network's values and GEFA's.
    """

    error: float
    reference_noise: float
    sign_agreement: float
    rank_agreement: float
    surrogate_error: float | None
    predicted: Result
    reference: Result

    def __repr__(self) -> str:
        queries = int(self.reference.n_queries.sum())
        lines = [
            f"Check of {len(self.reference):,} example(s) against GEFA with {queries:,} queries",
            f"  error            {self.error:.3f} of the values' size",
            f"  reference noise  {self.reference_noise:.3f}",
            f"  sign agreement   {self.sign_agreement:.1%}",
            f"  rank agreement   {self.rank_agreement:.3f}",
        ]
        if self.surrogate_error is not None:
            lines.append(f"  surrogate error  {self.surrogate_error:.3f}, apart from the above")
        return "\n".join(lines)


def compare(predicted: Result, reference: Result, model_outputs: Tensor | None) -> Check:
    """Measure, and warn of a network that is clearly poor."""
    guess, truth, noise = (
        tensor.cpu().double().flatten(0, -2)
        for tensor in (predicted.values, reference.values, reference.std_error)
    )
    sizes = truth.abs()
    clear = (sizes > 2 * noise) & (sizes > sizes.amax(1, keepdim=True) / 10)
    surrogate_error = None
    if model_outputs is not None:
        change = model_outputs - predicted.base_value
        surrogate_error = _share(predicted.output - model_outputs, change)
    check = Check(
        error=_share(guess - truth, truth),
        reference_noise=_share(noise, truth),
        sign_agreement=float((guess.sign() == truth.sign())[clear].double().mean()),
        rank_agreement=_spearman(guess, truth),
        surrogate_error=surrogate_error,
        predicted=predicted,
        reference=reference,
    )
    _warn_if_poor(check)
    return check


def _warn_if_poor(check: Check) -> None:
    if check.error > math.hypot(POOR_ERROR, check.reference_noise) or (
        check.sign_agreement < POOR_SIGNS
    ):
        warn(
            f"the network is far from the Shapley values of its game: error {check.error:.2f} "
            f"(reference noise {check.reference_noise:.2f}), right signs "
            f"{check.sign_agreement:.0%}. Train it for longer or on more rows, or use refine()"
        )
    if (check.surrogate_error or 0) > POOR_ERROR:
        warn(
            f"the surrogate is far from the model (error {check.surrogate_error:.2f}), so these "
            "values explain another function. Train the surrogate for longer"
        )


def _share(part: Tensor, whole: Tensor) -> float:
    return float(part.norm()) and float(part.norm() / whole.norm())


def _spearman(one: Tensor, other: Tensor) -> float:
    """The mean over rows; one with no order at all is left out."""
    one, other = (ranks - ranks.mean(1, keepdim=True) for ranks in map(_ranks, (one, other)))
    return float(((one * other).sum(1) / (one.norm(dim=1) * other.norm(dim=1))).nanmean())


def _ranks(values: Tensor) -> Tensor:
    """Ties share their mean rank."""
    ordered, values = values.sort(1).values, values.contiguous()
    below, up_to = (torch.searchsorted(ordered, values, right=right) for right in (False, True))
    return (below + up_to).double() / 2
