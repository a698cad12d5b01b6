"""A real Ray on this machine's loopback. Workers import nothing from the tests."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import pytest
import ray
import torch

from captum_gefa.datasets import ray_pool
from captum_gefa.datasets.ray_session import ray_session
from tests.datasets.helpers import assert_same, explained, n_written, network, randn, run, shards

ROWS = randn(60, 10)
OPTIONS = {"target": "predicted", "background": randn(20, 10, seed=1), "n_samples": 200}


@pytest.fixture(autouse=True, scope="module")
def home(tmp_path_factory):
    """Ray keeps a token in the home folder, and a process reads it once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("RAY_worker_niceness", "0")  # or they starve beside other tests
        yield


def noting_loader(notes):
    """Loads a network, and leaves a file named after its process, with the GPUs that it sees."""
    model = network()

    def load():
        with open(notes / str(os.getpid()), "a") as file:
            print(os.environ.get("CUDA_VISIBLE_DEVICES"), file=file)
        return model

    notes.mkdir()
    return load


def test_two_workers_of_which_one_is_killed(tmp_path):
    folder, notes, model = tmp_path / "out", tmp_path / "loads", network()
    load, fatal, addresses, commands = noting_loader(notes), float(ROWS[41, 0]), set(), []

    def load_mortal():
        net = load()

        def mortal(rows):
            ready = folder.exists() and list(folder.glob("rows-*"))
            if ready and (rows == fatal).any() and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return net(rows)

        return mortal

    class Watched(list):
        def __getitem__(self, index):
            if index == 59 and ray.is_initialized():
                assert len(shards(folder)) >= 11 - 3  # little is in flight
                for process in psutil.Process().children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        commands.append(" ".join(process.cmdline()))
                        for link in process.net_connections():
                            addresses.update(end.ip for end in (link.laddr, link.raddr) if end)
            return super().__getitem__(index)

    data, before = Watched([*ROWS, None]), dict(os.environ)
    with pytest.warns(UserWarning, match="1 of 61 rows"):
        alone = explained(model, [*ROWS, None], tmp_path / "alone", **OPTIONS)
    with pytest.warns(UserWarning, match="1 of 61 rows"):
        frame = explained(
            load_mortal, data, folder, loader=True, workers=2, shard_size=5, **OPTIONS
        )
    assert_same(frame[:60], alone[:60])
    assert (tmp_path / "killed").exists()
    assert frame.error[60] == alone.error[60]
    assert [len(note.read_text().splitlines()) for note in notes.iterdir()] in ([1] * 2, [1] * 3)
    assert not ray.is_initialized()
    assert os.environ.get("RAY_USAGE_STATS_ENABLED") == before.get("RAY_USAGE_STATS_ENABLED")
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert any("raylet" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)  # it asks for cloud metadata


def test_a_running_ray_is_used_and_left_running(tmp_path, monkeypatch):
    monkeypatch.setattr(ray_pool, "_MOST_DEATHS", 1)
    with ray_session(None, num_cpus=1, num_gpus=0):
        with pytest.raises(ValueError, match="0 GPUs, too few"):
            run(network(), ROWS, tmp_path / "out", workers=1, num_gpus=1)
        with pytest.raises(ValueError, match="already connected"):
            run(network(), ROWS, tmp_path / "out", ray_address="127.0.0.1:0")
        with pytest.raises(TypeError, match="loader=True"):
            run(threading.Lock().acquire, ROWS, tmp_path / "out", workers=1)
        with pytest.raises(RuntimeError, match=r"a worker died .* on the same rows"):
            run(lambda _: os._exit(1), ROWS, tmp_path / "out", workers=1)
        assert ray.is_initialized()


def interrupted(folder, address, monkeypatch):
    """Ctrl-C comes while the caller waits, with a second worker for which there is no room."""
    wait, finished = ray.util.ActorPool.get_next_unordered, []

    def waiting(pool):
        if sum(finished) > 30:
            raise KeyboardInterrupt
        steps = wait(pool)
        finished.extend(step.n_rows for step in steps)
        return steps

    with monkeypatch.context() as patch:
        patch.setattr(ray.util.ActorPool, "get_next_unordered", waiting)
        with pytest.warns(UserWarning, match="1 of the 2"), pytest.raises(KeyboardInterrupt):
            run(network(), ROWS, folder, workers=2, ray_address=address, **OPTIONS)
    return sum(finished)


CLUSTER = """
import sys
from captum_gefa.datasets import ray_pool
from captum_gefa.datasets.ray_session import ray_session

with ray_session(None, num_cpus=1, num_gpus=1) as ray:
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""


def test_a_cluster_by_address_keeps_finished_rows_and_assigns_its_gpu(tmp_path, monkeypatch):
    """The cluster's GPU is only declared, which is enough for Ray to assign it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        n_finished = interrupted(tmp_path / "out", address, monkeypatch)
        assert not ray.is_initialized()
        assert 30 < n_finished == n_written(tmp_path / "out") < 60
        frame = explained(network(), ROWS, tmp_path / "out", **OPTIONS)
        assert_same(frame, explained(network(), ROWS, tmp_path / "alone", **OPTIONS))
        load = noting_loader(tmp_path / "loads")

        def load_without_cuda():
            torch.cuda.is_available = lambda: False
            return load()

        options = {"loader": True, "ray_address": address, "num_gpus": 1}
        with pytest.raises(RuntimeError, match="finds no CUDA device"):
            run(load_without_cuda, ROWS, tmp_path / "gpu", **options)
        assert [note.read_text() for note in (tmp_path / "loads").iterdir()] == ["0\n"]
        assert cluster.poll() is None


def test_an_address_where_nothing_listens(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="nothing answers"):
            run(network(), ROWS, tmp_path, ray_address=f"127.0.0.1:{ours.getsockname()[1]}")
    with pytest.raises(ValueError, match="host:port"):
        run(network(), ROWS, tmp_path, ray_address="head")


@pytest.mark.gpu(cards=1)
def test_a_worker_with_a_gpu_agrees_with_the_cpu(tmp_path):
    frame = explained(network(), ROWS, tmp_path / "gpu", workers=1, num_gpus=1, **OPTIONS)
    assert_same(frame, explained(network(), ROWS, tmp_path / "cpu", **OPTIONS))
