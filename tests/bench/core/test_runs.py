"""Failing explainers, kept work and bad arguments."""

import json
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier

from captum_gefa.storage.files import read_tree
from shapley_bench import Explainer, Results, datasets, explainers
from tests.bench.core.sample import sample_run

HERE = Path(__file__).parent
CALLS = []
SETTINGS = {"slope": 1, "rival": 1, "offset": 1}


@pytest.fixture(autouse=True)
def _no_calls():
    CALLS.clear()


class Learner(Explainer):
    def __init__(self, offset=0.0):
        self.offset = offset

    def fit(self, task, seed):
        CALLS.append("fit")
        self.level = seed / 2**31

    def save(self, folder):
        (folder / "level").write_text(repr(self.level))

    def load(self, task, folder):
        self.level = float((folder / "level").read_text())

    def explain(self, task, budget, seed):
        CALLS.append("explain")
        return task.inputs * self.level + self.offset


class BadFit(Learner):
    def fit(self, task, seed):
        raise MemoryError


def test_a_failing_explainer_is_reported_and_the_rest_stay(bench):
    failing = {
        "raises": (lambda game, budget, seed: 1 / 0, "ZeroDivisionError"),
        "exits": (lambda game, budget, seed: sys.exit("bye"), "SystemExit: bye"),
        "nan": (lambda game, budget, seed: np.full(7, np.nan), "input 0 hold NaN"),
        "short": (lambda game, budget, seed: np.ones(6), r"shape (3, 6)"),
        "silent": (lambda game, budget, seed: None, "None"),
        "empty": (Explainer, "must write explain_game"),
        "fit": (BadFit, "in training, MemoryError"),
    }
    picky = {"picky": lambda game, budget, seed: np.ones(7) * [1][budget < 50]}
    entries = {name: own for name, (own, _) in failing.items()} | picky | {"last": "GEFA"}
    results = bench(entries, budgets=[4, 8], metrics=None).run()
    own = results[0]
    for name, (_, words) in failing.items():
        assert own.cell(name).status == "failed"
        assert words in own.cell(name).note
    assert [own.cell("picky", budget).status for budget in (4, 8)] == ["failed", "ok"]
    assert [cell.explainer for cell in results.ranking(0, 8)] == ["last", "picky"]


def test_an_instance_is_left_as_it_was_even_if_it_cannot_be_copied(bench):
    learner = Learner()
    learner.lock = threading.Lock()
    assert bench([learner]).run()[0].cells[0].status == "ok"
    assert not hasattr(learner, "level")


def test_finished_work_is_not_done_again(bench, tmp_path):
    first = bench([Learner], folder=tmp_path, metrics=None).run()[0].cells[0]
    assert CALLS.count("fit") == 2
    CALLS.clear()
    again = bench([Learner], folder=tmp_path, metrics=None).run()[0].cells[0]
    assert not CALLS
    assert repr(again.scores) == repr(first.scores)
    more = bench([Learner], folder=tmp_path, budgets=[4, 8], num_samples=5).run()[0].cells[1]
    assert "fit" not in CALLS
    np.testing.assert_array_equal(more.values[:, :3], first.values)
    assert more.scores["train_time"] == first.scores["train_time"]


@pytest.mark.parametrize(
    "change", ["weights", "function", "data", "scale", "background", "setting", "code", "seeds"]
)
def test_a_changed_job_gets_what_a_new_folder_would(bench, tmp_path, frame, network, change):
    factor = [1.0]

    def function(rows):
        return np.stack([rows[:, 0] * rows[:, 1] * factor[0], rows[:, 2]], 1)

    before = {
        "explainers": {"a": Learner(), "b": lambda game, budget, seed: np.ones(7), "c": "GEFA"}
    }
    before |= {"metrics": ["l2", "naopc"]} | ({"model": function} if change == "function" else {})
    old = bench(**before, folder=tmp_path).run()[0]
    network[0].weight.data *= 1.5 if change == "weights" else 1
    factor[0] = 1.01
    after = before | {
        "data": {"dataset": datasets.load(frame.assign(g=frame.g + frame.a), name="seven")},
        "scale": {"scale": "probability"},
        "background": {"background": 2},
        "setting": {"explainers": {"a": Learner(offset=1.0)}},
        "code": {"explainers": {"b": lambda game, budget, seed: np.zeros(7)}},
        "seeds": {"seeds": [5, 6]},
    }.get(change, {})
    kept, new = bench(**after, folder=tmp_path).run()[0], bench(**after).run()[0]
    np.testing.assert_array_equal(kept.truth.values, new.truth.values)
    for one, other in zip(kept.cells, new.cells, strict=True):
        np.testing.assert_array_equal(one.values, other.values)
        assert one.scores["naopc"].mean == pytest.approx(other.scores["naopc"].mean, abs=1e-6)
    assert not np.array_equal(kept.cells[-1].values, old.cell(kept.cells[-1].explainer).values)


def same_as_without_a_folder(bench, folder, **settings):
    settings |= {"metrics": ["l2", "naopc"], "seeds": 1}
    kept, new = (bench(**settings, folder=own).run()[0] for own in (folder, None))
    np.testing.assert_array_equal(kept.truth.values, new.truth.values)
    np.testing.assert_array_equal(kept.cells[0].values, new.cells[0].values)
    assert kept.cells[0].scores["naopc"] == pytest.approx(new.cells[0].scores["naopc"], nan_ok=True)
    return kept.cells[0]


def test_two_trees_are_told_apart_and_a_tree_fitted_again_is_not(bench, tmp_path, frame):
    def tree(criterion):
        rows = frame.drop(columns="label")
        return DecisionTreeClassifier(criterion=criterion, random_state=0).fit(rows, frame.label)

    gini, entropy, _ = (
        same_as_without_a_folder(bench, tmp_path, model=tree(criterion))
        for criterion in ("gini", "entropy", "gini")
    )
    assert not np.array_equal(gini.values, entropy.values)
    assert len(list(tmp_path.iterdir())) == 2


def reads_settings(rows):
    return np.stack([SETTINGS["rival"] * rows[:, 2], 9 + SETTINGS["slope"] * rows[:, 0]], 1)


@pytest.mark.parametrize("setting", ["slope", "rival", "offset"])
def test_a_changed_global_is_noticed(bench, tmp_path, monkeypatch, setting):
    """The rival class is not explained, and changes only the curves."""
    parts = {"model": reads_settings}
    parts["explainers"] = [lambda game, budget, seed: np.roll(np.arange(7), SETTINGS["offset"])]
    before = same_as_without_a_folder(bench, tmp_path, **parts)
    monkeypatch.setitem(SETTINGS, setting, 3)
    after = same_as_without_a_folder(bench, tmp_path, **parts)
    assert before.scores["naopc"].mean != after.scores["naopc"].mean


def test_a_module_that_was_changed_in_place_is_noticed(bench, tmp_path, network):
    before = same_as_without_a_folder(bench, tmp_path)
    network[1].forward = torch.sin
    assert not np.array_equal(before.values, same_as_without_a_folder(bench, tmp_path).values)


def test_a_large_offset_does_not_hide_a_changed_model(bench, tmp_path, frame):
    x, columns = frame[["a", "b"]].to_numpy(), [0]
    for columns[0] in (0, 1):
        settings = {"dataset": [x.tolist(), x[:, 0].tolist()], "folder": tmp_path}
        own = bench(model=lambda rows: 1e6 + rows[:, columns[0]], **settings).run()[0]
        assert np.abs(own.truth.values).sum(0).argmax() == columns[0]


def test_damaged_files_are_made_again(bench, tmp_path):
    settings = {"dataset": "monks", "model": None, "folder": tmp_path, "metrics": None}
    first = bench([Learner], **settings).run()[0].cells[0]
    for path in (path for path in tmp_path.rglob("*") if path.is_file()):
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.warns(UserWarning, match="again"):
        again = bench([Learner], **settings).run()[0].cells[0]
    assert again.scores["l2"] == first.scores["l2"]


def test_ctrl_c_stops_the_run(bench):
    def impatient(game, budget, seed):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bench([impatient]).run()


def test_progress_names_each_explainer(bench, tmp_path, capsys):
    for words in ("seven: 1/1 Monte Carlo: done", "Monte Carlo: read from the folder"):
        bench(folder=tmp_path, show_progress=True).run()
        assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"explainers": ["gefaa"]}, "no explainer 'gefaa'"),
        ({"explainers": []}, "explainers is empty"),
        ({"explainers": ["GEFA", explainers.GEFA]}, "2 entries called 'gefa'"),
        ({"explainers": [int]}, "explainers takes a name"),
        ({"ground_truth": "nearly"}, "ground_truth must be"),
        ({"ground_truth": explainers.Exact, "dataset": "breast_cancer"}, "30 players"),
        ({"metrics": ["l3"]}, "metrics has no 'l3'"),
        ({"metrics": {"L2": min}}, "built-in"),
        ({"metrics": ["intervals"]}, "needs ensemble"),
        ({"ensemble": [min]}, "ensemble is used only"),
        ({"num_samples": 0}, "num_samples must be at least 1"),
        ({"budgets": [4.5]}, "budgets must be an integer"),
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"scale": "odds"}, "scale must be one of"),
        ({"background": 10**6}, "training rows"),
        ({"background": torch.zeros(2, 3)}, r"background has shape \(2, 3\)"),
        ({"background": torch.full((7,), np.nan)}, "background holds NaN"),
        ({"explainers": [lambda game: 0]}, r"must take \(game, budget, seed\)"),
        ({"metrics": [lambda a, b, c: 0]}, r"must take \(values, truth\)"),
        ({"patch": 4}, "patch is for images"),
        ({"model": {"other": min}}, "entry for 'other'"),
        ({"model": "model.pkl"}, "does not fit seven"),
        ({"dataset": ["monks", "monks"]}, "2 entries called 'monks'"),
    ],
)
def test_a_bad_argument_is_named_before_any_model_call(bench, changes, words):
    with pytest.raises((TypeError, ValueError), match=words):
        bench(**{"model": CALLS.append} | changes).run()
    assert not CALLS


def test_results_survive_json(bench, table, tmp_path):
    data = {"=one": table, "two": table}
    results = bench(["GEFA", "ViT-Shapley"], dataset=data, metrics=None, seeds=1).run()
    results[0].thumbnails = np.arange(24, dtype=np.uint8).reshape(1, 2, 4, 3)
    results.save(tmp_path / "a.json")
    json.loads((tmp_path / "a.json").read_text(), parse_constant=pytest.fail)
    back = Results.load(tmp_path / "a.json")
    assert repr(back.datasets) == repr(results.datasets)
    np.testing.assert_array_equal(back["two"].cells[0].values, results[1].cells[0].values)
    assert str(back) == str(results)


def test_results_of_version_1_keep_their_scores_and_are_reported_like_new_ones(bench, tmp_path):
    results = bench(["Exact", "GEFA", "Random"], metrics=["p"], background=2).run()
    results.save(path := tmp_path / "r.json")
    tree = json.loads(path.read_text()) | {"version": 1}
    del tree["datasets"][0]["rows_per_query"]
    for cell in tree["datasets"][0]["cells"]:
        del cell["baseline"]
        cell["scores"]["p"] = {"mean": 0.5, "low": None, "high": None}
    path.write_text(json.dumps(tree))
    back = Results.load(path)
    assert (str(back), back[0].rows_per_query) == (str(results), 2)
    assert {cell.scores["p"].mean for cell in back[0].cells} == {0.5}
    assert back.write(tmp_path)[1].read_bytes() == results.write(tmp_path, "new")[1].read_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_files_of_each_version_are_read_and_newer_ones_refused(tmp_path, version):
    path = HERE / f"version{version}" / "results.json"
    cell = Results.load(path)["monks"].cell("Monte Carlo")
    assert (cell.values.shape, cell.scores["queries"].mean) == ((2, 1, 6), 22)
    text = path.read_text()
    changed = {
        "newer": text.replace(f'"version": {version}', '"version": 3'),
        "cut short": text[:99],
    }
    for words, content in (changed | {"is not a": "[]"}).items():
        (tmp_path / "r.json").write_text(content)
        with pytest.raises(ValueError, match=words):
            Results.load(tmp_path / "r.json")


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_of_each_version_goes_on(tmp_path, monkeypatch, version):
    monkeypatch.setattr("shapley_bench.run.folder.release", lambda: "0.1.0")
    shutil.copytree(HERE / f"version{version}" / "cells", folder := tmp_path / "cells")
    (saved,) = folder.glob("*/monte-carlo-*")
    entry = read_tree(saved, "shapley-bench cell", version)[1]
    for slope in (1, 1, 2):
        cell = sample_run(folder, slope)[0].cells[0]
        assert (cell.scores["time"].mean == entry["time"] / 2) == (slope == 1)
        assert np.array_equal(cell.values[0], entry["values"]) == (slope == 1)
