import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import captum_gefa as gefa
from captum_gefa import Result, shapley_values
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries import log as limits
from captum_gefa.result import checkpoint
from captum_gefa.solve import solve
from tests.engine.games import Rows
from tests.result.old_runs import CALLS, INPUTS, POOL, Model


@pytest.fixture(autouse=True)
def every_batch(monkeypatch):
    monkeypatch.setattr(checkpoint, "_WRITE_PAUSE", 0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.gefa"


class Killed(Model):
    """Keeps the checkpoint as a kill in the middle of a call would have left it."""

    def __init__(self, path, after):
        super().__init__()
        self.path, self.after, self.left = path, after, None

    def __call__(self, rows):
        if self.left is None and self.n_rows >= self.after:
            self.left = self.path.read_bytes(), self.n_rows
        return super().__call__(rows)


def shap_call(model, n_samples, **given):
    shap_adapters = pytest.importorskip("shap_adapters")
    outputs = pytest.importorskip("shap").Explanation.argsort.flip[:1]

    def both(rows):
        scores = model(torch.as_tensor(rows)).numpy()
        return np.stack([scores, -scores], 1)

    explainer = shap_adapters.GEFAExplainer(both, POOL.numpy(), stochastic=False, silent=True)
    explainer(INPUTS.numpy(), max_evals=8, batch_size=2, outputs=outputs, **given)
    return explainer.result


def whole_batch(model, **given):
    return gefa.GEFA(lambda x: model(x.sum(0, keepdim=True)).sum()).explain(INPUTS, **given)


@pytest.mark.parametrize("after", [7, 30])
@pytest.mark.parametrize(
    "call", [*CALLS.values(), shap_call, whole_batch], ids=[*CALLS, "shap", "sum"]
)
def test_the_same_call_goes_on_after_a_kill(call, after, path):
    first = Killed(path, after)
    whole = call(first, n_samples=60, seed=1, checkpoint=path)
    assert torch.equal(Result.load(path).values, whole.values)
    path.write_bytes(first.left[0])
    partial, model = Result.load(path), Model()
    assert partial.n_queries.sum() + partial.n_background_queries == first.left[1]
    result = call(model, n_samples=60, checkpoint=path)
    assert first.left[1] + model.n_rows - result.n_resume_queries == first.n_rows
    assert_close(result.values, whole.values)
    assert Result.load(path).output_names == result.output_names == whole.output_names


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_real_kill_loses_only_the_batch_in_flight(path):
    script = f"""
import os, time, captum_gefa
calls = []
def value(masks):
    calls.append(time.sleep(0.01))
    if len(calls) == 12:
        os.kill(os.getpid(), {int(signal.SIGKILL)})
    return masks.sum(1) ** 2
captum_gefa.shapley_values(value, 20, 400, batch_size=10, checkpoint={str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert Result.load(path).n_queries == 4 + 52 + 2 * 10  # with a pilot in six batches
    result = shapley_values(lambda masks: masks.sum(1) ** 2, 20, 400, checkpoint=path)
    assert_close(result.values[0], torch.full((20,), 20.0).double())


@settings(max_examples=15)
@given(
    share=st.floats(0.1, 1),
    kept=st.sampled_from([100, 2**24]),
    precision=st.sampled_from([None, 0.05]),
)
def test_a_file_that_ends_anywhere_goes_on(tmp_path_factory, share, kept, precision):
    path = tmp_path_factory.mktemp("cut") / "run.gefa"
    options = Options(200, 0, "linear", precision=precision, checkpoint=path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_NUMBERS", kept)
        whole = solve(Rows(2, 6, 4, batch_size=16), options)
        os.truncate(path, max(int(share * path.stat().st_size), 4000))
        assert_close(solve(Rows(2, 6, 4, batch_size=16), options).values, whole.values)
    assert_close(Result.load(path).values, whole.values)


def test_a_full_disk_stops_the_call_and_keeps_the_file(path):
    resource, model = pytest.importorskip("resource"), Model()
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, before[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)) as caught:
            shapley_values(model, 20, 400, 0, batch_size=10, checkpoint=path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert caught.value.partial_result.n_queries == model.n_rows < 400
    assert Result.load(path).n_queries == model.n_rows - 10
    result = shapley_values(model, 20, 400, checkpoint=path, resume=caught.value.partial_result)
    assert model.n_rows - result.n_resume_queries == Result.load(path).n_queries
    assert 380 <= result.n_queries <= 400


def test_only_new_queries_are_written(path):
    options = {"control_variate": "size", "checkpoint": path}
    shapley_values(Model(), 100, 20_000, **options)
    before = path.read_bytes()
    shapley_values(Model(), 100, 20_010, **options)
    assert path.read_bytes().startswith(before)
    assert path.stat().st_size - len(before) < 8000 < len(before) / 50


def test_dropped_answers_leave_the_file_too(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NUMBERS", 1000)
    monkeypatch.setattr(checkpoint, "_LEAST_REWRITTEN", 50_000)
    result = shapley_values(Model(), 30, 40_000, control_variate="size", checkpoint=path)
    assert path.stat().st_size < 80_000
    assert torch.equal(Result.load(path).values, result.values)


def test_a_saved_result_and_an_empty_file_serve(path):
    path.touch()
    shapley_values(Model(), 20, 50, checkpoint=str(path)).save(path)
    model = Model()
    shapley_values(model, 20, 100, checkpoint=path)
    assert model.n_rows == 50 + 8


def test_damage_costs_only_what_follows_it(path):
    whole = shapley_values(Model(), 20, 400, 0, batch_size=10, checkpoint=path)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(4096) + data[len(data) // 2 + 4096 :])
    model = Model()
    with pytest.warns(UserWarning, match="left out"):
        assert_close(shapley_values(model, 20, 400, checkpoint=path).values, whole.values)
    assert model.n_rows < 300


def test_what_does_not_fit_is_refused_and_the_file_is_left_alone(path, tmp_path):
    shapley_values(Model(), 20, 50, 0, checkpoint=path)
    (tmp_path / "notes.txt").write_text("mine")
    before, model, other = path.read_bytes(), Model(), shapley_values(Model(), 20, 60, 1)
    for arguments, error, words in [
        ({"n_players": 21}, ValueError, "checkpoint: .* number of players"),
        ({"seed": 1}, ValueError, "checkpoint: .*seed=0"),
        ({"resume": other}, ValueError, "checkpoint: .*another run"),
        ({"checkpoint": tmp_path / "notes.txt"}, ValueError, "checkpoint: .*name another file"),
        ({"checkpoint": tmp_path}, IsADirectoryError, "checkpoint"),
        ({"checkpoint": tmp_path / "no" / "run"}, FileNotFoundError, "checkpoint"),
        ({"checkpoint": True}, TypeError, "checkpoint"),
    ]:
        with pytest.raises(error, match=words):
            shapley_values(model, **{"n_players": 20, "checkpoint": path} | arguments)
    assert not model.n_rows
    with pytest.raises(ValueError, match=r"checkpoint: .*has changed"):
        shapley_values(Model(scale=2), 20, checkpoint=path)
    assert (path.read_bytes(), (tmp_path / "notes.txt").read_text()) == (before, "mine")


def test_two_calls_do_not_share_a_file(path):
    model = Model()

    def value(masks):
        if model.n_rows == 14:
            shapley_values(Model(), 20, 100, checkpoint=path)
        return model(masks)

    with pytest.raises(OSError, match="another call"):
        shapley_values(value, 20, 100, batch_size=10, checkpoint=path)
    assert Result.load(path).n_queries == 100
