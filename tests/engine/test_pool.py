"""The mean over a sample of a background."""

import torch
from torch.testing import assert_close

from captum_gefa import GEFA
from tests.attr.models import network, randn


def test_rounding_moves_no_value_where_all_background_rows_have_one_output():
    """The regression on the rows' totals has only rounding to go by here."""
    model, rows = network(10).double(), randn(40, 10).double()
    options = {"background": torch.zeros(9, 10), "n_samples": 150, "seed": 0, "target": 0}
    plain, scaled = (
        GEFA(lambda x, scale=scale: scale * model(x)).explain(rows, **options).values / scale
        for scale in (1, 3)
    )
    assert_close(plain, scaled)
