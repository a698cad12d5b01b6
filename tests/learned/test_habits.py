"""Habits that people bring from SHAP and scikit-learn."""

import numpy as np
import pandas as pd
import pytest

from shap_adapters import FastSHAP, GEFAExplainer
from tests.learned.helpers import BRIEF, QUIET, SHORT, Counted, normal

pytestmark = pytest.mark.filterwarnings(BRIEF)
FRAME = pd.DataFrame(normal(40, 4).double().numpy(), columns=list("abcd"))
BACKGROUND, SHUFFLED = FRAME[:1], FRAME[1:4][list("cabd")]


def by_name(rows):
    return rows.a * rows.b + 3 * rows.c


@pytest.mark.parametrize("groups", [None, [[0, 3], [1], [2]]])
def test_values_line_up_with_a_frame_in_another_order(groups):
    explainer = FastSHAP(by_name, BACKGROUND, groups=groups).fit(FRAME, **QUIET, **SHORT)
    calls = (
        explainer.shap_values,
        explainer.attribute,
        lambda rows: explainer(rows).values,
        lambda rows: explainer(rows).data,
        lambda rows: explainer.shap_values(rows.iloc[0])[None],
        lambda rows: explainer.attribute(rows, n_samples=16),
    )
    for call in calls:
        expected = np.asarray(call(FRAME[1:4]))[:, [2, 0, 1, 3]]
        np.testing.assert_allclose(np.asarray(call(SHUFFLED)), expected, atol=1e-6)
    assert explainer(SHUFFLED).feature_names == list("cabd")


def test_refined_values_of_such_a_frame_are_those_of_gefa():
    explainer = FastSHAP(by_name, BACKGROUND).fit(FRAME, **QUIET, **SHORT)
    explainer(SHUFFLED, max_evals=6, silent=True)
    ours = explainer(SHUFFLED, max_evals=16, resume=explainer.result, silent=True)
    exact = GEFAExplainer(by_name, BACKGROUND)(SHUFFLED, max_evals=16, silent=True)
    assert ours.feature_names == exact.feature_names
    np.testing.assert_allclose(ours.values, exact.values, atol=1e-6)
    table = explainer.result[0].to_dataframe().set_index("name")
    np.testing.assert_allclose(table.value[exact.feature_names], exact.values[0], atol=1e-6)


def test_a_function_of_arrays_may_be_trained_on_a_frame(tmp_path):
    def model(x):
        return 2 * x[:, 0] - x[:, 2]

    FastSHAP(model, BACKGROUND).fit(FRAME, **QUIET, **SHORT).save(tmp_path / "file")
    values = FastSHAP.load(tmp_path / "file", model).shap_values(SHUFFLED, 16, silent=True)
    truth = (FRAME[1:4] - FRAME.iloc[0]) * [2, 0, -1, 0]
    np.testing.assert_allclose(values, truth[SHUFFLED.columns], atol=1e-6)


def test_labels_are_refused_before_any_query():
    model = Counted(by_name)
    with pytest.raises(ValueError, match="fit takes no labels"):
        FastSHAP(model).fit(FRAME, FRAME.a > 0)
    assert model.rows == 0


def test_a_warning_from_fit_points_at_the_callers_line():
    explainer = FastSHAP(by_name, BACKGROUND)
    with pytest.warns(UserWarning, match="validation error") as caught:
        explainer.fit(FRAME, **QUIET, **SHORT | {"validation_coalitions": 64})
    assert [own.filename for own in caught if "validation" in str(own.message)] == [__file__]
