"""The command, as a user types it."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from shapley_bench import Results
from shapley_bench.cli import main

MINE = """
import os, pathlib, signal
import numpy as np
from shapley_bench import Explainer

HERE = pathlib.Path(__file__).parent

def model(rows):
    return np.stack([0 * rows[:, 0], rows[:, 0] * rows[:, 1] + rows[:, 2]], 1)

def worst(values, truth):
    return abs(values - truth).max()

def broken(game, budget, seed):
    raise RuntimeError("no")

def note(word):
    with open(HERE / "log", "a") as file:
        print(word, file=file)

class Mine(Explainer):
    def fit(self, task, seed):
        note("fit")
    def save(self, folder):
        pass
    def load(self, task, folder):
        note("load")
    def explain(self, task, budget, seed):
        if budget > 50 and (HERE / "kill").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        note(f"{len(task)}x{budget}")
        return task.inputs
"""


@pytest.fixture
def home(tmp_path, monkeypatch, frame):
    (tmp_path / "mine.py").write_text(MINE)
    frame.rename(columns={"label": "paid"}).to_csv(tmp_path / "loans.csv", sep=";", index=False)
    (tmp_path / "bad.py").write_text("model = nothing")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name in ("mine", "bad"):
        sys.modules.pop(name, None)


LOANS = ["--dataset", "loans.csv", "--target", "paid", "--num-samples", "3", "--seeds", "1"]


def test_own_data_model_explainers_and_metric(home, capsys):
    own = ["--model", "mine.py:model", "--metrics", "l2", "mine:worst", "--budgets", "4"]
    status = main([*LOANS, *own, "--explainers", "gefa", "mine.py:Mine", "mine.py:broken"])
    assert status == 1
    assert "RuntimeError: no" in capsys.readouterr().out
    results = Results.load("shapley-bench.json")
    assert [cell.explainer for cell in results.ranking(0, 4, "worst")] == ["GEFA", "Mine"]
    np.testing.assert_allclose(results[0].truth.values[:, 3:], 0, atol=1e-9)
    assert all("Mine" in (home / f"shapley-bench.{end}").read_text() for end in ("csv", "html"))


def test_a_killed_run_goes_on_without_training_again(home, capsys):
    words = [*LOANS, "--explainers", "random", "mine.py:Mine", "--budgets", "4", "8"]
    (home / "kill").touch()
    killed = subprocess.run([sys.executable, "-m", "shapley_bench", *words], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert b"training an MLP" in killed.stderr
    (home / "kill").unlink()
    assert main(words) == 0
    assert "training" not in capsys.readouterr().err
    assert (home / "log").read_text().split() == ["fit", "1x28", "3x28", "load", "1x28", "3x56"]
    assert [cell.status for cell in Results.load("shapley-bench.json")[0].cells] == ["ok"] * 3


def test_the_default_data_needs_no_files(home, monkeypatch):
    monkeypatch.setenv("GEFA_DATA", str(home))
    quick = ["--explainers", "gefa", "--budgets", "4", "--truth-queries", "256", "--seeds", "1"]
    assert main(quick) == 0
    found = [(own.name, own.n_players) for own in Results.load("shapley-bench.json").datasets]
    assert found == [("monks", 6), ("breast_cancer", 30)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--dataset", "lones.csv"], "lones.csv"),
        (["--dataset", "loans.csv", "--target", "payed"], "payed"),
        (["--target", "paid"], "--target needs --dataset"),
        ([*LOANS, "--model", "mine.py:modle"], "modle"),
        ([*LOANS, "--model", "yours.py:model"], "no file"),
        ([*LOANS, "--model", "mine.py"], "write mine.py:name"),
        ([*LOANS, "--model", "bad.py:model"], "bad.py failed with NameError"),
        ([*LOANS, "--output", "loans.csv"], "is a file"),
        ([*LOANS, "--num-samples", "0"], "num_samples"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(home, capsys, words, message):
    assert main(words) == 2
    assert message in capsys.readouterr().err
    assert not list(home.glob("shapley-bench*"))


@pytest.mark.parametrize("words", [["--help"], ["paper", "--help"]])
def test_help_does_not_wait_for_torch(words):
    command = [sys.executable, "-X", "importtime", "-m", "shapley_bench", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "usage: shapley-bench" in done.stdout
    assert "torch" not in done.stderr


BARE = """
import sys

class Missing:
    def find_spec(self, name, path=None, target=None):
        if name in sys.argv[1:]:
            raise ModuleNotFoundError(name, name=name)

import torch
sys.meta_path.insert(0, Missing())
from shapley_bench import Benchmark, Explainer, Metric, Results, Task
from shapley_bench.cli import main
assert main([]) == 2
Benchmark()
"""


def test_without_the_extra_the_message_names_it():
    extra = ["pandas", "pyarrow", "scipy", "sklearn", "shap", "plotly", "pooch", "quantus"]
    done = subprocess.run([sys.executable, "-c", BARE, *extra], capture_output=True, text=True)
    lines = done.stderr.splitlines()
    assert lines[0].startswith("shapley-bench: ")
    assert lines[-1].startswith("ImportError: ")
    assert all("captum-gefa[bench]" in line for line in (lines[0], lines[-1]))
