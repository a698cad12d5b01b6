"""Crashes, full disks, and folders that belong to another job."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.datasets.helpers import (
    WEIGHTS,
    additive,
    assert_same,
    contents,
    explained,
    network,
    randn,
    run,
    shards,
    values,
)

HERE = Path(__file__).parent
ROWS = randn(30, 10)
# Stops for good in the middle of writing its third shard.
STALLING = """
import sys, time
import pyarrow.parquet as pq
from tests.datasets.helpers import network, randn, run

write, written = pq.write_table, []

def stall(table, path, **options):
    write(table, path, **options)
    written.append(path)
    if len(written) == 3:
        path.write_bytes(path.read_bytes()[:500])
        print("stalled", flush=True)
        time.sleep(120)

pq.write_table = stall
run(network(), randn(30, 10), sys.argv[1], shard_size=4, seed=None)
"""


def test_a_second_call_is_refused_and_a_killed_one_goes_on(tmp_path):
    folder, command = tmp_path / "out", [sys.executable, "-c", STALLING, tmp_path / "out"]
    with subprocess.Popen(command, cwd=HERE.parent.parent, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"stalled\n"
            before = contents(folder)
            with pytest.raises(RuntimeError, match="another call is writing"):
                run(network(), ROWS, folder, seed=None)
            assert contents(folder) == before
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    assert pd.read_parquet(folder).row.unique().tolist() == list(range(8))
    model, sizes = network(), []
    model.register_forward_hook(lambda _, args, __: sizes.append(len(args[0])))
    report = run(model, ROWS, folder, seed=None, shard_size=9)
    assert (report.n_resumed, sum(sizes) // 200) == (8, 22)
    assert [name for name in contents(folder) if not name.startswith("rows-")] == ["_manifest.json"]
    whole = explained(model, ROWS, tmp_path / "whole", seed=report.seed)
    assert_same(pd.read_parquet(folder), whole)


def test_a_second_call_in_one_process_is_refused(tmp_path):
    refusals = []

    def model(rows):
        if not refusals:
            with pytest.raises(RuntimeError, match="another call is writing") as caught:
                run(additive, ROWS[:, :4], tmp_path)
            refusals.append(caught)
        return additive(rows)

    assert run(model, ROWS[:, :4], tmp_path).n_bad == 0
    assert refusals


@pytest.mark.parametrize("limit", [100, 4000], ids=["in the manifest", "in a shard"])
def test_a_write_that_the_system_refuses(limit, tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            run(network(), ROWS, tmp_path / "out", shard_size=16)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert list(contents(tmp_path / "out")) == ["_manifest.json"] * (limit > 100)
    whole = explained(network(), ROWS, tmp_path / "whole")
    assert_same(explained(network(), ROWS, tmp_path / "out"), whole)


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("write", range(5))  # the manifest, three shards, the manifest
def test_a_full_disk_at_each_step(step, write, tmp_path, monkeypatch):
    real, calls, rows = getattr(os, step), [], ROWS[:, :4]

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) > write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, step, failing)
        with pytest.raises(OSError, match="No space left"):
            run(additive, iter(rows), tmp_path, shard_size=10)
    assert run(additive, iter(rows), tmp_path).n_resumed == 10 * max(write - 1, 0)
    np.testing.assert_allclose(values(pd.read_parquet(tmp_path)), rows * WEIGHTS)
    assert json.loads((tmp_path / "_manifest.json").read_text())["complete"]


def test_deleted_and_truncated_shards_are_done_again(tmp_path):
    whole = explained(network(), ROWS, tmp_path, shard_size=8)
    files = shards(tmp_path)
    files[0].unlink()
    files[2].write_bytes(files[2].read_bytes()[:100])
    assert run(network(), ROWS, tmp_path, shard_size=3).n_resumed == 14
    assert_same(pd.read_parquet(tmp_path), whole)


def changed(row):
    rows = ROWS.clone()
    rows[row, 3] += 1e-9
    return rows


NETWORK, TARGETS = network(), [0] * 30


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, r"seed \(0 then, 1 now\)"),
        ({"n_samples": 50}, r"n_samples \(None then, 50 now\)"),
        ({"precision": 0.1, "baselines": torch.ones(10)}, "precision .*; baselines"),
        ({"background": ROWS}, "background"),
        ({"feature_mask": torch.arange(10) // 2}, "feature_mask"),
        ({"feature_names": list("abcdefghij")}, "feature_names"),
        ({"control_variate": "none"}, "control_variate"),
        ({"target": "predicted"}, "target"),
        ({"target": [*TARGETS[:-1], 1]}, r"data or targets \(among rows 20 to 29\)"),
        ({"data": changed(0)}, r"data or targets \(row 0\)"),
        ({"data": changed(19)}, r"data or targets \(among rows 10 to 19\)"),
        ({"data": ROWS[:20], "target": TARGETS[:20]}, r"number of rows \(30 then, 20 now\)"),
        ({"data": ROWS[:20].unbind}, "number of rows"),
        ({"data": torch.cat([ROWS, ROWS]).unbind, "target": TARGETS * 2}, "number of rows"),
        ({"model": network(seed=1)}, r"model \(its weights\)"),
        ({"model": lambda rows: NETWORK(rows).softmax(1)}, r"model \(its output for row 0\)"),
    ],
)
def test_another_jobs_folder_is_refused_and_left_alone(change, message, tmp_path):
    call = {"model": NETWORK, "data": ROWS, "folder": tmp_path, "target": TARGETS}
    run(**call, shard_size=10)
    before, call = contents(tmp_path), call | change
    if callable(call["data"]):
        call["data"] = iter(call["data"]())
    with pytest.raises(ValueError, match=f"belongs to another job, with different {message}"):
        run(**call)
    assert contents(tmp_path) == before


def test_another_function_or_frame_is_told_apart(tmp_path):
    table = pd.DataFrame({"size": [1.0, 2.0], "town": ["a", "b"]})

    def call(power=1, data=table, background=table):
        return run(lambda rows: rows["size"] ** power, data, tmp_path, background=background)

    call()
    assert call(data=table.copy()).n_resumed == 2
    for change, name in [
        ({"power": 1.01}, "model"),
        ({"data": table.assign(town=["a", "c"])}, "data"),
        ({"background": table.assign(town=["a", "c"])}, "background"),
    ]:
        with pytest.raises(ValueError, match=f"different {name}"):
            call(**change)


def test_foreign_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match=r"holds notes\.txt and no _manifest\.json"):
        run(network(), ROWS, tmp_path)
    assert os.listdir(tmp_path) == ["notes.txt"]
    with pytest.raises(NotADirectoryError, match="is a file"):
        run(network(), ROWS, tmp_path / "notes.txt")
    with pytest.raises(ValueError, match="lies within data"):
        run(network(), tmp_path, tmp_path / "out")
    for seed in (0, 1):
        run(network(), ROWS, tmp_path / str(seed), seed=seed)
    shutil.copy(shards(tmp_path / "1")[0], tmp_path / "0")
    with pytest.raises(ValueError, match="written by another job"):
        run(network(), ROWS, tmp_path / "0")


def version_1_job(folder, **options):
    """The folder in the tests holds this job's first two shards."""
    rows = [torch.arange(4.0).double() + row for row in range(7)]
    rows[1] = None
    with pytest.warns(UserWarning, match="1 of 7 rows"):
        return run(additive, rows, folder, feature_names=list("abcd"), shard_size=2, **options)


def test_a_version_1_folder_is_read_and_resumed(tmp_path):
    folder = shutil.copytree(HERE / "folder-v1", tmp_path / "copy")
    assert pd.read_parquet(folder)["value.d"].fillna(0).tolist() == pytest.approx([12, 0, 20, 24])
    report = version_1_job(folder, seed=None)
    assert (report.n_resumed, report.seed) == (4, 7)
    assert pd.read_parquet(folder)["value.d"][2:].tolist() == pytest.approx([20, 24, 28, 32, 36])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"version": 1', '"version": 2', "upgrade captum-gefa"), ('"plan"', '"pl', "damaged")],
)
def test_a_newer_or_damaged_manifest_is_refused(old, new, message, tmp_path):
    text = (HERE / "folder-v1" / "_manifest.json").read_text()
    (tmp_path / "_manifest.json").write_text(text.replace(old, new))
    with pytest.raises(ValueError, match=message):
        run(additive, ROWS[:, :4], tmp_path)
