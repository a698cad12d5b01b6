"""Calls that the released version could make too. runs-v1/ holds what it saved for them.

`NAME.gefa` was interrupted after 30 rows, and `NAME-whole.gefa` is the finished call.
"""

from functools import partial

import torch

import captum_gefa as gefa

_RANDOM = torch.Generator().manual_seed(0)
INPUTS = torch.randn(3, 6, generator=_RANDOM).round()
POOL = torch.randn(9, 6, generator=_RANDOM).round()
IMAGE = torch.rand(3, 8, 8, generator=_RANDOM)


class Model:
    """Not additive, for rows or masks of any width."""

    def __init__(self, fail_after=None, scale=1):
        self.n_rows, self.fail_after, self.scale = 0, fail_after, scale

    def __call__(self, rows):
        if self.fail_after is not None and self.n_rows >= self.fail_after:
            raise ConnectionError
        self.n_rows += len(rows)
        if isinstance(rows, list):
            return [self.scale * len(text) * (1 + text.count("o")) / 9 for text in rows]
        rows = rows.flatten(1).double()
        slopes = torch.arange(rows.shape[1], dtype=torch.float64).cos()
        return self.scale * ((rows @ slopes).tanh() + rows[:, 0] * rows[:, 1] * rows[:, 3])


def _game(n_players, **fixed):
    return lambda model, **given: gefa.shapley_values(
        model, n_players, batch_size=8, **given | fixed
    )


_CALLS = {
    "few": _game(7),
    "many": _game(300),
    "bernoulli": _game(9, sampling="bernoulli"),
    "random": _game(4, stochastic=True),
    "batch": lambda model, **given: gefa.GEFA(model).explain(
        INPUTS, perturbations_per_eval=1, **given
    ),
    "background": lambda model, **given: gefa.GEFA(model).explain(
        INPUTS[:1], background=POOL, perturbations_per_eval=1, **given
    ),
    "asymmetric": lambda model, **given: gefa.asymmetric_shapley_values(
        model, 12, [[1, 3, 5, 7, 9, 11], 0, [2, 4, 6, 8, 10]], batch_size=4, **given
    ),
    "ranking": lambda model, **given: gefa.deletion_ranking(model, 9, batch_size=2, **given),
    "pixels": lambda model, **given: gefa.explain_image(
        model, IMAGE, players="pixels", smoothing=1, baseline=0.0, batch_size=8, **given
    ),
    "strings": lambda model, **given: gefa.explain_text(
        model, ["no no good food for all of us", "no"], batch_size=4, **given
    ),
}

#: A check of noise, which version 1 did not make, would take queries from the estimate.
CALLS = {name: partial(call, stochastic=False) for name, call in _CALLS.items()}
