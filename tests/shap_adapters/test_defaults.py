"""The default call against a table, beside SHAP's, and what SHAP's own tests ask for."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
import shap
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from xgboost import XGBRegressor

from shap_adapters import GEFAExplainer

matplotlib.use("Agg")


def table(n_rows, n_columns=16, seed=0):
    """Half of the columns take three values, so rows differ in different numbers of them."""
    rows = np.random.default_rng(seed).normal(size=(n_rows, n_columns))
    rows[:, ::2] = rows[:, ::2].round().clip(-1, 1)
    return rows


def tangled(rows):
    return np.tanh(rows[:, :6].sum(1)) + rows[:, 6] * rows[:, 7] + np.abs(rows[:, 8:-1]).max(1)


def chances(rows):
    yes = 1 / (1 + np.exp(-2 * tangled(rows)))
    return np.stack([1 - yes, yes], 1)


@pytest.mark.parametrize("n_background", [100, 400, 5000])
def test_a_third_of_shaps_rows_and_a_fifth_of_its_error(n_background):
    rows = table(5020)
    model, asked = XGBRegressor(n_estimators=40, n_jobs=1).fit(rows, tangled(rows)), []
    background, rows = rows[:n_background], rows[-20:]
    masker = shap.maskers.Independent(background, max_samples=n_background)
    truth = shap.TreeExplainer(model, masker).shap_values(rows)

    def run(kind):
        asked.clear()
        explainer = kind(lambda x: asked.append(len(x)) or model.predict(x), background, seed=0)
        return explainer(rows, silent=True), sum(asked)

    (theirs, their_rows), (ours, our_rows) = run(shap.Explainer), run(GEFAExplainer)
    misses = ours.values - truth
    assert our_rows <= their_rows / 3
    assert np.square(misses).sum() <= np.square(theirs.values - truth).sum() / 5
    assert (abs(misses) <= 1.96 * ours.error_std + 1e-6).mean() >= 0.9
    assert np.square(ours.error_std).sum() <= 2**2 * np.square(misses).sum()
    assert_allclose(ours.base_values, model.predict(background).mean(), rtol=1e-5)


@pytest.mark.parametrize("n_background", [10, 1000])
def test_error_bars_hold_on_a_table_of_flags(n_background):
    rows = (np.random.default_rng(1).random((1020, 40)) < 0.1).astype(float)
    labels = 3 * rows[:, :3].prod(1) + np.sin(2 * rows[:, 3:10].sum(1))
    model = XGBRegressor(n_estimators=30, max_depth=5, n_jobs=1).fit(rows, labels)
    background, rows = rows[:n_background], rows[-20:]
    masker = shap.maskers.Independent(background, max_samples=n_background)
    truth = shap.TreeExplainer(model, masker).shap_values(rows)
    ours = GEFAExplainer(model.predict, background, seed=0)(rows)
    assert (abs(ours.values - truth) <= 1.96 * ours.error_std + 1e-6).mean() >= 0.9


def test_few_features_are_exact_where_shap_is():
    rows = load_breast_cancer().data[:, :10]
    explainer = GEFAExplainer(lambda x: np.log1p(x).prod(1), rows[:100])
    explainer(rows[100:102])
    assert explainer.result.exact.all()


@settings(max_examples=30)
@given(
    st.sampled_from([1, 2, 12, 130, 600]),
    st.sampled_from([tangled, chances]),
    st.sampled_from([{}, {"max_evals": 40}, {"max_rows": 900}, {"precision": 0.05}]),
    st.integers(0, 5),
)
def test_a_rows_values_are_the_same_alone(n_background, model, options, place):
    background, rows = table(n_background), table(6, seed=1)
    rows[1, 3:], rows[2, 9:] = background[0, 3:], background[0, 9:]
    explainer = GEFAExplainer(model, background, seed=3, **options)
    together, alone = explainer(rows), explainer(rows[place : place + 1])
    assert_allclose(together.values[place], alone.values[0], atol=1e-8)
    assert_allclose(together.error_std[place], alone.error_std[0], atol=1e-8)


def test_a_rows_values_are_the_same_in_any_container():
    frame = pd.DataFrame(table(40), columns=list("abcdefghijklmnop")).astype({"a": int})
    frame["plan"] = pd.Categorical(np.resize(["basic", "plus", "pro"], 40))

    def model(rows):
        return tangled(rows.iloc[:, :16].to_numpy(float)) * (1 + (rows["plan"] == "pro"))

    explainer = GEFAExplainer(model, frame[:30], seed=0)
    together, series = explainer(frame[30:][::-1]), explainer(frame.iloc[32])
    assert_allclose(series.values, together.values[7], atol=1e-9)
    assert series.feature_names == list(frame.columns)
    assert series.base_values == together.base_values[7]


class TestShapsOwnCalls:
    background, rows = table(5, 10), table(4, 10, seed=1)

    def test_kernel_explainers_options_and_explain(self):
        theirs = shap.KernelExplainer(chances, self.background, nsamples=1100)
        ours = GEFAExplainer(chances, self.background, nsamples=1100, l1_reg=0, random_state=0)
        row = self.rows[:1]
        assert_allclose(ours.explain(row), theirs.explain(row, l1_reg=False), atol=1e-8)
        with pytest.raises(ValueError, match="one row, not 4"):
            ours.explain(self.rows)

    def test_they_are_other_names(self):
        ours = GEFAExplainer(tangled, self.background, nsamples=40, random_state=5)
        same = GEFAExplainer(tangled, self.background, max_evals=40, seed=5)
        assert_allclose(ours.shap_values(self.rows), same.shap_values(self.rows))
        assert ours.result.n_queries.max() <= 40 * 5
        with pytest.raises(TypeError, match="seed or random_state"):
            GEFAExplainer(tangled, self.background, seed=0, random_state=0)
        with pytest.warns(UserWarning, match="l1_reg='aic' has no effect"):
            GEFAExplainer(tangled, self.background, l1_reg="aic")(self.rows)

    @pytest.mark.parametrize("wrap", [np.array, pd.DataFrame])
    def test_the_masker_can_be_called(self, wrap):
        ours, theirs = (
            kind(tangled, wrap(self.background)).masker for kind in (GEFAExplainer, shap.Explainer)
        )
        mask = np.arange(ours.shape[1]) % 3 == 0
        assert ours.shape == theirs.shape
        assert_allclose(ours(mask, self.rows[0]), theirs(mask, self.rows[0]))
        assert_allclose(
            GEFAExplainer(tangled, ours).expected_value, tangled(self.background).mean()
        )


@pytest.fixture(scope="module")
def with_text():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(40, 9, 60), "land": rng.choice(["DE", "FR", "IT"], 60)})
    frame.loc[3, "age"] = np.nan
    return GEFAExplainer(lambda x: x.age.fillna(40) / 40 + 5 * (x.land == "FR"), frame[:20])(frame)


@pytest.mark.parametrize("plot_type", ["violin", "layered_violin"])
def test_a_violin_of_text_columns(with_text, plot_type):
    shap.plots.violin(with_text, plot_type=plot_type, show=False)
    assert {own.get_text() for own in plt.gcf().axes[0].get_yticklabels()} == {"age", "land"}
    assert set(with_text.data[:, 1]) == {"DE", "FR", "IT"}
    plt.close("all")


def test_cohorts_of_text_columns(with_text):
    cohorts = with_text.cohorts(2)
    assert set(cohorts.cohorts) == {"land = FR", "land != FR"}
    assert set(cohorts.cohorts["land = FR"].data[:, 1]) == {"FR"}
    shap.plots.bar(cohorts.abs.mean(0), show=False)
    plt.close("all")
