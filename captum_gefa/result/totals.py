"""Results whose first output is an answer's total, and whose others are its tokens."""

from torch import Tensor


def adding_up(values: Tensor, std_error: Tensor) -> Tensor:
    """Share what the tokens' values lack of the total's among the tokens, by their variances.

    A learned control is fitted to each output, so the estimates need not add up. A token takes
    the same share for every player, which keeps its values complete.
    """
    values = values.clone()
    gap = values[:, :1] - values[:, 1:].sum(1, keepdim=True)
    variances = std_error[:, 1:].square().sum(2, keepdim=True)
    shares = variances / variances.sum(1, keepdim=True)
    if not shares.isfinite().all():
        shares = shares.new_full(shares.shape, 1 / shares.shape[1])
    values[:, 1:] += shares * gap
    return values
