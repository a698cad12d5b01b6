"""A row's result depends on its data, its number, the options and the seed, and on nothing else."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from captum_gefa.datasets.pace import Pace
from captum_gefa.engine.queries import log
from tests.datasets.helpers import assert_same, explained, network, randn, run, values
from tests.reference import exact_shapley

CASES = {
    "default": {},
    "all outputs": {"target": None, "n_samples": 60},
    "few queries": {"n_samples": 12},
    "precision": {"precision": 0.004, "n_samples": 500},
    "background": {"background": randn(4, 10, seed=1).round(), "n_samples": 200},
    "sampled background": {"background": randn(40, 10, seed=1).round(), "n_samples": 250},
    "zero background": {"background": torch.zeros(9, 10).double(), "n_samples": 150},
    "background and precision": {
        "background": randn(12, 10, seed=1).round(),
        "precision": 0.03,
        "n_samples": 400,
    },
    "groups": {"feature_mask": torch.tensor([0, 0, 1, 2, 3, 4, 5, 6, 7, 7]), "n_samples": 50},
}


ALONE = {"shard_size": 1, "batch_size": 37}


def sparse_rows(n=11):
    """Rows with anything from none to all of their features at the baseline."""
    rows = randn(n, 10)
    for row, n_zero in enumerate([10, 9, 0, 7, 1, 0, 2, 1][:n]):
        rows[row, :n_zero] = 0
    return rows


@pytest.mark.parametrize("case", CASES)
def test_shards_and_batches_change_nothing(case, tmp_path, monkeypatch):
    model, rows, options = network(), sparse_rows(), {"target": "predicted"} | CASES[case]
    with monkeypatch.context() as patch:
        patch.setattr(Pace, "steps", lambda _, block: [block])
        whole = explained(model, rows, tmp_path / "whole", **options)
    assert not whole.exact.all()
    if "precision" in options:
        assert whole.n_queries[~whole.exact].nunique() > 1
    assert_same(whole, explained(model, rows, tmp_path / "alone", **ALONE, **options))


def test_a_learned_control_is_each_rows_own(tmp_path):
    options = {"target": 0, "n_samples": 60, "control_variate": "learned"}
    whole = explained(network(), randn(3, 10), tmp_path / "whole", **options)
    assert_same(
        whole, explained(network(), randn(3, 10), tmp_path / "one", shard_size=1, **options)
    )


def test_runs_too_large_to_keep_their_outputs(tmp_path, monkeypatch):
    model, rows, options = network(), randn(6, 10), {"target": 0, "n_samples": 400}
    for kept in (1000, 300):
        monkeypatch.setattr(log, "MAX_NUMBERS", kept)
        whole = explained(model, rows, tmp_path / f"whole{kept}", **options)
        assert_same(whole, explained(model, rows, tmp_path / f"{kept}", shard_size=1, **options))


@settings(max_examples=4)
@given(
    bad=st.sets(st.integers(0, 10), min_size=1, max_size=6),
    shard_size=st.integers(3, 11),
    case=st.sampled_from(["default", "precision", "sampled background"]),
)
def test_bad_neighbours_change_nothing(tmp_path_factory, bad, shard_size, case):
    net, rows, options = network(), sparse_rows(), {"target": 1} | CASES[case]
    clean = explained(net, rows, tmp_path_factory.mktemp("clean"), **options)

    def model(batch):
        if ((batch[:, 0] == 99) & (batch[:, 1] != 99)).any():  # only halfway through the queries
            raise ValueError("mixed")
        return net(batch)

    faults = [None, torch.zeros(3), rows[0] * torch.nan, rows[0] + 99]
    items = [faults[i % 4] if i in bad else row for i, row in enumerate(rows)]
    with pytest.warns(UserWarning, match=f"{len(bad)} of 11 rows"):
        frame = explained(
            model, items, tmp_path_factory.mktemp("bad"), shard_size=shard_size, **options
        )
    assert set(frame.row[frame.error.notna()]) == bad
    assert_same(frame[frame.error.isna()], clean[~clean.row.isin(bad)])


def test_more_rows_change_nothing(tmp_path):
    rows = randn(300, 10)
    few = explained(network(), rows[:2], tmp_path / "few", target=0)
    assert_same(few, explained(network(), rows, tmp_path / "many", target=0)[:2])


def test_equal_rows_err_independently_and_as_their_error_bars_say(tmp_path):
    model, row = network(), 2 * randn(1, 10)
    frame = explained(model, row.expand(400, -1), tmp_path, target=0, n_samples=80, shard_size=1000)
    with torch.no_grad():
        truth = np.asarray(exact_shapley(lambda masks: model(row * masks)[:, 0], 10))
    errors = values(frame) - truth
    assert np.abs(errors.mean(0)).max() < np.abs(errors).mean() / 2
    assert (np.abs(errors) < 1.96 * values(frame, "std_errors")).mean() > 0.88


def test_the_seed_matters_and_none_follows_torch(tmp_path):
    def drawn(name, state):
        with torch.random.fork_rng():
            torch.manual_seed(state)
            return values(explained(network(), randn(2, 10), tmp_path / name, seed=None))

    assert np.array_equal(drawn("a", 1), drawn("b", 1))
    assert not np.allclose(drawn("c", 2), drawn("d", 1), atol=1e-6)


def test_rows_share_model_calls_and_queries_are_counted(tmp_path):
    net, sizes = network(), []
    net.register_forward_hook(lambda _, args, __: sizes.append(len(args[0])))
    frame = explained(net, randn(1000, 10), tmp_path, target="predicted", n_samples=50)
    assert len(sizes) < 200
    assert (frame.n_queries == 50).all()
    assert 0 < sum(sizes) - 1000 * 50 < 400  # the first rows' trial, the log and the check


def test_auto_learns_a_control_for_a_costly_model(tmp_path):
    wide = torch.nn.Sequential(torch.nn.Linear(4, 2**20), torch.nn.AdaptiveMaxPool1d(1)).eval()
    assert run(wide, torch.ones(1, 4), tmp_path / "wide").control_variate == "learned"
    assert run(network(), randn(1, 10), tmp_path / "small").control_variate == "linear"
