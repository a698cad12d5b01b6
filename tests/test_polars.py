"""Polars frames through every entry point that takes a pandas frame."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import shapley_bench
from captum_gefa import causal_shapley_values
from captum_gefa.datasets import explain_dataset
from quantus_metrics import KEAR, NAOPC, explain_func
from shap_adapters import GEFAExplainer, to_explanation
from shap_adapters.learned import FastSHAP
from shapley_bench.datasets import load
from tests.learned.helpers import BRIEF, QUIET, SHORT

PLANS = pl.Enum(["pro", "free", "unused"])
DAYS = [dt.date(2020, 1, day) for day in (1, 5, 9, 20)]
FRAME = pl.DataFrame(
    [
        pl.Series("age", [20, None, 40, 55], pl.Int8),
        pl.Series("rate", [0.5, 1.5, None, 2.0], pl.Float32),
        pl.Series("city", ["a", None, "b", "a"]),
        pl.Series("kind", ["x", "y", "y", "x"], pl.Categorical),
        pl.Series("plan", ["free", "pro", None, "pro"], PLANS),
        pl.Series("day", DAYS),
        pl.Series("seen", DAYS).cast(pl.Datetime("ns")).dt.replace_time_zone("Asia/Tokyo"),
        pl.Series("paid", [True, None, False, True]),
    ]
)
NAMES, BACKWARDS = FRAME.columns, FRAME.columns[::-1]


def terms(frame):
    """Each column's term of an additive model, which takes nothing but the data's own schema."""
    assert frame.schema == FRAME.schema
    parts = frame.select(
        pl.col("age").fill_null(-3),
        pl.col("rate").fill_null(7),
        pl.col("city").is_null(),
        pl.col("kind") == "y",
        pl.col("plan").to_physical().fill_null(5),
        pl.col("day").dt.day(),
        pl.col("seen").dt.day() + pl.col("seen").dt.hour(),
        pl.col("paid").cast(pl.Int8).fill_null(4),
    )
    return parts.cast(pl.Float64).to_numpy()


def model(frame):
    return terms(frame).sum(1)


TRUTH = terms(FRAME) - terms(FRAME).mean(0)


def test_swapped_columns_are_matched_by_name():
    row = pl.DataFrame({"a": [1], "b": [5]})
    explanation = GEFAExplainer(lambda x: x["a"], row["b", "a"])(row)
    assert explanation.values.tolist() == [[0, 0]]
    assert explanation.feature_names == ["a", "b"]


@pytest.mark.parametrize("background", [FRAME, FRAME.lazy(), FRAME.to_pandas()], ids=type)
@pytest.mark.parametrize("rows", [FRAME, FRAME.lazy()], ids=type)
def test_the_model_gets_the_schema_of_x(rows, background):
    lazy = isinstance(background, pl.LazyFrame)
    explainer = GEFAExplainer(
        model, background.select(BACKWARDS) if lazy else background[BACKWARDS]
    )
    explanation = explainer(rows)
    assert_allclose(explanation.values, TRUTH, atol=1e-9)
    assert explanation.feature_names == NAMES
    assert explanation.data[0, 2:6].tolist() == ["a", "x", "free", "2020-01-01"]
    assert_allclose(explainer.shap_values(rows), TRUTH, atol=1e-9)
    assert to_explanation(explainer.result, FRAME[BACKWARDS].lazy()).data[3, 0] == 55


def test_the_background_alone_decides_for_arrays_and_the_expected_value():
    explainer = GEFAExplainer(model, FRAME.lazy())
    assert explainer.expected_value == pytest.approx(model(FRAME).mean())
    assert_allclose(explainer.shap_values(list(FRAME.row(1))), TRUTH[1], atol=1e-9)


@pytest.mark.parametrize("dates", [False, True])
def test_a_pandas_x_gets_pandas_frames(dates):
    rows = FRAME.to_pandas(date_as_object=dates)

    def of_pandas(frame):
        assert (frame.dtypes == rows.dtypes).all()
        return frame["age"].fillna(-3) + [day.day for day in frame["day"]]

    values = GEFAExplainer(of_pandas, FRAME[BACKWARDS])(rows).values
    assert_allclose(values, TRUTH * np.isin(NAMES, ["age", "day"]), atol=1e-9)


def test_cells_are_exact_and_columns_widen_only_if_they_must():
    rows = pl.DataFrame(
        {"f": [float("nan")], "id": [2**60 + 1], "n": pl.Series([3], dtype=pl.UInt8)}
    )
    background = pl.DataFrame({"f": pl.Series([None], dtype=pl.Float64), "id": [2**60], "n": [0.5]})

    def read(x):
        return x["f"].is_null().cast(pl.Int8) + x["id"] % 2 * 10 + x["n"]

    assert_allclose(GEFAExplainer(read, background)(rows).values, [[-1, 10, 2.5]])


@pytest.mark.parametrize(
    ("background", "message"),
    [
        (FRAME.drop("age"), r"only in X: \['age'\]"),
        (FRAME.with_columns(plan=pl.lit("gold")), "column 'plan'"),
        (FRAME.with_columns(age=pl.lit("1")), "column 'age'"),
        (FRAME.clear(), "background is empty"),
    ],
)
def test_a_background_that_does_not_fit_is_refused(background, message):
    with pytest.raises(ValueError, match=message):
        GEFAExplainer(pytest.fail, background)(FRAME)


def test_resuming_refuses_other_rows():
    explainer = GEFAExplainer(model, FRAME, max_evals=20)
    explainer(FRAME[:1])
    explainer(FRAME[:1], max_evals=30, resume=explainer.result)
    with pytest.raises(ValueError, match="X"):
        explainer(FRAME[:1].with_columns(city=pl.lit("b")), max_evals=40, resume=explainer.result)


def test_a_series_of_texts(tmp_path):
    texts = pl.Series(["good film", "bad but good"])

    def good(batch):
        return np.array([text.count("good") for text in batch], float)

    explanation = GEFAExplainer(good, shap.maskers.Text(r"\W+"))(texts)
    assert_allclose(explanation.values[1], [0, 0, 1], atol=1e-9)
    for name, data, kind in ("series", texts, None), ("frame", texts.to_frame("t"), "text"):
        explain_dataset(good, data, tmp_path / name, kind=kind, show_progress=False)
        assert_allclose(pd.read_parquet(tmp_path / name)["values"][1], [0, 0, 1], atol=1e-6)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_dataset(tmp_path, lazy):
    data, background = FRAME.with_columns(label=0), FRAME[BACKWARDS]
    data, background = (data.lazy(), background.lazy()) if lazy else (data, background)

    def run(folder, rows=data, **game):
        options = {"target": "label", "n_samples": 1024, "shard_size": 3, "show_progress": False}
        explain_dataset(model, rows, tmp_path / folder, **game, **options)
        lines = pd.read_parquet(tmp_path / folder)
        return lines[[f"value.{name}" for name in NAMES]].to_numpy()

    assert_allclose(run("pool", background=background), TRUTH, atol=1e-5)
    for row in FRAME[BACKWARDS][:1], FRAME.row(0, named=True):
        values = run(type(row).__name__, baselines=row)
        assert_allclose(values, terms(FRAME) - terms(FRAME)[0], atol=1e-5)
    with pytest.raises(ValueError, match="background"):
        run("pool", background=FRAME[:2])
    with pytest.raises(ValueError, match="data"):
        run("pool", data.reverse(), background=background)


@pytest.mark.filterwarnings(BRIEF)
def test_fastshap(tmp_path):
    data = pl.concat([FRAME] * 4).lazy()
    FastSHAP(model, background=FRAME[BACKWARDS]).fit(data, **QUIET, **SHORT).save(tmp_path / "f")
    explainer = FastSHAP.load(tmp_path / "f", model=model)
    explanation = explainer(FRAME[BACKWARDS].lazy(), max_evals=256)
    assert explanation.feature_names == BACKWARDS
    assert_allclose(explanation.values, TRUTH[:, ::-1], atol=1e-4)
    assert_allclose(explainer.shap_values(FRAME.to_pandas(), 256), TRUTH, atol=1e-4)


def test_causal_values_take_the_names():
    def sampler(x, fixed, generator):
        return np.where(fixed, x, 0)

    row = pl.LazyFrame({"a": [1], "b": [5]})
    result = causal_shapley_values(lambda x: x.sum(1), row, sampler, 40, seed=0)
    assert result.player_names == [["a", "b"]]
    assert_allclose(result.values, [[1, 5]], atol=1e-6)


def numbers():
    rng = np.random.default_rng(0)
    x = pl.DataFrame({"a": rng.normal(size=60), "b": rng.integers(0, 5, 60, dtype=np.int8)})
    y = pl.Series((x["a"] + x["b"] > 2).cast(pl.Int64))

    def only_polars(frame):
        assert frame.schema == x.schema
        return frame.to_numpy()

    return x, y, make_pipeline(FunctionTransformer(only_polars), LogisticRegression()).fit(x, y)


def test_the_metrics():
    x, y, pipeline = numbers()
    arrays = pipeline[-1], x.to_numpy(), y.to_numpy()
    base = pl.DataFrame({"b": [3], "a": [0.5]})
    values = explain_func(pipeline, x.lazy(), y, baselines=base)
    assert_allclose(values, explain_func(*arrays, baselines=np.array([[0.5, 3]])))
    assert_allclose(explain_func(pipeline[-1], x, y, baselines=base), values)
    named = pl.DataFrame(values, ["a", "b"])["b", "a"]
    assert NAOPC(perturb_baseline=base)(pipeline, x.lazy(), y, named) == pytest.approx(
        NAOPC(perturb_baseline=[0.5, 3])(*arrays, values)
    )
    for metric in NAOPC(), KEAR(lambda x, y, seed: LogisticRegression().fit(x, y), 0.5, 1):
        expected = metric(*arrays, explain_func=explain_func)
        assert metric(pipeline, x, y, explain_func=explain_func) == pytest.approx(expected)


def test_the_benchmark_gives_back_the_frame():
    data = pl.concat([FRAME] * 10).with_columns(y=pl.int_range(40) % 2)
    for dataset in load(data.lazy(), target="y"), load((data.drop("y"), data["y"])):
        back = dataset.frame(dataset.train.x).unique().sort("day")
        assert_frame_equal(back, FRAME)


def test_the_benchmark_calls_a_model_of_polars_frames():
    x, y, pipeline = numbers()
    results = shapley_bench.Benchmark(
        dataset=(x.lazy(), y), model=pipeline, explainers=["exact"], background=x["b", "a"][:3]
    ).run()
    plain = shapley_bench.Benchmark(
        dataset=(x.to_numpy(), y.to_numpy()),
        model=pipeline[-1],
        explainers=["exact"],
        background=x[:3].to_numpy(),
    ).run()
    assert_allclose(results[0].cells[0].values, plain[0].cells[0].values, atol=1e-5)
