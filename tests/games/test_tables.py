import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.table.averaged import AveragedGame, Link
from captum_gefa.games.table.game import TableGame
from captum_gefa.games.table.players import find_players
from captum_gefa.solve import solve
from tests.reference import exact_shapley

CELLS = st.sampled_from([0.0, 1.0, 1e-9, 1e6, 1e6 + 5, np.nan])


def rows_given(inputs, background, masks, examples=0, references=0, **options):
    """What the model is handed for these masks."""
    seen = []
    game = TableGame(
        lambda x: seen.append(x) or np.zeros(len(masks)), inputs, background, **options
    )
    zeros = torch.zeros(len(masks), dtype=torch.long)
    picks = (zeros + torch.tensor(numbers) for numbers in (examples, references))
    game.evaluate(Queries(torch.tensor(masks, dtype=torch.bool), *picks))
    return seen[0]


def mixed_frame():
    return pd.DataFrame(
        {
            "float": np.array([0.5, np.nan, 2.5], dtype=np.float32),
            "big": [2**60 + 1, 2**60 + 2, 3],
            "nullable": pd.array([1, None, 3], dtype="Int64"),
            "flag": [True, False, True],
            "text": ["a", None, "c"],
            "object": pd.Series(["x", None, "z"], dtype=object),
            "lists": [[1], [2], [3]],
            "plan": pd.Categorical(["lo", "hi", None], ["lo", "mid", "hi"], ordered=True),
            "day": pd.to_datetime(["2020-01-01", None, "2022-03-04"]).tz_localize("Europe/Paris"),
            "wait": pd.to_timedelta([1, 2, None], unit="D"),
        }
    )


@given(arrays(float, (3, 4), elements=CELLS), arrays(float, (2, 4), elements=CELLS), st.data())
def test_masking_and_activity_match_a_plain_loop(inputs, background, data):
    masks = data.draw(arrays(bool, (6, 3)))
    examples, references = [0, 1, 2] * 2, [0, 0, 0, 1, 1, 1]
    player = [0, 1, 0, 2]
    for wrap in np.asarray, pd.DataFrame, lambda table: table.astype(object):
        options = {"groups": {"pair": [0, 2]}}
        rows = rows_given(wrap(inputs), wrap(background), masks, examples, references, **options)
        game = TableGame(np.sum, wrap(inputs), wrap(background), **options)
        active = game.active(torch.tensor(examples), torch.tensor(references))
        for k, (e, r) in enumerate(zip(examples, references, strict=True)):
            row = [inputs[e, j] if masks[k, player[j]] else background[r, j] for j in range(4)]
            np.testing.assert_array_equal(np.asarray(rows, dtype=float)[k], row)
            differing = {player[j] for j in range(4) if str(inputs[e, j]) != str(background[r, j])}
            assert set(active[k].nonzero()[:, 0].tolist()) == differing


def test_every_dtype_of_a_frame_survives():
    frame = mixed_frame()
    masks = [[1] * 10, [0] * 10, [1] * 10, [1, 0] * 5]
    rows = rows_given(frame, frame[frame.columns[::-1]], masks, [0, 0, 2, 0], [1, 1, 1, 1])
    pd.testing.assert_frame_equal(rows[:3], frame)
    assert list(rows.iloc[3][["float", "big", "text"]]) == [0.5, 2**60 + 2, "a"]
    game = TableGame(np.sum, frame, frame)
    assert not game.active(torch.arange(3), torch.arange(3)).any()
    assert game.active(torch.tensor([0]), torch.tensor([1])).all()


def test_a_background_of_objects_gets_the_dtypes_back():
    frame = mixed_frame()
    rows = rows_given(frame, frame.to_numpy(), [[0] * 10] * 3, references=[0, 1, 2])
    pd.testing.assert_frame_equal(rows, frame)


def test_plain_rows_take_the_columns_and_dtypes_of_the_background():
    frame = mixed_frame()
    rows = rows_given(frame.to_numpy(), frame, [[1] * 10] * 3, examples=[0, 1, 2])
    pd.testing.assert_frame_equal(rows, frame)


@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame, torch.tensor])
def test_nothing_is_truncated(wrap):
    for inputs, background in ([[0.5, 0.5]], [[1, 2]]), ([[1, 2]], [[0.5, 0.5]]):
        rows = rows_given(wrap(inputs), wrap(background), [[1, 0]])
        assert np.asarray(rows).tolist() == [[inputs[0][0], background[0][1]]]
    assert np.asarray(rows_given(wrap([[1, 2]]), wrap([[3.0, 4.0]]), [[1, 0]])).dtype == np.int64


def test_categories_cover_both_tables():
    pool = pd.DataFrame({"plan": pd.Categorical(["a", "b", "c"])})
    alone = pd.DataFrame({"plan": pd.Categorical(["c"])})
    rows = rows_given(alone, pool, [[1], [0]])
    assert list(rows.plan) == ["c", "a"]
    assert list(rows.plan.cat.categories) == ["a", "b", "c"]
    rows = rows_given(alone, pd.DataFrame({"plan": ["z"]}), [[1], [0]])
    assert list(rows.plan) == ["c", "z"]


def test_a_column_that_is_all_missing_takes_the_others_dtype():
    pool = pd.DataFrame({"city": ["Oslo"]})
    rows = rows_given(pd.DataFrame({"city": [np.nan]}), pool, [[1], [0]])
    assert rows.city.dtype == pool.city.dtype
    assert list(rows.city.fillna("?")) == ["?", "Oslo"]


def test_the_model_gets_the_kind_of_table_that_came_in():
    dense = np.array([[1.0, 0, 2]])
    rows = rows_given(scipy.sparse.csr_matrix(dense), np.zeros((1, 3)), [[1, 1, 0]])
    assert isinstance(rows, scipy.sparse.csr_matrix)
    assert rows.toarray().tolist() == [[1, 0, 0]]
    rows = rows_given(torch.tensor(dense, dtype=torch.bfloat16), dense / 3, [[1, 1, 0]])
    assert rows.dtype == torch.bfloat16
    assert rows_given([[1, "a"]], [[2, "b"]], [[1, 0]]).tolist() == [[1, "b"]]
    frame = pd.DataFrame(dense, index=["id7"])
    assert list(rows_given(frame, dense, [[1, 1, 0]], keep_index=True).index) == ["id7"]


def test_a_model_that_writes_into_its_rows_changes_nothing():
    def vandal(rows):
        total = rows.sum(axis=1)
        rows[:] = -1.0
        return total

    for wrap in np.array, pd.DataFrame:
        inputs, background = wrap([[1.0, 2, 3]]), wrap([[0.0, 0, 1], [0, 2, 1]])
        result = solve(TableGame(vandal, inputs, background, batch_size=1), Options(100, seed=0))
        assert result.values[0].tolist() == pytest.approx([1, 1, 2])
        assert np.asarray(inputs).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("link", [None, Link(np.log)])
def test_a_weighted_background_gives_the_values_of_the_definition(link):
    rng = np.random.default_rng(0)
    inputs, background, weights = rng.random((2, 2, 2)), rng.random((3, 2, 2)), np.array([5, 1, 0])
    background[0, 0] = inputs[0, 0]

    def model(x):
        return np.exp(x[:, 0, 0] * x[:, 1, 1]) + x.max((1, 2))

    game = TableGame(model, inputs, background, weights, batch_size=2)
    result = solve(game if link is None else AveragedGame(game, link), Options(1000, seed=0))
    for row, values in zip(inputs, result.values, strict=True):

        def value(masks, row=row):
            means = [model(np.where(m.reshape(2, 2), row, background)) @ weights / 6 for m in masks]
            return np.array(means) if link is None else np.log(means)

        torch.testing.assert_close(values, exact_shapley(value, 4))


def test_patches_and_labels_find_the_channels():
    patches = np.array([[0, 0, 1, 1, 2]] * 2 + [[3, 3, 4, 4, 5]] * 2)
    for groups in 2, patches * 10 - 7:
        last = find_players(groups, (4, 5, 3)).of_element.reshape(4, 5, 3)
        first = find_players(groups, (3, 4, 5)).of_element.reshape(3, 4, 5)
        assert (last == patches[..., None]).all()
        assert (first == patches).all()


AB = pd.DataFrame({"a": [1.0], "b": [2.0]})


@pytest.mark.parametrize(
    ("inputs", "background", "options", "message"),
    [
        (np.ones(2), np.ones((1, 2)), {}, "X must have an axis of rows"),
        (np.ones((0, 2)), np.ones((1, 2)), {}, "X is empty"),
        (AB, AB[:0], {}, "background is empty"),
        (np.ones((1, 3)), AB, {}, r"rows of X have shape \(3,\)"),
        ([[1], [1, 2]], AB, {}, "same shape"),
        (AB, AB.rename(columns={"b": "c"}), {}, r"only in X: \['b'\], only in the backg.*'c'"),
        (AB, AB.assign(b=pd.array(["two"], "string")), {}, "column 'b' is float64"),
        (AB, AB, {"weights": [-1]}, "weights must be finite"),
        (AB, AB, {"weights": [1, 1]}, "1 rows but weights"),
        (AB, AB, {"groups": {"g": ["c"]}}, "'c', which is no column"),
        (AB, AB, {"groups": {"g": []}}, "has no columns"),
        (AB, AB, {"groups": {"g": "a", "h": ["a", "b"]}}, "shares a column"),
        (AB, AB, {"groups": {"a": "b"}}, "also the name of a column"),
        (AB, AB, {"groups": [0, 1, 2]}, r"groups has shape \(3,\)"),
        (AB, AB, {"groups": ["a", "b"]}, "groups must be a dict"),
        (AB, AB, {"groups": 4}, "patches of an image"),
        (AB, AB, {"feature_names": ["x"]}, "each of 2 columns"),
        (AB, AB, {"batch_size": 0}, "batch_size must be at least 1"),
        (scipy.sparse.csr_matrix((2**15, 2**15)), np.ones((1, 2)), {}, "past the limit"),
    ],
)
def test_bad_input_is_named(inputs, background, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TableGame(pytest.fail, inputs, background, **options)


def test_a_nan_names_its_row():
    def model(x):
        return np.where(x.sum(1) == 8, np.nan, 0.0)

    fours, ones = np.array([[1, 1], [4, 4]]), np.ones((1, 2))
    with pytest.raises(ValueError, match="row 1 of X"):
        solve(TableGame(model, fours, ones), Options(10, seed=0))
    with pytest.raises(ValueError, match="row 1 of the background"):
        solve(TableGame(model, ones, fours), Options(10, seed=0))
