"""The metrics score the game that GEFAExplainer explained, against plain loops over frames."""

import copy
import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

pytest.importorskip("quantus")
pytest.importorskip("shap")

import polars as pl
import quantus
import shap

from captum_gefa import GEFA
from captum_gefa.models.containers import polars_column
from quantus_metrics import KEAR, NAOPC, ROAR, ExclusionAUC, InclusionAUC, explain_func
from shap_adapters import GEFAExplainer
from tests.quantus_metrics.helpers import logistic, looped_naopc, mlp, normal, planted

close = functools.partial(pytest.approx, abs=1e-6)
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "age": RNG.integers(18, 80, 120),
        "city": RNG.choice(np.array(["Oslo", "Rome", "Rome", None]), 120),
        "pay": np.where(RNG.random(120) < 0.2, np.nan, RNG.normal(size=120)).astype(np.float32),
        "plan": pd.Categorical(RNG.choice(["free", "free", "pro"], 120), ["pro", "free", "none"]),
    },
    index=RNG.permutation(120) + 1000,
)
AMOUNT = DATA.age / 20 + DATA.pay.fillna(0) + (DATA.plan == "pro") - (DATA.city == "Rome")
LABELS = np.where(AMOUNT.median() < AMOUNT, "yes", "no")
X, POOL, Y, A = DATA[:3], DATA[10:14], np.array(["no", "yes", "no"]), normal(3, 4)
GROUPS, PARTS = {"place": ["plan", "city"]}, [["age"], ["city", "plan"], ["pay"]]
COLUMNS = [[name] for name in DATA]


def pipeline(last):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    texts = OneHotEncoder(handle_unknown="ignore")
    kinds = (numbers, make_column_selector(dtype_include="number"))
    return make_pipeline(make_column_transformer(kinds, remainder=texts), last)


MODEL = pipeline(LogisticRegression()).fit(DATA, LABELS)


def plain(frame):
    """A quick model of two classes, which reads every cell and dtype."""
    logit = frame["age"] / 30 - 2 + frame["pay"].fillna(2) + frame["plan"].cat.codes
    logit = (logit + (frame["city"] == "Rome") - frame["city"].isna()).to_numpy(float)
    return np.stack([1 / (1 + np.exp(logit)), 1 / (1 + np.exp(-logit))], 1)


def mean_output(function, row, pool, columns):
    """Over the pool, with these columns of a frame of one row taken from it."""
    rows = row.iloc[[0] * len(pool)].reset_index(drop=True)
    return function(rows.assign(**{name: pool[name].array for name in columns})).mean(0)


def looped(function, x, classes, scores, pool, parts=COLUMNS):
    def value(i, gone):
        columns = [name for part in gone for name in parts[part]]
        return mean_output(function, x[i : i + 1], pool, columns)[classes[i]]

    return [looped_naopc(functools.partial(value, i), scores[i]) for i in range(len(x))]


def test_a_pipeline_with_its_background_and_groups():
    explainer = GEFAExplainer(MODEL, POOL, groups=GROUPS)
    explanation, metric = explainer(X), NAOPC(background=POOL[POOL.columns[::-1]])
    own = explanation.values[range(3), :, [0, 1, 0]]
    want = looped(MODEL.predict_proba, X, [0, 1, 0], own, POOL, PARTS)
    for form in (explanation, explainer.result, pickle.loads(pickle.dumps(explanation[:, :, 0]))):
        assert metric(MODEL, X, Y, form) == close(want)
    assert metric.curves[1].values[-1] == close(explanation.base_values[1, 1])
    assert metric(MODEL, X[::-1][:2], Y[::-1][:2], explanation[[2, 1]]) == close(want[:0:-1])
    metric = NAOPC(background=explainer.masker, groups=GROUPS)
    named = pd.DataFrame(own, columns=explanation.feature_names).iloc[:, ::-1]
    assert metric(MODEL, X, Y, named) == close(want)
    assert metric(MODEL, X, Y, explain_func=explain_func) == close(want)


@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(1, 5), st.integers(1, 9))
def test_frames_match_a_loop(seed, size, batch_size):
    x, pool, a = (
        DATA[seed : seed + 2],
        DATA.sample(size, random_state=seed),
        normal(2, 4, seed=seed),
    )
    got = NAOPC(background=pool)(plain, x, [0, 1], a, batch_size=batch_size)
    assert got == close(looped(plain, x, [0, 1], a, pool))


def test_each_row_gets_its_class_from_any_outputs():
    def explained(model=plain, **options):
        explainer = GEFAExplainer(model, POOL, **options)
        return explainer(X), explainer.result

    whole, y = explained()[0], [0, 1, 0]
    want = looped(plain, X, y, whole.values[range(3), :, y], POOL)
    forms = [whole[..., 0], whole[:, :, 1], whole[:, :, [1, 0]], whole[:, [3, 2, 1, 0]]]
    for outputs in (0, 1, [1, 0], shap.Explanation.argsort.flip[:1]):
        forms += explained(outputs=outputs)
    forms += explained(lambda frame: plain(frame)[:, 1])
    forms += [shap.Explanation(whole.values[..., 1], whole.base_values[:, 1])]
    for number, form in enumerate(forms):
        assert NAOPC(background=POOL)(plain, X, y, form) == close(want), number
    turned = X[X.columns[::-1]]
    for form in explained(groups=GROUPS):
        metric = NAOPC(background=POOL)
        assert metric(plain, turned, y, form) == close(metric(plain, X, y, form))


def test_baselines_of_a_frame():
    row, y = DATA[DATA.city.isna()][:1], [1, 1, 0]
    want = looped(plain, X, y, A, row)
    for form in (
        row,
        row.iloc[0][::-1],
        row.iloc[0].to_dict(),
        list(row.iloc[0]),
        row.iloc[[0] * 3],
    ):
        assert NAOPC(1, form)(plain, X, y, A) == close(want)
    assert NAOPC(background=row.iloc[0])(plain, X, y, A) == close(want)


def test_the_mean_goes_by_column():
    x, y, a = DATA[:65], np.ones(65, int), normal(65, 4)
    middle = {"age": x.age.mean(), "city": "Rome", "pay": x.pay.mean(), "plan": "free"}
    middle = pd.DataFrame([middle]).astype({"plan": x.plan.dtype})
    scores = NAOPC(1, "mean")(plain, x, y, a)
    assert scores[-2:] == close(looped(plain, x[-2:], y, a[-2:], middle))
    with pytest.warns(UserWarning, match="column 'city', so 'mean' is used") as warned:
        by_default = NAOPC()(plain, x, y, explain_func=explain_func)
    assert len(warned) == 1
    assert by_default == close(NAOPC(1, middle)(plain, x, y, GEFAExplainer(plain, middle)(x)))


@pytest.mark.parametrize(("name", "summary"), [("mean", np.mean), ("black", np.min)])
def test_a_network_on_a_frame_of_integers(name, summary):
    x, model = np.array([[1, 20, 3], [2, 5, 0]]), mlp(3)
    want = NAOPC(1, summary(x, 0))(model, 1.0 * x, [0, 1], A[:2, :3])
    assert NAOPC(1, name)(model, pd.DataFrame(x), [0, 1], A[:2, :3]) == close(want)


def test_polars_frames_reach_the_model():
    def model(frame):
        assert isinstance(frame, pl.DataFrame)
        return plain(pd.DataFrame(frame.to_dict(as_series=False)).astype(kinds))

    kinds = {"plan": DATA.plan.dtype, "pay": float}
    frame = pl.DataFrame([polars_column(DATA[name][:20]) for name in DATA])
    y, a = np.ones(20, int), normal(20, 4)
    for metric in (NAOPC(1, "mean"), NAOPC(background=POOL)):
        assert metric(model, frame.lazy(), y, a) == close(metric(plain, DATA[:20], y, a))


@pytest.mark.parametrize("kind", [InclusionAUC, ExclusionAUC])
def test_agreement_with_the_mean_prediction(kind):
    x, a, want = DATA[:8], normal(8, 4), []
    for i, order in enumerate((-a).argsort(1)):
        gone = [order[k:] if kind is InclusionAUC else order[:k] for k in range(5)]
        tops = [mean_output(plain, x[i : i + 1], POOL, x.columns[own]).argmax() for own in gone]
        want.append([float(top == plain(x)[i].argmax()) for top in tops])
    for evaluator in (None, lambda frame, present: np.log(plain(frame))):
        metric = kind([0, 0.25, 0.5, 0.75, 1], background=POOL, evaluator=evaluator)
        metric(plain, x, np.zeros(8), a)
        assert [curve.values.tolist() for curve in metric.curves] == want
    assert 0 < np.mean(want) < 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_weighted_pool_of_arrays(device):
    model, x, pool = mlp(4), normal(2, 4), normal(2, 4, seed=1)
    summary = shap.utils._legacy.DenseData(pool, list("0123"), None, np.array([3.0, 1]))

    @torch.no_grad()
    def value(gone):
        rows = np.where(np.isin(range(4), gone), pool[[0, 0, 0, 1]], x[0])
        return float(model(torch.tensor(rows)).softmax(1)[:, 2].mean())

    got = NAOPC(background=summary)(copy.deepcopy(model).to(device), x, [2, 0], A[:2])
    assert got[0] == close(looped_naopc(value, A[0]))


def test_a_result_of_the_captum_face_brings_its_groups():
    model, x, mask = mlp(6), normal(2, 6), np.array([[0, 0, 0, 1, 2, 2], [0, 1, 1, 1, 1, 0]])
    result = GEFA(model).explain(torch.tensor(x), target=[0, 2], feature_mask=torch.tensor(mask))
    want = NAOPC(feature_mask=mask)(model, x, [0, 2], result.attributions)
    assert NAOPC()(model, x, [0, 2], result, batch_size=1) == close(want)


def test_shared_values_add_up_to_their_groups():
    weights, labels = np.array([2.0, 2, 2, 3]), np.array([0, 0, 0, 1])
    explanation = GEFAExplainer(lambda x: x @ weights, np.zeros((1, 4)), groups=labels)(
        np.ones((1, 4))
    )
    (metric := NAOPC())(lambda x: x @ weights, np.ones((1, 4)), None, explanation)
    assert metric.curves[0].values == close([9, 3, 0])


def test_a_regressor_is_scored_in_its_own_units():
    model = pipeline(LinearRegression()).fit(DATA, AMOUNT - 10)
    explanation, metric = GEFAExplainer(model, POOL)(X), NAOPC(background=POOL)
    want = (-np.sort(-explanation.values)).cumsum(1).mean(1)  # it is additive
    assert metric(model, X, AMOUNT[:3], explanation) == close(want)
    assert metric(model, X, [5, 6, 7], explain_func=explain_func) == close(want, abs=1e-5)
    assert metric(lambda x: model.predict(x), X, AMOUNT[:3], explanation) == close(want)
    assert [curve.values[0] for curve in metric.curves] == close(model.predict(X))
    assert metric.scale == "output"
    assert metric._plot().get_ylabel() == "the model's output"
    assert metric(lambda x: model.predict(x), X, [5, 6, 7], explanation) == close(want)
    with pytest.raises(ValueError, match=r"regression=True"):
        metric(lambda x: model.predict(x), X, [5, 6, 7], explanation.values)
    told = NAOPC(background=POOL, regression=True)
    assert told(lambda x: model.predict(x), X, [5, 6, 7], explanation.values) == close(want)
    for other in (InclusionAUC(), KEAR()):
        with pytest.raises(ValueError, match="regressor"):
            other(model, X, [0, 1, 0], explanation)
    with pytest.raises(ValueError, match="has 2 outputs"):
        told(plain, X, None, A)


def test_a_network_is_a_regressor_only_if_its_targets_cannot_be_classes():
    class Gated(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.gate = mlp(4), torch.nn.Linear(4, 1)

        def forward(self, rows):
            return self.body(rows) * self.gate(rows)

    metric = NAOPC()
    for model, y, scale in [(mlp(4, 1), [7, 0, 2], "output"), (Gated(), [2, 0, 1], "relative")]:
        metric(model, A, y, explain_func=explain_func)
        assert metric.scale == scale


SIGNS = ["pulse", "pressure", "heat"]


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ({"feature_names": SIGNS}, [np.s_[..., i] for i in range(3)]),
        ({"feature_names": SIGNS, "groups": {"a": SIGNS[:2]}}, [np.s_[..., :2], np.s_[..., 2]]),
        ({"groups": {"early": np.s_[:1], "late": np.s_[1:]}}, [np.s_[:, :1], np.s_[:, 1:]]),
    ],
)
def test_series(options, parts):
    def model(rows):  # a tensor would give another deviation
        return rows.std(axis=1)[:, 0] * rows[:, 0, 2] + rows[:, 1, 1]

    x, pool, want = normal(3, 2, 3), normal(4, 2, 3, seed=1), []
    explainer = GEFAExplainer(model, pool, **options)
    explanation, metric = explainer(x), NAOPC(background=pool, **options)
    for row, values in zip(x, explanation.values, strict=True):
        rows, outputs = np.repeat(row[None], 4, 0), []
        for part in (-values).argsort():
            rows[parts[part]] = pool[parts[part]]
            outputs.append(model(rows).mean())
        want.append(model(row[None])[0] - np.mean(outputs))
    for form in (explanation, explainer.result):
        assert NAOPC(background=pool)(model, x, None, form) == close(want)
    assert metric(model, x, None, explanation.values) == close(want)
    assert metric(model, x, None, explain_func=explain_func) == close(want)


def test_kear_trains_on_frames_that_the_pool_fills():
    def train(x, y, seed):
        seen.append(x)
        return clone(MODEL).fit(x, y)

    seen, tested, a = [], np.arange(120) >= 90, np.tile([4, 1, 3, 2], (120, 1))
    ROAR(train, 0.5, 1, background=POOL, held_out=tested)(None, DATA, LABELS, -a)
    assert seen[0].dtypes.equals(DATA.dtypes)
    assert seen[0][["age", "pay"]].equals(DATA[["age", "pay"]][:90].reset_index(drop=True))
    filled, pool = (set(map(str, own[["city", "plan"]].to_numpy())) for own in (seen[0], POOL))
    assert filled == pool
    edited = DATA.assign(city=DATA.city.iloc[0], plan=DATA.plan.iloc[0])
    want = clone(MODEL).fit(edited[:90], LABELS[:90]).score(edited[90:], LABELS[90:])
    assert KEAR(None, 0.5, 1, DATA.iloc[0], held_out=tested)(MODEL, DATA, LABELS, a) == [want]


def test_an_explanation_of_other_rows_is_noticed():
    x = pd.DataFrame(RNG.uniform(1, 2, (20, 3)), columns=list("abc"))
    model = LogisticRegression().fit(x, x.a > x.b)
    explanation = GEFAExplainer(model, x[:2])(x)
    with pytest.warns(UserWarning, match="a_batch.data differs from x_batch"):
        NAOPC(background=x[:2])(model, x[::-1], model.predict(x[::-1]).astype(int), explanation)


def test_kear_takes_the_predicted_class_of_an_explanation():
    x, y = RNG.uniform(1, 2, (300, 3)), RNG.integers(0, 2, 300)
    model = LogisticRegression().fit(x, (x[:, 0] > x[:, 1]).astype(int))
    explanation, metric = GEFAExplainer(model, np.zeros((1, 3)))(x), KEAR(keep=0.34, repeats=1)
    assert metric(model, x, y, explanation.values[range(300), :, y])[0] > 0.9
    assert metric.report.masks_alone[0] > 0.9
    assert metric(model, x, y, explanation)[0] < 0.65
    assert metric.report.masks_alone[0] < 0.65


def test_the_report_tells_what_the_masks_alone_reveal():
    x, y, _, a = planted(200, 10)
    tested, metric = (
        np.arange(200) >= 100,
        KEAR(logistic, [0.2, 1], 1, held_out=np.arange(200) >= 100),
    )
    a = a + np.eye(10)[2 + y] / 2 + normal(200, 10, seed=1) / 2
    metric(None, x, y, a)
    kept = a >= np.sort(a)[:, -2, None]
    want = logistic(kept[~tested], y[~tested], 0).score(kept[tested], y[tested])
    assert metric.report.masks_alone[0] == want > metric.report.masks_alone[1]
    assert f"masks alone {want:.3f}" in str(metric.report)


def test_a_folder_knows_the_frame_and_the_background(tmp_path):
    def run(x=DATA, **options):
        return KEAR(None, 0.5, 1, folder=tmp_path, **options)(MODEL, x, LABELS, normal(120, 4))

    assert run(background=POOL) == run(background=POOL.copy())
    assert len(list(tmp_path.glob("accuracy-*"))) == 2
    for options, name in [
        ({"background": POOL.assign(city="Bern")}, "background"),
        ({"perturb_baseline": "mean"}, "perturb_baseline"),
        ({"background": POOL, "x": DATA.replace({"city": {"Oslo": "Bern"}})}, "x_batch"),
    ]:
        with pytest.raises(ValueError, match=f"different {name}"):
            run(**options)


def test_under_evaluate(capsys):
    x, y = DATA[:40], LABELS[:40]
    game = {"background": POOL, "groups": GROUPS}
    metrics = {"nAOPC": NAOPC(**game), "KEAR": KEAR(keep=0.34, repeats=1, **game)}
    methods = {"GEFA": explain_func, "random": normal(40, 3)}
    table = quantus.evaluate(metrics, methods, MODEL, x, y, explain_func_kwargs=game)
    assert "Error" not in capsys.readouterr().out
    explanation = GEFAExplainer(MODEL, POOL, groups=GROUPS)(x)
    for name, metric in metrics.items():
        assert table["GEFA"][name] == close(metric(MODEL, x, y, explanation))
    assert np.mean(table["GEFA"]["nAOPC"]) > np.mean(table["random"]["nAOPC"])


def test_adult(shared):
    adult = pd.read_csv(
        shared / "data/tabular/adult/adult.data",
        header=None,
        nrows=1000,
        sep=",",
        skipinitialspace=True,
        na_values="?",
    ).add_prefix("c")
    x, y = adult.drop(columns="c14").astype({"c9": "category"}), adult["c14"]
    model, pool = pipeline(LogisticRegression()).fit(x, y), x[-5:]
    rows = x[x.c1.isna()][:2]
    explanation = GEFAExplainer(model, pool, seed=0)(rows)
    got = NAOPC(background=pool)(model, rows, [">50K"] * 2, explanation)
    parts, values = [[name] for name in x], explanation.values[..., 1]
    assert got[0] == close(looped(model.predict_proba, rows[:1], [1], values, pool, parts)[0])


def three_classes(frame):
    return np.c_[plain(frame) / 2, np.full(len(frame), 0.5)]


@pytest.mark.parametrize(
    ("options", "form", "message"),
    [
        ({"perturb_baseline": 1}, None, "perturb_baseline=1 cannot stand for column 'city'"),
        ({"perturb_baseline": "black"}, None, "needs numbers"),
        ({"perturb_baseline": "blur"}, None, "no meaning for a frame"),
        ({"perturb_baseline": POOL}, None, "4 rows.*background="),
        (
            {"perturb_baseline": {"age": 3}},
            None,
            r"perturb_baseline does not fit.*x_batch: \['city",
        ),
        ({"background": POOL.drop(columns="pay")}, None, "background does not fit.*'pay'"),
        ({"background": POOL[:0]}, None, "background is empty"),
        ({"background": POOL, "perturb_baseline": "mean"}, None, "not both"),
        ({"background": POOL, "groups": {"a": ["agee"]}}, None, "has 'agee'"),
        ({"background": POOL}, lambda e: e(X)[:2], "a_batch explains 2 rows"),
        ({"background": POOL}, lambda e: e(X)[:, :2], "a_batch must have all its groups"),
        ({"background": POOL}, lambda e: e(X)[:, :, 1], r"outputs \[1\] of example 0"),
        ({"background": POOL}, lambda e: e(X, outputs=0), r"outputs \[0\] of example 1"),
        (
            {"background": POOL},
            lambda e: e(X, outputs=0, interactions=True),
            "without interactions",
        ),
    ],
)
def test_bad_input_fails_before_any_model_call(options, form, message):
    a = form(GEFAExplainer(three_classes, POOL[:1], groups=GROUPS)) if form else A
    with pytest.raises(ValueError, match=message):
        NAOPC(**options)(pytest.fail, X, [0, 1, 0], a)
