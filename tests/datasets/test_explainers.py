"""Pipelines, explainers and SHAP's summaries, against their own calls."""

import numpy as np
import pandas as pd
import pytest
import shap
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from captum_gefa import explain_text, read_dataset
from shap_adapters import FastSHAP, GEFAExplainer, ViTShapley, to_explanation
from tests.datasets.helpers import WEIGHTS, network, randn, run, shards
from tests.learned.helpers import tiny_vit

pytestmark = pytest.mark.filterwarnings("ignore:the network's validation error")

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"age": RANDOM.integers(18, 70, 40), "debt": RANDOM.random(40).round(3)})
X["job"] = RANDOM.choice(["cook", "vet", "pilot"], 40)
Y = np.where((X.age > 40) ^ (X.job == "vet"), "yes", "no")
BRIEFLY = {"epochs": 1, "min_steps": 1, "show_progress": False}


def fitted(x, y, words):
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), words), remainder=StandardScaler()
    )
    return make_pipeline(encode, LogisticRegression()).fit(x, y)


PIPELINE = fitted(X, Y, ["job"])


@pytest.fixture
def path(tmp_path):
    X.assign(paid=Y).iloc[:, ::-1].to_csv(tmp_path / "rows.csv", index_label="id")
    return tmp_path / "rows.csv"


@pytest.fixture(scope="module")
def trained():
    return FastSHAP(PIPELINE, X[:4]).fit(X, seed=0, **BRIEFLY)


def test_a_bare_pipeline_on_adult_as_pandas_read_it(shared, tmp_path):
    lines = (shared / "data/tabular/adult/adult.data").read_text().splitlines()[:30]
    names = "age,work,weight,school,years,marital,job,role,race,sex,gain,loss,hours,land,income"
    (path := tmp_path / "adult.csv").write_text("\n".join([names, *lines]))
    table = pd.read_csv(path)  # which keeps the space of ", Private"
    x = table[["age", "marital", "job", "land"]]
    pipeline = fitted(x, table.income, ["marital", "job", "land"])
    run(pipeline, path, tmp_path / "out", background=x[:2], target="income")
    result = read_dataset(tmp_path / "out")
    assert result.targets == table.income.tolist()
    own = pipeline.predict_proba(x)[range(30), (table.income == " >50K").astype(int)]
    np.testing.assert_allclose(result.output, own)


def test_a_gefa_explainer_brings_its_game(path, tmp_path):
    masker, groups = shap.maskers.Independent(X[:3]), {"person": ["age", "job"]}
    explainer = GEFAExplainer(PIPELINE, masker, groups=groups, outputs="yes", seed=5)
    assert run(explainer, path, tmp_path / "out", seed=None).seed == 5
    ours, theirs = to_explanation(read_dataset(tmp_path / "out", path)), explainer(X)
    np.testing.assert_allclose(ours.values, theirs.values, atol=1e-12)
    assert (ours.feature_names, ours.data.tolist()) == (theirs.feature_names, theirs.data.tolist())
    with pytest.raises(ValueError, match="whose link="):
        run(GEFAExplainer(PIPELINE, X[:3], link="logit"), path, tmp_path / "other")


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_the_weights_of_a_summary_count(form, tmp_path):
    rows = form(randn(30, 4).numpy())
    summary = shap.kmeans(rows, 3)
    run(lambda x: np.asarray(x) @ WEIGHTS.numpy(), rows, tmp_path, background=summary)
    expected = (np.asarray(rows) - summary.weights @ summary.data) * WEIGHTS.numpy()
    np.testing.assert_allclose(read_dataset(tmp_path).values, expected, atol=1e-9)


def test_a_transformers_pipeline_reads_a_column_of_texts(pretrained, tmp_path):
    from transformers import pipeline

    name = pretrained("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    classifier, options = pipeline(model=name, device="cpu"), {"target": "POSITIVE"}
    (path := tmp_path / "texts.csv").write_text("no,review\n07,not bad\n")
    run(classifier, path, tmp_path / "out", id_column="no", **options)
    result, direct = read_dataset(tmp_path / "out"), explain_text(classifier, "not bad", **options)
    assert (result.ids, result.output_names) == (["07"], ["POSITIVE"])
    torch.testing.assert_close(result.values.float(), direct.values.float())


@pytest.mark.parametrize("target", [None, "predicted", "paid"])
def test_a_trained_explainer_gives_its_own_values(target, trained, path, tmp_path):
    run(trained, path, tmp_path / "out", target=target, id_column="id", shard_size=16)
    each = {"predicted": PIPELINE.predict(X) == "yes", "paid": Y == "yes"}.get(target)
    direct = trained.explain(X, target=target if each is None else each.astype(int).tolist())
    result = read_dataset(tmp_path / "out", path)
    torch.testing.assert_close(result.values, direct.values, atol=1e-6, rtol=0)
    assert (result.kind, result.output_names) == ("predicted", direct.output_names)
    assert (result.ids, set(result.n_queries.tolist())) == (list(range(40)), {1})
    assert to_explanation(result).data.tolist() == X.to_numpy().tolist()


def test_a_loaded_explainer_notes_bad_rows_and_resumes(trained, path, tmp_path):
    trained.save(tmp_path / "file")
    loaded, folder = FastSHAP.load(tmp_path / "file", PIPELINE), tmp_path / "out"
    X.assign(job=X.job.mask(X.index == 25, "diver")).to_csv(path, index=False)
    with pytest.warns(UserWarning, match="1 of 40 rows"):
        bad = run(loaded, path, folder, shard_size=16).bad_rows()
    assert (bad.row.tolist(), "'diver'" in bad.error[0]) == ([25], True)
    shards(folder)[0].unlink()
    with pytest.raises(ValueError, match="different model"):
        run(FastSHAP(PIPELINE, X[:4]).fit(X, seed=1, **BRIEFLY), X, folder)
    assert run(trained, X, folder).n_resumed == 23


def test_a_row_costs_one_pass_and_a_changed_model_is_refused(tmp_path):
    model, rows, sizes = network(), randn(500, 10), []
    explainer = FastSHAP(model, baselines=0).fit(rows[:40], **BRIEFLY)
    model.register_forward_hook(lambda _, inputs, output: sizes.append(len(output)))
    run(explainer, rows, tmp_path / "out", target=0)
    assert 500 <= sum(sizes) < 600
    model[2].bias.data += 1
    with pytest.raises(RuntimeError, match="not the one that the explainer was trained for"):
        run(explainer, rows, tmp_path / "other")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X, {"n_samples": 50}, "n_samples does not apply"),
        (X, {"background": X}, "background does not apply"),
        (X, {"target": 2}, "does not fit"),
        (X[["age", "job"]], {}, "training data's columns"),
        (["a text"], {}, "takes rows of numbers"),
    ],
)
def test_what_a_trained_explainer_cannot_do(data, options, message, trained, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        run(trained, data, tmp_path, **options)


def test_vit_shapley(tmp_path):
    images = torch.randn(12, 3, 16, 24)
    explainer = ViTShapley(tiny_vit())
    explainer.fit(images, surrogate_settings={"epochs": 1, "min_steps": 1}, **BRIEFLY)
    run(explainer, torch.utils.data.TensorDataset(images), tmp_path, target=1)
    direct = explainer.explain(images, target=1)
    torch.testing.assert_close(read_dataset(tmp_path).values, direct.values, atol=1e-5, rtol=0)
