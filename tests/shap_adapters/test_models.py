from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap
import torch
import xgboost
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from shap_adapters import GEFAExplainer, to_explanation
from tests.reference import relative_error
from tests.shap_adapters.helpers import table, tangled

close = partial(np.testing.assert_allclose, atol=1e-5)


def totals(explanation):
    return explanation.values.sum(1) + explanation.base_values


def customers(n=80):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, n).astype(np.float32),
            "country": rng.choice(["Chile", "Ghana", "Nepal"], n),
            "plan": pd.Categorical(rng.choice(["free", "pro"], n), ["pro", "free", "unused"]),
        }
    )
    return frame, np.where((frame.age > 45) ^ (frame.plan == "pro"), "stay", "leave")


@pytest.mark.parametrize("masker", [lambda frame: frame, shap.maskers.Independent])
def test_a_pipeline_gets_the_raw_frame_and_is_explained_on_its_probabilities(masker):
    frame, labels = customers()
    columns = (StandardScaler(), ["age"]), (OneHotEncoder(), ["country", "plan"])
    model = make_pipeline(make_column_transformer(*columns), LogisticRegression())
    model.fit(frame, labels)

    def strict(rows):
        pd.testing.assert_frame_equal(rows[:0], frame[:0])
        return model.predict_proba(rows)

    background = masker(frame.iloc[:10, ::-1])
    explainer = GEFAExplainer(model, background)
    close(explainer.expected_value, model.predict_proba(frame[:10]).mean(0))
    ours = explainer(frame[10:13])
    assert ours.shape == (3, 3, 2)
    assert ours.feature_names == ["age", "country", "plan"]
    assert ours.output_names == ["leave", "stay"]
    assert ours.data.tolist() == frame[10:13].to_numpy().tolist()
    close(totals(ours), model.predict_proba(frame[10:13]))
    close(GEFAExplainer(strict, background)(frame[10:13]).values, ours.values)
    close(GEFAExplainer(strict, frame[:10]).shap_values(frame.iloc[10, ::-1]), ours.values[0])


def test_other_estimators():
    x = table(40, 4)
    y = tangled(x)
    linear = LinearRegression().fit(x, y)
    close(GEFAExplainer(linear, x)(x[:2]).values, (x[:2] - x.mean(0)) * linear.coef_)
    margin = LinearSVC().fit(x, y > 0)
    close(totals(GEFAExplainer(margin, x)(x[:2])), margin.decision_function(x[:2]))
    forest = RandomForestClassifier(3, random_state=0).fit(x, np.stack([y > 0, y > 1], 1))
    ours = GEFAExplainer(forest, x)(x[:2])
    assert ours.output_names == ["0: False", "0: True", "1: False", "1: True"]
    close(totals(ours), np.hstack(forest.predict_proba(x[:2])))


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(n_estimators=20, max_depth=4, n_jobs=1),
        lightgbm.LGBMRegressor(n_estimators=20, num_leaves=12, n_jobs=1, verbose=-1),
    ],
    ids=["xgboost", "lightgbm"],
)
def test_values_agree_with_the_interventional_tree_explainer(model):
    frame = pd.DataFrame(table(400, 11), columns=list("abcdefghijk"))
    model.fit(frame, tangled(frame))
    rows, background = table(3, 11, 1), table(6, 11, 2)
    rows, background = (pd.DataFrame(t, columns=frame.columns) for t in (rows, background))
    tree = shap.TreeExplainer(model, background, feature_perturbation="interventional")(rows)
    booster = model.get_booster() if hasattr(model, "get_booster") else model.booster_
    exact = GEFAExplainer(booster, background)(rows, max_evals=2**11)
    close(exact.values, tree.values)
    close(exact.base_values, tree.base_values)
    sampled = GEFAExplainer(model, background, seed=0)(rows, max_evals=200)
    assert 0 < relative_error(sampled.values, tree.values) < 2e-3


def test_boosters_get_categories_and_missing_values():
    frame, labels = customers()
    frame = frame.astype({"country": "category"})
    frame.loc[::3, "age"] = np.nan
    for model in (
        xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1),
        lightgbm.LGBMClassifier(n_estimators=5, min_child_samples=3, n_jobs=1, verbose=-1),
    ):
        model.fit(frame, labels == "stay")
        close(
            totals(GEFAExplainer(model, frame[:9])(frame[9:13])), model.predict_proba(frame[9:13])
        )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, torch.tensor])
def test_a_module_runs_on_its_own_device_and_dtype(wrap, device):
    module = torch.nn.Linear(4, 1).to(device)
    x, background = table(2, 4), table(5, 4, seed=1)
    ours = GEFAExplainer(module, wrap(background))(wrap(x))
    close(ours.values, (x - background.mean(0)) * module.weight.detach().cpu().numpy())
    assert ours.base_values.shape == (2,)


def test_rows_are_moved_to_the_module():
    class Elsewhere(torch.nn.Linear):
        def forward(self, x):
            assert (x.device.type, x.dtype) == ("meta", torch.float16)
            return torch.zeros(len(x))

    module = Elsewhere(2, 1, dtype=torch.float16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("captum_gefa.models.forms.device_of", lambda *_: torch.device("meta"))
        assert not GEFAExplainer(module, table(2, 2))(table(1, 2, seed=1)).values.any()


def test_ids_stay_integers():
    bag = torch.nn.EmbeddingBag(5, 1, mode="sum")
    weights = bag.weight.detach().numpy()[:, 0]
    close(GEFAExplainer(bag, [[0, 0]])([[3, 4]]).values[0], weights[3:] - weights[0])


def test_whole_numbers_become_floats_for_a_layer_that_needs_them():
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(2, 1))
    weights = module[1].weight.detach().numpy()
    close(GEFAExplainer(module, [[0, 0]])([[3, 4]]).values, weights * [3, 4])


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x[:, 0] * x[:, 1],
        lambda x: x.reshape(-1, 3, 1).prod((1, 2)),
        lambda x: torch.from_numpy(x).prod(1).numpy(),
        lambda x: torch.tensor(x).prod(1).numpy(),
        lambda x: np.array([row[0] * row[2] + 1 for row in x]),
    ],
)
def test_a_function_written_for_kernel_explainers_arrays(model):
    frame = pd.DataFrame(table(6, 3), columns=["age", "lat", "lon"])
    theirs = shap.KernelExplainer(model, frame[:4])
    assert GEFAExplainer(model, frame[:4]).expected_value == pytest.approx(theirs.expected_value)
    ours = GEFAExplainer(model, frame[:4])
    expected = theirs.shap_values(frame[4:], silent=True)
    close(ours.shap_values(frame[4:], check_additivity=False), expected)
    close(ours(frame[4:], check_additivity=False).values, expected)


def test_arrays_hide_no_error_about_a_frames_columns():
    frame = pd.DataFrame(table(6, 3), columns=["age", "lat", "lon"])
    fitted = LinearRegression().fit(frame, frame.age)
    with pytest.raises(ValueError, match="same order"):
        GEFAExplainer(lambda x: fitted.predict(x), frame)(frame.iloc[:, ::-1])
    with pytest.raises(KeyError, match="agee"):
        GEFAExplainer(lambda x: x["agee"], frame)(frame)


def test_names_values_and_data_stay_together_in_any_order_of_columns():
    frame = pd.DataFrame(table(4, 3), columns=["age", "lat", "lon"])
    explainer = GEFAExplainer(lambda x: x.age, frame, feature_names=frame.columns)
    direct = explainer(frame[["lon", "age", "lat"]])
    for ours in (direct, to_explanation(explainer.result, frame)):
        close(ours[:, "age"].values, frame.age - frame.age.mean())
        close(ours[:, "age"].data, frame.age)


def test_an_outlier_detector_is_explained_on_its_score():
    rows = table(200, 3)
    forest, unusual = IsolationForest(random_state=0).fit(rows), np.array([[1.2, 0, 0]])
    inliers = rows[forest.predict(rows) == 1][:10]
    assert forest.predict(unusual) == 1
    ours = GEFAExplainer(forest, inliers)(unusual)
    close(ours.values.sum(1) + ours.base_values, forest.decision_function(unusual))
    assert ours.values[0].argmin() == 0


def test_two_heads_are_not_two_rows():
    explainer = GEFAExplainer(lambda z: (z.sum(1), 10 * z.sum(1)), np.zeros((2, 2)))
    close(explainer(np.ones((2, 2)), batch_size=2).values, np.full((2, 2, 2), [1, 10]))


@pytest.mark.parametrize("link", ["identity", "logit"])
def test_a_noisy_model_is_noticed(link):
    rng = np.random.default_rng(0)

    def clean(x):
        return 1 / (1 + np.exp(-x.sum(1) / 4))

    def noisy(x):
        return clean(x) + rng.uniform(-0.05, 0.05, len(x))

    rows, background = table(2, 3, seed=1), table(5, 3)
    runs = [GEFAExplainer(noisy, background, link=link, seed=seed)(rows) for seed in range(20)]
    expected = GEFAExplainer(clean, background, link=link)(rows).values
    assert all(ours.error_std.min() > 0 for ours in runs)
    assert np.mean([abs(own.values - expected) < 1.96 * own.error_std for own in runs]) >= 0.85


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: make_pipeline(make_pipeline(m)), lambda m: GridSearchCV(m, {})]
)
def test_k_means_is_explained_on_its_distances(wrap):
    rows = table(30, 3)
    model = wrap(KMeans(2, random_state=0)).fit(rows)
    close(totals(GEFAExplainer(model, rows[:3])(rows[3:5])), model.transform(rows[3:5]))


def test_a_booster_of_frames_takes_arrays():
    frame = pd.DataFrame(table(30, 3), columns=list("abc"))
    matrix = xgboost.DMatrix(frame, frame.a)
    booster, rows = xgboost.train({}, matrix, 3), frame.to_numpy()
    close(totals(GEFAExplainer(booster, rows[-3:])(rows[:2])), booster.predict(matrix)[:2])
