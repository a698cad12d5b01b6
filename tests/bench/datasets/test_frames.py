"""Data in memory, and `frame` giving it back exactly."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from shapley_bench.datasets import load

TIMES = pd.to_datetime([0, 1, None, 10**18, 10**18 + 1, 5])
AWKWARD = pd.DataFrame(
    {
        "big": [2**24, 2**24 + 1, 2**62, 2**62 + 1, -(2**62), 0],
        "close": [0.1, 0.1 + 1e-15, np.nan, 0.0, 1e-60, -1e-60],
        "small": np.array([0, 1, 2, 3, 254, 255], np.uint8),
        "half": np.array([0.5, np.nan, 2, 3, 4, 5], np.float32),
        "nullable": pd.array([2**60 + 1, 2**60, None, 0, 0, 0], "Int64"),
        "arrow": pd.array([1, None, 3, 4, 5, 6], "int32[pyarrow]"),
        "truth": [True, False] * 3,
        "maybe": pd.array([True, None, False] * 2, "boolean"),
        "text": ["b", None, "a", "NA", "", "b"],
        "objects": pd.Series(["b", None, 3, "a", 3, "b"], dtype=object),
        "ordered": pd.Categorical(["lo", "hi", None] * 2, ["lo", "unused", "hi"], ordered=True),
        "time": TIMES,
        "zoned": TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        "span": TIMES - TIMES[0],
        "day": [date(2024, 1, day) for day in (3, 1, 2, 3, 1, 2)],
        "money": [Decimal(own) for own in ("0.1", "2", "3", "10", "5", "6")],
        7: [1.0] * 6,
    }
)


def restored(frame):
    """The frame after loading, and its x. The labels carry each row's position."""
    dataset = load((frame, np.arange(len(frame))), task="regression")
    whole = dataset.train + dataset.validation + dataset.test
    x = whole.x[whole.y.argsort()]
    assert x.isfinite().all()
    return dataset, x


def test_every_type_comes_back_exactly():
    dataset, x = restored(AWKWARD)
    assert_frame_equal(dataset.frame(x), AWKWARD, check_exact=True)
    assert_frame_equal(dataset.frame(x[1].double().numpy()), AWKWARD[1:2].reset_index(drop=True))


def test_rows_can_be_mixed():
    dataset, x = restored(AWKWARD)
    mask = np.arange(x.shape[1]) % 2 == 0
    mixed = dataset.frame(torch.where(torch.tensor(mask), x, x.flip(0)))
    flipped = AWKWARD[::-1].reset_index(drop=True)
    assert_frame_equal(mixed.loc[:, mask], AWKWARD.loc[:, mask], check_exact=True)
    assert_frame_equal(mixed.loc[:, ~mask], flipped.loc[:, ~mask], check_exact=True)


def test_values_outside_the_data_keep_the_types():
    dataset, x = restored(AWKWARD)
    between = dataset.frame(torch.stack([x.mean(0), x.amax(0) * 2 + 9]))
    assert between.dtypes.equals(AWKWARD.dtypes)
    assert between.small.tolist() == [86, 255]
    assert between.half[1] == 19


@given(
    st.lists(st.floats(-1e30, 1e30) | st.floats(1, 1 + 1e-6) | st.none(), min_size=5, max_size=30),
    st.integers(-(2**62), 2**62),
)
def test_any_numbers_come_back_and_x_stays_near_them(values, start):
    frame = pd.DataFrame({"real": np.array([*values, 1], float)})
    frame["whole"] = start + np.arange(len(frame))
    dataset, x = restored(frame)
    assert_frame_equal(dataset.frame(x), frame, check_exact=True)
    filled = frame.fillna(frame.median()).to_numpy(float)
    known = frame.notna().to_numpy()
    np.testing.assert_allclose(x.numpy()[known], filled[known], rtol=1e-5, atol=1e-30)


def test_a_missing_number_is_the_median_to_a_network():
    _, x = restored(pd.DataFrame({"a": [1, 2, 3, 4, 50, np.nan]}))
    assert x[5, 0] == pytest.approx(3, rel=1e-5)


def test_a_users_pipeline_sees_its_own_rows():
    from sklearn.ensemble import HistGradientBoostingClassifier

    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": 2**40 + np.arange(200), "a": random.random(200)})
    frame["kind"] = pd.Categorical(random.choice(list("xyz"), 200))
    frame.loc[::3, "a"] = np.nan
    y = frame.a.isna() ^ (frame.id % 200 > 90) ^ (frame.kind == "y")
    model = HistGradientBoostingClassifier(max_iter=5).fit(frame, y)
    dataset, x = restored(frame)
    np.testing.assert_array_equal(model.predict_proba(dataset.frame(x)), model.predict_proba(frame))
    assert dataset.categorical == [False, False, True]


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        ([10, 2, 2] * 8, ["2", "10"]),
        ([1.0, 0.0] * 12, ["0", "1"]),
        ([True, False] * 12, ["False", "True"]),
        (torch.arange(24)[:, None] % 3, ["0", "1", "2"]),
        (pd.Categorical(["lo", "hi"] * 12, ["lo", "hi"]), ["lo", "hi"]),
        (np.arange(24) % 15, None),
        ([0.5, 1] * 12, None),
    ],
)
def test_classes_or_regression(y, classes):
    dataset = load((torch.arange(48.0).view(24, 2), y))
    assert (dataset.class_names, dataset.feature_names) == (classes, ["x1", "x2"])
    assert dataset.test.y.dtype == (torch.int64 if classes else torch.float32)


def test_the_fingerprint_sees_a_renamed_category():
    frames = (pd.DataFrame({"a": ["p", own] * 5, "y": [0, 1] * 5}) for own in "qqr")
    first, same, other = (load(frame).fingerprint() for frame in frames)
    assert first == same != other


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ((np.ones((6, 2)), [0, 1]), ValueError, "6 rows, but y has 2"),
        ((np.ones((6, 3, 4, 4)), [0, 1] * 3), ValueError, "images are read from a folder"),
        ((np.ones((6, 2)), np.eye(6)), ValueError, "one label for each row"),
        ((np.ones((0, 2)), []), ValueError, "no rows"),
        (pd.DataFrame({"a": [[1]] * 6, "y": [0, 1] * 3}), TypeError, "'a' holds values"),
        (pd.DataFrame({"y": [0, 1] * 3}), ValueError, "no feature"),
    ],
)
def test_bad_data(data, error, message):
    with pytest.raises(error, match=message):
        load(data)
