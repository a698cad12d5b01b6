import io
import subprocess
import sys
import threading
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import shap
import torch
from hypothesis import given
from hypothesis import strategies as st

from captum_gefa import Result
from shap_adapters import GEFAExplainer, register, to_explanation
from tests.reference import exact_shapley, relative_error
from tests.shap_adapters.helpers import Counted, probabilities, table, tangled

X, BACKGROUND = table(3, 5), table(7, 5, seed=1)
WIDE, WIDE_BACKGROUND = table(4, 12), table(10, 12, seed=1)
close = partial(np.testing.assert_allclose, atol=1e-9)


def truth(model, rows, background):
    def value(row, masks):
        mixed = np.where(masks.numpy()[:, None], row, background)
        return model(mixed.reshape(-1, len(row))).reshape(len(masks), -1).mean(1)

    return np.stack([exact_shapley(partial(value, row), len(row)).numpy() for row in rows])


@pytest.mark.parametrize(
    "options",
    [{}, {"link": shap.links.logit}, {"link": shap.links.logit, "linearize_link": False}],
    ids=["identity", "linearized", "plain logit"],
)
def test_values_agree_with_the_exact_explainer(options):
    ours = GEFAExplainer(probabilities, BACKGROUND, **options)(X)
    exact = shap.ExactExplainer(probabilities, BACKGROUND, **options)(X)
    assert isinstance(ours, shap.Explanation)
    close(ours.values, exact.values)
    close(ours.base_values, exact.base_values)
    close(ours.data, exact.data)
    assert ours.feature_names == exact.feature_names
    assert not ours.error_std.any()


def test_a_link_with_one_background_row_is_the_link_of_the_output():
    ours = GEFAExplainer(probabilities, BACKGROUND[:1], link=shap.links.logit)(X)
    logits = truth(lambda x: shap.links.logit(probabilities(x)[:, 1].copy()), X, BACKGROUND[:1])
    close(ours.values[..., 1], logits)


def test_a_plain_function_is_a_link():
    ours = GEFAExplainer(probabilities, BACKGROUND, link=lambda p: np.log(p))(X)
    close(ours.values.sum(1) + ours.base_values, np.log(probabilities(X)))
    close(ours.base_values[0], np.log(probabilities(BACKGROUND).mean(0)))


@pytest.mark.parametrize(("row", "reference"), [(1e6 + 5, 1e6), (1e-9, 0), (0.5, 0)])
def test_near_equal_values_and_integer_backgrounds_count(row, reference):
    weights = np.arange(1, 5)
    masker = shap.maskers.Independent(np.full((2, 4), reference))
    ours = GEFAExplainer(lambda x: x @ weights, masker)(np.full((1, 4), row), batch_size=10)
    np.testing.assert_allclose(ours.values[0], (row - reference) * weights)


@given(
    max_evals=st.integers(2, 80),
    max_rows=st.none() | st.integers(20, 400),
    batch_size=st.integers(7, 60),
    link=st.sampled_from(["identity", "logit"]),
    outputs=st.sampled_from([None, [2, 0], shap.Explanation.argsort.flip[:2]]),
)
def test_caps_hold_and_values_add_up(max_evals, max_rows, batch_size, link, outputs):
    model = Counted(probabilities)
    explainer = GEFAExplainer(model, WIDE_BACKGROUND, link=link, seed=0, max_rows=max_rows)
    ours = explainer(WIDE[:2], max_evals=max_evals, batch_size=batch_size, outputs=outputs)
    result = explainer.result
    assert model.rows == result.n_queries.sum() + 10
    assert result.n_background_queries == 10
    assert result.n_queries.max() <= min(10 * max_evals, max_rows or np.inf)
    assert max(model.batches) <= batch_size
    close(ours.values.sum(1) + ours.base_values, result.output)


def test_it_beats_the_permutation_explainer_and_its_intervals_cover():
    exact = truth(tangled, WIDE, WIDE_BACKGROUND)
    peer = shap.PermutationExplainer(tangled, WIDE_BACKGROUND, seed=0)(WIDE, max_evals=100)
    runs = [GEFAExplainer(tangled, WIDE_BACKGROUND, seed=s)(WIDE, max_evals=100) for s in range(8)]
    errors = [relative_error(run.values, exact) for run in runs]
    assert 0 < max(errors) < relative_error(peer.values, exact)
    misses = np.array([abs(run.values - exact) / run.error_std for run in runs])
    assert (misses < 1.96).mean() >= 0.9
    assert misses.mean() > 0.4


def test_errors_slice_along_with_the_values():
    frame = pd.DataFrame(WIDE, columns=list("abcdefghijkl"))
    explainer = GEFAExplainer(probabilities, WIDE_BACKGROUND, output_names=["x", "y", "z"], seed=0)
    ours = explainer(frame, max_evals=40, error_bounds=True)
    errors = explainer.result.std_error.numpy()
    close(ours[:, "c", "y"].error_std, errors[:, 1, 2])
    close(ours[3, :, 2].error_std, errors[3, 2])
    close(ours[3, :, 2].upper_bounds, ours.values[3, :, 2] + 1.96 * errors[3, 2])
    assert ours[0, :, 1].output_names == "y"
    assert ours.compute_time > 0


def test_a_seed_fixes_the_values_and_touches_no_global_generator():
    before = np.random.get_state()[1].copy(), torch.get_rng_state()  # noqa: NPY002
    explain = partial(GEFAExplainer(tangled, WIDE_BACKGROUND, seed=3), WIDE, max_evals=30)
    close(explain().values, explain(batch_size=13).values)
    assert abs(explain().values - explain(seed=4).values).max() > 1e-4
    assert (before[0] == np.random.get_state()[1]).all()  # noqa: NPY002
    assert torch.equal(before[1], torch.get_rng_state())


def test_precision_stops_early():
    explainer = GEFAExplainer(tangled, WIDE_BACKGROUND, seed=0, precision=0.1)
    ours = explainer(WIDE, max_evals=2000)
    assert explainer.result.converged.all()
    assert explainer.result.n_queries.max() < 5000
    allowed = 0.1 * abs(ours.values).max(1)
    assert (ours.error_std.max(1) < allowed).all()
    assert (abs(ours.values - truth(tangled, WIDE, WIDE_BACKGROUND)).max(1) < 4 * allowed).all()


@pytest.mark.parametrize("n_rows", [2, 5])
def test_outputs_are_picked_by_number_name_or_rank(n_rows):
    rows = np.array([[3.0, 0, 0, 0, 3], [-3, 0, 0, 0, 3], *X])[:n_rows]
    explain = partial(GEFAExplainer(probabilities, BACKGROUND, output_names=list("xyz")), rows)
    whole = explain().values
    close(explain(outputs=-1).values, whole[..., 2])
    close(explain(outputs="y").values, whole[..., 1])
    listed = explain(outputs=["z", 0])
    close(listed.values, whole[..., [2, 0]])
    assert listed.output_names == ["z", "x"]
    ranked = explain(outputs=shap.Explanation.argsort.flip[:2])
    for i, best in enumerate(probabilities(rows).argsort(1)[:, :0:-1]):
        close(ranked[i].values, whole[i][:, best])
        close(ranked[i, :, 0].base_values, probabilities(BACKGROUND).mean(0)[best[0]])
        assert list(ranked[i].output_names) == ["xyz"[k] for k in best]


def test_named_groups_are_one_feature_each():
    frame = pd.DataFrame({"a": [1.0], "c": [1.0], "b": [1.0]})
    explainer = GEFAExplainer(lambda x: 12 * x.a * x.b * x.c, frame * 0, groups={"ab": ["a", "b"]})
    ours = explainer(frame)
    assert ours.feature_names == ["ab", "c"]
    close(ours.values, [[6, 6]])
    assert ours.data.tolist() == [["1, 1", 1.0]]


def test_a_background_in_another_order_is_matched_by_name():
    frame, background = (pd.DataFrame(t, columns=list("abcde")) for t in (X, BACKGROUND))
    shuffled = background[list("ecabd")]
    for masker in shuffled, shap.maskers.Independent(shuffled), shap.maskers.Partition(shuffled):
        close(GEFAExplainer(tangled, masker)(frame).values, truth(tangled, X, BACKGROUND))


def test_arrays_keep_their_dimensions():
    ours = GEFAExplainer(tangled, table(4, 6, 1).reshape(4, 2, 3))(table(2, 6).reshape(2, 2, 3))
    assert ours.values.shape == ours.error_std.shape == ours.data.shape == (2, 2, 3)
    close(ours.values.reshape(2, 6), truth(tangled, table(2, 6), table(4, 6, 1)))


def test_a_mean_is_a_background():
    mean = BACKGROUND.mean(0)
    close(GEFAExplainer(tangled, {"mean": mean})(X).values, truth(tangled, X, mean[None]))


class LargestTensor(torch.overrides.TorchFunctionMode):
    """tracemalloc sees NumPy's memory, but not torch's."""

    size = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        made = function(*args, **(kwargs or {}))
        if isinstance(made, torch.Tensor):
            self.size = max(self.size, made.untyped_storage().nbytes())
        return made


@pytest.mark.parametrize("link", ["identity", "logit"])
def test_a_huge_background_goes_through_in_batches(link):
    background, weights = table(20_000, 345), np.linspace(-0.05, 0.05, 345)
    model = Counted(lambda x: 1 / (1 + np.exp(-x @ weights)))
    explainer = GEFAExplainer(model, background, link=link, seed=0, batch_size=1000)
    arrays, tensors = [], []
    for max_evals in 4, 16:
        tracemalloc.start()
        with LargestTensor() as largest:
            ours = explainer(table(1, 345, seed=1), max_evals=max_evals)
        arrays.append(tracemalloc.get_traced_memory()[1])
        tensors.append(largest.size)
        tracemalloc.stop()
    assert max(model.batches) == 1000
    assert explainer.result.n_queries > 14 * 20_000
    assert arrays[1] < 1.5 * arrays[0]
    assert tensors[1] < 1.5 * tensors[0]
    close(ours.values.sum() + ours.base_values, explainer.result.output)


def test_max_rows_samples_the_background_but_not_its_mean():
    background, weights = table(5000, 6, seed=1), np.arange(1.0, 7)
    explainer = GEFAExplainer(lambda x: x @ weights, background, max_rows=4000, seed=0)
    ours = explainer(table(20, 6))
    assert explainer.result.n_queries.max() <= 4000
    close(ours.base_values, (background @ weights).mean())
    misses = abs(ours.values - (table(20, 6) - background.mean(0)) * weights) / ours.error_std
    assert (misses < 1.96).mean() >= 0.9
    assert misses.mean() > 0.4


def test_a_background_is_not_cut_to_100_rows():
    background = np.stack([np.arange(101.0), np.zeros(101)], 1)
    explainer = GEFAExplainer(lambda x: x[:, 0], background)
    assert explainer.expected_value == pytest.approx(50)
    close(explainer(background[:1]).base_values, [50])


@pytest.mark.parametrize("outputs", [None, shap.Explanation.argsort.flip[:2]])
def test_a_result_saves_without_its_model_and_resumes(tmp_path, outputs):
    model = Counted(probabilities)
    model.lock = threading.Lock()  # cannot be pickled
    frame = pd.DataFrame(WIDE, columns=list("abcdefghijkl"))
    explainer = GEFAExplainer(model, WIDE_BACKGROUND, output_names=list("xyz"), outputs=outputs)
    first = explainer(frame, max_evals=40, seed=0)
    explainer.result.save(tmp_path / "result")
    loaded = Result.load(tmp_path / "result")
    again = to_explanation(loaded, frame)
    for name in "values", "error_std", "base_values", "data", "feature_names", "output_names":
        np.testing.assert_array_equal(getattr(again, name), getattr(first, name))
    resumed = explainer(frame, max_evals=100, resume=loaded)
    paid = model.rows - explainer.result.n_resume_queries
    assert paid == explainer.result.n_queries.sum() + 10 <= 4 * 1000 + 10
    assert resumed.error_std.mean() < first.error_std.mean()
    np.testing.assert_array_equal(resumed.output_names, first.output_names)
    with pytest.raises(ValueError, match="different X"):
        explainer(frame + 1, max_evals=100, resume=loaded)
    with pytest.raises(ValueError, match="different outputs"):
        explainer(frame, max_evals=100, resume=loaded, outputs=[1])
    with pytest.raises(ValueError, match="different background"):
        GEFAExplainer(model, WIDE_BACKGROUND + 1)(frame, outputs=outputs, resume=loaded)


def test_an_interrupted_call_leaves_its_result():
    def impatient(rows):
        if len(model.batches) == 6:
            raise KeyboardInterrupt
        return tangled(rows)

    model = Counted(impatient)
    explainer = GEFAExplainer(model, WIDE_BACKGROUND, seed=0, max_evals=40, batch_size=100)
    with pytest.raises(KeyboardInterrupt):
        explainer(WIDE)
    assert explainer.result.n_queries.sum() > 0
    close(explainer(WIDE, resume=explainer.result).values, explainer(WIDE).values)


@pytest.mark.parametrize(
    "model", [tangled, probabilities, lambda x: probabilities(x)[:, :1]], ids=["()", "(3,)", "(1,)"]
)
@pytest.mark.parametrize("summarise", [shap.kmeans, shap.sample])
def test_legacy_calls_match_the_kernel_explainer(model, summarise):
    background = summarise(pd.DataFrame(table(40, 5, seed=1), columns=list("abcde")), 4)
    link = "identity" if model is tangled else "logit"
    ours = GEFAExplainer(model, data=background, link=link)
    kernel = shap.KernelExplainer(model, data=background, link=link)
    assert type(ours.expected_value) is type(kernel.expected_value)
    close(ours.expected_value, kernel.expected_value, strict=True)
    frame = pd.DataFrame(X, columns=list("abcde"))
    for rows in X, X[0], frame, frame.iloc[0]:
        expected = kernel.shap_values(rows, nsamples=100, l1_reg=False)
        close(ours.shap_values(rows, nsamples=100, l1_reg=False), expected, strict=True)
    close(ours.expected_value, kernel.expected_value, strict=True)


def test_nsamples_is_a_cap_and_l1_reg_is_not_passed_over():
    explainer = GEFAExplainer(tangled, WIDE_BACKGROUND)
    with pytest.warns(UserWarning, match="l1_reg"):
        explainer.shap_values(WIDE, nsamples=30, l1_reg="aic")
    assert 250 < explainer.result.n_queries.max() <= 300
    with pytest.raises(ValueError, match="nsamples must be at least 2"):
        explainer.shap_values(WIDE, nsamples=1)
    with pytest.raises(TypeError, match="nsample'"):
        explainer.shap_values(WIDE, nsample=30)


def test_sparse_rows_reach_the_model_sparse():
    explainer = GEFAExplainer(lambda x: tangled(x.toarray()), scipy.sparse.coo_matrix(BACKGROUND))
    close(explainer.expected_value, tangled(BACKGROUND).mean())
    values = explainer.shap_values(scipy.sparse.coo_matrix(X), gc_collect=True)
    close(values, truth(tangled, X, BACKGROUND))


@pytest.mark.parametrize("model", [tangled, probabilities])
def test_shaps_own_loop_over_explain_row_agrees(model):
    explainer = GEFAExplainer(model, BACKGROUND)
    close(shap.Explainer.__call__(explainer, X).values, explainer(X).values)


def test_register_adds_one_algorithm(monkeypatch):
    monkeypatch.setattr(shap.Explainer, "__init__", shap.Explainer.__init__)  # to be restored
    with pytest.raises(ValueError, match="Unknown algorithm"):
        shap.Explainer(tangled, BACKGROUND, algorithm="gefa")
    register()
    patched = shap.Explainer.__init__
    register()
    assert shap.Explainer.__init__ is patched
    background = table(101, 5, seed=1)
    explainer = shap.Explainer(tangled, background, algorithm="gefa", seed=5, max_evals=40)
    assert type(explainer) is GEFAExplainer
    close(explainer(X).values, truth(tangled, X, background))
    assert explainer.result.seed == 5
    assert type(shap.Explainer(tangled, BACKGROUND)) is shap.ExactExplainer
    assert type(shap.Explainer(tangled, X, algorithm="permutation")) is shap.PermutationExplainer
    with pytest.raises(ValueError, match="Unknown algorithm"):
        shap.Explainer(tangled, BACKGROUND, algorithm="other")


def test_the_package_imports_without_shap():
    code = "import sys; sys.modules['shap'] = None; import shap_adapters; shap_adapters.register"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'ImportError: shap is not installed. Run: pip install "captum-gefa[shap]"' in run.stderr


@pytest.mark.parametrize("loader", [GEFAExplainer, shap.Explainer])
def test_save_and_load_keep_the_options(loader):
    explainer = GEFAExplainer(
        lambda x: probabilities(x),
        shap.maskers.Independent(WIDE_BACKGROUND),
        link=shap.links.logit,
        feature_names=list("abcdefghijkl"),
        output_names=list("xyz"),
        groups={"first": ["a", "b"]},
        seed=1,
        precision=1e-6,
        max_rows=300,
        control_variate="size",
        outputs=["z", "x"],
    )
    file = io.BytesIO()
    explainer.save(file)
    file.seek(0)
    before, after = explainer(WIDE), loader.load(file)(WIDE)
    for name in "values", "error_std", "feature_names", "output_names":
        np.testing.assert_array_equal(getattr(after, name), getattr(before, name))


def test_a_model_can_be_left_out_of_the_file():
    file = io.BytesIO()
    GEFAExplainer(tangled, BACKGROUND).save(file, model_saver=None)
    with pytest.raises(ValueError, match="pass a model_loader"):
        GEFAExplainer.load(io.BytesIO(file.getvalue()))
    loaded = GEFAExplainer.load(io.BytesIO(file.getvalue()), model_loader=lambda _: tangled)
    close(loaded(X).values, truth(tangled, X, BACKGROUND))


def test_the_first_version_of_the_file_loads():
    with open(Path(__file__).parent / "explainer-v0.pkl", "rb") as file:
        explainer = GEFAExplainer.load(file)
    ours = explainer([[1.0, 2.0, 4.0]])
    assert (ours.feature_names, explainer.result.seed) == (["ab", "c"], 7)
    close(ours.values, [[3, 4]])


@pytest.mark.parametrize(
    ("built", "args", "called", "message"),
    [
        ({"masker": None}, (X,), {}, "masker must be a table"),
        ({"masker": BACKGROUND[0]}, (X,), {}, "background must have an axis of rows"),
        ({"masker": shap.maskers.Impute(BACKGROUND)}, (X,), {}, "Impute"),
        ({"data": BACKGROUND}, (X,), {}, "not both"),
        ({"link": "probit"}, (X,), {}, "link must be one of"),
        ({"link": ["a", "b"]}, (X,), {}, "link must be a function"),
        ({"algorithm": "tree"}, (X,), {}, "algorithm must be"),
        ({"seed": -1}, (X,), {}, "seed must be at least 0"),
        ({"link": "logit"}, (X,), {"max_rows": 13}, "max_rows must be at least 14"),
        ({}, (), {}, "pass the rows"),
        ({}, (X, X), {}, "masks one input"),
        ({}, (X[0],), {}, "X must have an axis of rows"),
        ({}, (X,), {"max_evals": 1}, "max_evals must be at least 2"),
        ({}, (X,), {"max_evals": 1.5}, "max_evals must be an integer"),
        ({}, (X,), {"batch_size": "big"}, "batch_size must be"),
        ({}, (X,), {"precision": 0}, "precision is a share"),
        ({}, (X,), {"outputs": []}, "outputs must be"),
        ({}, (X,), {"interactions": 3}, "interactions"),
        ({}, (X,), {"resume": "file"}, "resume must be a Result"),
    ],
)
def test_bad_input_fails_before_any_model_call(built, args, called, message):
    model = Counted(tangled)
    with pytest.raises((ValueError, TypeError), match=message):
        GEFAExplainer(model, **{"masker": BACKGROUND, **built})(*args, **called)
    assert model.rows == 0


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (probabilities, {"outputs": 3}, "outputs has 3"),
        (probabilities, {"output_names": ["x"]}, "1 names for the model's 3 outputs"),
        (tangled, {"link": shap.links.logit}, "link is not finite"),
        (lambda x: np.array(["yes"] * len(x)), {}, "not its labels"),
        (lambda x: 1.0, {}, "one row of outputs for each"),
        (lambda x: np.ones(2), {"outputs": 0}, "one row of outputs for each"),
        ("model.pkl", {}, "model must be callable"),
    ],
)
def test_a_model_that_does_not_fit_is_named(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GEFAExplainer(model, BACKGROUND, **options)(X)
