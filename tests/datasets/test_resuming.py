"""Crashes, full disks, and folders that belong to another job."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch

from captum_gefa.datasets.folder import Folder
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
MANIFESTS = {"_manifest.json", "_manifest.backup.json"}
# Stops for good in the middle of writing its third shard.
STALLING = """
import sys, time
import pyarrow.parquet as pq
from captum_gefa.datasets import pace
from tests.datasets.helpers import network, randn, run

write, written = pq.write_table, []

def stall(table, path, **options):
    write(table, path, **options)
    written.append(path)
    if len(written) == 3:
        path.write_bytes(path.read_bytes()[:500])
        print("stalled", flush=True)
        time.sleep(120)

pq.write_table, pace.now = stall, lambda: 0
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
    assert report.n_resumed == 8
    assert 22 * 180 <= sum(sizes) - report.n_check_queries <= 22 * 200
    assert report.n_check_queries < 320
    assert {name for name in contents(folder) if not name.startswith("rows-")} == MANIFESTS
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


@pytest.mark.parametrize("limit", [100, 20_000], ids=["in the manifest", "in a shard"])
def test_a_write_that_the_system_refuses(limit, tmp_path):
    before, rows = resource.getrlimit(resource.RLIMIT_FSIZE), randn(200, 10)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            run(network(), rows, tmp_path / "out", target=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert set(contents(tmp_path / "out")) == (MANIFESTS if limit > 100 else set())
    whole = explained(network(), rows, tmp_path / "whole", target=0)
    assert_same(explained(network(), rows, tmp_path / "out", target=0), whole)


@pytest.mark.parametrize(  # two manifests, three shards, two manifests
    ("step", "write"), [("fsync", 0), ("fsync", 3), *(("replace", n) for n in (1, 2, 4, 5, 6))]
)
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
    assert run(additive, iter(rows), tmp_path).n_resumed == 10 * np.clip(write - 2, 0, 3)
    np.testing.assert_allclose(values(pd.read_parquet(tmp_path)), rows * WEIGHTS)
    assert json.loads((tmp_path / "_manifest.json").read_text())["complete"]


def test_deleted_and_truncated_shards_are_done_again(tmp_path):
    whole = explained(network(), ROWS, tmp_path, shard_size=8)
    files = shards(tmp_path)
    files[0].unlink()
    files[2].write_bytes(files[2].read_bytes()[:100])
    assert run(network(), ROWS, tmp_path, shard_size=3).n_resumed == 14
    assert_same(pd.read_parquet(tmp_path), whole)


def zeroed(content, start):
    return (content[:start] + bytes(4096) + content[start + 4096 :])[: len(content)]


def test_zeros_in_a_shard_are_never_read_as_values(tmp_path):
    rows = randn(1500, 4)
    whole = explained(additive, rows, tmp_path, feature_names=list("abcd"))
    (file,) = shards(tmp_path)
    content, folder = file.read_bytes(), Folder(tmp_path)
    for start in range(4, len(content), 1999):
        file.write_bytes(zeroed(content, start))
        assert folder.read(0, 1500) is None
        with pytest.raises((OSError, ValueError)):
            pd.read_parquet(tmp_path)
    file.write_bytes(zeroed(content, len(content) // 2))
    assert run(additive, rows, tmp_path, feature_names=list("abcd")).n_resumed == 0
    assert_same(pd.read_parquet(tmp_path), whole)


def changed(row):
    rows = ROWS.clone()
    rows[row, 3] += 1e-9
    return rows


NETWORK, TARGETS = network(), [0] * 30


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return run(NETWORK, ROWS, folder, target=TARGETS, shard_size=10).folder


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
        ({"model": lambda rows: NETWORK(rows).softmax(1)}, r"model \(its answers"),
    ],
)
def test_another_jobs_folder_is_refused_and_left_alone(change, message, finished):
    call = {"model": NETWORK, "data": ROWS, "folder": finished, "target": TARGETS}
    before, call = contents(finished), call | change
    if callable(call["data"]):
        call["data"] = iter(call["data"]())
    with pytest.raises(ValueError, match=f"belongs to another job, with different {message}"):
        run(**call)
    assert contents(finished) == before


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


def sample_job(folder, model=additive, **options):
    """The folders in the tests hold the first rows of this job, with the seed 7."""
    rows = [torch.arange(4.0).double() + row for row in range(7)]
    rows[1] = None
    with pytest.warns(UserWarning, match="1 of 7 rows") if model is additive else nullcontext():
        return run(model, rows, folder, feature_names=list("abcd"), shard_size=2, **options)


def sample(version, tmp_path):
    return shutil.copytree(HERE / f"folder-v{version}", tmp_path / "copy")


def other_when_masked(rows):
    return additive(rows) + ((rows[:, 1] == 0) & (rows[:, 2] != 0))


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_is_read_and_resumed(version, tmp_path):
    folder = sample(version, tmp_path)
    assert pd.read_parquet(folder)["value.d"].fillna(0).tolist() == pytest.approx([12, 0, 20, 24])
    report = sample_job(folder, seed=None)
    assert (report.n_resumed, report.seed) == (4, 7)
    assert pd.read_parquet(folder)["value.d"][2:].tolist() == pytest.approx([20, 24, 28, 32, 36])
    assert sample_job(folder, seed=None).n_resumed == 7
    with pytest.raises(ValueError, match="different model"):
        sample_job(folder, other_when_masked, seed=None)


def test_version_1_is_held_to_its_base_values_and_its_shards_outputs(tmp_path):
    folder = sample(1, tmp_path)
    with pytest.raises(ValueError, match="different model"):
        sample_job(folder, lambda rows: additive(rows) + (rows.sum(1) == 0), seed=None)
    file = shards(folder)[1]
    table = pq.read_table(file)
    pq.write_table(table.set_column(2, "output", [[40.0, 51.0]]), file)
    with pytest.raises(ValueError, match="different model"):
        sample_job(folder, lambda rows: additive(rows), seed=None)


def test_lost_bytes_in_a_version_1_shard(tmp_path):
    folder = sample(1, tmp_path)
    file, noise = shards(folder)[1], np.random.default_rng(0).bytes(9000)
    content = pq.read_table(file).append_column("filler", [[noise, b""]])
    pq.write_table(content, file, write_statistics=False)
    content = file.read_bytes()
    file.write_bytes(zeroed(content, content.index(noise[4000:4020])))
    assert len(pd.read_parquet(file)) == 2  # Parquet itself notices nothing
    assert sample_job(folder, seed=None).n_resumed == 2


@pytest.mark.parametrize(("version", "seed"), [(1, 7), (2, None)])
def test_a_cut_manifest_has_a_remedy(version, seed, tmp_path):
    manifest = sample(version, tmp_path) / "_manifest.json"
    manifest.write_bytes(manifest.read_bytes()[:300])
    with pytest.raises(ValueError, match="Delete this one file and repeat the call"):
        run(additive, ROWS[:, :4], manifest.parent)
    manifest.unlink()
    with pytest.raises(ValueError, match="different model"):
        sample_job(manifest.parent, lambda rows: 2 * additive(rows), seed=seed)
    assert sample_job(manifest.parent, seed=seed).n_resumed == 4
    assert json.loads(manifest.read_text())["complete"]


def test_a_newer_manifest_is_refused(tmp_path):
    text = (HERE / "folder-v2" / "_manifest.json").read_text()
    (tmp_path / "_manifest.json").write_text(text.replace('"version": 2', '"version": 3'))
    with pytest.raises(ValueError, match="upgrade captum-gefa"):
        run(additive, ROWS[:, :4], tmp_path)
