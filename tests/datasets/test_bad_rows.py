"""A row's fault is recorded and the job goes on; any other fault stops it and records nothing."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch

from tests.datasets.helpers import (
    WEIGHTS,
    additive,
    assert_same,
    explained,
    randn,
    run,
    shards,
    values,
)

ROWS = randn(40, 4)


class Files:
    """A map-style dataset in which `missing(index)` says which rows cannot be read."""

    def __init__(self, missing):
        self.missing = missing

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        if self.missing(index):
            raise OSError(f"no file {index}")
        return ROWS[index]


def causes(model, data, folder, **options):
    with pytest.warns(UserWarning, match="rows could not be explained"):
        report = run(model, data, folder, **options)
    bad = report.bad_rows()
    assert len(bad) == report.n_bad
    return dict(zip(bad.row, bad.error, strict=True))


def test_each_kind_of_bad_row_is_named(tmp_path):
    items = [(row, 0) for row in ROWS]
    items[0], items[3], items[4] = (torch.ones(5), 0), ("text", 0), (ROWS[4] * torch.inf, 0)
    items[5], items[6], items[39] = (ROWS[5], 2), (ROWS[6], None), (ROWS[0] + 99, 0)

    def model(rows):
        if (rows > 50).all(1).any() and rows.isfinite().all():
            raise KeyError("unknown category")
        return additive(rows)

    found = causes(model, items, tmp_path, target="label", shard_size=16)
    assert found == {
        0: "ValueError: the row has shape (5,), and the others (4,)",
        3: "TypeError: a row must be an array of numbers, not 'text'",
        4: "the model returned NaN or an infinite value",
        5: "target 2 does not fit the model's 1 outputs",
        6: "target must be the position of an output, not None",
        39: "KeyError: 'unknown category'",
    }
    frame = pd.read_parquet(tmp_path)
    assert frame.row.tolist() == list(range(40))
    good = frame[frame.error.isna()]
    np.testing.assert_allclose(values(good), ROWS[good.row.tolist()] * WEIGHTS)
    assert frame[frame.error.notna()]["values"].isna().all()
    assert causes(model, items, tmp_path, target="label") == found  # told again on resuming


def test_whole_shards_of_unreadable_rows(tmp_path):
    found = causes(additive, Files(lambda index: index < 25), tmp_path, shard_size=10)
    assert found == {index: f"unreadable: OSError: no file {index}" for index in range(25)}
    np.testing.assert_allclose(values(pd.read_parquet(tmp_path)[25:]), ROWS[25:] * WEIGHTS)


def test_a_long_start_of_missing_values_does_not_stop_the_job(tmp_path):
    table = pd.DataFrame(randn(600, 4).numpy()).rolling(201).mean()
    assert list(causes(lambda rows: rows.sum(axis=1, skipna=False), table, tmp_path)) == [
        *range(200)
    ]


def test_a_damaged_row_group(tmp_path):
    path = tmp_path / "rows.parquet"
    pd.DataFrame(ROWS.numpy(), columns=list("abcd")).to_parquet(path, row_group_size=10)
    with open(path, "r+b") as file:
        file.seek(pq.read_metadata(path).row_group(2).column(1).dictionary_page_offset)
        file.write(b"\xff" * 32)
    found = causes(lambda rows: rows.sum(axis=1), path, tmp_path / "out", shard_size=7)
    assert list(found) == list(range(20, 30))
    assert found[20].startswith("unreadable: rows.parquet")
    np.testing.assert_allclose(values(pd.read_parquet(tmp_path / "out")[30:]), ROWS[30:])


def test_an_iterator_may_fail_on_a_row_but_a_dead_generator_stops_the_job(tmp_path):
    files = Files(lambda index: index == 7)
    assert list(causes(additive, map(files.__getitem__, range(40)), tmp_path / "map")) == [7]
    with pytest.raises(RuntimeError, match="failed at row 7 and gave no row after it"):
        run(additive, (files[index] for index in range(40)), tmp_path / "generator")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda rows: rows @ torch.ones(7).double(), "size mismatch"),
        (lambda rows: additive(rows) * torch.nan, "NaN for row 0"),
        (lambda rows: additive(rows).sum(), "one row of outputs for each"),
        (lambda rows: additive(rows) / (rows.count_nonzero(1) - 2), "infinite value for row 0"),
    ],
)
def test_a_model_that_fails_on_everything_stops_at_once(fault, cause, tmp_path):
    calls = []

    def model(rows):
        calls.append(len(rows))
        return fault(rows)

    with pytest.raises(RuntimeError, match=f"none of the .* rows .*{cause}") as caught:
        run(model, randn(100_000, 4), tmp_path)
    assert caught.value.__cause__ is not None
    assert sum(calls) < 200
    assert run(additive, ROWS, tmp_path).n_resumed == 0


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [
        (KeyboardInterrupt("stop"), KeyboardInterrupt, "stop"),
        (MemoryError("none left"), MemoryError, "none left"),
        (torch.OutOfMemoryError("CUDA out of memory"), torch.OutOfMemoryError, "CUDA"),
        (ConnectionError("server down"), RuntimeError, "model has stopped working.*server down"),
        (None, RuntimeError, "model has stopped working.*NaN"),
    ],
)
@pytest.mark.parametrize("data", [ROWS, ["some words"] * 40], ids=["numbers", "texts"])
def test_faults_of_the_job_are_never_bad_rows(error, raised, message, data, tmp_path):
    failing = True

    def model(rows):
        outputs = additive(rows) if data is ROWS else torch.tensor([len(t) * 1.0 for t in rows])
        if failing and shards(tmp_path):
            if error is not None:
                raise error
            return outputs * torch.nan
        return outputs

    with pytest.raises(raised, match=message) as caught:
        run(model, data, tmp_path, shard_size=30)
    assert "partial_result" not in str(getattr(caught.value, "__notes__", ""))
    failing = False
    report = run(model, data, tmp_path)
    assert (report.n_rows, report.n_resumed, report.n_bad) == (40, 30, 0)


def test_running_out_of_memory_on_one_row_is_not_that_rows_fault(tmp_path):
    def model(rows):
        if (rows == ROWS[30, 0]).any():
            raise ValueError("wrapped") from MemoryError()
        return additive(rows)

    with pytest.raises(ValueError, match="wrapped"):
        run(model, ROWS, tmp_path)
    assert run(additive, ROWS, tmp_path).n_bad == 0


def test_a_batch_that_is_too_large_is_halved(tmp_path):
    def model(rows):
        if len(rows) > 50:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return additive(rows)

    np.testing.assert_allclose(values(explained(model, ROWS, tmp_path)), ROWS * WEIGHTS)


def test_a_passing_failure_is_not_recorded(tmp_path):
    waiting = [TimeoutError()]

    def model(rows):
        if shards(tmp_path) and waiting:
            raise waiting.pop()
        return additive(rows)

    assert run(model, ROWS[:3], tmp_path, shard_size=1).n_bad == 0
    assert not waiting


@pytest.mark.parametrize("data", [ROWS, [f"text {n}" for n in range(40)]], ids=["numbers", "texts"])
def test_rows_that_a_service_left_bad_are_tried_again(data, tmp_path):
    down = {21, 22, 35}

    def model(batch):
        if data is ROWS:
            rows = {int(row) for row in (batch[:, None] == ROWS).any(2).nonzero()[:, 1]}
        else:
            rows = {int(word) for text in batch for word in text.split() if word.isdigit()}
        if rows & down:
            raise TimeoutError("no answer")
        return additive(batch) if data is ROWS else [len(text) for text in batch]

    assert set(causes(model, data, tmp_path / "out", shard_size=16)) == down
    down = set()
    report = run(model, data, tmp_path / "out")
    assert (report.n_rows, report.n_resumed, report.n_bad) == (40, 37, 0)
    assert_same(pd.read_parquet(tmp_path / "out"), explained(model, data, tmp_path / "clean"))


def test_a_service_that_fails_now_and_then_stops_nothing(tmp_path):
    random, texts = np.random.default_rng(0), [f"some text {n}" for n in range(12)]

    def model(batch):
        if random.random() < 0.1:
            raise ConnectionError("busy")
        return [len(text) for text in batch]

    with pytest.warns(UserWarning, match="could not be explained"):
        counts = [run(model, texts, tmp_path).n_bad for _ in range(6)]
    assert counts == sorted(counts, reverse=True)
    assert counts[-1] < counts[0]


def test_rows_that_can_be_read_now_or_were_mended_are_explained(tmp_path):
    rows = [*ROWS[:20], ROWS[20] * torch.nan, None, *ROWS[22:]]
    assert list(causes(additive, rows, tmp_path)) == [20, 21]
    assert run(additive, list(ROWS), tmp_path).n_resumed == 38
    np.testing.assert_allclose(values(pd.read_parquet(tmp_path)), ROWS * WEIGHTS)


def test_a_disk_that_goes_away_stops_the_job(tmp_path):
    with pytest.raises(RuntimeError, match="data has stopped working"):
        run(additive, Files(lambda _: shards(tmp_path)), tmp_path, shard_size=10)
    assert run(additive, Files(lambda _: False), tmp_path).n_bad == 0
