"""What the three tables share: records, intervals, verdicts, files and flags."""

import csv
import json
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from captum_gefa.storage.files import write_tree
from shapley_bench.cli import main
from shapley_bench.paper import text
from shapley_bench.paper.intervals import interval
from shapley_bench.paper.job import Job, flag
from shapley_bench.paper.table import Measure, Table


@dataclass(frozen=True)
class Settings:
    count: int = flag("examples", grows=True)
    seed: int = flag("seed", minimum=0)


SETTINGS = Settings(2, 0)
SCORES = {"a": [0.9, 0.5, 0.2, 0.7], "b": [0.8, 0.41, 0.09, 0.6], "c": [0.1, 0.9, 0.6, 0.3]}


def test_records_of_version_1_are_read(tmp_path):
    shutil.copytree(Path(__file__).parent / "records-v1", tmp_path / "records")
    record = Job("demo", replace(SETTINGS, count=9), tmp_path).fetch("example", pytest.fail, 7)
    assert (record["scores"].tolist(), record["queries"]) == ([1, 2], 500)


def test_another_job_and_a_newer_format_are_refused(tmp_path):
    Job("demo", SETTINGS, tmp_path).fetch("example", dict)
    with pytest.raises(ValueError, match=r"--output: .* different table, seed"):
        Job("other", replace(SETTINGS, seed=1), tmp_path)
    write_tree(tmp_path / "records" / "job.safetensors", "captum-gefa paper", 2, {})
    with pytest.raises(ValueError, match="upgrade"):
        Job("demo", SETTINGS, tmp_path)


def test_a_model_that_answers_differently_is_refused(tmp_path):
    def check(network):
        settings = replace(text.PRESETS["small"], model="mine")
        Job("text", settings, tmp_path, "cpu").check_model(network, "ones", network(torch.eye(3)))

    layer = torch.nn.Linear(3, 2)
    for _ in range(2):
        check(torch.nn.Sequential(layer, torch.nn.Tanh()))
    with pytest.raises(ValueError, match=r"--output: .* another mine"):
        check(torch.nn.Sequential(layer, torch.nn.ReLU()))


def test_time_is_counted_once_and_survives_a_restart(tmp_path, monkeypatch):
    clock = [0]
    monkeypatch.setattr("time.process_time", lambda: clock[0])

    def work(seconds):
        clock[0] += seconds
        return {"x": torch.ones(1)}

    job = Job("demo", SETTINGS, tmp_path)
    for name, seconds in ("one", 3), ("two", 4), ("one", 5):
        job.fetch(name, partial(work, seconds))
    again = Job("demo", SETTINGS, tmp_path)
    assert [again.fetch(name, pytest.fail)["cpu_seconds"] for name in ("one", "two")] == [3, 4]
    assert job.cpu_seconds == again.cpu_seconds == 7


@given(st.lists(st.integers(-99, 99), min_size=2, max_size=20, unique=True))
def test_intervals_are_students(samples):
    expected, bounds = (
        stats.ttest_1samp(samples, 0).confidence_interval(),
        interval(samples).bounds(),
    )
    assert (bounds["low"], bounds["high"]) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("lower_wins", [False, True])
@pytest.mark.parametrize(("published", "verdict"), [(0.6, "holds"), (0.4, "reversed")])
def test_verdicts_come_from_paired_differences(lower_wins, published, verdict):
    measure = Measure("m", SCORES, {"a": published, "b": 0.5, "c": 0.1}, lower_wins)
    pairs = {"".join(sorted(pair["first"] + pair["second"])): pair for pair in measure.pairs()}
    assert [pair["verdict"] for pair in pairs.values()] == [verdict, "undecided", "undecided"]
    expected = stats.ttest_rel(SCORES["a"], SCORES["b"]).confidence_interval()
    bounds = sorted(abs(pairs["ab"]["lead"][end]) for end in ("low", "high"))
    assert bounds == pytest.approx(list(expected))


def test_the_files_agree(tmp_path):
    measures = [Measure("m", SCORES, {"a": 0.4, "b": 0.5}), Measure("once", {"a": [1.0]})]
    Table("Title", measures, {"a": [10, 20]}, {"c"}).save(tmp_path, {})
    with open(tmp_path / "table.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    tree = json.loads((tmp_path / "table.json").read_text(), parse_constant=pytest.fail)
    assert (
        float(rows[0]["mean"]) == tree["measures"][0]["methods"][0]["mean"] == pytest.approx(0.575)
    )
    assert (rows[0]["queries"], rows[2]["ranking"], rows[3]["low"]) == ("15.0", "True", "")
    text = (tmp_path / "table.md").read_text("utf-8")
    assert all(
        part in text for part in ("0.575 ± 0.475", "c (ranking)", "b ahead of a", "reversed")
    )


def test_a_score_that_is_not_finite_names_its_example():
    with pytest.raises(ValueError, match="m of a is not finite for example 1"):
        Measure("m", {"a": [0, float("nan")]})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--reviews", "0"], "--reviews must be at least 1"),
        (["--device", "gpu"], "--device: 'gpu'"),
        (["--data-folder", "nowhere"], "--data-folder: nowhere is not a folder"),
        (["--output", __file__], "is a file"),
    ],
)
def test_bad_flags_are_named_before_any_work(tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    assert main(["paper", "text", *flags]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
