"""Every SciPy sparse container through every entry point that takes a table."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import shapley_bench
from captum_gefa.datasets import explain_dataset
from quantus_metrics import KEAR, NAOPC, explain_func
from shap_adapters import GEFAExplainer
from shap_adapters.learned import FastSHAP
from tests.learned.helpers import BRIEF, QUIET, SHORT

FORMATS = ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
X = np.arange(60.0).reshape(20, 3) * 7 % 11 * (np.arange(60).reshape(20, 3) % 4 > 0)
BACKGROUND, WEIGHTS, Y = X[:3], np.array([1.0, -2, 3]), (X[:, 0] > 4).astype(int)
TRUTH = (X - BACKGROUND.mean(0)) * WEIGHTS


@pytest.fixture(params=[f"{name}_{kind}" for name in FORMATS for kind in ("matrix", "array")])
def sparse(request):
    return getattr(scipy.sparse, request.param)


def dense(rows):
    assert rows.format in ("csr", "csc")
    return rows.toarray()


def model(rows):
    return dense(rows) @ WEIGHTS


def test_the_shap_face(sparse):
    explainer = GEFAExplainer(model, sparse(BACKGROUND), silent=True)
    assert explainer.expected_value == pytest.approx(BACKGROUND.mean(0) @ WEIGHTS)
    explanation = explainer(sparse(X))
    assert_allclose(explanation.values, TRUTH, atol=1e-9)
    assert_allclose(explanation.data, X)
    assert_allclose(explainer.shap_values(sparse(X)), TRUTH, atol=1e-9)
    assert_allclose(explainer.shap_values(scipy.sparse.coo_array(X[5])), TRUTH[5], atol=1e-9)
    by_row = GEFAExplainer(model, BACKGROUND, groups=lambda row: np.arange(3), silent=True)
    assert_allclose(by_row(sparse(X[:2])).values, TRUTH[:2], atol=1e-9)


def values(function, data, folder, **game):
    explain_dataset(function, data, folder, target=0, shard_size=8, show_progress=False, **game)
    return np.stack(pd.read_parquet(folder)["values"])


def test_a_dataset(sparse, tmp_path):
    pool = sparse(BACKGROUND)
    assert_allclose(values(model, sparse(X), tmp_path / "a", background=pool), TRUTH, atol=1e-5)
    assert_allclose(values(model, sparse(X), tmp_path / "b"), X * WEIGHTS, atol=1e-5)
    with pytest.raises(ValueError, match="data"):
        values(model, sparse(X[::-1]), tmp_path / "a", background=pool)
    with pytest.raises(ValueError, match="background"):
        values(model, sparse(X), tmp_path / "a", background=sparse(2 * BACKGROUND))


def test_a_module_gets_dense_rows(tmp_path):
    module = torch.nn.Linear(3, 1).eval()
    module.weight.data[0] = torch.tensor(WEIGHTS)
    rows = scipy.sparse.dok_array(X)
    found = values(module, rows, tmp_path, baselines=scipy.sparse.lil_matrix(X[:1]))
    assert_allclose(found, (X - X[0]) * WEIGHTS, atol=1e-4)
    assert_allclose(GEFAExplainer(module, BACKGROUND)(rows).values, TRUTH, atol=1e-4)


@pytest.mark.filterwarnings(BRIEF)
@pytest.mark.parametrize("sparse", ["csr_matrix", "coo_array", "dok_array"])
def test_fastshap(sparse, tmp_path):
    sparse = getattr(scipy.sparse, sparse)
    trained = FastSHAP(model, baselines=sparse(X[:1])).fit(sparse(X), **QUIET, **SHORT)
    trained.save(tmp_path / "f")
    explainer, truth = FastSHAP.load(tmp_path / "f", model=model), (X - X[0]) * WEIGHTS
    assert_allclose(explainer(sparse(X), max_evals=8).values, truth, atol=1e-4)
    assert_allclose(explainer.shap_values(sparse(X), 8), truth, atol=1e-4)


def test_the_metrics(sparse):
    plain = LogisticRegression().fit(X, Y)
    pipeline = make_pipeline(FunctionTransformer(dense), plain)
    expected = explain_func(plain, X, Y)
    assert_allclose(explain_func(pipeline, sparse(X), Y), expected)
    assert_allclose(explain_func(lambda x: plain.predict_proba(dense(x)), sparse(X), Y), expected)
    for metric in NAOPC(), KEAR(lambda x, y, seed: LogisticRegression().fit(x, y), 0.5, 1):
        scores = metric(pipeline, sparse(X), Y, explain_func=explain_func)
        assert scores == pytest.approx(metric(plain, X, Y, explain_func=explain_func))


@pytest.mark.parametrize("sparse", [scipy.sparse.coo_matrix, scipy.sparse.dok_array])
def test_the_benchmark(sparse):
    def run(container):
        settings = {"dataset": (container(X), Y), "background": container(BACKGROUND)}
        benchmark = shapley_bench.Benchmark(model=fitted, explainers=["exact"], **settings)
        return benchmark.run()[0].cells[0].values

    fitted = LogisticRegression().fit(X, Y)
    assert_allclose(run(sparse), run(np.array))
