"""KEAR's folder: finished work is not done again, and nothing stale is used."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

pytest.importorskip("quantus")

from captum_gefa.storage.files import write_tree
from quantus_metrics import KEAR, Trainer, explain_func
from quantus_metrics.retraining import Retraining
from quantus_metrics.retraining_metrics import KIND, VERSION
from tests.quantus_metrics.helpers import Spy, logistic, mlp, normal, planted

HERE = Path(__file__).parent
X, Y, _, A = planted(100, 4)
DEPTH, SETTINGS = 1, {"max_depth": 1}
config = ModuleType("config")
config.depth = 1


def accuracies(train, folder, model=None, **call):
    metric = KEAR(train, 0.5, 2, folder=folder)
    metric(model, X, Y, **call or {"a_batch": A})
    return [*metric.report.accuracies[0], *metric.report.random_accuracies[0]]


@pytest.fixture
def trainings(monkeypatch):
    """Notes each training."""
    done, correct = [], Retraining.correct

    def noted(*given):
        done.append(1)
        return correct(*given)

    monkeypatch.setattr(Retraining, "correct", noted)
    return done


def tree(x, y, seed, max_depth=1):
    return DecisionTreeClassifier(max_depth=max_depth, random_state=0).fit(x, y)


def of_the_global(x, y, seed):
    return next(tree(x, y, seed, DEPTH) for _ in "1")


class Grower:
    def __init__(self, depth):
        self._depth, self.calls, self.lock = depth, 0, threading.Lock()

    def __call__(self, x, y, seed):
        self.calls += 1
        return tree(x, y, seed, self._depth)


def logging(depth):
    state = {"depth": depth, "calls": 0, "seeds": []}

    def train(x, y, seed):
        state["calls"] += 1
        state["seeds"].append(seed)
        return tree(x, y, seed, state["depth"])

    return train


def holding(value, read):
    return lambda x, y, seed: tree(x, y, seed, read(value))


def refitting(depth):
    template = make_pipeline(DecisionTreeClassifier(max_depth=depth, random_state=0))
    return lambda x, y, seed: template.fit(x, y)


BODIES = {1: lambda x, y, seed: tree(x, y, seed, 1), 9: lambda x, y, seed: tree(x, y, seed, 9)}
TRAINS = {
    "body": BODIES.get,
    "closure": lambda depth: lambda x, y, seed: tree(x, y, seed, depth),
    "default": lambda depth: lambda x, y, seed, depth=depth: tree(x, y, seed, depth),
    "partial": lambda depth: functools.partial(tree, max_depth=depth),
    "dict": lambda depth: holding({"tree": {"depth": depth}}, lambda own: own["tree"]["depth"]),
    "list": lambda depth: holding([depth], max),
    "set": lambda depth: holding({depth, 0}, max),
    "namespace": lambda depth: holding(SimpleNamespace(depth=depth), lambda own: own.depth),
    "pattern": lambda depth: holding(re.compile(str(depth)), lambda own: int(own.pattern)),
    "global": lambda _: lambda x, y, seed: of_the_global(x, y, seed),
    "global dict": lambda _: lambda x, y, seed: tree(x, y, seed, **SETTINGS),
    "module": lambda _: lambda x, y, seed: tree(x, y, seed, config.depth),
    "object": Grower,
    "method": lambda depth: Grower(depth).__call__,
    "beside a log": logging,
    "fitted in place": refitting,
}


@pytest.mark.parametrize("kind", TRAINS)
def test_another_train_is_run_anew_and_the_same_is_not(tmp_path, monkeypatch, trainings, kind):
    found = {}
    for depth in (1, 9):
        monkeypatch.setitem(globals(), "DEPTH", depth)
        monkeypatch.setitem(SETTINGS, "max_depth", depth)
        monkeypatch.setattr(config, "depth", depth)
        found[depth] = accuracies(train := TRAINS[kind](depth), tmp_path)
        trainings.clear()
        assert accuracies(train, tmp_path) == accuracies(TRAINS[kind](depth), tmp_path)
        assert not trainings
    assert found[1] != found[9] == accuracies(BODIES[9], None)


def test_a_metric_keeps_no_control_of_a_changed_train(monkeypatch):
    metric = KEAR(of_the_global, 0.5, 2)
    metric(None, X, Y, A)
    monkeypatch.setitem(globals(), "DEPTH", 9)
    metric(None, X, Y, A)
    first, second = (report.random_accuracies[0].tolist() for report in metric.all_reports)
    assert first != second == accuracies(BODIES[9], None)[2:]


def occlusion(model, inputs, targets):
    chances = [model.predict_proba(inputs * keep) for keep in 1 - np.eye(4)]
    return -np.stack(chances, 2)[np.arange(len(inputs)), targets]


@pytest.mark.parametrize(
    "fit",
    [
        lambda columns: LogisticRegression().fit(X * columns, Y),
        # Both are right on every whole row.
        lambda columns: DecisionTreeClassifier(random_state=0).fit(X * columns, Y),
    ],
)
def test_another_fitted_model_is_explained_anew(tmp_path, fit):
    def run(columns, folder):
        return accuracies(logistic, folder, fit(np.array(columns)), explain_func=occlusion)

    assert run([1, 1, 0, 0], tmp_path) != run([0, 0, 1, 1], tmp_path) == run([0, 0, 1, 1], None)
    run([1, 1, 0, 0], tmp_path)
    assert len(list(tmp_path.glob("model-*"))) == 2


JOB = """
import json, logging, sys
import numpy as np
from sklearn.linear_model import LogisticRegression
from quantus_metrics import KEAR

settings, calls, log = {"C": 2, "solver": "lbfgs"}, [], logging.getLogger("mine")
solvers = {"lbfgs", "liblinear", "saga"}

def train(x, y, seed):
    assert settings["solver"] in solvers and settings["solver"] in {"lbfgs", "sag", "saga"}
    log.info("training")
    calls.append("train")
    return LogisticRegression(**settings).fit(x, y)

def explain(model, inputs, targets):
    calls.append("explain")
    return inputs * model.coef_

x = np.random.default_rng(0).normal(size=(60, 4))
y = x[:, 0] > 0
model = LogisticRegression().fit(x, y.astype(int))
scores = KEAR(train, 0.5, 1, folder="kear")(model, x, y, explain_func=explain)
"""


def test_the_same_job_goes_on_in_a_new_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(JOB, first := {"__name__": "script"})
    command = [sys.executable, "-c", f"{JOB}\nprint(json.dumps([scores, calls]))"]
    setting = os.environ | {"PYTHONPATH": str(HERE.parents[1])}
    done = subprocess.run(command, capture_output=True, check=True, env=setting)
    assert first["calls"] == ["explain", "train", "train"]
    assert json.loads(done.stdout) == [first["scores"], []]


def test_an_interrupted_run_goes_on(tmp_path, monkeypatch):
    model, rows, correct = planted(100, 4)[2], [], Retraining.correct
    model.register_forward_pre_hook(lambda _, args: rows.append(len(args[0])))

    def run(train, folder, **options):
        rows.clear()
        call = {"explain_func": explain_func, "explain_func_kwargs": options}
        return accuracies(train, folder, model, **call)

    def impatient(retraining, *given):
        if len(retraining.train.trained) == 3:
            raise KeyboardInterrupt
        return correct(retraining, *given)

    whole = run(Spy(), None)
    monkeypatch.setattr(Retraining, "correct", impatient)
    with pytest.raises(KeyboardInterrupt):
        run(Spy(), tmp_path)
    assert run(spy := Spy(), tmp_path) == whole
    assert (len(spy.trained), sum(rows)) == (1, 2 * len(X))  # each row whole, and masked
    run(spy := Spy(), tmp_path, baselines=1.0)  # other attributions, the same control
    assert len(spy.trained) == 2
    assert sum(rows) > 16 * len(X)


def test_two_lambdas_do_not_share_attributions(tmp_path):
    x, y, model, _ = planted(100, 4)
    metric, weights = KEAR(logistic, 0.5, 1, folder=tmp_path), np.array([1, 1, 0, 0])
    good = metric(model, x, y, explain_func=lambda inputs, **_: 0 * inputs + weights)
    bad = metric(model, x, y, explain_func=lambda inputs, **_: 0 * inputs - weights)
    assert good[0] > 0.9 > bad[0]


def test_a_fresh_trainers_old_weights_are_no_part_of_the_job(tmp_path):
    x, y, _, a = planted(50)
    for seed in (0, 1):
        KEAR(Trainer(mlp(20, 2, seed), epochs=1), repeats=1, folder=tmp_path)(None, x, y, a)
    assert len(list(tmp_path.glob("accuracy-*"))) == 2


@pytest.mark.parametrize(
    ("settings", "call", "name"),
    [
        ({"perturb_baseline": 1}, {}, "perturb_baseline"),
        ({"held_out": 0.3}, {}, "held_out"),
        ({"seed": 1}, {}, "seed"),
        ({"feature_mask": np.arange(20) // 2}, {}, "features"),
        ({}, {"x_batch": normal(50, 20, seed=1)}, "x_batch"),
        ({}, {"y_batch": np.arange(50) % 2}, "y_batch"),
    ],
)
def test_another_jobs_folder_is_refused(tmp_path, settings, call, name):
    x, y, model, a = planted(50)
    own, given = {"train": logistic, "repeats": 1, "folder": tmp_path}, {"x_batch": x, "y_batch": y}
    KEAR(**own)(model, a_batch=a, **given)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=f"another job, with different .*{name}"):
        KEAR(**own | settings)(model, a_batch=a, **given | call)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_foreign_damaged_and_newer_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="holds other files"):
        accuracies(logistic, tmp_path)
    (tmp_path / "notes.txt").unlink()
    whole = accuracies(logistic, tmp_path)
    for path in tmp_path.glob("[ac]*-*"):
        path.write_bytes(path.read_bytes()[:-3])
    with pytest.warns(UserWarning, match="damaged.*computed again"):
        assert accuracies(logistic, tmp_path) == whole
    (tmp_path / "job.safetensors").write_text("cut")
    with pytest.raises(ValueError, match=r"damaged.*name a new folder"):
        accuracies(logistic, tmp_path)
    write_tree(tmp_path / "job.safetensors", KIND, VERSION + 1, {})
    with pytest.raises(ValueError, match="upgrade"):
        accuracies(logistic, tmp_path)


def sample_job(folder, train):
    x = np.arange(80.0).reshape(20, 4) * 7 % 11
    metric = KEAR(train, 0.5, 2, held_out=np.arange(20) >= 10, folder=folder)
    metric(None, x, x[:, 0] > 5, np.tile([4, 3, 2, 1], (20, 1)))
    return str(metric.report)


def test_a_folder_of_version_1_goes_on_after_two_trainings(tmp_path):
    shutil.copytree(HERE / "store-v1", tmp_path, dirs_exist_ok=True)
    for expected in (2, 0):
        assert sample_job(tmp_path, spy := Spy()) == sample_job(None, Spy())
        assert len(spy.trained) == expected


def test_version_1_does_not_pass_for_an_edited_train(tmp_path, monkeypatch):
    shutil.copytree(HERE / "store-v1", tmp_path, dirs_exist_ok=True)
    before = sample_job(None, Spy())
    monkeypatch.setattr(Spy, "predict", lambda self, x: 1 - self.model.predict(x))
    assert before != sample_job(tmp_path, Spy()) == sample_job(None, Spy())


def test_a_folder_of_version_2_goes_on(tmp_path, trainings):
    shutil.copytree(HERE / "store-v2", tmp_path, dirs_exist_ok=True)
    assert "keep 50.0%: accuracy" in sample_job(tmp_path, Trainer(mlp(4, 2), epochs=1))
    assert not trainings
