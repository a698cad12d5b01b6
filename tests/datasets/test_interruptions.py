"""What Ctrl-C and a kill lose, with default arguments."""

import numpy as np
import pandas as pd
import pytest

from captum_gefa.datasets.pace import Pace
from captum_gefa.datasets.reader import Block
from tests.datasets.helpers import assert_same, explained, n_written, network, randn, run, shards

NETWORK = network(10, 1)


def lengths(texts):
    return [np.sin(len(text)) for text in texts]


def test_ctrl_c_keeps_the_finished_rows_of_a_cheap_model(tmp_path):
    rows, sizes = randn(4000, 10), []

    def model(batch):
        sizes.append(len(batch))
        if sum(sizes) > limit:
            raise KeyboardInterrupt
        return NETWORK(batch)

    limit = 0.9 * 4000 * 200
    with pytest.raises(KeyboardInterrupt):
        run(model, rows, tmp_path)
    kept = n_written(tmp_path)
    assert kept > 0.83 * 4000
    limit, sizes = np.inf, []
    report = run(model, rows, tmp_path)
    assert report.n_resumed == kept
    assert sum(sizes) <= (4000 - kept) * 200 + report.n_check_queries
    assert pd.read_parquet(tmp_path).row.tolist() == list(range(4000))
    assert len(shards(tmp_path)) == 1


@pytest.mark.parametrize(
    ("function", "data", "per_row"),
    [
        (NETWORK, randn(400, 10), 0.2),
        (NETWORK, randn(20, 10), 4),
        (lengths, [" ".join("x" * n + "y" * row for n in range(1, 6)) for row in range(12)], 2),
    ],
    ids=["brisk", "slow", "texts"],
)
def test_seconds_of_work_are_off_disk_and_the_clock_changes_no_value(
    function, data, per_row, clock, tmp_path
):
    options, at_risk = {"n_samples": 20, "control_variate": "linear"}, []

    def model(batch):
        if (tmp_path / "slow" / "_manifest.json").exists():
            clock.seconds += per_row * len(batch) / 20
            at_risk.append(clock.seconds - per_row * n_written(tmp_path / "slow"))
        return function(batch)

    quick = explained(function, data, tmp_path / "quick", **options)
    assert_same(explained(model, data, tmp_path / "slow", **options), quick)
    assert clock.seconds > 20
    assert max(at_risk) < 10
    assert len(shards(tmp_path / "slow")) == 1


def test_steps_grow_although_each_has_a_long_fixed_cost():
    pace, rows, sizes = Pace(4096), np.arange(1000), []
    for step in pace.steps(Block(0, 1000, rows, rows, None, {})):
        sizes.append(len(step.rows))
        pace.note(sizes[-1], 12 + 0.01 * sizes[-1])
    assert sum(sizes) == 1000
    assert len(sizes) < 50
